"""Splits a grid into boxes whose blocks are shown, from the code, to work alike.

`native/sampling/affine_check.hpp` has the argument. A guard such as `i < n` gives two or three
boxes, and a stencil's borders a few more. Work that follows a hash or the data gives none.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from drywarp.engine import native
from drywarp.engine.counters import Table
from drywarp.execute.simulation import Simulation
from drywarp.timing.sampling.untimed import (
    AMOUNTS,
    Counted,
    Indices,
    Work,
    block_indices,
    count_on,
    evenly_spread,
    grid_of,
    in_launch_order,
)

_MOST_BOXES = 200
_EDGES = 4  # the thin boxes that a grid may start with, before a large one
_CHECK_SLOWDOWN = 3  # of a block that is being followed
_LEAST_RUNS = 5  # of a block's steps, that one box takes
_FURTHER_STEPS, _MOST_FURTHER = 100_000, 24  # for each box, beyond the blocks that the proof needs
_LISTED = 100_000  # blocks of one box; where it has more, each stands for several


class Box(NamedTuple):
    corner: tuple[int, ...]
    extent: tuple[int, ...]

    @property
    def blocks(self) -> int:
        return math.prod(self.extent)

    def rest(self, extent: tuple[int, ...]) -> Iterator[Box]:
        """What is left without a smaller box at the same corner."""
        for axis, (kept, whole) in enumerate(zip(extent, self.extent, strict=True)):
            if kept < whole:
                corner = tuple(at + kept * (n == axis) for n, at in enumerate(self.corner))
                yield Box(corner, (*self.extent[:axis], whole - kept, *extent[axis + 1 :]))


class Partition(NamedTuple):
    grid: tuple[int, ...]
    boxes: list[Box]
    work: Work  # an average block of each box, with the box's size as its count
    counters: Table  # of the whole launch
    executed: int  # blocks
    in_bounds: bool  # the addresses are proven too

    def work_of(self, indices: Indices) -> Work:
        places = np.stack(np.unravel_index(indices, self.grid[::-1])[::-1], axis=1)
        work = np.zeros(len(indices), self.work.dtype)
        for box, own in zip(self.boxes, self.work, strict=True):
            offsets = places - box.corner
            work[((offsets >= 0) & (offsets < box.extent)).all(axis=1)] = own
        work["index"], work["count"] = indices, 1
        return work

    def listed(self) -> Work:
        """The blocks in the launch's order."""
        parts = []
        for box, own in zip(self.boxes, self.work, strict=True):
            if box.blocks <= _LISTED:
                offsets = np.indices(box.extent).reshape(3, -1).T
            else:
                offsets = evenly_spread(box.extent, _LISTED)
            indices = np.unique(block_indices(self.grid, offsets + box.corner))
            parts.append(part := np.repeat(own, len(indices)))
            part["index"], part["count"] = indices, box.blocks / len(indices)
        return in_launch_order(np.concatenate(parts))


def partition(simulation: Simulation, budget: float, block_steps: float) -> Partition | None:
    """None if the blocks' paths cannot be shown within `budget` steps."""
    if _LEAST_RUNS * block_steps > budget:
        return None
    grid = grid_of(simulation)
    # A quotient with a few values splits the grid into as many boxes. One with many is opaque.
    affordable = int(budget / block_steps / 16)
    with simulation.execution() as execution:
        check, l2 = native.AffineCheck(execution), simulation.device.copy_of_l2()

        def run(box: Box, offsets: Indices) -> Counted:
            blocks = block_indices(grid, offsets + box.corner).tolist()
            return count_on(simulation, execution, simulation.plan(blocks), l2=l2)

        found: list[tuple[Box, Counted, int]] = []
        waiting, in_bounds, spent = [Box((0, 0, 0), grid)], True, 0.0
        while waiting:
            covered = sum(box.blocks for box, _, _ in found) / simulation.blocks
            is_hopeless = len(found) > _EDGES and spent > budget * max(covered, 1 / 5)
            if spent > budget or is_hopeless or len(found) == _MOST_BOXES:
                return None
            whole = waiting.pop()
            check.begin(whole.extent, min(affordable, _MOST_BOXES // 4))
            execution.affine_check = check
            first = run(whole, np.zeros((1, 3), np.int64))
            execution.affine_check = None
            if not check.same_paths:
                return None
            box = Box(whole.corner, tuple(check.extent))
            waiting += whole.rest(box.extent)
            in_bounds &= check.affine_addresses
            offsets = _witnesses(box, check.affine_addresses, first.steps)
            others = run(box, offsets) if len(offsets) else first
            spent += _CHECK_SLOWDOWN * first.steps + others.steps
            found.append((box, others, 1 + len(offsets)))
        if check.common_reads_changed():
            return None
    return _summed(grid, found, in_bounds)


def _witnesses(box: Box, proves_bounds: bool, block_steps: float) -> Indices:
    """The offsets of further blocks to run: corners for the bounds, neighbours for alignment."""
    further = min(int(_FURTHER_STEPS / block_steps), _MOST_FURTHER) if proves_bounds else 2
    offsets = [*map(tuple, evenly_spread(box.extent, further).tolist())]
    if proves_bounds:
        offsets += product(*({0, length - 1} for length in box.extent))
        offsets += map(tuple, np.diag(np.minimum(box.extent, 2) - 1).tolist())
    return np.array(sorted(set(offsets) - {(0, 0, 0)}), np.int64).reshape(-1, 3)


def _summed(
    grid: tuple[int, ...], found: list[tuple[Box, Counted, int]], in_bounds: bool
) -> Partition:
    counters: dict[str, Any] = dict.fromkeys(found[0][1].counters, 0)
    work = np.array([counted.work[0] for _, counted, _ in found])
    for own, (box, counted, _) in zip(work, found, strict=True):
        for name in AMOUNTS:
            own[name] = counted.work[name].mean()
        # The first block to run makes the longest queue of atomics, whether or not others join it.
        own["crowding"] = counted.work["crowding"][len(counted.work) > 1 :].mean()
        own["count"] = box.blocks
        for name, values in counted.counters.items():
            counters[name] = counters[name] + values * (box.blocks / len(counted.work))
    executed = sum(blocks for _, _, blocks in found)
    return Partition(grid, [box for box, _, _ in found], work, counters, executed, in_bounds)
