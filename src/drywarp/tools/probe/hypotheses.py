"""Which probes tell machines apart, and which machines agree with measurements."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

from drywarp.tools.probe.spec import Probe

FALSE_REJECTIONS = 0.01  # the chance that noise alone rules out the true machine

Predictions = Mapping[str, Mapping[Probe, float]]  # by hypothesis: cycles a pass


class Measurement(NamedTuple):
    probe: Probe
    cycles: float


class Separation(NamedTuple):
    """The probe on which two hypotheses differ most; if it can be, one that a compiler keeps."""

    pair: tuple[str, str]
    probe: Probe
    gap: float  # their difference over their sum
    separates: bool


class Verdict(NamedTuple):
    name: str
    survives: bool
    worst: Measurement
    predicted: float
    error: float  # of the measurement, as a share of the prediction
    rests_on_order: bool  # only probes that a compiler may reorder rule it out


def tolerance(noise: float, measurements: int) -> float:
    """The relative error that normal noise keeps within, in all of so many measurements."""
    return noise * NormalDist().inv_cdf(1 - FALSE_REJECTIONS / 2 / max(1, measurements))


def separate(predictions: Predictions, noise: float) -> list[Separation]:
    """A probe separates two hypotheses if no measurement can be within tolerance of both."""
    pairs = list(itertools.combinations(predictions, 2))
    allowed = tolerance(noise, len(pairs))
    found = []
    for a, b in pairs:
        other = predictions[b]
        gaps = {it: abs(x - other[it]) / (x + other[it]) for it, x in predictions[a].items()}
        clear = [it for it in gaps if gaps[it] > 2 * allowed and not it.can_be_reordered]
        probe = max(clear or gaps, key=lambda it: round(gaps[it], 2))  # the simplest of the best
        found.append(Separation((a, b), probe, gaps[probe], gaps[probe] > allowed))
    return found


def judge(predictions: Predictions, measured: Sequence[Measurement], noise: float) -> list[Verdict]:
    allowed = tolerance(noise, len(measured))
    verdicts = []
    for name, predicted in predictions.items():
        errors = {it: it.cycles / predicted[it.probe] - 1 for it in measured}
        worst = max(errors, key=lambda it: abs(errors[it]))
        against = [it.probe for it in errors if abs(errors[it]) > allowed + 1e-9]
        on_order = bool(against) and all(it.can_be_reordered for it in against)
        verdicts.append(
            Verdict(name, not against, worst, predicted[worst.probe], errors[worst], on_order)
        )
    return verdicts
