"""Runs a launch's blocks on all host cores, with the results that one core would give.

In each round, every thread runs a range of blocks on its own speculative view of memory. If one
touched what another changed, all their writes are taken back, and one core runs those blocks.
"""

from __future__ import annotations

import math
import os
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

from drywarp.engine import native
from drywarp.execute.checking import LaunchChecks
from drywarp.execute.simulation import STRIDE, Simulation

_MAX_THREADS = 32
_PILOT_STEPS = 200_000  # these run on one core first, to show how long a block takes
_PART_STEPS = 3_000_000  # for each thread in a round
_MAX_OVERRUN = 16  # a part that takes this many times its expected steps may be endless
_MAX_CONFLICTS = 3  # after this many rounds with a conflict, one core runs the rest
_PHASE = "Running"


class _CallsDriver(Exception):
    """A block makes a call such as `printf`, which cannot be taken back."""


def _refuse_call(_: native.HostCall) -> list[int]:
    raise _CallsDriver


def host_threads() -> int:
    return min(len(os.sched_getaffinity(0)), _MAX_THREADS)


def run_blocks(
    simulation: Simulation,
    execution: native.Execution,
    checks: LaunchChecks | None,
    check: native.LaunchCheck | None,
) -> int:
    """Runs every block, and returns the warp instructions executed. `check` is the execution's."""
    launch, options = _BlockRunner(simulation, execution, checks), simulation.options
    is_small = simulation.instructions_before < _PILOT_STEPS
    is_serial = is_small or options.full_check or options.seed is not None
    threads = 1 if is_serial else host_threads()
    if threads > 1 and simulation.is_order_free and options.max_instructions is None:
        last = simulation.blocks
        while launch.done < last and (launch.steps < _PILOT_STEPS or (check and check.covers_next)):
            launch.run_serially(min(launch.done + 1 + launch.done // 4, last))
        if launch.steps_per_block * (last - launch.done) > _PILOT_STEPS * threads:
            launch.run_in_parallel(last, threads)
    launch.run_serially(simulation.blocks)
    simulation.instructions_before = launch.instructions
    return launch.instructions


class _BlockRunner:
    """Runs the launch's blocks in order. The first `done` of them have finished."""

    def __init__(
        self, simulation: Simulation, execution: native.Execution, checks: LaunchChecks | None
    ) -> None:
        self._simulation, self._execution, self._checks = simulation, execution, checks
        self.done = self.steps = self.instructions = 0

    @property
    def steps_per_block(self) -> float:
        return self.steps / max(self.done, 1)

    def run_serially(self, end: int) -> None:
        runner = self._runner(self._execution, self.done, end)
        self._simulation.advance(runner, math.inf, _PHASE, self._simulation.blocks, self.done)
        self._count(runner)

    def run_in_parallel(self, end: int, threads: int) -> None:
        simulation, memory = self._simulation, self._simulation.memory.native
        try:
            views = [memory.speculate() for _ in range(threads)]
        except MemoryError:  # the process's address space is limited
            return
        executions, conflicts = [*map(self._speculative, views)], 0
        with ThreadPoolExecutor(threads) as pool:
            while self.done < end and conflicts < _MAX_CONFLICTS:
                per_thread = math.ceil(_PART_STEPS / self.steps_per_block)
                count = min(threads * per_thread, end - self.done)
                edges = [self.done + count * part // threads for part in range(threads + 1)]
                parts = zip(executions, pairwise(edges), strict=True)
                runners = [self._runner(execution, *part) for execution, part in parts]
                started = [
                    self._checks.start(it, leads=False) if self._checks else None
                    for it in executions
                ]
                max_steps = _MAX_OVERRUN * max(self.steps_per_block, _PART_STEPS)
                if not self._finish(pool, runners, max_steps):
                    memory.take_back(views)
                    return  # one core meets the fault again, with memory as it is then
                if memory.commit(views):
                    for runner, execution in zip(runners, executions, strict=True):
                        self._count(runner)
                        simulation.note_overreads(execution)
                    if self._checks:
                        for check in started:
                            self._checks.collect(check)
                else:
                    conflicts += 1
                    executions = [*map(self._speculative, views)]
                    self.run_serially(edges[-1])

    def _speculative(self, memory: native.Memory) -> native.Execution:
        execution = self._simulation.execution_on(memory)
        execution.call_host = _refuse_call
        return execution

    def _finish(
        self, pool: ThreadPoolExecutor, runners: list[native.Runner], max_steps: float
    ) -> bool:
        """Runs all parts to their end. Returns False if one needs one core, or may be endless."""
        while runners:
            if progress := self._simulation.options.progress:
                progress(_PHASE, self.done / self._simulation.blocks)
            strides = [pool.submit(it.advance, 8 * STRIDE) for it in runners]
            wait(strides)  # none may be writing when the writes are taken back
            try:
                ended = [it.result() for it in strides]
            except (native.NativeStop, _CallsDriver):
                return False
            runners = [it for it, has_ended in zip(runners, ended, strict=True) if not has_ended]
            if any(it.steps > max_steps for it in runners):
                return False
        return True

    def _runner(self, execution: native.Execution, first: int, end: int) -> native.Runner:
        plan = self._simulation.whole_plan
        plan.first, plan.end = first, end
        return native.Runner(execution, plan)

    def _count(self, runner: native.Runner) -> None:
        self.done += runner.finished
        self.steps += runner.steps
        self.instructions += runner.instructions
