"""Decides whether a launch is regular: its blocks are so alike that any few can stand for all."""

from __future__ import annotations

import numpy as np

from drywarp.execute.simulation import Simulation
from drywarp.timing.sampling.untimed import Work

_MAX_SPREAD = 0.05  # the standard deviation, over the mean
_MAX_EXCESS = 0.25  # by which the heaviest block may exceed the mean
_MAX_DRIFT = 0.15  # by which a wave's time may vary among the parts of the launch
_PARTS = 16


def blocks_are_alike(work: Work, has_ends: bool = True) -> bool:
    """Compares the blocks' work. With `has_ends`, the first and last entries may be lighter."""
    inner = work[1:-1] if has_ends and len(work) > 2 else work
    counts = inner["count"].astype(np.float64)
    for name in ("instructions", "longest_warp", "memory"):
        values = inner[name].astype(np.float64)
        mean = np.average(values, weights=counts)
        # A lone lighter block, as at the end of an array, changes nothing.
        deviations = np.where((counts == 1) & (values < mean) & (not has_ends), 0, values - mean)
        spread = np.sqrt(np.average(deviations**2, weights=counts))
        if spread > _MAX_SPREAD * mean or work[name].max() > (1 + _MAX_EXCESS) * mean:
            return False
    atomics, latency = (np.average(inner[it], weights=counts) for it in ("atomics", "latency"))
    return bool(work["atomics"].max() <= atomics + _MAX_EXCESS * (atomics + latency))


def waves_are_alike(simulation: Simulation, work: Work) -> bool:
    """Compares parts of the launch, since equal blocks can differ in L2 hits or in contention.

    `work` is of blocks that ran in order. The first part is ignored, as its caches start empty.
    """
    wave = simulation.capacity
    length = wave * max(1, len(work) // wave // _PARTS)
    parts = work[length : len(work) // length * length].reshape(-1, length)
    times = np.array([wave_cycles(simulation, part) for part in parts])
    if len(parts) and np.ptp(times) > _MAX_DRIFT * times.mean():
        return False
    starts = np.unique(np.arange(4 * _PARTS) * len(work) // (4 * _PARTS))
    means = work[starts]
    means["count"] = np.diff(starts, append=len(work))
    for name in ("contention", *_sharers(simulation)):
        means[name] = np.add.reduceat(work[name], starts, dtype=np.float64) / means["count"]
    return contention_is_even(simulation, means)


def contention_is_even(simulation: Simulation, work: Work) -> bool:
    """Whether atomics contend equally throughout the launch, or too little to matter."""
    counts, others = work["count"].astype(np.float64), wave_cycles(simulation, work)
    queues = min(simulation.capacity, simulation.blocks) * work["contention"].astype(np.float64)
    real = np.average(np.maximum(queues, others), weights=counts)
    median = np.quantile(queues, 0.5, weights=counts, method="inverted_cdf")
    spread = np.average(abs(queues - median), weights=counts)
    return bool(queues.max() <= others / 2 or spread <= _MAX_SPREAD * real)


def _sharers(simulation: Simulation) -> dict[str, int]:
    """Maps each demand in `Work` to the number of a wave's blocks that share its resource."""
    wave, per_sm = simulation.capacity, simulation.occupancy.blocks
    return {"latency": 1, "issue": per_sm, "l1": per_sm, "l2": wave, "dram_read_cycles": wave}


def wave_cycles(simulation: Simulation, work: Work) -> float:
    """Returns roughly how long a wave of such blocks takes, leaving atomics aside."""
    sharers, counts = _sharers(simulation), work["count"]
    return float(max(np.average(work[it], weights=counts) * sharers[it] for it in sharers))
