"""What the GPU was measured to do. It is for comparing with a prediction, never for making one."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from drywarp.loader.nsight.metrics import Metrics, Value
from drywarp.loader.nsight.placement import Layout

_COUNTER = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
_SAMPLES = re.compile(r"smsp__pcsamp_warps_issue_stalled_(\w+)(?<!_not_issued)")
_REASONS = {"no_instructions": "no_instruction", "warpgroup_arrive": "gmma"}


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The measured time, warp stalls and scalar metrics of one launch."""

    cycles: float | None  # gpc__cycles_elapsed.max
    seconds: float | None
    stalls: dict[str, float]  # shares of warp cycles, largest first; empty if none were measured
    samples: dict[str, NDArray[np.float64]]  # PC samples of each instruction, by stall reason
    metrics: dict[str, Value]


def read_measurement(metrics: Metrics, layout: Layout) -> Measurement:
    counters: dict[str, float] = {}
    sampled: dict[str, NDArray[np.float64]] = {}
    for name in metrics:
        if match := _COUNTER.fullmatch(name):
            counters[_REASONS.get(match[1], match[1])] = max(metrics.number(name) or 0, 0)
        elif match := _SAMPLES.fullmatch(name):
            sampled[_REASONS.get(match[1], match[1])] = layout.aligned(metrics.instances(name))
    # A few counters that were asked for by name do not add up to all warp cycles.
    if not counters.get("selected") or not counters.keys() >= {"wait", "long_scoreboard"}:
        counters = {reason: float(found.sum()) for reason, found in sampled.items()}
    total = sum(counters.values())
    nanoseconds = _positive(metrics.number("gpu__time_duration.sum"))
    return Measurement(
        cycles=_positive(metrics.number("gpc__cycles_elapsed.max")),
        seconds=nanoseconds and nanoseconds / 1e9,
        stalls={
            reason: counters[reason] / total
            for reason in sorted(counters, key=lambda reason: -counters[reason])
            if counters[reason]
        },
        samples=sampled,
        metrics=metrics.scalars(),
    )


def _positive(value: float | None) -> float | None:
    return value if value and value > 0 else None
