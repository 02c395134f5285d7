"""Runs blocks one after another with no timing, and counts their work."""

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
Floats = NDArray[np.float64]

DOING = "Counting work"
AMOUNTS = tuple(name for name in BLOCK_WORK.names or () if name not in ("index", "group", "count"))
_BY_LINE = ("l2_reads", "l2_misses", "l2_far_hits", "last_level_hits", "dram_reads", "l2_dirtied")

# Budgets are in the engine's steps, so that a report does not depend on the host's speed.
STEPS_A_SECOND = 40e6  # of a core, roughly
# The steps that other things take as long as.
_LINE_STEPS, _FOLLOWING_STEPS, _WARP_STEPS, _BLOCK_STEPS = 0.8, 2, 2, 16

_GRACE = 0.25  # of a budget, which may be added to get to the end


class Counted(NamedTuple):
    work: Work  # of the blocks that ran, in the order in which they ended
    counters: Table
    groups: dict[int, Table]  # the counters of memory accesses, by the blocks' `group`
    steps: float
    finished: bool  # all planned blocks ran
    helpers: int  # further blocks that ran because the planned ones waited for them
    waited: bool  # some block waited for one that had not started
    polled: bool  # some warp read the same again and again
    longest_queue: float  # the cycles for which these blocks' atomics hold their busiest queue


def count_blocks(
    simulation: Simulation,
    blocks: Sequence[int] | None,
    budget: float = math.inf,
    checks_races: bool = False,
    line_stride: int = 1,
) -> Counted:
    """Starts from the launch's own memory. `blocks` is None for all of them, in order."""
    with simulation.execution(checks_races) as execution:
        return count_on(simulation, execution, simulation.plan(blocks), budget, None, line_stride)


def count_on(
    simulation: Simulation,
    execution: native.Execution,
    plan: RunPlan,
    budget: float = math.inf,
    l2: native.L2Cache | None = None,
    line_stride: int = 1,
) -> Counted:
    """Starts no further block once `budget` steps are spent, but lets the running ones end."""
    how = CacheTracking(one_at_a_time=True, consecutive=plan.whole_launch, line_stride=line_stride)
    tally = simulation.tally(execution, l2 or simulation.device.copy_of_l2(line_stride), how)
    runner = native.Runner(execution, plan, tally)
    blocks = simulation.blocks if plan.whole_launch else len(plan.blocks)
    limit = simulation.options.max_instructions or math.inf

    def spent() -> float:
        return float(steps_of(simulation, runner.steps, runner.lines, runner.finished, line_stride))

    stride = math.ceil(min(STRIDE, budget / 8 + 1))
    finished, before = 0, 0.0
    for _ in simulation.strides(runner, math.inf, DOING, blocks, stride):
        if budget < math.inf and runner.instructions > limit / 2:
            runner.wind_down()
        elif spent() > budget and runner.finished > finished:
            # It goes on if, at the latest blocks' pace, the rest is little more.
            rest = (spent() - before) * (blocks - runner.finished) / (runner.finished - finished)
            if rest > _GRACE * budget or before > (1 + _GRACE) * budget:
                runner.wind_down()
        finished, before = runner.finished, spent()
    work = runner.work()
    counters = _scaled_up(tally.counters(), line_stride)
    # Timing takes other steps: none for idle runs, and more for what guards depend on.
    steps = float(counters["executed"] @ simulation.timed_steps)
    further = max(0, steps - runner.steps) / max(runner.instructions, 1)
    timed_steps = (
        work["steps"] * min(1, steps / max(runner.steps, 1)) + further * work["instructions"]
    )
    work["cost"] = timing_cost(work["instructions"], timed_steps, work["lines"])
    return Counted(
        work,
        counters,
        {group: _scaled_up(data, line_stride) for group, data in tally.groups().items()},
        spent(),
        runner.finished == blocks,
        runner.helpers,
        runner.widened,
        execution.polls > 0,
        tally.longest_queue,
    )


def _scaled_up(data: bytes, line_stride: int) -> Table:
    counters = read_counters(data)
    return counters | {name: line_stride * counters[name] for name in _BY_LINE}


def steps_of(
    simulation: Simulation, steps: float, lines: float, blocks: float, line_stride: int
) -> float:
    start = _BLOCK_STEPS + _WARP_STEPS * simulation.block_warps * simulation.launch.cluster_size
    return steps + (_LINE_STEPS + _FOLLOWING_STEPS / line_stride) * lines + start * blocks


def total(work: Work, name: str) -> float:
    """Over all the blocks that `work` stands for."""
    return float((work[name].astype(np.float64) * work["count"]).sum())


def in_launch_order(work: Work) -> Work:
    return work[np.argsort(work["index"], kind="stable")]


def grid_of(simulation: Simulation) -> tuple[int, ...]:
    """The grid in the blocks of a `Simulation`, which are clusters where there are any."""
    launch = simulation.launch
    return tuple(grid // size for grid, size in zip(launch.grid, launch.cluster, strict=True))


def evenly_spread(extent: Sequence[int], count: int, seed: int = 0) -> Indices:
    """Coordinates in a box, one row each. Any run of rows covers the box, and each axis, evenly.

    Each axis advances by its own irrational step, so the points follow no period of a kernel's.
    """
    wide = [axis for axis, length in enumerate(extent) if length > 1]
    root = {2: 1.324717957244746, 3: 1.2207440846057596}.get(len(wide), 1.618033988749895)
    shifts = np.random.default_rng(seed).random(len(extent))
    points = np.zeros((count, len(extent)), np.int64)
    for power, axis in enumerate(wide, 1):
        shares = (shifts[axis] + np.arange(count) / root**power) % 1
        points[:, axis] = np.minimum(shares * extent[axis], extent[axis] - 1)
    return points


def block_indices(grid: Sequence[int], coordinates: Indices) -> Indices:
    return np.asarray(coordinates @ np.array([1, grid[0], grid[0] * grid[1]], np.int64))
