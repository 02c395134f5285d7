"""Reads measured cycles from a CSV file, as a program prints it or a spreadsheet saves it."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import NamedTuple

from drywarp.csv_files import plain_number, possible_headers, read_rows
from drywarp.errors import Error
from drywarp.files import note_inputs
from drywarp.tools.probe.hypotheses import Measurement
from drywarp.tools.probe.spec import parse_probe

MAX_BYTES, MAX_ROWS = 1 << 20, 2000
_COLUMNS = ("probe", "cycles")
_NUMBER = re.compile(r"\+?([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")


class _Header(NamedTuple):
    """A file's cell separator, and its header's line number and lower-case names."""

    separator: str
    line: int
    names: list[str]


def read_measurements(path: Path) -> list[Measurement]:
    lines = _lines(path)
    separator, header_line, names = _find_header(lines, path)
    found = []
    for number, cells in read_rows(path, lines, separator, header_line):
        if [c.lower() for c in cells] == names:  # the header again, from a second run
            continue
        try:
            if any(cells[len(names) :]):
                raise Error("It has more cells than the header. Write decimals with a point.")
            row = dict(zip(names, cells, strict=False))
            probe = parse_probe(row.get("probe", ""))
            found.append(Measurement(probe, _parse_cycles(row.get("cycles", ""), separator)))
        except Error as error:
            raise Error(f"{path}:{number}: {error}") from None
    if not 1 <= len(found) <= MAX_ROWS:
        raise Error(f"{path} has {len(found):,} measurements. Give 1 to {MAX_ROWS:,}.")
    return found


def _lines(path: Path) -> list[str]:
    note_inputs(path)
    try:
        with path.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Error(f"{path} is not in UTF-8. Save it as CSV in UTF-8.") from None
    if len(text) > MAX_BYTES:
        raise Error(f"{path} is over {MAX_BYTES >> 20} MiB. Keep one row a measurement.")
    return list(io.StringIO(text))


def _find_header(lines: list[str], path: Path) -> _Header:
    for separator, (number, cells) in possible_headers(lines):
        names = [cell.lower() for cell in cells]
        if set(_COLUMNS) <= set(names):
            if any(names.count(column) > 1 for column in _COLUMNS):
                raise Error(f"{path}:{number}: Keep one probe and one cycles column.")
            return _Header(separator, number, names)
    raise Error(f"{path} has no header with the columns probe and cycles.")


def _parse_cycles(cell: str, separator: str) -> float:
    text = plain_number(cell, separator)
    if not _NUMBER.fullmatch(text) or not float(text) > 0:
        raise Error(f"The cycles must be a number above 0, not {cell!r:.40}.")
    return float(text)
