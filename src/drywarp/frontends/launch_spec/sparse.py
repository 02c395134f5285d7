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
_CHUNK_ELEMENTS = 1 << 20
_IN_USE_SHIFT = 62  # bits 62 and 63 of a pagemap entry say that a page is swapped or present


def zeros(shape: Sequence[int], dtype: DType) -> NDArray[Any]:
    """Returns zeros that may exceed the host's memory, which Linux refuses to `numpy.zeros`."""
    if (size := math.prod(shape) * dtype.itemsize) < LARGE_BYTES:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, zero_pages(size).base)


def touched_chunks(array: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yields the flat array's chunks with their starts, except the untouched ones of `zeros`."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, _CHUNK_ELEMENTS):
        chunk = flat[start : start + _CHUNK_ELEMENTS]
        if not isinstance(array.base, mmap.mmap) or _may_be_touched(chunk):
            yield start, chunk


def _may_be_touched(chunk: NDArray[Any]) -> bool:
    first, last = ((chunk.ctypes.data + at) // mmap.PAGESIZE for at in (0, chunk.nbytes - 1))
    size = 8 * (last - first + 1)
    with suppress(OSError), Path("/proc/self/pagemap").open("rb", buffering=0) as table:
        if len(entries := os.pread(table.fileno(), size, 8 * first)) == size:
            return bool(np.frombuffer(entries, np.uint64).max() >> _IN_USE_SHIFT)
    return True
