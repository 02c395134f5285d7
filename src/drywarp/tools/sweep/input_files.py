"""Reads T1, T4 and CSV files, which may be gzipped, up to a size limit."""

from __future__ import annotations

import gzip
import json
import zlib
from pathlib import Path
from typing import Any

from drywarp.errors import Error
from drywarp.files import note_inputs, reason_of

MAX_BYTES = 256 << 20


def is_json(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".json", ".t1", ".t4"))


def read_bytes(path: Path) -> bytes:
    note_inputs(path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise Error(f"Cannot read {path}: {reason_of(error)}.") from None
    if len(data) > MAX_BYTES:
        raise Error(f"{path} is over the limit of {MAX_BYTES >> 20} MiB.")
    return data


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path), object_pairs_hook=_reject_conflicting_keys)
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON: {error}.") from None


def _reject_conflicting_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if found[key] != value:
                raise ValueError(f"the key {key!r:.60} has two values in one object")
    return found
