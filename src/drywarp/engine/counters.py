"""Reads the engine's tables of counters and stalls, which have a row for each instruction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from drywarp.engine import native

Table = dict[str, NDArray[np.float64]]  # a name to one number for each instruction


def read_table(data: bytes, names: Sequence[str], dtype: str = "f8") -> Table:
    rows = np.frombuffer(data, dtype).reshape(-1, len(names)).astype(np.float64)
    # What a warp waits after the very last instruction stays with that one.
    rows[-2] += rows[-1]
    return {name: rows[:-1, column].copy() for column, name in enumerate(names)}


def read_counters(data: bytes) -> Table:
    return read_table(data, native.COUNTERS, "u8")
