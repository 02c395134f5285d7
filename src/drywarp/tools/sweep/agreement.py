"""Scores how well a predicted ranking agrees with measured times."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from drywarp.tools.sweep.result import Agreement, Row

TOP = 10


def score_agreement(rows: Sequence[Row], unmatched: int) -> Agreement | None:
    """Scores `rows`, which are in ranked order. The measured best may have failed here."""
    measured = [row for row in rows if row.measured_seconds is not None]
    pairs = np.array([(row.seconds, row.measured_seconds) for row in measured if row.seconds])
    if not len(pairs):
        return None
    predicted, actual = pairs.T
    best = min(row.measured_seconds or 0 for row in measured)
    errors = predicted / actual - 1
    return Agreement(
        variants=len(pairs),
        spearman=spearman(predicted, actual),
        median_error=float(np.median(errors)),
        median_absolute_error=float(np.median(abs(errors))),
        best_loss=float(actual[0] / best - 1),
        top_ten_loss=float(actual[:TOP].min() / best - 1),
        unpredicted=len(measured) - len(pairs),
        unmatched=unmatched,
    )


def spearman(a: NDArray[np.float64], b: NDArray[np.float64]) -> float | None:
    """Returns Spearman's rank correlation, or None if either array is constant."""
    if not np.ptp(a) or not np.ptp(b):
        return None
    return float(np.corrcoef(_ranks(a), _ranks(b))[0, 1])


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ranks the values from 1. Equal values share the mean of their ranks."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[inverse]
