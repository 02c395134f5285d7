"""Every block of an irregular launch, as the coarse model places it before any SM is timed."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.engine.native import BLOCK_DEMAND, ModelGpu
from drywarp.execute.simulation import Simulation
from drywarp.timing.issue_loop import Setup, setup_of, time_start
from drywarp.timing.sampling import block_model
from drywarp.timing.sampling.block_model import Demands, Placements
from drywarp.timing.sampling.l2_estimate import L2Estimate, starting_l2
from drywarp.timing.sampling.launch_work import LaunchWork
from drywarp.timing.sampling.untimed import AMOUNTS, Floats, Indices, Work, total

_MOST_ENTRIES = 150_000  # that the model places; beyond, common blocks stand for several
_JITTER_CYCLES, _MOST_SCATTER = 200, 0.03
_LONG = 0.08  # of the launch's time: a block whose meeting others on an SM changes that time
_UNLIKELY = 0.02  # the chance of a pile-up that is not worth looking for


class Schedule(NamedTuple):
    gpu: ModelGpu
    work: Work
    written_back: NDArray[np.bool_]  # L2 is full of written data when the block runs
    demands: Demands
    memberships: Floats
    placed: Placements

    @property
    def classes(self) -> Indices:
        return np.asarray(self.memberships.argmax(axis=1))

    @property
    def held(self) -> Floats:
        return np.asarray(self.placed["end"] - self.placed["start"])


def schedule_of(
    simulation: Simulation, launch_work: LaunchWork, l2: L2Estimate, budget: float
) -> Schedule:
    """It may spend a `timing_cost` of `budget` on finding where the long blocks run."""
    work, gpu = _coarsened(launch_work.work), model_gpu(simulation, setup_of(simulation))
    dirtied = np.cumsum(work["dirtied"] * work["count"].astype(np.float64) * l2.dirtied_scale)
    written_back = dirtied > simulation.dirty_room
    demands = demands_of(work, written_back, l2, simulation.capacity)
    points = block_model.traits(demands, gpu)
    memberships = block_model.memberships(points, block_model.class_centres(points))
    placed = gpu.place(shaken(demands, 0, 1), 1)
    schedule = Schedule(gpu, work, written_back, demands, memberships, placed)
    # Where blocks steer by one another, timing them in another order makes other ones long.
    if launch_work.coverage != "sampled" and launch_work.interaction == "none":
        return _with_long_blocks_placed(simulation, schedule, budget)
    return schedule


def model_gpu(simulation: Simulation, setup: Setup) -> ModelGpu:
    tables = setup.tables
    dispatch = (
        tables.block_interval * simulation.launch.cluster_size,
        tables.block_turnover,
        max(tables.sm_block_interval, simulation.block_warps * tables.warp_interval),
    )
    return ModelGpu(simulation.sms, setup.blocks_per_sm, *dispatch)


def demands_of(work: Work, written_back: NDArray[np.bool_], l2: L2Estimate, wave: int) -> Demands:
    dram = (
        work["dram_reads"] * l2.read_scale + work["dram_writes"] * l2.dirtied_scale * written_back
    )
    each = {
        **{name: work[name] for name in ("latency", "issue", "l1")},
        "memory": np.maximum(work["l2"], dram),
        # Atomics that could never fill their queue do not wait behind those that do.
        "atomics": work["crowding"] * (2 * wave * work["crowding"] > work["latency"]),
        "rounds": work["rounds"] + 1,
        "dispatches": 1,
        "count": 1,
    }
    demands = np.zeros(len(work), BLOCK_DEMAND)
    for name, amount in each.items():
        demands[name] = amount * work["count"].astype(np.float64)
    demands["sm"] = -1
    return demands


def _with_long_blocks_placed(simulation: Simulation, schedule: Schedule, budget: float) -> Schedule:
    """Whether long blocks meet on an SM turns on single cycles, which no coarse model can tell.

    So where it matters, all SMs are timed until the last long block has started.
    """
    work, demands, placed = schedule.work, schedule.demands, schedule.placed
    own = np.maximum(demands["issue"], demands["l1"])
    long = np.flatnonzero((own > _LONG * placed["end"].max()) & (work["count"] == 1))
    if len(long) < 2 or work["index"][long[-1]] < simulation.capacity:
        return schedule
    most = _most_on_one_sm(len(long), simulation.sms)
    if np.sort(own[long])[-most:].sum() < demands["latency"][long].max():
        return schedule
    done = ((placed["start"][long[-1]] - placed["start"]) / schedule.held).clip(0, 1)
    if (work["cost"] * work["count"] * done).sum() > budget:
        return schedule
    indices = work["index"][long].astype(np.int64)
    blocks = int(indices.max()) + 1
    start = time_start(
        simulation,
        blocks,
        starting_l2(simulation),
        1.25 * budget,
        lambda gpu, _: gpu.started() == blocks,
    )
    known = indices < start.started
    demands = demands.copy()
    demands["sm"][long[known]] = (
        start.blocks["block_slot"][indices[known]] // schedule.gpu.blocks_per_sm
    )
    return schedule._replace(demands=demands, placed=schedule.gpu.place(shaken(demands, 0, 1), 1))


def _most_on_one_sm(blocks: int, sms: int) -> int:
    """Of so many blocks, were they dealt out at random."""
    mean, count = blocks / sms, max(1, blocks // sms)
    while (
        count < blocks
        and sms * math.exp((count + 1) * math.log(mean) - mean - math.lgamma(count + 2)) > _UNLIKELY
    ):
        count += 1
    return count


def _coarsened(work: Work) -> Work:
    """Among blocks of a common length, every so many stand for those between them."""
    if len(work) <= _MOST_ENTRIES:
        return work
    lengths = np.log2(work["latency"] + work["issue"] + work["atomics"] + 1).astype(np.int64)
    sizes = np.bincount(lengths)
    most = _MOST_ENTRIES // np.count_nonzero(sizes > _MOST_ENTRIES / 16)
    parts = []
    for members in (np.flatnonzero(lengths == it) for it in np.flatnonzero(sizes)):
        starts = np.arange(0, len(members), -(-len(members) // most))
        own = work[members]
        part = own[starts]
        part["count"] = np.add.reduceat(own["count"].astype(np.float64), starts)
        for name in AMOUNTS[2:]:  # so that the totals stay what they were
            part[name] *= total(own, name) / max(total(part, name), 1e-9)
        parts.append((members[starts], part))
    places, entries = map(np.concatenate, zip(*parts, strict=True))
    return np.asarray(entries[np.argsort(places)])


def shaken(demands: Demands, scatter: float, seed: int) -> Demands:
    """Short blocks' times vary by some hundred cycles, and long ones' by a share."""
    latency = demands["latency"] / demands["count"]
    spread = np.hypot(min(scatter / 2, _MOST_SCATTER), np.minimum(_JITTER_CYCLES / latency, 0.2))
    factors = 1 + np.random.default_rng(seed).uniform(-1, 1, len(demands)) * spread * np.sqrt(3)
    shaken = demands.copy()
    for name in ("latency", "issue", "l1", "memory"):
        shaken[name] *= factors
    return shaken
