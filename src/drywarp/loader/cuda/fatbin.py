"""Finds the cubins and PTX in a file's fatbins.

Fatbins are found by their header and not by section, since libraries keep many in their data
sections (cuFFT keeps all there), where cuobjdump does not look. Entries are decompressed on demand.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import lz4.block

from drywarp.errors import Error
from drywarp.loader.parsing import zstd
from drywarp.loader.request import MAX_BYTES, Target
from drywarp.loader.tools import Damaged

MAX_ENTRIES = 1 << 18

_MAGIC = b"\x50\xed\x55\xba\x01\x00\x10\x00"  # the magic number, version 1, a header of 16 bytes
_CHUNK_BYTES = 32 << 10
_FATBIN = struct.Struct("<8xQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000
_VARIANTS = {0x100000: "a", 0x200000: "f"}


class Entry(NamedTuple):
    """The code of one translation unit for one target, as it is stored."""

    file: int  # a file descriptor
    is_ptx: bool
    target: Target
    start: int
    end: int
    compression: int
    size: int  # when decompressed

    def read(self) -> bytes:
        if self.size > (limit := MAX_BYTES["ptx" if self.is_ptx else "cubin"]):
            raise Error(f"The code for {self.target} is over the limit of {limit >> 20} MiB.")
        stored = os.pread(self.file, self.end - self.start, self.start)
        try:
            if self.compression == _ZSTD:
                stored = zstd.ZstdDecompressor().decompress(stored, self.size)
            elif self.compression == _LZ4:
                stored = lz4.block.decompress(stored, self.size)
        except (zstd.ZstdError, lz4.block.LZ4BlockError):
            raise Damaged(f"its code for {self.target} cannot be decompressed") from None
        if len(stored) != self.size:
            raise Damaged(f"its code for {self.target} has not the size that it states")
        return stored


@contextmanager
def entries(path: Path) -> Iterator[list[Entry]]:
    """Yields the file's entries in order. They can be read until the `with` block ends."""
    with path.open("rb") as stream:
        found: list[Entry] = []
        position = 0
        while len(chunk := os.pread(stream.fileno(), _CHUNK_BYTES, position)) >= len(_MAGIC):
            if (at := chunk.find(_MAGIC)) < 0:
                position += len(chunk) - len(_MAGIC) + 1
            else:
                position = _read_fatbin(stream.fileno(), position + at, found)
            if len(found) > MAX_ENTRIES:
                raise Error(f"{path.name} is over the limit of {MAX_ENTRIES:,} images.")
        yield found


def _read_fatbin(file: int, position: int, found: list[Entry]) -> int:
    """Appends the entries of the fatbin at `position` to `found`. Returns where to search next."""
    (size,) = _FATBIN.unpack(os.pread(file, _FATBIN.size, position))
    position += _FATBIN.size
    end: int = position + size
    if size >> 32:  # not a fatbin, but host code that holds the magic number as a constant
        return position
    if end > (length := os.fstat(file).st_size):
        raise Damaged(f"it has {length:,} of at least {end:,} bytes")
    while position < end and len(found) <= MAX_ENTRIES:
        fields = _ENTRY.unpack(os.pread(file, _ENTRY.size, position))
        kind, header, padded, packed, sm, flags, size = fields
        start = position + header
        position = start + padded
        if header < _ENTRY.size or position > end or packed > padded:
            raise Damaged("an image runs past the end of its fatbin")
        if kind in (_PTX, _CUBIN):
            target = Target(sm, _VARIANTS.get(flags & sum(_VARIANTS), ""))
            compression = flags & (_LZ4 | _ZSTD)
            stored, size = (packed, size) if compression else (padded, padded)
            found.append(
                Entry(file, kind == _PTX, target, start, start + stored, compression, size)
            )
    return end
