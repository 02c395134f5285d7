"""Runs a launch's blocks on all cores, with the results that one core would give.

In each round every thread takes a run of blocks, on a draft of memory. The drafts are taken in
order, up to the first that faulted or touched what an earlier one wrote. The rest is run again.
"""

from __future__ import annotations

import math
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from drywarp.engine import native
from drywarp.execute.simulation import STRIDE, Simulation

MOST_THREADS = 32
_PILOT_STEPS = 200_000  # that run alone, and show how long a block takes
_PART_STEPS = 3_000_000  # for each thread in a round
_PATIENCE = 16  # times the expected steps, after which a part may be endless
_MOST_SETBACKS = 3
_DOING = "Running"


def run_blocks(simulation: Simulation, execution: native.Execution) -> int:
    """Gives the warp instructions that they executed."""
    launch, threads = (
        _Launch(simulation, execution),
        min(len(os.sched_getaffinity(0)), MOST_THREADS),
    )
    if threads > 1 and simulation.is_order_free and simulation.options.max_instructions is None:
        # The first blocks and the last are checked for races, which one execution has to see.
        last = simulation.blocks - 1
        while launch.done < last and (launch.steps < _PILOT_STEPS or execution.checks_races):
            launch.alone(min(launch.done + 1 + launch.done // 4, last))
        if launch.pace * (last - launch.done) > _PILOT_STEPS * threads:
            launch.together(last, threads)
    launch.alone(simulation.blocks)
    return launch.instructions


class _Launch:
    def __init__(self, simulation: Simulation, execution: native.Execution) -> None:
        self._simulation, self._execution = simulation, execution
        self.done = self.steps = self.instructions = 0

    @property
    def pace(self) -> float:
        return self.steps / max(self.done, 1)

    def alone(self, end: int) -> None:
        runner = self._runner(self._execution, self.done, end)
        self._simulation.advance(runner, math.inf, _DOING, self._simulation.blocks, self.done)
        self._count(runner)

    def together(self, end: int, threads: int) -> None:
        simulation, memory = self._simulation, self._simulation.memory.native
        try:
            drafts = [memory.speculate() for _ in range(threads)]
        except MemoryError:  # under a limit on addresses
            return
        executions, setbacks = [simulation.execution_on(draft) for draft in drafts], 0
        with ThreadPoolExecutor(threads) as pool:
            while self.done < end and setbacks < _MOST_SETBACKS:
                count = min(threads * math.ceil(_PART_STEPS / self.pace), end - self.done)
                edges = [self.done + count * part // threads for part in range(threads + 1)]
                runners = list(map(self._runner, executions, *zip(*pairwise(edges), strict=True)))
                if not self._finish(pool, runners, _PATIENCE * max(self.pace, _PART_STEPS)):
                    return  # one core meets the fault again, with memory as it is then
                taken = memory.commit(drafts)
                for runner, execution in zip(runners[:taken], executions, strict=False):
                    self._count(runner)
                    simulation.note_overreads(execution)
                if taken < threads:
                    setbacks += 1
                    executions[taken:] = map(simulation.execution_on, drafts[taken:])

    def _finish(
        self, pool: ThreadPoolExecutor, runners: list[native.Runner], most_steps: float
    ) -> bool:
        while runners:
            if progress := self._simulation.options.progress:
                progress(_DOING, self.done / self._simulation.blocks)
            try:
                ended = list(pool.map(lambda it: it.advance(8 * STRIDE), runners))
            except native.NativeStop:
                return False
            runners = [it for it, has_ended in zip(runners, ended, strict=True) if not has_ended]
            if any(it.steps > most_steps for it in runners):
                return False
        return True

    def _runner(self, execution: native.Execution, first: int, end: int) -> native.Runner:
        return native.Runner(execution, self._simulation.plan().replace(first=first, end=end))

    def _count(self, runner: native.Runner) -> None:
        self.done += runner.finished
        self.steps += runner.steps
        self.instructions += runner.instructions
