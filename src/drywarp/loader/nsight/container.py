"""The blocks of a report file, and where each module and launch lies in them.

A file is "NVR\\0", a header, then blocks. Every message follows its length, a little-endian 32-bit
word. A block's header counts the modules and results that follow it, and adds to the file's table
of metric names. Opening a file reads only those headers.
"""

from __future__ import annotations

import os
import re
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from drywarp.errors import Error, Unsupported
from drywarp.loader.nsight.messages import parse
from drywarp.loader.parsing import zstd
from drywarp.loader.tools import Damaged

MAGIC = b"NVR\0"
MAX_RECORD_BYTES = 1 << 30
MAX_RECORDS = 1 << 21
MAX_UNPACKED_BYTES = 8 << 30

_ZSTD = b"\x28\xb5\x2f\xfd"
_KEY_BYTES = 11  # a module's first field: a tag, and up to ten bytes of number
_OTHER_FILES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the report itself. Run: git lfs pull",
    b"NVIDIA Tegra Profiler": "is an Nsight Systems report. Record the kernel with ncu instead.",
    b"SQLite format 3": "is an export of Nsight Systems or nvprof. Record the kernel with ncu.",
    b"\x1f\x8b": "is compressed. Unpack it first with gunzip.",
    b"\xfd7zXZ": "is compressed. Unpack it first with unxz.",
    b"PK\x03\x04": "is a zip archive. Unpack it first.",
}


class Span(NamedTuple):
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


class Result(NamedTuple):
    """One profiled launch, range or graph, and where its message lies in the file."""

    span: Span
    kind: str  # "kernel", "range", "command list" or "graph"


class Container:
    """An open report file, with an index of its metric names, modules and results."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: list[str] = []
        self.results: list[Result] = []
        self.modules: dict[int, list[Span]] = {}
        if not path.is_file():
            problem = "is not a file" if path.exists() else "does not exist"
            raise Error(f"{path} {problem}. Name a report that `ncu -o` wrote.")
        self._stream = _open_decompressed(path)
        weakref.finalize(self, self._stream.close)
        self._size = os.fstat(self._stream.fileno()).st_size
        self._check_kind(self._bytes(Span(0, 32)))
        self._scan()

    def read(self, message_type: str, span: Span) -> Any:
        return parse(message_type, self._bytes(span))

    def entry_spans(self, key: int, near: Span) -> list[Span]:
        """A module's entries, the last one before `near` first. Some may lack the cubin."""
        spans = self.modules.get(key, [])
        return sorted(spans, key=lambda it: (it > near, abs(it.start - near.start)))

    def _check_kind(self, start: bytes) -> None:
        if start.startswith(MAGIC):
            return
        fits = (text for magic, text in _OTHER_FILES.items() if start.startswith(magic))
        other = "is not an Nsight Compute report" if start else "is empty"
        problem = next(fits, f"{other}. Name a report that `ncu -o` wrote.")
        raise Error(f"{self.path.name} {problem}")

    def _scan(self) -> None:
        position = self._span(len(MAGIC), self._size).end
        flush_settings: set[bool | None] = set()
        records = 0
        while position < self._size:
            header = self._span(position, self._size)
            block = self.read("Block", header)
            self.names += (name.decode(errors="replace") for name in block.names.names)
            if block.session.command:
                flush_settings.add(_flushes_caches(block.session.command))
            kinds = {
                "module": block.modules,
                "kernel": block.launches,
                "range": block.ranges,
                "command list": block.command_lists,
                "graph": block.graphs,
            }
            records += 1 + sum(kinds.values())
            if not header.size or sum(kinds.values()) * 4 > block.payload_bytes:
                raise Damaged("a block does not hold what its header says")
            if records > MAX_RECORDS:
                raise Unsupported(
                    f"{self.path.name} is over the limit of {MAX_RECORDS:,} records. "
                    "Record fewer launches with `ncu --launch-count`."
                )
            position = header.end
            end = position + block.payload_bytes
            if end > self._size:
                raise Damaged(f"it has {self._size:,} of at least {end:,} bytes")
            for kind, count in kinds.items():
                for _ in range(count):
                    span = self._span(position, end)
                    position = span.end
                    if kind == "module":
                        self.modules.setdefault(self._module_key(span), []).append(span)
                    else:
                        self.results.append(Result(span, kind))
            position = end
        # The command line follows the first launch, and a merged report has several.
        self.cache_flushed = flush_settings.pop() if len(flush_settings) == 1 else None

    def _span(self, position: int, end: int) -> Span:
        span = Span(position + 4, int.from_bytes(self._bytes(Span(position, 4)), "little"))
        if span.end > self._size:
            raise Damaged(f"it has {self._size:,} of at least {span.end:,} bytes")
        if span.end > end:
            raise Damaged("a record runs past the end of its block")
        return span

    def _bytes(self, span: Span) -> bytes:
        if span.size > MAX_RECORD_BYTES:
            raise Unsupported(
                f"{self.path.name} has a record of {span.size:,} bytes, over the limit of "
                f"{MAX_RECORD_BYTES >> 30} GiB. Record a program with less code in one module."
            )
        return os.pread(self._stream.fileno(), span.size, span.start)

    def _module_key(self, span: Span) -> int:
        """Writers put the key first, which saves reading every cubin of a large report."""
        start = self._bytes(Span(span.start, min(span.size, _KEY_BYTES)))
        first = re.match(rb"\x08[\x80-\xff]*[\x00-\x7f]", start)
        return int(parse("Module", first[0] if first else self._bytes(span)).key)


def _open_decompressed(path: Path) -> BinaryIO:
    """The file, or a temporary one with its contents if it is compressed (.ncu-repz)."""
    with path.open("rb") as stream:
        if stream.read(len(_ZSTD)) != _ZSTD:
            return path.open("rb")
    with ExitStack() as on_failure, zstd.open(path) as packed:
        unpacked = on_failure.enter_context(tempfile.TemporaryFile())
        try:
            while chunk := packed.read(1 << 24):
                unpacked.write(chunk)
                if unpacked.tell() > MAX_UNPACKED_BYTES:
                    raise Unsupported(
                        f"{path.name} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, the limit. "
                        "Unpack it first: zstd -d FILE -o report.ncu-rep"
                    )
                if unpacked.tell() == len(chunk) and not chunk.startswith(MAGIC):
                    break  # it is no report, as its first bytes will show
        except (zstd.ZstdError, EOFError):
            raise Damaged("it cannot be unpacked") from None
        unpacked.flush()
        on_failure.pop_all()
        return unpacked


def _flushes_caches(command: bytes) -> bool | None:
    """Whether ncu's command line flushes caches, as is its default. None if a file may decide."""
    if stated := re.search(rb"\s--cache(?:-[a-z]*)?[=\s]+[\"']?(all|none)\b", command):
        return stated[1] == b"all"
    return None if re.search(rb"\s--config-file-path\b|\s@", command) else True
