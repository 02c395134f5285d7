"""Estimates a launch of like blocks from a few of its waves on a few SMs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from drywarp.counts import CACHE_COUNTERS
from drywarp.engine.counters import Table
from drywarp.execute.simulation import Simulation
from drywarp.timing.estimate import Estimate, occupation
from drywarp.timing.issue_loop import Setup, Timed, Windows, setup_of, time_blocks
from drywarp.timing.sampling.census import Census
from drywarp.timing.sampling.l2_estimate import L2Estimate, requested_sectors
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


def size_of(simulation: Simulation, census: Census) -> LaunchSize:
    each = census.instructions / simulation.blocks
    return LaunchSize(simulation.blocks, simulation.sms, each, census.interaction == "waits")


def plan_regular(simulation: Simulation, census: Census) -> SamplePlan:
    return plan_sample(size_of(simulation, census), simulation.occupancy.blocks, _budget(census))


def saves_nothing(simulation: Simulation, census: Census) -> bool:
    """Whether a sample would time every instruction of every block anyway."""
    skips = census.interaction != "waits" and census.instructions > _BUDGET
    return not skips and len(plan_regular(simulation, census).blocks) == simulation.blocks


def estimate_regular(simulation: Simulation, census: Census, l2: L2Estimate) -> Estimate:
    plan, setup = plan_regular(simulation, census), setup_of(simulation, l2.rates)
    timed, launch = time_sample(simulation, census, plan, setup, _budget(census))
    sms = min(simulation.sms, simulation.blocks)
    cycles, atomics = _with_counted_atomics(simulation, census, timed.atomics_share, launch.cycles)
    stretch = cycles / launch.cycles
    return Estimate(
        timed,
        census.counters | _cache_counters(census, timed) | {"dram_writes": l2.dram_writes},
        cycles,
        occupation(timed.blocks, stretch * launch.block_ends, setup.blocks_per_sm, sms),
        dirty_sectors=l2.dirty_sectors,
        timed_blocks=len(timed.blocks),
        timed_sms=plan.sms,
        error=_WAITING_ERROR if census.interaction == "waits" else _ERROR,
        atomics_busy=atomics,
    )


def _with_counted_atomics(
    simulation: Simulation, census: Census, busy_share: float, cycles: float
) -> tuple[float, float]:
    """The launch's cycles, and those of its longest queue of atomics.

    The timed blocks may use a hot address more or less often than all do. The truth lies between
    the launch's longest queue and the sum of each wave's.
    """
    sampled = busy_share * cycles
    if not census.longest_queue:
        return cycles, sampled
    busy = max(census.longest_queue, min(sampled, total(census.work, "crowding")))
    if busy_share < _BOUND:
        return max(cycles, busy), busy
    others = wave_cycles(simulation, census.work) * simulation.blocks / simulation.capacity
    return max(busy / busy_share, min(others, cycles)), busy


def time_sample(
    simulation: Simulation,
    census: Census,
    plan: SamplePlan,
    setup: Setup,
    budget: float,
    logs_shared: bool = False,
) -> TimedSample:
    """Times the sampled blocks and extrapolates to the whole launch."""
    planned, windows = census.instructions / simulation.blocks * len(plan.blocks), None
    waits = census.interaction == "waits"
    if not waits:
        plan.blocks["instructions"] = _lengths(simulation, census, plan)
        simulation.expected_instructions = planned = float(plan.blocks["instructions"].sum())
        windows = Windows.for_budget(planned, budget, plan.sms)
    timed = time_blocks(
        simulation,
        plan,
        planned,
        setup,
        windows=windows,
        runs_awaited_blocks=census.waits_for_later,
        most_cost=_MOST_POLLING if waits else None,
        logs_shared=logs_shared,
    )
    return TimedSample(timed, launch_times(plan, timed.blocks, timed.cycles, setup.blocks_per_sm))


def _budget(census: Census) -> int:
    return _WAITING_BUDGET if census.interaction == "waits" else _BUDGET


def _lengths(simulation: Simulation, census: Census, plan: SamplePlan) -> np.ndarray:
    """The warp instructions of each block. Running it also shows that it ends, as timing cannot."""
    indices = plan.blocks["index"].astype(np.int64)
    if census.coverage == "executed":
        return np.asarray(census.work["instructions"][indices])
    if census.boxes:
        return np.asarray(census.boxes.work_of(indices)["instructions"])
    if not simulation.steering and census.instructions * len(indices) > _BUDGET * simulation.blocks:
        return np.full(len(indices), census.work["instructions"].min())  # too long to run twice
    distinct, places = np.unique(indices, return_inverse=True)
    work = in_launch_order(count_blocks(simulation, distinct.tolist()).work)
    return np.asarray(work["instructions"][places])


def _cache_counters(census: Census, timed: Timed) -> Table:
    scale = requested_sectors(census.counters) / np.maximum(requested_sectors(timed.counters), 1)
    return {name: timed.counters[name] * scale for name in CACHE_COUNTERS}
