"""Extracts code objects from clang's offload bundles, alone or inside a program or library."""

from __future__ import annotations

import io
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from drywarp.loader.parsing import zstd
from drywarp.loader.tools import Damaged

MAX_BYTES = 2 << 30  # of one bundle, once it is unpacked
_PLAIN, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_START = re.compile(_PLAIN + b"|" + _COMPRESSED)
_COMPRESSED_HEADER_BYTES = {1: 20, 2: 24, 3: 32}  # by version
_TARGET = re.compile(rb"-amd-amdhsa-.*?(gfx[\w-]*\w)")


class _Bundle(NamedTuple):
    code_objects: list[tuple[str, bytes]]  # each with its architecture
    stored_bytes: int


def code_objects(data: bytes) -> Iterator[tuple[str, bytes]]:
    """Each code object with its architecture. A program has a bundle for each source file."""
    if data.startswith(b"\x7fELF"):
        section = ELFFile(io.BytesIO(data)).get_section_by_name(".hip_fatbin")
        data = section.data() if section else b""
    at = 0
    while found := _START.search(data, at):
        read = _read_compressed if found[0] == _COMPRESSED else _read_plain
        bundle = read(memoryview(data)[found.start() :])
        yield from bundle.code_objects
        at = found.start() + bundle.stored_bytes


def _read_plain(bundle: memoryview) -> _Bundle:
    (count,) = struct.unpack_from("<Q", bundle, len(_PLAIN))
    entries, at, end = [], len(_PLAIN) + 8, 0
    for _ in range(count):
        start, size, name_bytes = struct.unpack_from("<3Q", bundle, at)
        at += 24 + name_bytes
        end = max(end, start + size)
        if end > len(bundle):
            raise Damaged("a code object lies outside its bundle")
        if target := _TARGET.search(bundle[at - name_bytes : at]):
            entries.append((target[1].decode(), bytes(bundle[start : start + size])))
    return _Bundle(entries, max(at, end))


def _read_compressed(bundle: memoryview) -> _Bundle:
    version, method = struct.unpack_from("<HH", bundle, len(_COMPRESSED))
    stream = zstd.ZstdDecompressor() if method else zlib.decompressobj()
    try:
        unpacked = stream.decompress(bundle[_COMPRESSED_HEADER_BYTES[version] :], MAX_BYTES)
    except (zlib.error, zstd.ZstdError) as error:
        raise Damaged("a bundle cannot be unpacked") from error
    if not stream.eof:
        raise Damaged(f"a bundle ends early, or unpacks to over {MAX_BYTES >> 30} GiB")
    entries = _read_plain(memoryview(unpacked)).code_objects
    return _Bundle(entries, len(bundle) - len(stream.unused_data))
