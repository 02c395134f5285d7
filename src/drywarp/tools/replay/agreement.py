"""How well a prediction agrees with a measurement, for one launch and over many."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from drywarp.loader.nsight import Measurement
from drywarp.report.schema import LaunchReport
from drywarp.tools.replay.result import LEAST_SAMPLES, Agreement, Measured, Rate, Totals

_HOTTEST = 3  # the most sampled instruction counts as found among this many predicted ones


def score(report: LaunchReport, measurement: Measurement) -> Agreement:
    cycles, stalls = measurement.cycles, measurement.stalls
    overlap = sum(min(share, report.stalls.get(reason, 0)) for reason, share in stalls.items())
    return Agreement(
        cycles=report.cycles,
        measured_cycles=cycles,
        error=report.cycles / cycles - 1 if cycles else None,
        top_stall=_top(report.stalls),
        measured_top_stall=_top(stalls),
        stall_overlap=overlap if stalls else None,
        hottest_found=_hottest_found(report, measurement),
    )


def total(agreements: Sequence[Agreement]) -> Totals:
    errors = [abs(it.error) for it in agreements if it.error is not None]
    overlaps = [it.stall_overlap for it in agreements if it.stall_overlap is not None]
    return Totals(
        launches=len(agreements),
        median_error=statistics.median(errors) if errors else None,
        mean_error=statistics.fmean(errors) if errors else None,
        top_stall=_rate(it.top_stall_right for it in agreements),
        median_stall_overlap=statistics.median(overlaps) if overlaps else None,
        hottest=_rate(it.hottest_found for it in agreements),
    )


def measured_beside(report: LaunchReport, measurement: Measurement, gpu: str) -> Measured:
    """The measurement, with its metrics and samples lined up with the report's."""
    samples: list[dict[str, int]] = [{} for _ in report.instructions]
    for reason, values in measurement.samples.items():
        for index in np.flatnonzero(values).tolist():
            samples[index][reason] = int(values[index])
    return Measured(
        gpu=gpu,
        cycles=measurement.cycles,
        seconds=measurement.seconds,
        stalls=measurement.stalls,
        metrics={
            name: value
            for name in report.metrics
            if isinstance(value := measurement.metrics.get(name), int | float)
        },
        samples=samples,
    )


def _top(stalls: Mapping[str, float]) -> str | None:
    waits = (reason for reason, share in stalls.items() if share and reason != "selected")
    return max(waits, key=stalls.__getitem__, default=None)


def _hottest_found(report: LaunchReport, measurement: Measurement) -> bool | None:
    samples = sum(measurement.samples.values(), start=np.zeros(len(report.instructions)))
    if samples.sum() < LEAST_SAMPLES:
        return None
    predicted = np.array([sum(it.stalls.values()) for it in report.instructions], dtype=float)
    return int(samples.argmax()) in np.argsort(-predicted, kind="stable")[:_HOTTEST].tolist()


def _rate(verdicts: Iterable[bool | None]) -> Rate:
    known = [verdict for verdict in verdicts if verdict is not None]
    return Rate(sum(known), len(known))
