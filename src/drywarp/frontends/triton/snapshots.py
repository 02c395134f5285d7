"""Copies of host memory that take room only where they differ from zeros and from the last copy."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_CHUNK_BYTES = 1 << 18
_ZEROS = bytes(_CHUNK_BYTES)


class Snapshot:
    """An immutable copy of `data` in chunks, which it shares with `previous` where they match."""

    def __init__(self, data: Bytes, previous: Snapshot | None) -> None:
        self._size = data.size
        self._chunks: list[bytes] = []
        shared = iter(previous._chunks if previous else ())
        for start in range(0, data.size, _CHUNK_BYTES):
            chunk, before = data[start : start + _CHUNK_BYTES].tobytes(), next(shared, _ZEROS)
            self._chunks.append(next(it for it in (before, _ZEROS, chunk) if it == chunk))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._chunks == other._chunks

    def read(self) -> Bytes:
        """Returns a new array with the snapshot's bytes."""
        data = np.zeros(self._size, np.uint8)
        for start, chunk in zip(range(0, self._size, _CHUNK_BYTES), self._chunks, strict=True):
            if chunk is not _ZEROS:
                data[start : start + len(chunk)] = np.frombuffer(chunk, np.uint8)
        return data
