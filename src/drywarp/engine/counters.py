"""Reads the engine's tables of counters and stalls, which have a row for each instruction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from drywarp.engine import native

Table = dict[str, NDArray[np.float64]]  # by counter or stall reason, and then by instruction


def read_table(data: bytes, names: Sequence[str], dtype: str = "f8") -> Table:
    """Splits the engine's rows into named columns, and drops the row that ends every program."""
    rows = np.frombuffer(data, dtype).reshape(-1, len(names)).astype(np.float64)
    rows[-2] += rows[-1]  # a stall after the last instruction is charged to that instruction
    return {name: rows[:-1, column].copy() for column, name in enumerate(names)}


def read_counters(data: bytes) -> Table:
    return read_table(data, native.COUNTERS, "u8")
