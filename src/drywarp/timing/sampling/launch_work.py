"""Finds out how much work each block of a launch has.

It accounts for every block where that takes seconds: the code shows that a block works like one
that ran, or its own slice runs. Beyond that it draws a sample, and says so.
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
    get_in_each_others_way,
    opening_order,
    reads_again_and_again,
    run_first_block,
)
from drywarp.timing.sampling.regularity import blocks_are_alike, crowd_alike, waves_are_alike
from drywarp.timing.sampling.untimed import (
    Counted,
    Work,
    count_blocks,
    in_launch_order,
    steps_of,
    total,
)

# Budgets, in the steps of `untimed`.
_PILOT_STEPS, _PILOT_BLOCKS = 400_000, 64
_CHEAP_STEPS = 2_000_000  # up to which all blocks run without a second thought
_PROOF_STEPS = 20_000_000
_ALL_BLOCKS_STEPS = 100_000_000
_SAMPLE_STEPS, _SAMPLE_BLOCKS = 20_000_000, 100_000
_WAITING_STEPS = 8_000_000  # where blocks wait for one another
_FOLLOWED_LINES, _LINE_STRIDE = 4_000_000, 8  # of more lines, if they are scattered, one in so many

# What is known of the blocks: that all ran, that the code shows the paths and addresses of those
# that did not, that it shows only their paths, or nothing.
Coverage = Literal["executed", "proven", "paths", "sampled"]

# How blocks affect one another's work. With "state" it depends on what earlier ones wrote, with
# "waits" they poll or retry, and with "queue" they take it from a common pool.
Interaction = Literal["none", "state", "waits", "queue"]


@dataclass(frozen=True)
class LaunchWork:
    counters: Table  # of the whole launch
    list_work: Callable[[], Work]
    coverage: Coverage
    executed: int  # blocks
    regular: bool  # the blocks do about the same work, but for a lighter first and last
    interaction: Interaction = "none"
    waits_for_later: bool = False  # as at a barrier over the grid
    boxes: Partition | None = None
    groups: dict[int, Table] = field(default_factory=dict)  # if L2 was followed through all blocks
    interpolated: bool = False  # `work` has blocks that are like none that ran
    error: float = 0  # of the total work, as a share of it
    steps: float = 0  # that its run in order took
    longest_queue: float = 0  # cycles that atomics hold their busiest queue, if all blocks ran

    @cached_property
    def work(self) -> Work:
        """In the launch's order. Of a large grid, each entry stands for `count` blocks."""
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
    if simulation.blocks <= 3:
        return measure_in_order(simulation, math.inf)
    try:
        return _take(simulation)
    except NeedsOtherBlocks:
        return _of_waiting_blocks(simulation)


def measure_in_order(simulation: Simulation, budget: float, line_stride: int = 1) -> LaunchWork:
    """Runs the launch from its first block on, until the budget is spent."""
    prefix = count_blocks(simulation, None, budget, True, line_stride)
    interaction: Interaction = "state" if simulation.state else "none"
    if prefix.waited and prefix.polled:
        interaction = "waits"
    seen = _with_even_crowding(in_launch_order(prefix.work), simulation.capacity)
    regular = blocks_are_alike(seen) and waves_are_alike(simulation, seen)
    launch_work = LaunchWork(
        prefix.counters, lambda: seen, "executed", len(seen), regular, interaction, prefix.waited
    )
    launch_work = replace(launch_work, steps=prefix.steps)
    if prefix.finished:
        return replace(launch_work, groups=prefix.groups, longest_queue=prefix.longest_queue)
    if interaction != "waits" and not _is_ordered(simulation):
        interaction = "none"  # without atomics, a block can rely only on what it wrote itself
        sample = strata.draw(simulation, _SAMPLE_BLOCKS, _SAMPLE_STEPS / 2, len(seen))
        rest, drawn = strata.guess(simulation, sample, seen[:0], len(seen)), len(sample.work)
    else:
        rest, drawn = strata.guess_like_the_last(prefix._replace(work=seen), simulation.blocks), 0
    work = np.concatenate([seen, rest.work])
    # Blocks that ran only because they were waited for are in the counters too.
    scale = len(seen) / (len(seen) + prefix.helpers)
    return replace(
        launch_work,
        counters={name: scale * (it + rest.counters[name]) for name, it in prefix.counters.items()},
        list_work=lambda: work,
        coverage="sampled",
        interaction=interaction,
        executed=len(seen) + drawn,
        regular=regular and blocks_are_alike(work),
        interpolated=rest.interpolated,
        error=rest.error,
    )


def _take(simulation: Simulation) -> LaunchWork:
    first, is_queue = run_first_block(simulation)
    if is_queue:
        return replace(measure_in_order(simulation, math.inf), interaction="queue")
    last = count_blocks(simulation, [simulation.blocks - 1], checks_races=True)
    pilot = strata.draw(simulation, _PILOT_BLOCKS, _PILOT_STEPS)
    if simulation.state and get_in_each_others_way(simulation):
        return _of_waiting_blocks(simulation)
    if _effort(simulation, pilot.work).steps > _CHEAP_STEPS:
        simulation.skip_guards_when_untimed()
    if not simulation.counts_guarded_lanes:
        pilot = strata.draw(simulation, _PILOT_BLOCKS, _PILOT_STEPS)
    if _is_ordered(simulation):
        return _of_ordered_blocks(simulation, pilot)
    return _of_independent_blocks(simulation, pilot, np.concatenate([first.work, last.work]))


def _of_ordered_blocks(simulation: Simulation, pilot: Counted) -> LaunchWork:
    """They steer by what earlier ones wrote, so only a run in order shows their work."""
    blocks, simulation.opening = simulation.blocks, opening_order(simulation)
    launch_work = measure_in_order(
        simulation, _ALL_BLOCKS_STEPS, _effort(simulation, pilot.work).line_stride
    )
    # Blocks that are all resident together share their work out, as they do not one by one.
    is_persistent = blocks <= 2 * simulation.capacity and launch_work.coverage == "executed"
    shares_work = is_persistent and reads_again_and_again(
        simulation, launch_work.counters, 8 * blocks
    )
    return (
        replace(launch_work, interaction="queue")
        if shares_work and not launch_work.regular
        else launch_work
    )


def _of_independent_blocks(simulation: Simulation, pilot: Counted, ends: Work) -> LaunchWork:
    """`ends` are the launch's first block and its last."""
    steps, line_stride = _effort(simulation, pilot.work)
    if steps <= _CHEAP_STEPS:
        return measure_in_order(simulation, _ALL_BLOCKS_STEPS)
    proof_steps = _PROOF_STEPS if steps > _ALL_BLOCKS_STEPS else min(_PROOF_STEPS, steps / 3)
    budget, fallback = float(_ALL_BLOCKS_STEPS), None
    if boxes := partition(simulation, proof_steps, steps / simulation.blocks):
        proven = _of_boxes(simulation, boxes)
        if proven.regular and boxes.in_bounds:
            return proven
        steps, line_stride = _effort(simulation, boxes.work)
        # Addresses that follow from the indices alone seldom hide anything, but for atomics'.
        may_differ = bool(simulation.steering or boxes.work["atomics"].any())
        budget /= 2 if proven.regular and not may_differ else 1
        fallback = None if proven.regular and may_differ else proven
    if steps <= budget:
        return measure_in_order(simulation, budget, line_stride)
    return fallback or _of_a_sample(simulation, pilot, ends, "paths" if boxes else "sampled")


def _of_a_sample(
    simulation: Simulation, pilot: Counted, ends: Work, coverage: Coverage
) -> LaunchWork:
    sample = pilot
    if pilot.steps < _SAMPLE_STEPS / 4:
        sample = strata.draw(simulation, _SAMPLE_BLOCKS, _SAMPLE_STEPS)
    steps, line_stride = _effort(simulation, sample.work)
    if steps <= _ALL_BLOCKS_STEPS - _SAMPLE_STEPS:  # the pilot met a rare long block
        return measure_in_order(simulation, _ALL_BLOCKS_STEPS, line_stride)
    guess = strata.guess(simulation, sample, ends)
    work = guess.work if guess.interpolated else np.concatenate([ends[:1], guess.work, ends[1:]])
    seen = np.concatenate([ends[:1], in_launch_order(sample.work), ends[1:]])
    return LaunchWork(
        guess.counters,
        lambda: work,
        coverage,
        len(np.unique(seen["index"])),
        blocks_are_alike(seen),
        interpolated=guess.interpolated,
        error=guess.error,
    )


class _Effort(NamedTuple):
    steps: float
    line_stride: int


def _effort(simulation: Simulation, some: Work) -> _Effort:
    """Of running all blocks, if these are typical."""
    scale = simulation.blocks / some["count"].sum(dtype=np.float64)
    steps, lines = (scale * total(some, name) for name in ("steps", "lines"))
    stride = _LINE_STRIDE if lines > max(steps / 2, _FOLLOWED_LINES) else 1
    return _Effort(steps_of(simulation, steps, lines, simulation.blocks, stride), stride)


def _of_boxes(simulation: Simulation, boxes: Partition) -> LaunchWork:
    work = boxes.work
    return LaunchWork(
        boxes.counters,
        boxes.listed,
        "proven" if boxes.in_bounds else "paths",
        boxes.executed,
        crowd_alike(simulation, work) and blocks_are_alike(work, has_ends=False),
        boxes=boxes,
    )


def _is_ordered(simulation: Simulation) -> bool:
    return bool(simulation.state and simulation.polling_reads)


def _of_waiting_blocks(simulation: Simulation) -> LaunchWork:
    launch_work = measure_in_order(simulation, _WAITING_STEPS)
    if (
        launch_work.executed
        < simulation.blocks
        < launch_work.executed * _ALL_BLOCKS_STEPS / _WAITING_STEPS / 2
    ):
        launch_work = measure_in_order(simulation, _ALL_BLOCKS_STEPS)
    return replace(launch_work, interaction="waits")


def _with_even_crowding(work: Work, wave: int) -> Work:
    """Shares each wave's longest queue of atomics out among its blocks, by their own longest."""
    if work["atomics"].any():
        waves = np.arange(len(work)) // wave
        longest, own = (np.bincount(waves, work[name]) for name in ("crowding", "atomics"))
        work["crowding"] = work["atomics"] * (longest / np.maximum(own, 1e-9))[waves]
    return work
