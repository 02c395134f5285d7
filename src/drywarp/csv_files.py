"""Reads the rows and numbers of a CSV file, as programs print them and spreadsheets save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from drywarp.errors import Error

SEPARATORS = ",;\t|"
_HEADER_SPAN = 8  # the most lines of one header, whose quoted cells may hold line breaks

# This matches digits in groups of three, and then perhaps decimals after a different mark.
_GROUPED = re.compile(
    r"""\+?[1-9][0-9]{0,2} (?P<thousands>[,.'\u2019\ \xa0\u202f]) [0-9]{3} (?P<more>(?:\1[0-9]{3})*)
    (?P<decimals>(?!\1)[.,][0-9]*)?""",
    re.VERBOSE,
)


class Row(NamedTuple):
    """A row's cells, and the number of its last line, counted from 1."""

    line: int
    cells: list[str]


class Header(NamedTuple):
    """A row of headings, and the separator that it was parsed with."""

    separator: str
    row: Row


def possible_headers(lines: Sequence[str]) -> Iterator[Header]:
    """Parses a row at each line with each separator, since a title may precede the header."""
    for start in range(len(lines)):
        for separator in SEPARATORS:
            span = lines[start : start + _HEADER_SPAN]
            reader = csv.reader(span, delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):
                cells = [cell.strip() for cell in next(reader)]
                yield Header(separator, Row(start + reader.line_num, cells))


def read_rows(path: Path, lines: Sequence[str], separator: str, start: int) -> Iterator[Row]:
    """Yields the rows after the first `start` lines, skipping empty ones and `#` comments."""
    number = start
    is_inside_row = False

    def feed() -> Iterator[str]:
        nonlocal number, is_inside_row
        for line in lines[start:]:
            number += 1
            if is_inside_row or not line.lstrip().startswith("#"):  # a comment may hold a quote
                is_inside_row = True
                yield line
        if is_inside_row:
            raise Error(f"{path}: A quote after line {last_complete} is never closed.")

    last_complete = start
    try:
        for row in csv.reader(feed(), delimiter=separator, skipinitialspace=True):
            is_inside_row, last_complete = False, number
            cells = [cell.strip() for cell in row]
            if any(cells) and not cells[0].startswith("#"):
                yield Row(number, cells)
    except csv.Error as error:
        raise Error(f"{path}:{number}: {error}.") from None


def plain_number(cell: str, separator: str) -> str:
    """Rewrites a number with a decimal point and no grouping: `1,250.5` gives `1250.5`.

    Where semicolons separate the cells, a lone comma marks decimals.
    """
    if grouped := _GROUPED.fullmatch(cell):
        mark = grouped["thousands"]
        if grouped["more"] or grouped["decimals"] or mark not in ",.":
            cell = cell.replace(mark, "")
        elif mark == "," and separator != ";":
            raise Error(
                f"The comma in {cell} may mark thousands or decimals. "
                f"Write {cell.replace(',', '')} or {cell.replace(',', '.')}."
            )
    return cell.replace(",", ".")
