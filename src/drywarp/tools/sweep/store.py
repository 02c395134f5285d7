"""The store of a sweep's results: a header, and then one line of JSON for each result.

The file is append-only, so a killed sweep can damage only the line that it was writing.
"""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from drywarp.errors import Error
from drywarp.files import note_inputs, scratch_folder
from drywarp.loader import cache
from drywarp.tools.sweep.plan import digest
from drywarp.tools.sweep.result import Result

FORMAT = 1
_HEADER = json.dumps({"drywarp": "sweep", "format": FORMAT}).encode() + b"\n"


class Entry(msgspec.Struct, frozen=True):
    """One line of the store."""

    key: str  # see `Plan.key`
    identity: str | None  # the digest of its binary and launch, or None if it failed before that
    result: Result


def _cache_path(source: Path) -> Path:
    return cache.folder().with_name("sweeps") / f"{digest(source)}.jsonl"


class Store:
    """An open store, whose results are indexed by variant key and by launch identity."""

    def __init__(self, path: Path, stream: BinaryIO, fresh: bool) -> None:
        self._path, self._stream = path, stream
        self.by_key: dict[str, Entry] = {}
        self.by_identity: dict[str | None, Result] = {}
        stream.seek(0)
        if _HEADER.startswith(line := stream.readline(1000)):  # it may be absent or cut short
            self._write(_HEADER[len(line) :])
            line = b"\n"
        else:
            self._check_header(line)
        for line in stream:
            # A damaged line is skipped, so its variant runs again.
            with suppress(ValueError, RecursionError, msgspec.DecodeError):
                if not fresh:
                    self._index(msgspec.convert(json.loads(line), Entry))
        if not line.endswith(b"\n"):
            self._write(b"\n")

    def add(self, entry: Entry) -> None:
        if self.by_key.get(entry.key) != entry:
            self._write(json.dumps(msgspec.to_builtins(entry)).encode() + b"\n")
            self._index(entry)

    def _index(self, entry: Entry) -> None:
        self.by_key[entry.key] = entry
        self.by_identity[entry.identity] = entry.result

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(self._stream.fileno(), data) :]
                os.fdatasync(self._stream.fileno())
        except OSError as error:
            raise Error(f"Cannot store a result in {self._path}: {error.strerror}.") from None

    def _check_header(self, line: bytes) -> None:
        header = None
        with suppress(ValueError, RecursionError):
            header = json.loads(line)
        if not isinstance(header, dict) or header.get("drywarp") != "sweep":
            raise Error(f"{self._path} is not a sweep's store. Give --store another file.")
        if header.get("format") != FORMAT:
            raise Error(
                f"{self._path} is a store of format {header.get('format')}, and this drywarp "
                f"reads format {FORMAT}. Upgrade drywarp, or give --store another file."
            )


@contextmanager
def opened(path: Path, fresh: bool) -> Iterator[Store]:
    """Opens or creates a store. With `fresh`, its results stay in the file but are not reused."""
    try:
        if path.exists() and not path.is_file():
            raise Error(f"Cannot store results in {path}: it is not a regular file.")
        stream = path.open("a+b")
    except OSError as error:
        raise Error(
            f"Cannot store results in {path}: {error.strerror}. Name another file with --store."
        ) from None
    with stream:
        yield Store(path, stream, fresh)


@contextmanager
def in_cache(source: Path, fresh: bool) -> Iterator[Store]:
    """Opens a source's store in the cache, or a temporary one if the cache cannot be written."""
    note_inputs(path := _cache_path(source))
    with suppress(OSError):  # `opened` reports the cause
        path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            store = stack.enter_context(opened(path, fresh))
        except Error as error:
            warnings.warn(f"This sweep cannot be resumed. {error}", stacklevel=2)
            store = stack.enter_context(
                opened(stack.enter_context(scratch_folder()) / path.name, fresh)
            )
        yield store
