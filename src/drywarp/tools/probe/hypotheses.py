"""Finds the probes that tell machines apart, and the machines that agree with measurements."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

from drywarp.tools.probe.spec import Probe

FALSE_REJECTIONS = 0.01  # the chance that noise alone rules out the true machine

Predictions = Mapping[str, Mapping[Probe, float]]  # cycles per pass, by hypothesis and probe


class Measurement(NamedTuple):
    """A probe's measured cycles per pass."""

    probe: Probe
    cycles: float


class Separation(NamedTuple):
    """The probe on which two hypotheses differ most, preferring one that cannot be reordered."""

    pair: tuple[str, str]
    probe: Probe
    gap: float  # the difference of the two predictions over their sum
    separates: bool


class Verdict(NamedTuple):
    """Whether a hypothesis agrees with all measurements, and the one that fits it worst."""

    name: str
    survives: bool
    worst: Measurement
    predicted: float
    error: float  # measured / predicted - 1
    rests_on_order: bool  # only probes that a compiler may reorder rule it out


def tolerance(noise: float, measurements: int) -> float:
    """The relative error that Gaussian noise stays within, by Bonferroni's correction."""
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
        probe = max(clear or gaps, key=lambda it: round(gaps[it], 2))  # near ties go to the first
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
