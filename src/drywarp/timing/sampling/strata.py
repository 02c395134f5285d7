"""Guesses the work of blocks that cannot all be run, from a seeded sample spread over the grid."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from drywarp.engine.counters import Table
from drywarp.execute.simulation import Simulation
from drywarp.timing.sampling.untimed import (
    AMOUNTS,
    Counted,
    Floats,
    Indices,
    Work,
    block_indices,
    count_blocks,
    evenly_spread,
    grid_of,
    total,
)

_LISTED = 200_000  # blocks; where there are more, each stands for several
_NEIGHBOURS = 32  # on either side, in the sample, of which an unseen block is like one
_SMOOTH = 0.35  # of the work's spread: the most by which neighbours on a curve may differ
_REPLICATES, _CONFIDENCE = 8, 3.0  # the second is Student's t for 98%, with that many


class Guess(NamedTuple):
    work: Work  # in the launch's order
    counters: Table
    error: float  # of the total work, as a share of it
    interpolated: bool  # otherwise each entry is a block that ran, with that block's index


def draw(simulation: Simulation, most: int, budget: float, first: int = 0) -> Counted:
    """Runs up to `most` blocks from `first` on, as many as `budget` steps allow."""
    grid = grid_of(simulation)
    if first:
        indices = first + evenly_spread([simulation.blocks - first], most)[:, 0]
    else:
        indices = block_indices(grid, evenly_spread(grid, most))
    return count_blocks(simulation, list(dict.fromkeys(indices.tolist())), budget)


def guess(simulation: Simulation, sample: Counted, ends: Work, first: int = 0) -> Guess:
    """Of the blocks from `first` on. `ends` are the launch's first and last, outside the sample."""
    positions = _positions(first, simulation.blocks)
    count = (simulation.blocks - first) / len(positions)
    knots = np.concatenate([sample.work, ends[ends["index"] >= first]])
    time = _time(knots)
    # Work that follows one coordinate, as under a causal mask, is interpolated along it.
    coordinates = [_coordinates(simulation, it) for it in (knots["index"], positions)]
    known, wanted = min(zip(*coordinates, strict=True), key=lambda it: _roughness(it[0], time))
    interpolated = _roughness(known, time) <= _SMOOTH * time.std()
    replicate = np.minimum(np.arange(len(knots)) * _REPLICATES // len(sample.work), _REPLICATES)
    kept = [replicate != left_out for left_out in range(_REPLICATES)]
    if interpolated:
        work = np.zeros(len(positions), knots.dtype)
        work["index"] = positions
        for name in AMOUNTS:
            work[name] = _interpolate(wanted, known, knots[name])
        means = [_interpolate(wanted, known[it], time[it]).mean() for it in kept]
    else:
        work = _like_a_neighbour(sample.work, positions)
        means = [
            time[it & (replicate < _REPLICATES)].mean()
            for it in kept
            if it[: len(sample.work)].any()
        ]
    work["count"] = count
    jackknife = np.std(means) * np.sqrt(_REPLICATES - 1) / np.mean(means)
    return Guess(work, _counters(sample, work), float(_CONFIDENCE * jackknife), interpolated)


def guess_like_the_last(prefix: Counted, blocks: int) -> Guess:
    """Of the blocks after a prefix that left state behind, which no later block can run without."""
    recent = prefix.work[-max(1, len(prefix.work) // 4) :]
    work = np.resize(recent, min(blocks - len(prefix.work), _LISTED))
    work["count"] = (blocks - len(prefix.work)) / len(work)
    return Guess(work, _counters(prefix, work), 0, False)


def _positions(first: int, blocks: int) -> Indices:
    if blocks - first <= _LISTED:
        return np.arange(first, blocks)
    return first + np.unique(evenly_spread([blocks - first], _LISTED))


def _counters(sample: Counted, work: Work) -> Table:
    scale = total(work, "instructions") / total(sample.work, "instructions")
    return {name: scale * values for name, values in sample.counters.items()}


def _time(work: Work) -> Floats:
    """A measure of a block's work that does not depend on what the caches held."""
    parts = (work[name] / max(work[name].mean(), 1) for name in ("instructions", "memory"))
    return np.asarray(sum(parts), np.float64)


def _coordinates(simulation: Simulation, indices: Indices) -> list[Floats]:
    """The blocks' places in the launch's order, and then along each axis."""
    indices = indices.astype(np.int64)
    axes = np.unravel_index(indices, grid_of(simulation)[::-1])
    return [np.asarray(it, np.float64) for it in (indices, *axes)]


def _roughness(places: Floats, values: Floats) -> float:
    steps = np.diff(values[np.argsort(places, kind="stable")])
    return float(np.sqrt(np.mean(steps**2))) if np.ptp(places) else np.inf


def _interpolate(wanted: Floats, places: Floats, values: Floats) -> Floats:
    distinct, which = np.unique(places, return_inverse=True)
    return np.interp(wanted, distinct, np.bincount(which, values) / np.bincount(which))


def _like_a_neighbour(sample: Work, positions: Indices) -> Work:
    """Each sampled block stands for as many as any other, at places scattered around its own."""
    sample = sample[np.argsort(sample["index"])]
    ranks = np.arange(len(positions)) * len(sample) / len(positions)
    scattered = ranks + np.random.default_rng(0).uniform(-_NEIGHBOURS, _NEIGHBOURS, len(ranks))
    return sample[ranks.astype(np.int64)[np.argsort(scattered)]]
