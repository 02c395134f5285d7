"""The arrays after `drywarp run`: detecting changes, describing them and saving them."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drywarp.cli.output import writing
from drywarp.frontends.launch_spec import sparse
from drywarp.frontends.python.datatypes import DType, is_float, is_integer


def checksum(array: NDArray[Any]) -> int:
    """Hashes the chunks that are not all zero, to detect a change without copying the array."""
    chunks = ((start, chunk.view(np.uint8)) for start, chunk in sparse.touched_chunks(array))
    return hash(tuple((start, zlib.crc32(chunk.data)) for start, chunk in chunks if chunk.any()))


def describe(name: str, array: NDArray[Any]) -> str:
    """Formats the type, range, and first and last values of an array that is not empty."""
    head = f"{name}: {'struct' if array.dtype.names else array.dtype}"
    if not array.ndim:
        return f"{head}\n    {array[()]!s}"
    head += str(list(array.shape))
    flat = array.reshape(-1)
    if is_float(array.dtype) or is_integer(array.dtype):
        chunks = [chunk for _, chunk in sparse.touched_chunks(array)]
        if sum(chunk.size for chunk in chunks) < flat.size:
            chunks.append(np.zeros(1, array.dtype))  # stands for the untouched chunks
        with np.errstate(invalid="ignore"):
            low, high = (
                pick.reduce(np.array([pick.reduce(chunk) for chunk in chunks], array.dtype))
                for pick in (np.fmin, np.fmax)
            )
            head += f", from {low!s} to {high!s}"
            if is_float(array.dtype) and (nans := sum(np.isnan(it).sum() for it in chunks)):
                head += f", {nans:,} NaN"
    shown = [*flat[:4], "...", *flat[-3:]] if flat.size > 8 else list(flat)
    return f"{head}\n    {' '.join(map(str, shown))}"


def save_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Writes an .npz file. `numpy.savez` is not used, since it refuses an array called `file`."""
    with writing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.view(_storable(array.dtype)))


def _storable(dtype: DType) -> DType:
    """Returns `dtype`, or raw bytes of its size if the .npy format has no name for it."""
    try:
        np.dtype(dtype.descr)
    except (TypeError, ValueError):
        return np.dtype(f"V{dtype.itemsize}")
    return dtype
