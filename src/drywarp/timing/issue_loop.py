"""Runs the issue loop over a sample of a launch, or over all of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from drywarp.counts import PerInstruction
from drywarp.engine import native
from drywarp.engine.counters import Table, read_counters, read_table
from drywarp.engine.machine_tables import machine_tables, memory_shape, stall_reasons, timed_units
from drywarp.engine.native import SHARED_REQUEST, TimingPlan
from drywarp.execute.simulation import STRIDE, Simulation
from drywarp.isa.encoding import Costs
from drywarp.machine.schema import Machine
from drywarp.timing.sampling.plan import SamplePlan, whole_launch

Amount = TypeVar("Amount", float, NDArray[np.float64])

_LONGEST_WINDOW, _SHORTEST_WINDOW = 120_000, 5000  # warp instructions an SM
_LEAST_WINDOWS = 3  # that a budget must allow for


def timing_cost(instructions: Amount, steps: Amount, lines: Amount) -> Amount:
    """About the seconds that a core takes to time so much; `BLOCK_WORK` has the three.

    Budgets go by this and not by the clock, so that a report does not depend on the host's speed.
    """
    return 50e-9 * instructions + 140e-9 * steps + 90e-9 * lines


class Windows(NamedTuple):
    """Timing alternates with untimed stretches that go at the pace of the window before them."""

    length: int  # warp instructions an SM
    skip_ratio: float  # a stretch's length, over a window's

    @classmethod
    def for_budget(cls, planned: float, budget: float, parts: int) -> Windows | None:
        """None if all can be timed. Each of the `parts` of the work needs its own few windows."""
        if planned <= budget:
            return None
        length = min(_LONGEST_WINDOW, max(_SHORTEST_WINDOW, round(budget / _LEAST_WINDOWS / parts)))
        # Twice what would meet the budget, since nothing is skipped near a block's start or end.
        return cls(length, 2 * planned / budget)


class Progress(NamedTuple):
    cycles: float
    executed: PerInstruction


class Overrun(Exception):
    """The blocks cost more to time than was allowed. It has what they had done by then."""

    def __init__(self, timed: Timed, progress: list[Progress], sms: int) -> None:
        self.timed, self.progress, self.sms = timed, progress, sms


class Setup(NamedTuple):
    """What the issue loop is given besides its blocks, and what a what-if may change."""

    tables: native.Machine
    costs: Costs
    blocks_per_sm: int
    rates: NDArray[Any] | None = None  # tables of L2_RATES, unless L2 itself is simulated
    what_ifs: NDArray[Any] | None = None

    def plan(self, sample: SamplePlan, warps: int, dirty: int, most_events: int) -> TimingPlan:
        plan = TimingPlan(sample.sms, self.blocks_per_sm, warps, sample.blocks)
        plan.dirty_sectors, plan.most_events = dirty, most_events
        if self.rates is not None:
            plan.rates = self.rates
        if self.what_ifs is not None:
            plan.what_ifs = self.what_ifs
        return plan


def setup_of(simulation: Simulation, rates: NDArray[Any] | None = None) -> Setup:
    occupancy = simulation.occupancy
    tables = machine_tables(simulation.machine, simulation.clock_mhz, occupancy.carveout)
    return Setup(tables, simulation.costs, occupancy.blocks, rates)


@dataclass(frozen=True)
class Timed:
    """What the timed SMs did. Where they skipped ahead, the window before stands for the gap."""

    cycles: float
    blocks: NDArray[Any]  # TIMED_BLOCK
    counters: Table
    stalls: Table  # each block's, times its share
    causes: Table
    busy: dict[str, float]
    atomics_share: float  # of the time, for the line that atomics hold longest
    dram_excess: PerInstruction  # for each sector that DRAM moves; see `Counts`
    dirty_sectors: float  # that the caches hold at the end
    issued: int
    skipped: int
    events: NDArray[Any]  # EVENT
    charges: NDArray[Any]  # CHARGE, of the timed windows alone
    shared_requests: NDArray[Any]  # SHARED_REQUEST, if they were asked for


def merged(parts: Sequence[Timed]) -> Timed:
    """SMs that were timed one at a time, as if together. The first gives the timeline."""

    def summed(name: str) -> dict[str, Any]:
        return {key: sum(getattr(it, name)[key] for it in parts) for key in getattr(parts[0], name)}

    counters = summed("counters")
    return replace(
        parts[0],
        blocks=np.concatenate([it.blocks for it in parts]),
        counters=counters,
        stalls=summed("stalls"),
        causes=summed("causes"),
        busy=summed("busy"),
        dram_excess=_excess(counters),
        issued=sum(it.issued for it in parts),
        skipped=sum(it.skipped for it in parts),
        charges=np.concatenate([it.charges for it in parts]),
        shared_requests=max((it.shared_requests for it in parts), key=len),
    )


def time_blocks(
    simulation: Simulation,
    sample: SamplePlan,
    instructions: float,
    setup: Setup,
    *,
    l2: native.L2Cache | None = None,
    windows: Windows | None = None,
    runs_awaited_blocks: bool = False,
    most_cost: float | None = None,
    dirty_room: int | None = None,
    snapshots: native.Snapshots | None = None,
    logs_shared: bool = False,
) -> Timed:
    """Raises `Overrun` once the `timing_cost` passes `most_cost`."""
    machine = simulation.machine
    doing, events = (
        ("Timing", simulation.options.timeline) if setup.what_ifs is None else ("What-if", 0)
    )
    room = simulation.dirty_room if dirty_room is None else dirty_room
    plan = setup.plan(sample, simulation.block_warps, room, events)
    with simulation.execution(timed=True) as execution:
        if snapshots:
            snapshots.replay()
            execution.snapshots = snapshots
        others = None
        if runs_awaited_blocks:
            timed_blocks = sample.blocks["index"].tolist()
            others = native.Runner(
                execution, simulation.plan(timed_blocks, runs_awaited_blocks=True)
            )
        feed = native.LiveFeed(execution, memory_shape(machine), others)
        feed.logs_shared = logs_shared
        gpu = native.Gpu(feed, l2, setup.tables, setup.costs, plan)
        totals, progress = Totals(machine, gpu, room), []
        stride = (
            windows.length * sample.sms
            if windows
            else simulation.stride // (1 + 3 * bool(most_cost))
        )
        finished = at_last_finish = 0
        while not gpu.advance(max(stride, 1)):
            if windows:
                totals.skip(min(windows.skip_ratio, 64 * STRIDE / stride))
            executed = gpu.issued + gpu.skipped_instructions
            if most_cost:
                progress.append(Progress(gpu.now(), read_counters(gpu.counters())["executed"]))
                if timing_cost(gpu.issued, feed.steps, feed.lines) > most_cost:
                    raise Overrun(totals.timed(), progress, sample.sms)
            if gpu.finished > finished:
                finished, at_last_finish = gpu.finished, executed
            simulation.check(executed, at_last_finish, doing, executed / instructions)
    requests = feed.shared_requests()
    return replace(totals.timed(), shared_requests=requests)


class Start(NamedTuple):
    """How a launch's first blocks began, with all SMs timed."""

    blocks: NDArray[Any]  # TIMED_BLOCK
    started: int  # of them
    first_readers: list[int]  # in the order in which they first read what others may change


def time_start(
    simulation: Simulation,
    blocks: int,
    l2: native.L2Cache,
    most_cost: float,
    is_enough: Callable[[native.Gpu, native.Execution], bool],
) -> Start:
    """Until `is_enough` holds for the native `Gpu` and `Execution`, or `most_cost` is spent."""
    setup = setup_of(simulation)
    sample = whole_launch(blocks, simulation.sms)
    plan = setup.plan(sample, simulation.block_warps, simulation.dirty_room, 0)
    with simulation.execution(timed=True) as execution:
        feed = native.LiveFeed(execution, memory_shape(simulation.machine), None)
        gpu = native.Gpu(feed, l2, setup.tables, setup.costs, plan)
        while not gpu.advance(STRIDE // 16) and not is_enough(gpu, execution):
            if (spent := timing_cost(gpu.issued, feed.steps, feed.lines) / most_cost) > 1:
                break
            simulation.check(0, 0, "Timing", spent)
        return Start(gpu.blocks(), gpu.started(), execution.first_readers)


def _excess(counters: Table) -> PerInstruction:
    return counters["dram_excess"] / np.maximum(counters["dram_reads"] + counters["dram_writes"], 1)


class Totals:
    """The engine's tables, with each window counted again for the part skipped after it."""

    def __init__(self, machine: Machine, gpu: native.Gpu, dirty_room: int = 0) -> None:
        self._machine, self._gpu, self._dirty_room = machine, gpu, dirty_room
        self._reasons = stall_reasons(machine)
        self._resources = [*machine.units, "l1", "lds"]
        self._before, self._issued_before = self._read(), 0
        self._gaps = self._read()

    def _read(self) -> list[Table]:
        gpu = self._gpu
        busy = map(np.array, [*gpu.unit_busy(), *gpu.l1_busy()])
        return [
            read_counters(gpu.counters()),
            read_table(gpu.stalls(), self._reasons),
            read_table(gpu.causes(), self._reasons),
            dict(zip(self._resources, busy, strict=True)),
        ]

    def skip(self, ratio: float) -> None:
        gpu, now, skipped = self._gpu, self._read(), self._gpu.skipped_instructions
        gpu.skip(ratio)
        repeats = (gpu.skipped_instructions - skipped) / (gpu.issued - self._issued_before)
        for gaps, after, before in zip(self._gaps, now, self._before, strict=True):
            for name in gaps:
                gaps[name] = gaps[name] + repeats * (after[name] - before[name])
        self._before, self._issued_before = now, gpu.issued

    def timed(self) -> Timed:
        gpu, pairs = self._gpu, zip(self._read(), self._gaps, strict=True)
        counters, stalls, causes, busy = (
            {name: table[name] + gaps[name] for name in table} for table, gaps in pairs
        )
        causes |= {reason: stalls[reason] for reason in ("selected", "not_selected")}
        return Timed(
            gpu.cycles(),
            gpu.blocks(),
            counters,
            stalls,
            causes,
            {
                name: float(busy[name])
                for name in (*timed_units(self._machine), "l1", *["lds"] * bool(self._machine.lds))
            },
            gpu.atomics_busy() / max(gpu.cycles() - gpu.skipped_cycles, 1),
            _excess(counters),
            min(gpu.dirty_sectors, self._dirty_room),
            gpu.issued,
            gpu.skipped_instructions,
            gpu.events(),
            gpu.charges(),
            np.zeros(0, SHARED_REQUEST),
        )
