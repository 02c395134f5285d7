"""Whether the blocks of a launch are so alike that any few of them can stand for all."""

from __future__ import annotations

import numpy as np

from drywarp.execute.simulation import Simulation
from drywarp.timing.sampling.untimed import Work

_MOST_SPREAD = 0.05  # the standard deviation, over the mean
_MOST_EXCESS = 0.25  # of the heaviest block, over the mean
_MOST_DRIFT = 0.15  # from one part of the launch to another
_PARTS = 16


def blocks_are_alike(work: Work, has_ends: bool = True) -> bool:
    """With `has_ends`, the first and the last entry are those of the launch, and may be lighter."""
    inner = work[1:-1] if has_ends and len(work) > 2 else work
    counts = inner["count"].astype(np.float64)
    for name in ("instructions", "longest_warp", "memory"):
        values = inner[name].astype(np.float64)
        mean = np.average(values, weights=counts)
        # A lone lighter block, as at the end of an array, changes nothing.
        deviations = np.where((counts == 1) & (values < mean) & (not has_ends), 0, values - mean)
        spread = np.sqrt(np.average(deviations**2, weights=counts))
        if spread > _MOST_SPREAD * mean or work[name].max() > (1 + _MOST_EXCESS) * mean:
            return False
    atomics, latency = (np.average(inner[it], weights=counts) for it in ("atomics", "latency"))
    return bool(work["atomics"].max() <= atomics + _MOST_EXCESS * (atomics + latency))


def waves_are_alike(simulation: Simulation, work: Work) -> bool:
    """Equal blocks can differ in what they find in L2, or in how their atomics crowd.

    `work` is of blocks that ran in order. The first part is left to start with empty caches.
    """
    wave = simulation.capacity
    length = wave * max(1, len(work) // wave // _PARTS)
    parts = work[length : len(work) // length * length].reshape(-1, length)
    times = np.array([wave_cycles(simulation, part) for part in parts])
    if len(parts) and np.ptp(times) > _MOST_DRIFT * times.mean():
        return False
    starts = np.unique(np.arange(4 * _PARTS) * len(work) // (4 * _PARTS))
    means = work[starts]
    means["count"] = np.diff(starts, append=len(work))
    for name in ("crowding", *_needs(simulation)):
        means[name] = np.add.reduceat(work[name], starts, dtype=np.float64) / means["count"]
    return crowd_alike(simulation, means)


def crowd_alike(simulation: Simulation, work: Work) -> bool:
    """Whether atomics hold the launch up as they would if every block's crowded as much."""
    counts, others = work["count"].astype(np.float64), wave_cycles(simulation, work)
    queues = min(simulation.capacity, simulation.blocks) * work["crowding"].astype(np.float64)
    real = np.average(np.maximum(queues, others), weights=counts)
    middling = np.quantile(queues, 0.5, weights=counts, method="inverted_cdf")
    spread = np.average(abs(queues - middling), weights=counts)
    return bool(queues.max() <= others / 2 or spread <= _MOST_SPREAD * real)


def _needs(simulation: Simulation) -> dict[str, int]:
    """Each demand of a block, with the blocks of a wave that make it of one resource."""
    wave, per_sm = simulation.capacity, simulation.occupancy.blocks
    return {"latency": 1, "issue": per_sm, "l1": per_sm, "l2": wave, "dram_reads": wave}


def wave_cycles(simulation: Simulation, work: Work) -> float:
    """Roughly how long a wave of such blocks takes, but for its atomics."""
    means = (
        (np.average(work[it], weights=work["count"]), n) for it, n in _needs(simulation).items()
    )
    return float(max(mean * blocks for mean, blocks in means))
