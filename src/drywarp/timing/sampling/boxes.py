"""Splits a grid into boxes whose blocks provably do the same work, so that few need to run.

`native/sampling/affine_check.hpp` has the proof. A guard such as `i < n` gives two or three boxes,
and a stencil's borders a few more. Work that depends on a hash or on loaded data gives none.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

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

_MAX_BOXES = 200
_EDGE_BOXES = 4  # this many thin boxes may come first without a sign of a large one
_CHECK_SLOWDOWN = 3  # a block takes this many times as long under the affine check
_MIN_BLOCKS_PER_BOX = 5  # proving a box takes at least as long as running this many blocks
_EXTRA_STEPS, _MAX_EXTRA_BLOCKS = 100_000, 24  # per box, beyond the blocks that the proof needs
_MAX_LISTED = 100_000  # blocks per box; in a larger box, each listed block stands for several


class Box(NamedTuple):
    """A rectangular part of the grid."""

    corner: tuple[int, ...]
    extent: tuple[int, ...]

    @property
    def blocks(self) -> int:
        return math.prod(self.extent)

    def rest(self, extent: tuple[int, ...]) -> Iterator[Box]:
        """Yields the boxes that remain when a smaller box at the same corner is cut out."""
        for axis, (kept, whole) in enumerate(zip(extent, self.extent, strict=True)):
            if kept < whole:
                corner = tuple(at + kept * (n == axis) for n, at in enumerate(self.corner))
                yield Box(corner, (*self.extent[:axis], whole - kept, *extent[axis + 1 :]))


class Partition(NamedTuple):
    """Boxes that cover the grid, with the work of each."""

    grid: tuple[int, ...]
    boxes: list[Box]
    work: Work  # an average block of each box, with the box's size as its count
    counters: Table  # of the whole launch
    executed: int  # blocks
    in_bounds: bool  # the addresses are proven to be in bounds, too

    def work_of(self, indices: Indices) -> Work:
        coordinates = np.stack(np.unravel_index(indices, self.grid[::-1])[::-1], axis=1)
        work = np.zeros(len(indices), self.work.dtype)
        for box, own in zip(self.boxes, self.work, strict=True):
            offsets = coordinates - box.corner
            work[((offsets >= 0) & (offsets < box.extent)).all(axis=1)] = own
        work["index"], work["count"] = indices, 1
        return work

    def listed(self) -> Work:
        """Returns the work of the blocks, in the launch's order."""
        parts = []
        for box, own in zip(self.boxes, self.work, strict=True):
            if box.blocks <= _MAX_LISTED:
                offsets = np.indices(box.extent).reshape(3, -1).T
            else:
                offsets = evenly_spread(box.extent, _MAX_LISTED)
            indices = np.unique(block_indices(self.grid, offsets + box.corner))
            parts.append(part := np.repeat(own, len(indices)))
            part["index"], part["count"] = indices, box.blocks / len(indices)
        return in_launch_order(np.concatenate(parts))


class _ProvenBox(NamedTuple):
    """A box whose blocks all take the same paths."""

    box: Box
    counted: Counted  # some of its blocks
    executed: int  # blocks


def partition(simulation: Simulation, budget: float, block_steps: float) -> Partition | None:
    """Returns None if the blocks' paths cannot be proven within `budget` steps."""
    if _MIN_BLOCKS_PER_BOX * block_steps > budget:
        return None
    grid = grid_of(simulation)
    # A quotient with a few values splits the grid into as many boxes. One with many is opaque.
    max_splits = int(budget / block_steps / 16)
    with simulation.execution() as execution:
        check, l2 = native.AffineCheck(execution), simulation.device.copy_of_l2()

        def run(box: Box, offsets: Indices) -> Counted:
            blocks = block_indices(grid, offsets + box.corner).tolist()
            return count_on(simulation, execution, simulation.plan(blocks), l2=l2)

        found: list[_ProvenBox] = []
        pending, in_bounds, spent = [Box((0, 0, 0), grid)], True, 0.0
        while pending:
            covered = sum(it.box.blocks for it in found) / simulation.blocks
            is_hopeless = len(found) > _EDGE_BOXES and spent > budget * max(covered, 1 / 5)
            if spent > budget or is_hopeless or len(found) == _MAX_BOXES:
                return None
            whole = pending.pop()
            check.begin(whole.extent, min(max_splits, _MAX_BOXES // 4))
            execution.affine_check = check
            first = run(whole, np.zeros((1, 3), np.int64))
            execution.affine_check = None
            if not check.same_paths:
                return None
            box = Box(whole.corner, tuple(check.extent))
            pending += whole.rest(box.extent)
            in_bounds &= check.affine_addresses
            offsets = _blocks_to_check(box, check.affine_addresses, first.steps)
            others = run(box, offsets) if len(offsets) else first
            spent += _CHECK_SLOWDOWN * first.steps + others.steps
            found.append(_ProvenBox(box, others, 1 + len(offsets)))
        if check.common_reads_changed():
            return None
    return _summed(grid, found, in_bounds)


def _blocks_to_check(box: Box, proves_bounds: bool, block_steps: float) -> Indices:
    """Returns offsets in the box: corners prove the bounds, and neighbours the alignment."""
    extra = min(int(_EXTRA_STEPS / block_steps), _MAX_EXTRA_BLOCKS) if proves_bounds else 2
    offsets = [*map(tuple, evenly_spread(box.extent, extra).tolist())]
    if proves_bounds:
        offsets += product(*({0, length - 1} for length in box.extent))
        offsets += map(tuple, np.diag(np.minimum(box.extent, 2) - 1).tolist())
    return np.array(sorted(set(offsets) - {(0, 0, 0)}), np.int64).reshape(-1, 3)


def _summed(grid: tuple[int, ...], found: list[_ProvenBox], in_bounds: bool) -> Partition:
    counters = {name: np.zeros_like(it) for name, it in found[0].counted.counters.items()}
    work = np.array([it.counted.work[0] for it in found])
    for own, (box, counted, _) in zip(work, found, strict=True):
        for name in AMOUNTS:
            own[name] = counted.work[name].mean()
        # The first block to run always makes the longest atomic queue, so it is not typical.
        later = counted.work[1:] if len(counted.work) > 1 else counted.work
        own["contention"], own["count"] = later["contention"].mean(), box.blocks
        for name, values in counted.counters.items():
            counters[name] += values * (box.blocks / len(counted.work))
    executed = sum(it.executed for it in found)
    return Partition(grid, [it.box for it in found], work, counters, executed, in_bounds)
