"""Runs blocks one after another with no timing, and measures each one's work.

An untimed run is far faster than a timed one. The result is a `Work` array, whose fields are
described at `BlockWork` in `native/sampling/demand_meter.hpp`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.engine import native
from drywarp.engine.counters import Table, read_counters
from drywarp.engine.native import BLOCK_WORK, RunPlan
from drywarp.execute.simulation import STRIDE, CacheTracking, Simulation
from drywarp.timing.issue_loop import timing_cost

Work = NDArray[Any]  # of BLOCK_WORK
Indices = NDArray[np.int64]

PHASE = "Counting work"
AMOUNTS = tuple(name for name in BLOCK_WORK.names or () if name not in ("index", "group", "count"))
# These counters see only the cache lines that are followed, which is one in `line_stride`.
_BY_LINE = (
    *("l2_reads", "l2_misses", "l2_far_hits", "last_level_hits", "dram_reads"),
    *("l2_dirtied", "l2_allocated", "unused_row_sectors"),
)

STEPS_PER_SECOND = 40e6  # on one core, roughly
# The host time, in steps, to touch a line, follow it through the caches, and start a warp or block.
_LINE_STEPS, _FOLLOWING_STEPS, _WARP_STEPS, _BLOCK_STEPS = 0.8, 2, 2, 16
_MAX_OVERSPEND = 0.25  # the share by which a budget may be exceeded in order to finish


class Counted(NamedTuple):
    """What an untimed run of some blocks measured."""

    work: Work  # of the blocks that ran, in the order in which they ended
    counters: Table
    groups: dict[int, Table]  # the counters of memory accesses, by the blocks' `group`
    steps: float
    finished: bool  # all planned blocks ran
    awaited_blocks: int  # unplanned blocks that ran because the planned ones waited for them
    waited_for_later: bool  # some block waited for one that had not started
    polled: bool  # some warp read the same value again and again
    atomics_busy: float  # the cycles for which these blocks' atomics hold their busiest queue


def count_blocks(
    simulation: Simulation,
    blocks: Sequence[int] | None,
    budget: float = math.inf,
    line_stride: int | None = None,
) -> Counted:
    """Runs `blocks`, or all in order if that is None, in a new pass over the launch's memory."""
    line_stride = line_stride or simulation.line_stride
    with simulation.execution() as execution:
        return count_on(simulation, execution, simulation.plan(blocks), budget, None, line_stride)


def count_on(
    simulation: Simulation,
    execution: native.Execution,
    plan: RunPlan,
    budget: float = math.inf,
    l2: native.L2Cache | None = None,
    line_stride: int = 1,
) -> Counted:
    """Runs `plan` in the given pass. Past `budget` steps, it only finishes the running blocks."""
    tracking = CacheTracking(
        one_at_a_time=True, consecutive=plan.whole_launch, line_stride=line_stride
    )
    tally = simulation.tally(execution, l2 or simulation.device.copy_of_l2(line_stride), tracking)
    runner = native.Runner(execution, plan, tally)
    blocks = simulation.blocks if plan.whole_launch else len(plan.blocks)
    limit = simulation.options.max_instructions or math.inf

    def spent() -> float:
        return float(steps_of(simulation, runner.steps, runner.lines, runner.finished, line_stride))

    stride = math.ceil(min(STRIDE, budget / 8 + 1))
    finished, before = 0, 0.0
    for _ in simulation.strides(runner, math.inf, PHASE, blocks, stride):
        if budget < math.inf and runner.instructions > limit / 2:
            runner.wind_down()
        elif spent() > budget and runner.finished > finished:
            # The run goes on if the rest would take little more, at the latest blocks' pace.
            rest = (spent() - before) * (blocks - runner.finished) / (runner.finished - finished)
            if rest > _MAX_OVERSPEND * budget or before > (1 + _MAX_OVERSPEND) * budget:
                runner.wind_down()
        finished, before = runner.finished, spent()
    work = runner.work()
    counters = scaled_up(tally.counters(), line_stride)
    # A timed run takes no steps for what computes nothing, but more where it computes all guards.
    steps = float(counters["executed"] @ simulation.timed_steps)
    extra = max(0, steps - runner.steps) / max(runner.instructions, 1) * work["instructions"]
    timed_steps = work["steps"] * min(1, steps / max(runner.steps, 1)) + extra
    work["cost"] = timing_cost(work["instructions"], timed_steps, work["lines"])
    return Counted(
        work,
        counters,
        groups={group: scaled_up(data, line_stride) for group, data in tally.groups().items()},
        steps=spent(),
        finished=runner.finished == blocks,
        awaited_blocks=runner.awaited_blocks,
        waited_for_later=runner.widened,
        polled=execution.polls > 0,
        atomics_busy=tally.atomics_busy,
    )


def scaled_up(data: bytes, line_stride: int) -> Table:
    counters = read_counters(data)
    return counters | {name: line_stride * counters[name] for name in _BY_LINE}


def steps_of(
    simulation: Simulation, steps: float, lines: float, blocks: float, line_stride: int
) -> float:
    """Returns the host time of an untimed run, in steps, with its lines and block starts."""
    start = _BLOCK_STEPS + _WARP_STEPS * simulation.block_warps * simulation.launch.cluster_size
    return steps + (_LINE_STEPS + _FOLLOWING_STEPS / line_stride) * lines + start * blocks


def total(work: Work, name: str) -> float:
    """Sums a field over all the blocks that `work` stands for."""
    return float((work[name].astype(np.float64) * work["count"]).sum())


def in_launch_order(work: Work) -> Work:
    return work[np.argsort(work["index"], kind="stable")]


def grid_of(simulation: Simulation) -> tuple[int, ...]:
    """Returns the grid in clusters, which are what a `Simulation` calls blocks."""
    launch = simulation.launch
    return tuple(grid // size for grid, size in zip(launch.grid, launch.cluster, strict=True))


def evenly_spread(extent: Sequence[int], count: int) -> Indices:
    """Returns `count` coordinates in a box, as rows. Any run of rows covers the box evenly.

    This is a Kronecker sequence: each axis advances by its own irrational step, a power of a
    generalised golden ratio, so the points cannot line up with any period in the kernel.
    """
    wide = [axis for axis, length in enumerate(extent) if length > 1]
    root = {2: 1.324717957244746, 3: 1.2207440846057596}.get(len(wide), 1.618033988749895)
    shifts = np.random.default_rng(0).random(len(extent))
    points = np.zeros((count, len(extent)), np.int64)
    for power, axis in enumerate(wide, 1):
        shares = (shifts[axis] + np.arange(count) / root**power) % 1
        points[:, axis] = np.minimum(shares * extent[axis], extent[axis] - 1)
    return points


def block_indices(grid: Sequence[int], coordinates: Indices) -> Indices:
    return np.asarray(coordinates @ np.array([1, grid[0], grid[0] * grid[1]], np.int64))
