"""Fits the coarse model of an irregular launch to the SMs that were timed.

The model (`native/sampling/block_model.hpp`) places blocks on SMs, given a few demands for each.
Those come from an untimed run and are only rough. So blocks are clustered into classes, and factors
on the demands are fitted until the model reproduces the timed SMs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.engine.native import ModelGpu
from drywarp.timing.issue_loop import Floats
from drywarp.timing.sampling.untimed import Indices

Demands = NDArray[Any]  # of BLOCK_DEMAND
Placements = NDArray[Any]  # of PLACEMENT

_MAX_CLASSES, _CLASS_RADIUS = 6, 0.8  # the radius is a distance between `features`
_COMMON = 6  # factors
_COLD_START = 600  # cycles for which the first blocks wait for their code and parameters
_COMMON_PULL, _CLASS_PULL = 0.02, 0.06  # of each factor's logarithm towards 0
_DERIVATIVE_STEP, _MAX_ITERATIONS, _MIN_IMPROVEMENT = 0.08, 6, 0.0025


def features(demands: Demands, gpu: ModelGpu) -> Floats:
    """Returns logarithms of each block's length, and of the load that a wave like it would make."""
    latency, wave = demands["latency"] + 1, gpu.sms * gpu.blocks_per_sm
    loads = (
        gpu.blocks_per_sm * np.maximum(demands["issue"], demands["l1"]),
        wave * demands["memory"],
        wave * demands["atomics"],
    )
    columns = [np.log(latency / demands["count"]), *(np.log1p(it / latency) for it in loads)]
    return np.stack(columns, axis=1).astype(np.float32)


def class_centres(points: Floats) -> Floats:
    """Clusters by farthest point: starts at the median block, and adds the most distant ones."""
    centres = [points[np.argpartition(points[:, 0], len(points) // 2)[len(points) // 2]]]
    distances = _distances(points, centres[0])
    while len(centres) < _MAX_CLASSES and distances.max() > _CLASS_RADIUS:
        centres.append(points[distances.argmax()])
        distances = np.minimum(distances, _distances(points, centres[-1]))
    return np.array(centres)


def memberships(points: Floats, centres: Floats) -> Floats:
    """Returns each block's weight in each class. Soft classes give like blocks like factors."""
    distances = np.stack([_distances(points, centre) for centre in centres], axis=1)
    nearness = 1 / (distances + _CLASS_RADIUS / 4) ** 4
    return np.asarray(nearness / nearness.sum(axis=1, keepdims=True))


def _distances(points: Floats, centre: Floats) -> Floats:
    offsets = points - centre
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", offsets, offsets)))


@dataclass(frozen=True)
class Factors:
    """The fitted corrections to the blocks' demands, as logarithms."""

    # The common factors come first: memory, atomics, the odds of `ModelGpu.fairness`, the cold
    # start, latency and use of the SM. Each class then has its own for latency and use of the SM.
    values: Floats

    @classmethod
    def identity(cls, classes: int) -> Factors:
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
        """Drops the factor on atomics: an untimed run counts their queues, a timed SM guesses."""
        return replace(self, values=self.values * (np.arange(len(self.values)) != 1))


class TimedSm(NamedTuple):
    """The blocks of one timed SM, and their times, which the model has to reproduce."""

    demands: Demands  # those on shared resources include the other SMs' part
    memberships: Floats
    starts: Floats
    ends: Floats
    cycles: float


class Fit(NamedTuple):
    """The fitted factors, and the errors that remain."""

    factors: Factors
    misfits: Floats  # for each SM: the logarithm of its timed length over the model's
    scatter: float  # the standard deviation of the same for long blocks


def fit(sms: Sequence[TimedSm], gpu: ModelGpu, start: Factors) -> Fit:
    """Fits by Levenberg-Marquardt. The model's times have kinks, so derivatives take wide steps."""
    bins = [_bins(sm, gpu.blocks_per_sm) for sm in sms]
    pulls = np.where(np.arange(len(start.values)) < _COMMON, _COMMON_PULL, _CLASS_PULL)

    def placed(values: Floats) -> list[Placements]:
        factors = Factors(values)
        one_sm = factors.gpu(gpu.replace(sms=1))
        demands = (factors.apply(it.demands, it.memberships, gpu.blocks_per_sm) for it in sms)
        return [one_sm.place(it) for it in demands]

    def residuals(values: Floats) -> Floats:
        parts = [pulls * values]
        for sm, binned, it in zip(sms, bins, placed(values), strict=True):
            durations = np.bincount(binned.of_block, it["end"] - it["start"])
            parts.append(binned.weights * np.log(durations / binned.durations))
            parts.append(np.log([it["end"].max() / sm.cycles]))
        return np.concatenate(parts)

    # A class's own factors are fitted only if it and some other class were timed.
    timed = np.unique(np.concatenate([sm.memberships.argmax(axis=1) for sm in sms]))
    free = list(range(_COMMON))
    if len(timed) > 1:
        free += [_COMMON + 2 * number + part for number in timed for part in (0, 1)]
    axes = np.eye(len(start.values))[free]
    values, now = start.values, residuals(start.values)
    for _ in range(_MAX_ITERATIONS):
        changes = [residuals(values + _DERIVATIVE_STEP * axis) - now for axis in axes]
        jacobian = np.array(changes).T / _DERIVATIVE_STEP
        normal, gradient = jacobian.T @ jacobian, jacobian.T @ now
        damped = (normal + damping * np.eye(len(free)) for damping in (1e-4, 0.01, 0.1, 1))
        tries = [values - np.linalg.solve(it, gradient).clip(-1, 1) @ axes for it in damped]
        best, after = min(((it, residuals(it)) for it in tries), key=lambda it: it[1] @ it[1])
        gain = np.linalg.norm(now) - np.linalg.norm(after)
        if gain > 0:
            values, now = best, after
        if gain < _MIN_IMPROVEMENT:
            break
    return _fit_with_errors(sms, Factors(values), placed(values))


class _Bins(NamedTuple):
    """Groups of an SM's blocks. The model has to match each group's summed duration."""

    of_block: Indices
    durations: Floats
    weights: Floats


def _bins(sm: TimedSm, blocks_per_sm: int) -> _Bins:
    """Groups blocks by class, and by whether they end after the SM's last block has started."""
    in_tail = sm.ends > sm.starts.max()
    _, of_block = np.unique(2 * sm.memberships.argmax(axis=1) + in_tail, return_inverse=True)
    durations = np.bincount(of_block, sm.ends - sm.starts).astype(np.float64)
    return _Bins(of_block, durations, np.sqrt(durations / (sm.cycles * blocks_per_sm)) / 2)


def _fit_with_errors(sms: Sequence[TimedSm], factors: Factors, placed: Sequence[Placements]) -> Fit:
    misfits, errors = [], []
    for sm, it in zip(sms, placed, strict=True):
        misfits.append(np.log(sm.cycles / it["end"].max()))
        durations = sm.ends - sm.starts
        errors += np.log(durations / (it["end"] - it["start"]))[durations > sm.cycles / 4].tolist()
    return Fit(factors, np.array(misfits), float(np.std(errors)) if errors else 0)
