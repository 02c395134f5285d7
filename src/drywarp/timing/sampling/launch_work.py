"""Finds how much work each block of a launch has. This is the first stage of every profile.

It takes the first of three ways that fits its budget: proving that the blocks work like a few that
ran (`boxes`), running every block untimed, or extrapolating from a sample (`strata`).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from drywarp.engine.counters import Table
from drywarp.execute.simulation import NeedsOtherBlocks, Simulation
from drywarp.timing.sampling import strata
from drywarp.timing.sampling.boxes import Partition, partition
from drywarp.timing.sampling.interaction import (
    blocks_contend,
    first_wave_order,
    polls_repeatedly,
    run_first_block,
)
from drywarp.timing.sampling.regularity import blocks_are_alike, contention_is_even, waves_are_alike
from drywarp.timing.sampling.untimed import (
    Counted,
    Work,
    count_blocks,
    in_launch_order,
    steps_of,
    total,
)

# Budgets for untimed runs, in steps.
_PILOT_STEPS, _PILOT_BLOCKS = 400_000, 64  # a first small sample, to choose among the three ways
_CHEAP_STEPS = 2_000_000  # up to this, all blocks run and no proof is tried
_PROOF_STEPS = 20_000_000
_ALL_BLOCKS_STEPS = 100_000_000
_SAMPLE_STEPS, _SAMPLE_BLOCKS = 20_000_000, 100_000
_WAITING_STEPS = 8_000_000  # where blocks wait for one another
# Where scattered accesses touch more lines than this, one line in 8 is followed through the caches.
_FOLLOWED_LINES, _LINE_STRIDE = 4_000_000, 8
_MANY_COPIED_BYTES = 2 << 20  # so it is too in a sample of blocks that each copy this much by TMA

# What is known of the blocks: all ran ("executed"); or for those that did not, the paths and
# addresses are "proven", only the "paths" are, or nothing is ("sampled").
Coverage = Literal["executed", "proven", "paths", "sampled"]

# How blocks affect one another's work. With "state" it depends on what earlier ones wrote, with
# "waits" they poll or retry, and with "queue" they take it from a common pool.
Interaction = Literal["none", "state", "waits", "queue"]


@dataclass(frozen=True)
class LaunchWork:
    """The work of a launch's blocks, and how much of it was seen rather than extrapolated."""

    counters: Table  # of the whole launch
    list_work: Callable[[], Work]  # makes `work`, which a regular launch seldom needs
    coverage: Coverage
    executed: int  # blocks
    regular: bool  # the blocks do about the same work, though the first and last may do less
    interaction: Interaction = "none"
    waits_for_later: bool = False  # blocks wait for later ones, as at a grid barrier
    steps: float = 0  # spent on running the blocks in order
    boxes: Partition | None = None
    groups: dict[int, Table] = field(default_factory=dict)  # see `Counted`; if all blocks ran
    interpolated: bool = False  # `work` is interpolated, and not copied from blocks that ran
    error: float = 0  # of the total work, as a share of it
    atomics_busy: float = 0  # see `Counted`; if all blocks ran

    @cached_property
    def work(self) -> Work:
        """The blocks in the launch's order. In a large grid, an entry stands for `count` blocks."""
        return self.list_work()

    @property
    def instructions(self) -> float:
        return float(self.counters["executed"].sum())

    @cached_property
    def cost(self) -> float:
        """The `timing_cost` of the whole launch."""
        work = self.boxes.work if self.boxes else self.work
        return total(work, "cost")

    @property
    def is_accounted_for(self) -> bool:
        """Whether every block's length is known, so that none can be endless."""
        return self.coverage != "sampled"

    @property
    def is_counted(self) -> bool:
        """Whether the counters are exact. Where blocks interact, they depend on the order."""
        return self.coverage == "executed" and self.interaction == "none"


def measure_work(simulation: Simulation) -> LaunchWork:
    """Measures the launch's work in the way that suits its size and how its blocks interact."""
    if simulation.blocks <= 3:
        return measure_in_order(simulation, math.inf)
    try:
        return _measure(simulation)
    except NeedsOtherBlocks:
        return _measure_waiting(simulation)


def guess_work(simulation: Simulation) -> LaunchWork | None:
    """Extrapolates from a few blocks. Returns None if measuring them all costs little more."""
    if simulation.blocks <= 2 * _PILOT_BLOCKS or not simulation.is_timeless:
        return None
    ends = count_blocks(simulation, [0, simulation.blocks - 1])
    pilot = strata.run_sample(simulation, _PILOT_BLOCKS, _PILOT_STEPS)
    if _full_run(simulation, pilot.work).steps <= _CHEAP_STEPS:
        return None
    return _from_sample(simulation, pilot, ends.work, "sampled")


def measure_in_order(simulation: Simulation, budget: float, line_stride: int = 1) -> LaunchWork:
    """Runs the launch from its first block on, until the budget is spent."""
    prefix = count_blocks(simulation, None, budget, line_stride=line_stride)
    interaction: Interaction = "state" if simulation.state_buffers else "none"
    if prefix.waited_for_later and prefix.polled:
        interaction = "waits"
    seen = _with_shared_contention(in_launch_order(prefix.work), simulation.capacity)
    regular = blocks_are_alike(seen) and waves_are_alike(simulation, seen)
    waits = prefix.waited_for_later
    launch_work = LaunchWork(
        prefix.counters, lambda: seen, "executed", len(seen), regular, interaction, waits
    )
    launch_work = replace(launch_work, steps=prefix.steps)
    if prefix.finished:
        return replace(launch_work, groups=prefix.groups, atomics_busy=prefix.atomics_busy)
    executed = len(seen)
    if interaction != "waits" and not _is_ordered(simulation):
        interaction = "none"  # without atomics, a block can rely only on what it wrote itself
        sample = strata.run_sample(simulation, _SAMPLE_BLOCKS, _SAMPLE_STEPS / 2, first=len(seen))
        rest = strata.extrapolate(simulation, sample, ends=seen[:0], first=len(seen))
        executed += len(sample.work)
    else:
        rest = strata.extrapolate_prefix(prefix._replace(work=seen), simulation.blocks)
    work = np.concatenate([seen, rest.work])
    # Blocks that ran only because they were waited for are in the counters too.
    scale = len(seen) / (len(seen) + prefix.awaited_blocks)
    return replace(
        launch_work,
        counters={name: scale * (it + rest.counters[name]) for name, it in prefix.counters.items()},
        list_work=lambda: work,
        coverage="sampled",
        interaction=interaction,
        executed=executed,
        regular=regular and blocks_are_alike(work),
        interpolated=rest.interpolated,
        error=rest.error,
    )


def _measure(simulation: Simulation) -> LaunchWork:
    """Probes the launch with a few blocks, and hands it to the method that suits it."""
    first, is_queue = run_first_block(simulation)
    if is_queue:
        return replace(measure_in_order(simulation, math.inf), interaction="queue")
    if first.counters["copied_bytes"].sum() >= _MANY_COPIED_BYTES:
        simulation.line_stride = _LINE_STRIDE
    last = count_blocks(simulation, [simulation.blocks - 1])
    pilot = strata.run_sample(simulation, _PILOT_BLOCKS, _PILOT_STEPS)
    if simulation.state_buffers and blocks_contend(simulation):
        return _measure_waiting(simulation)
    if _full_run(simulation, pilot.work).steps > _CHEAP_STEPS:
        simulation.skip_guards_when_untimed()
    if not simulation.counts_guarded_lanes:
        pilot = strata.run_sample(simulation, _PILOT_BLOCKS, _PILOT_STEPS)
    if _is_ordered(simulation):
        return _measure_ordered(simulation, pilot)
    return _measure_independent(simulation, pilot, np.concatenate([first.work, last.work]))


def _measure_ordered(simulation: Simulation, pilot: Counted) -> LaunchWork:
    """Measures blocks that depend on what earlier ones wrote, and so have to run in order."""
    simulation.first_wave_order = first_wave_order(simulation)
    blocks, line_stride = simulation.blocks, _full_run(simulation, pilot.work).line_stride
    launch_work = measure_in_order(simulation, _ALL_BLOCKS_STEPS, line_stride)
    # A persistent kernel's blocks share the work evenly on a GPU, but not when run one by one.
    is_persistent = blocks <= 2 * simulation.capacity and launch_work.coverage == "executed"
    shares_work = is_persistent and polls_repeatedly(simulation, launch_work.counters, 8 * blocks)
    if shares_work and not launch_work.regular:
        return replace(launch_work, interaction="queue")
    return launch_work


def _measure_independent(simulation: Simulation, pilot: Counted, ends: Work) -> LaunchWork:
    """Measures blocks that can run in any order. `ends` are the launch's first and last."""
    steps, line_stride = _full_run(simulation, pilot.work)
    if steps <= _CHEAP_STEPS:
        return measure_in_order(simulation, _ALL_BLOCKS_STEPS)
    proof_steps = _PROOF_STEPS if steps > _ALL_BLOCKS_STEPS else min(_PROOF_STEPS, steps / 3)
    budget, fallback = float(_ALL_BLOCKS_STEPS), None
    each = steps / simulation.blocks
    if boxes := None if simulation.claims_work else partition(simulation, proof_steps, each):
        proven = _from_boxes(simulation, boxes)
        if proven.regular and boxes.in_bounds:
            return proven
        steps, line_stride = _full_run(simulation, boxes.work)
        # Addresses that follow from the indices alone seldom make blocks differ, except in atomics.
        may_differ = bool(simulation.steering_reads or boxes.work["atomics"].any())
        if proven.regular and not may_differ:
            budget /= 2
        fallback = None if proven.regular and may_differ else proven
    if steps <= budget:
        return measure_in_order(simulation, budget, line_stride)
    return fallback or _measure_sample(simulation, pilot, ends, "paths" if boxes else "sampled")


def _measure_sample(
    simulation: Simulation, pilot: Counted, ends: Work, coverage: Coverage
) -> LaunchWork:
    sample = pilot
    budget = _SAMPLE_STEPS
    lengths = np.concatenate([ends, pilot.work])["instructions"]
    are_alike = np.ptp(lengths) <= lengths.mean() / 8 and not simulation.steering_reads
    if simulation.line_stride > 1 and are_alike:  # long blocks of a GEMM, or the like
        budget //= 4
    if pilot.steps < budget / 4:
        sample = strata.run_sample(simulation, _SAMPLE_BLOCKS, budget)
    steps, line_stride = _full_run(simulation, sample.work)
    if steps <= _ALL_BLOCKS_STEPS - _SAMPLE_STEPS:  # a rare long block had skewed the pilot
        return measure_in_order(simulation, _ALL_BLOCKS_STEPS, line_stride)
    return _from_sample(simulation, sample, ends, coverage)


def _from_sample(
    simulation: Simulation, sample: Counted, ends: Work, coverage: Coverage
) -> LaunchWork:
    found = strata.extrapolate(simulation, sample, ends)
    work = found.work if found.interpolated else np.concatenate([ends[:1], found.work, ends[1:]])
    seen = np.concatenate([ends[:1], in_launch_order(sample.work), ends[1:]])
    return LaunchWork(
        found.counters,
        lambda: work,
        coverage,
        executed=len(np.unique(seen["index"])),
        regular=blocks_are_alike(seen),
        interpolated=found.interpolated,
        error=found.error,
    )


class _FullRun(NamedTuple):
    """The steps that running every block takes, if one line in `line_stride` is followed."""

    steps: float
    line_stride: int


def _full_run(simulation: Simulation, some: Work) -> _FullRun:
    """Estimates what running all blocks would take, if `some` are typical."""
    scale = simulation.blocks / some["count"].sum(dtype=np.float64)
    steps, lines = (scale * total(some, name) for name in ("steps", "lines"))
    stride = _LINE_STRIDE if lines > max(steps / 2, _FOLLOWED_LINES) else 1
    return _FullRun(steps_of(simulation, steps, lines, simulation.blocks, stride), stride)


def _from_boxes(simulation: Simulation, boxes: Partition) -> LaunchWork:
    regular = contention_is_even(simulation, boxes.work)
    regular = regular and blocks_are_alike(boxes.work, has_ends=False)
    coverage: Coverage = "proven" if boxes.in_bounds else "paths"
    return LaunchWork(boxes.counters, boxes.listed, coverage, boxes.executed, regular, boxes=boxes)


def _is_ordered(simulation: Simulation) -> bool:
    """Whether blocks steer by written memory that they reach with atomics or ordered loads."""
    return bool(simulation.state_buffers and simulation.polling_reads)


def _measure_waiting(simulation: Simulation) -> LaunchWork:
    launch_work = measure_in_order(simulation, _WAITING_STEPS)
    within_reach = launch_work.executed * _ALL_BLOCKS_STEPS / _WAITING_STEPS / 2  # blocks
    if launch_work.executed < simulation.blocks < within_reach:
        launch_work = measure_in_order(simulation, _ALL_BLOCKS_STEPS)
    return replace(launch_work, interaction="waits")


def _with_shared_contention(work: Work, wave: int) -> Work:
    """Splits each wave's longest atomic queue among its blocks, in proportion to their own."""
    if work["atomics"].any():
        waves = np.arange(len(work)) // wave
        longest, own = (np.bincount(waves, work[name]) for name in ("contention", "atomics"))
        work["contention"] = work["atomics"] * (longest / np.maximum(own, 1e-9))[waves]
    return work
