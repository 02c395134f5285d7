"""Times a launch again with a change, on a short sample, beside that sample as it is."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from drywarp.counts import Counts
from drywarp.engine.machine_tables import machine_tables
from drywarp.isa.encoding import Costs
from drywarp.isa.instruction import Program
from drywarp.machine.schema import Machine
from drywarp.timing.issue_loop import Setup
from drywarp.timing.sampling.l2_estimate import requested_sectors
from drywarp.timing.sampling.plan import LaunchSize, SamplePlan, plan_sample, plan_whole_waves
from drywarp.timing.whatif.overrides import changed_costs, overrides_and_rates, speed_up
from drywarp.what_if import Change

FULL_BUDGET = 3_000_000  # warp instructions to time
_LEAST_BUDGET, _MOST_BUDGET = 5_000, 500_000
_SHARE = 1 / 4  # of what the profile itself timed, for each short trial


class Inconclusive(Exception):
    """A sample cannot stand for this launch."""


class Workload(Protocol):
    """What a trial runs on: a kernel that executes, or a recording."""

    program: Program
    machine: Machine
    size: LaunchSize
    is_regular: bool
    issued: int  # by the profile itself

    @property
    def costs(self) -> Costs: ...

    @property
    def rates(self) -> NDArray[Any]:
        """Tables of L2_RATES. The first is for the launch as a whole."""

    @property
    def shared_requests(self) -> NDArray[Any]:
        """SHARED_REQUEST, from the first trial."""

    def cycles(self, plan: SamplePlan, setup: Setup, budget: float) -> float:
        """Of the regular launch that the sample stands for."""

    def irregular_cycles(self, setup: Setup, budget: float, balanced: bool) -> float:
        """Of an irregular one, which picks its own sample."""


@dataclass(frozen=True)
class Trials:
    workload: Workload
    counts: Counts
    is_short: bool = True

    @property
    def shared_requests(self) -> NDArray[Any]:
        return self.workload.shared_requests

    def gain(self, change: Change) -> float | None:
        try:
            ratio = self._ratio(change)
        except Inconclusive:
            return None
        machine, counts = self.workload.machine, self.counts
        if counts.tensor_use:  # whose clock falls as that rises
            now = counts.tensor_use
            ratio *= machine.sustained_mhz(now) / machine.sustained_mhz(now / ratio)
        return float((1 - ratio) * self._working / counts.cycles)

    @cached_property
    def _working(self) -> float:
        return max(
            1, self.counts.cycles - self.workload.machine.launch_cycles(self.counts.clock_mhz)
        )

    @cached_property
    def _budget(self) -> float:
        short = min(max(_SHARE * self.workload.issued, _LEAST_BUDGET), _MOST_BUDGET)
        return short if self.is_short else FULL_BUDGET

    @cached_property
    def _is_one_wave(self) -> bool:
        """Whether blocks are so long that one wave has to stand for all."""
        size = self.workload.size
        planned = len(plan_sample(size, self.counts.blocks_per_sm, self._budget).blocks)
        is_long = self.workload.is_regular and planned * size.block_instructions > 2 * self._budget
        return is_long and size.blocks > size.sms * self.counts.blocks_per_sm

    @cached_property
    def _unchanged(self) -> float:
        return self._time(Change())[0]

    def _ratio(self, change: Change) -> float:
        if (
            change.balanced
            and self.is_short
            and self.workload.size.blocks < 4 * self.counts.blocks_per_sm
        ):
            raise Inconclusive  # one full SM would take about as long as the launch did
        before = self._working if change.balanced and self._is_one_wave else self._unchanged
        cycles, traffic = self._time(change)
        dram = self.workload.machine.dram  # whose queues can hide much in a short sample
        busy = self.counts.busy["dram"] / max(dram.read_efficiency, dram.write_efficiency)
        floor = min(1, busy / self._working) * traffic / change.speeds.get("dram", 1)
        return max(cycles / before, floor, 1e-3)

    def _cycles(self, setup: Setup, balanced: bool) -> float:
        workload, size, per_sm = self.workload, self.workload.size, setup.blocks_per_sm
        if not workload.is_regular:
            return workload.irregular_cycles(setup, self._budget, balanced)
        if balanced:
            plan, times = plan_whole_waves(size, per_sm, self._budget)
        elif self._is_one_wave and size.blocks > (wave := size.sms * per_sm):
            plan = plan_sample(size._replace(blocks=wave), per_sm, self._budget)
            times = -(-size.blocks // size.sms) / per_sm
        else:
            plan, times = plan_sample(size, per_sm, self._budget), 1
        return times * workload.cycles(plan, setup, self._budget)

    def _time(self, change: Change) -> tuple[float, float]:
        """In cycles of the launch's own clock, and with the share of DRAM's traffic that stays."""
        workload, counts, speeds = self.workload, self.counts, dict(change.speeds)
        clock = speeds.pop("clock", 1)
        tables = machine_tables(workload.machine, counts.clock_mhz * clock, counts.carveout)
        for resource, speed in speeds.items():
            speed_up(tables, workload.machine, resource, speed)
        changed = [
            overrides_and_rates(change, workload.program.instructions, counts.counters, table)
            for table in workload.rates
        ]
        what_ifs, rates = changed[0][0], np.array([table for _, table in changed])
        per_sm = change.resident_blocks or counts.blocks_per_sm
        costs = changed_costs(change, workload.costs, workload.machine)
        cycles = self._cycles(Setup(tables, costs, per_sm, rates, what_ifs), change.balanced)

        sectors = np.append(requested_sectors(counts.counters), 0)
        left = sectors * what_ifs["sectors"] * (what_ifs["passed"] < 1)
        before, after = _dram_share(workload.rates[0]) @ sectors, _dram_share(rates[0]) @ left
        return cycles / clock, after / before if before else 1


def _dram_share(rates: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(rates["misses"] * rates["moved"] + rates["dirtied"])
