"""Arrays of zeros that take memory and time only where they are touched."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drywarp.device.memory import zero_pages
from drywarp.frontends.python.datatypes import DType

LARGE_BYTES = 64 << 20
_PART_ELEMENTS = 1 << 20
_IN_USE = 62  # the two highest bits of an entry of pagemap: swapped, and present


def zeros(shape: Sequence[int], dtype: DType) -> NDArray[Any]:
    """Linux refuses `numpy.zeros` more than it has, though no page would be used."""
    if (size := math.prod(shape) * dtype.itemsize) < LARGE_BYTES:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, zero_pages(size).base)


def parts(array: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """The flat array in parts, each with its start, less those of `zeros` that nothing touched."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, _PART_ELEMENTS):
        part = flat[start : start + _PART_ELEMENTS]
        if not isinstance(array.base, mmap.mmap) or _may_be_touched(part):
            yield start, part


def _may_be_touched(part: NDArray[Any]) -> bool:
    first, last = ((part.ctypes.data + at) // mmap.PAGESIZE for at in (0, part.nbytes - 1))
    size = 8 * (last - first + 1)
    with suppress(OSError), Path("/proc/self/pagemap").open("rb", buffering=0) as table:
        if len(entries := os.pread(table.fileno(), size, 8 * first)) == size:
            return bool(np.frombuffer(entries, np.uint64).max() >> _IN_USE)
    return True
