"""Extrapolates the work of blocks that cannot all be run, from a sample spread over the grid.

The sample is seeded. Its error comes from a jackknife over eight replicates.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from drywarp.engine.counters import Table
from drywarp.execute.simulation import Simulation
from drywarp.timing.issue_loop import Floats
from drywarp.timing.sampling.untimed import (
    AMOUNTS,
    Counted,
    Indices,
    Work,
    block_indices,
    count_blocks,
    evenly_spread,
    grid_of,
    total,
)

_MAX_LISTED = 200_000  # blocks; in a larger launch, each listed block stands for several
_NEIGHBOURS = 32  # an unseen block copies one of this many sampled blocks on either side
_MAX_ROUGHNESS = 0.35  # work is interpolated if neighbours differ by at most this many deviations
_REPLICATES, _STUDENTS_T = 8, 3.0  # for 98% confidence


class Projection(NamedTuple):
    """The work of a range of blocks, most of which did not run."""

    work: Work  # in the launch's order
    counters: Table
    error: float  # of the total work, as a share of it
    interpolated: bool  # otherwise each entry is a block that ran, with that block's index


def run_sample(simulation: Simulation, count: int, budget: float, first: int = 0) -> Counted:
    """Runs up to `count` blocks from `first` on, as many as `budget` steps allow."""
    grid = grid_of(simulation)
    if first:
        indices = first + evenly_spread([simulation.blocks - first], count)[:, 0]
    else:
        indices = block_indices(grid, evenly_spread(grid, count))
    return count_blocks(simulation, list(dict.fromkeys(indices.tolist())), budget)


def extrapolate(simulation: Simulation, sample: Counted, ends: Work, first: int = 0) -> Projection:
    """Estimates the blocks from `first` on. `ends` are the launch's first and last, if they ran."""
    positions = _positions(first, simulation.blocks)
    count = (simulation.blocks - first) / len(positions)
    knots = np.concatenate([sample.work, ends[ends["index"] >= first]])
    size = _size(knots)
    # Work that follows one coordinate, as under a causal mask, is interpolated along it.
    coordinates = [_coordinates(simulation, it) for it in (knots["index"], positions)]
    known, wanted = min(zip(*coordinates, strict=True), key=lambda it: _roughness(it[0], size))
    interpolated = _roughness(known, size) <= _MAX_ROUGHNESS * size.std()
    replicate = np.minimum(np.arange(len(knots)) * _REPLICATES // len(sample.work), _REPLICATES)
    kept = [replicate != left_out for left_out in range(_REPLICATES)]
    if interpolated:
        work = np.zeros(len(positions), knots.dtype)
        work["index"] = positions
        for name in AMOUNTS:
            work[name] = _interpolate(wanted, known, knots[name])
        means = [_interpolate(wanted, known[it], size[it]).mean() for it in kept]
    else:
        work = _copies_of_neighbours(sample.work, positions)
        in_sample = replicate < _REPLICATES
        means = [size[it & in_sample].mean() for it in kept if (it & in_sample).any()]
    work["count"] = count
    jackknife = np.std(means) * np.sqrt(_REPLICATES - 1) / np.mean(means)
    return Projection(work, _counters(sample, work), float(_STUDENTS_T * jackknife), interpolated)


def extrapolate_prefix(prefix: Counted, blocks: int) -> Projection:
    """Takes the rest to be like the prefix's last quarter, where later blocks cannot run alone."""
    recent = prefix.work[-max(1, len(prefix.work) // 4) :]
    work = np.resize(recent, min(blocks - len(prefix.work), _MAX_LISTED))
    work["count"] = (blocks - len(prefix.work)) / len(work)
    return Projection(work, _counters(prefix, work), 0, False)


def _positions(first: int, blocks: int) -> Indices:
    if blocks - first <= _MAX_LISTED:
        return np.arange(first, blocks)
    return first + np.unique(evenly_spread([blocks - first], _MAX_LISTED))


def _counters(sample: Counted, work: Work) -> Table:
    scale = total(work, "instructions") / total(sample.work, "instructions")
    return {name: scale * values for name, values in sample.counters.items()}


def _size(work: Work) -> Floats:
    """Measures each block's work in a way that does not depend on what the caches held."""
    parts = (work[name] / max(work[name].mean(), 1) for name in ("instructions", "memory"))
    return np.asarray(sum(parts), np.float64)


def _coordinates(simulation: Simulation, indices: Indices) -> list[Floats]:
    """Returns the blocks' linear indices, and then their coordinates along each axis."""
    indices = indices.astype(np.int64)
    axes = np.unravel_index(indices, grid_of(simulation)[::-1])
    return [np.asarray(it, np.float64) for it in (indices, *axes)]


def _roughness(coordinates: Floats, values: Floats) -> float:
    """Returns the root mean square of the differences between neighbouring values."""
    steps = np.diff(values[np.argsort(coordinates, kind="stable")])
    return float(np.sqrt(np.mean(steps**2))) if np.ptp(coordinates) else np.inf


def _interpolate(wanted: Floats, coordinates: Floats, values: Floats) -> Floats:
    distinct, which = np.unique(coordinates, return_inverse=True)
    return np.interp(wanted, distinct, np.bincount(which, values) / np.bincount(which))


def _copies_of_neighbours(sample: Work, positions: Indices) -> Work:
    """Fills the positions with equally many copies of each sampled block, scattered near it."""
    sample = sample[np.argsort(sample["index"])]
    ranks = np.arange(len(positions)) * len(sample) / len(positions)
    scattered = ranks + np.random.default_rng(0).uniform(-_NEIGHBOURS, _NEIGHBOURS, len(ranks))
    return sample[ranks.astype(np.int64)[np.argsort(scattered)]]
