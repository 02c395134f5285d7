"""A coarse model of all of a launch's blocks, and its fit to the SMs that were timed.

`native/sampling/block_model.hpp` places the blocks. Here they get their demands: the census's rough
figures, times factors for each class of like blocks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.engine.native import ModelGpu
from drywarp.timing.sampling.untimed import Floats, Indices

Demands = NDArray[Any]  # of BLOCK_DEMAND
Placements = NDArray[Any]  # of PLACEMENT

_MOST_CLASSES, _CLASS_RADIUS = 6, 0.8  # the second in logarithms
_COMMON = 6  # factors
_COLD_START = 600  # cycles for which the first blocks wait for their code and parameters
_COMMON_PULL, _CLASS_PULL = 0.02, 0.06  # of each factor's logarithm towards 0
_DIFFERENCE, _ROUNDS, _GOOD_FIT = 0.08, 6, 0.01


def traits(demands: Demands, gpu: ModelGpu) -> Floats:
    """For each block: its length, and how much each resource would slow a full GPU of its like."""
    latency, wave = demands["latency"] + 1, gpu.sms * gpu.blocks_per_sm
    loads = (
        gpu.blocks_per_sm * np.maximum(demands["issue"], demands["l1"]),
        wave * demands["memory"],
        wave * demands["atomics"],
    )
    columns = [np.log(latency / demands["count"]), *(np.log1p(it / latency) for it in loads)]
    return np.stack(columns, axis=1).astype(np.float32)


def class_centres(points: Floats) -> Floats:
    """Starts from a middling block, and adds the one that is least like any so far."""
    centres = [points[np.argpartition(points[:, 0], len(points) // 2)[len(points) // 2]]]
    distances = _distances(points, centres[0])
    while len(centres) < _MOST_CLASSES and distances.max() > _CLASS_RADIUS:
        centres.append(points[distances.argmax()])
        distances = np.minimum(distances, _distances(points, centres[-1]))
    return np.array(centres)


def memberships(points: Floats, centres: Floats) -> Floats:
    """How much each block belongs to each class, so that like blocks get like factors."""
    distances = np.stack([_distances(points, centre) for centre in centres], axis=1)
    nearness = 1 / (distances + _CLASS_RADIUS / 4) ** 4
    return np.asarray(nearness / nearness.sum(axis=1, keepdims=True))


def _distances(points: Floats, centre: Floats) -> Floats:
    offsets = points - centre
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", offsets, offsets)))


@dataclass(frozen=True)
class Factors:
    """Logarithms. Each class has one for its latency and one for what it takes of its SM."""

    # For memory, atomics, the odds of fairness, the first wave's start, the two that all classes
    # share, and each class's own two.
    values: Floats

    @classmethod
    def none(cls, classes: int) -> Factors:
        return cls(np.zeros(_COMMON + 2 * classes))

    def apply(self, demands: Demands, memberships: Floats, first_wave: int) -> Demands:
        memory, atomics, _, start, latency, sm = np.exp(self.values[:_COMMON])
        own = np.exp(memberships @ self.values[_COMMON:].reshape(-1, 2).astype(np.float32))
        scaled = demands.copy()
        scaled["latency"] *= latency * own[:, 0]
        scaled["latency"][:first_wave] += start * _COLD_START
        for name in ("issue", "l1"):
            scaled[name] *= sm * own[:, 1]
        scaled["memory"] *= memory
        scaled["atomics"] *= atomics
        return scaled

    def gpu(self, gpu: ModelGpu) -> ModelGpu:
        return gpu.replace(fairness=float(1 / (1 + np.exp(-3 * self.values[2]))))

    def with_atomics_as_counted(self) -> Factors:
        """The census has the very queues of atomics. A timed SM only guesses at its rivals."""
        return replace(self, values=self.values * (np.arange(len(self.values)) != 1))


class TimedSm(NamedTuple):
    demands: Demands  # with what its blocks stand for in all that SMs share
    memberships: Floats
    starts: Floats
    ends: Floats
    cycles: float


class Fit(NamedTuple):
    factors: Factors
    misfits: Floats  # for each SM: the logarithm of its timed length over the model's
    scatter: float  # of the logarithm of a long block's timed length over the model's


def fit(sms: Sequence[TimedSm], gpu: ModelGpu, start: Factors) -> Fit:
    """Damped least squares. The model's times have kinks, so derivatives take wide steps."""
    cells = [_cells(sm, gpu.blocks_per_sm) for sm in sms]
    pulls = np.where(np.arange(len(start.values)) < _COMMON, _COMMON_PULL, _CLASS_PULL)

    def placed(values: Floats) -> list[Placements]:
        factors = Factors(values)
        one_sm = factors.gpu(gpu.replace(sms=1))
        return [
            one_sm.place(factors.apply(it.demands, it.memberships, gpu.blocks_per_sm)) for it in sms
        ]

    def residuals(values: Floats) -> Floats:
        parts = [pulls * values]
        for sm, cell, it in zip(sms, cells, placed(values), strict=True):
            held = np.bincount(cell.of_block, it["end"] - it["start"])
            parts += [
                cell.weights * np.log(held / cell.held),
                np.log([it["end"].max() / sm.cycles]),
            ]
        return np.concatenate(parts)

    timed = np.unique(np.concatenate([sm.memberships.argmax(axis=1) for sm in sms]))
    free = np.append(
        np.arange(_COMMON),
        (_COMMON + 2 * timed[:, None] + [0, 1]).ravel() if len(timed) > 1 else [],
    ).astype(int)
    steps = np.eye(len(start.values))[free]
    values, now = start.values, residuals(start.values)
    for _ in range(_ROUNDS):
        slopes = (
            np.array([residuals(values + _DIFFERENCE * it) - now for it in steps]).T / _DIFFERENCE
        )
        normal, gradient = slopes.T @ slopes, slopes.T @ now
        tries = [
            values
            - np.linalg.solve(normal + damping * np.eye(len(free)), gradient).clip(-1, 1) @ steps
            for damping in (1e-4, 0.01, 0.1, 1)
        ]
        best, after = min(((it, residuals(it)) for it in tries), key=lambda it: it[1] @ it[1])
        gain = np.linalg.norm(now) - np.linalg.norm(after)
        if gain > 0:
            values, now = best, after
        if gain < _GOOD_FIT / 4:
            break
    return _judged(sms, Factors(values), placed(values))


class _Cells(NamedTuple):
    """Groups of an SM's blocks whose summed times in their places the model has to match."""

    of_block: Indices
    held: Floats
    weights: Floats


def _cells(sm: TimedSm, blocks_per_sm: int) -> _Cells:
    """By class, and by whether a block ends while others wait to start, or in the tail."""
    in_tail = sm.ends > sm.starts.max()
    _, of_block = np.unique(2 * sm.memberships.argmax(axis=1) + in_tail, return_inverse=True)
    held = np.bincount(of_block, sm.ends - sm.starts).astype(np.float64)
    return _Cells(of_block, held, np.sqrt(held / (sm.cycles * blocks_per_sm)) / 2)


def _judged(sms: Sequence[TimedSm], factors: Factors, placed: Sequence[Placements]) -> Fit:
    misfits, errors = [], []
    for sm, it in zip(sms, placed, strict=True):
        misfits.append(np.log(sm.cycles / it["end"].max()))
        held = sm.ends - sm.starts
        errors += np.log(held / (it["end"] - it["start"]))[held > sm.cycles / 4].tolist()
    return Fit(factors, np.array(misfits), float(np.std(errors)) if errors else 0)
