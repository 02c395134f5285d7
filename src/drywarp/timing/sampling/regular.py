"""Estimates a launch of like blocks from a few of its waves on a few SMs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from drywarp.counts import CACHE_COUNTERS
from drywarp.engine.counters import Table
from drywarp.execute.simulation import Simulation
from drywarp.timing.estimate import Estimate, occupation
from drywarp.timing.issue_loop import Setup, Timed, Windows, setup_of, time_blocks
from drywarp.timing.sampling.l2_estimate import L2Estimate, requested_sectors
from drywarp.timing.sampling.launch_work import LaunchWork
from drywarp.timing.sampling.plan import (
    LaunchSize,
    LaunchTimes,
    SamplePlan,
    launch_times,
    plan_sample,
)
from drywarp.timing.sampling.regularity import wave_cycles
from drywarp.timing.sampling.untimed import count_blocks, in_launch_order, total

_BUDGET = 3_000_000  # warp instructions to time
_WAITING_BUDGET = 6_000_000  # where blocks wait for one another
_MOST_POLLING = 3.0  # the `timing_cost` at which such a sample is given up
_BOUND = 0.9  # the busy share of a queue of atomics from which it sets the pace

# Shares of the time. The first is over the worst error of `benchmarks/sampling.py`.
_ERROR, _WAITING_ERROR = 0.07, 0.3


class TimedSample(NamedTuple):
    timed: Timed
    launch: LaunchTimes


def size_of(simulation: Simulation, launch_work: LaunchWork) -> LaunchSize:
    each = launch_work.instructions / simulation.blocks
    return LaunchSize(simulation.blocks, simulation.sms, each, launch_work.interaction == "waits")


def plan_regular(simulation: Simulation, launch_work: LaunchWork) -> SamplePlan:
    return plan_sample(
        size_of(simulation, launch_work), simulation.occupancy.blocks, _budget(launch_work)
    )


def saves_nothing(simulation: Simulation, launch_work: LaunchWork) -> bool:
    """Whether a sample would time every instruction of every block anyway."""
    skips = launch_work.interaction != "waits" and launch_work.instructions > _BUDGET
    return not skips and len(plan_regular(simulation, launch_work).blocks) == simulation.blocks


def estimate_regular(simulation: Simulation, launch_work: LaunchWork, l2: L2Estimate) -> Estimate:
    plan, setup = plan_regular(simulation, launch_work), setup_of(simulation, l2.rates)
    timed, launch = time_sample(simulation, launch_work, plan, setup, _budget(launch_work))
    sms = min(simulation.sms, simulation.blocks)
    cycles, atomics = _with_counted_atomics(
        simulation, launch_work, timed.atomics_share, launch.cycles
    )
    stretch = cycles / launch.cycles
    return Estimate(
        timed,
        launch_work.counters
        | _cache_counters(launch_work, timed)
        | {"dram_writes": l2.dram_writes},
        cycles,
        occupation(timed.blocks, stretch * launch.block_ends, setup.blocks_per_sm, sms),
        dirty_sectors=l2.dirty_sectors,
        timed_blocks=len(timed.blocks),
        timed_sms=plan.sms,
        error=_WAITING_ERROR if launch_work.interaction == "waits" else _ERROR,
        atomics_busy=atomics,
    )


def _with_counted_atomics(
    simulation: Simulation, launch_work: LaunchWork, busy_share: float, cycles: float
) -> tuple[float, float]:
    """The launch's cycles, and those of its longest queue of atomics.

    The timed blocks may use a hot address more or less often than all do. The truth lies between
    the launch's longest queue and the sum of each wave's.
    """
    sampled = busy_share * cycles
    if not launch_work.longest_queue:
        return cycles, sampled
    busy = max(launch_work.longest_queue, min(sampled, total(launch_work.work, "crowding")))
    if busy_share < _BOUND:
        return max(cycles, busy), busy
    others = wave_cycles(simulation, launch_work.work) * simulation.blocks / simulation.capacity
    return max(busy / busy_share, min(others, cycles)), busy


def time_sample(
    simulation: Simulation,
    launch_work: LaunchWork,
    plan: SamplePlan,
    setup: Setup,
    budget: float,
    logs_shared: bool = False,
) -> TimedSample:
    """Times the sampled blocks and extrapolates to the whole launch."""
    planned, windows = launch_work.instructions / simulation.blocks * len(plan.blocks), None
    waits = launch_work.interaction == "waits"
    if not waits:
        plan.blocks["instructions"] = _lengths(simulation, launch_work, plan)
        simulation.expected_instructions = planned = float(plan.blocks["instructions"].sum())
        windows = Windows.for_budget(planned, budget, plan.sms)
    timed = time_blocks(
        simulation,
        plan,
        planned,
        setup,
        windows=windows,
        runs_awaited_blocks=launch_work.waits_for_later,
        most_cost=_MOST_POLLING if waits else None,
        logs_shared=logs_shared,
    )
    return TimedSample(timed, launch_times(plan, timed.blocks, timed.cycles, setup.blocks_per_sm))


def _budget(launch_work: LaunchWork) -> int:
    return _WAITING_BUDGET if launch_work.interaction == "waits" else _BUDGET


def _lengths(simulation: Simulation, launch_work: LaunchWork, plan: SamplePlan) -> np.ndarray:
    """The warp instructions of each block. Running it also shows that it ends, as timing cannot."""
    indices = plan.blocks["index"].astype(np.int64)
    if launch_work.coverage == "executed":
        return np.asarray(launch_work.work["instructions"][indices])
    if launch_work.boxes:
        return np.asarray(launch_work.boxes.work_of(indices)["instructions"])
    if (
        not simulation.steering
        and launch_work.instructions * len(indices) > _BUDGET * simulation.blocks
    ):
        return np.full(
            len(indices), launch_work.work["instructions"].min()
        )  # too long to run twice
    distinct, places = np.unique(indices, return_inverse=True)
    work = in_launch_order(count_blocks(simulation, distinct.tolist()).work)
    return np.asarray(work["instructions"][places])


def _cache_counters(launch_work: LaunchWork, timed: Timed) -> Table:
    scale = requested_sectors(launch_work.counters) / np.maximum(
        requested_sectors(timed.counters), 1
    )
    return {name: timed.counters[name] * scale for name in CACHE_COUNTERS}
