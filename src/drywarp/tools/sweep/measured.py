"""Measured times of a space's variants, from a CSV or a T4 file."""

from __future__ import annotations

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from drywarp.csv_files import Row, plain_number, possible_headers, read_rows
from drywarp.errors import Error
from drywarp.tools.sweep.documents import is_json, read_bytes, read_json
from drywarp.tools.sweep.result import BLOCK, GPU, Value
from drywarp.tools.sweep.space import Configuration, Space

MAX_ROWS = 1_000_000
_HEADER_LINES = 100  # in which the header must come

_UNITS = {
    1.0: "s|secs?|seconds?",
    1e-3: "ms|msecs?|mill?iseconds?",  # the benchmark hub's files have one l
    1e-6: "[uµμ]s|usecs?|microseconds?",
    1e-9: "ns|nsecs?|nanoseconds?",
}
_TIME = re.compile(r"(?:(?:measured|kernel)?(?:time|duration|runtime)(?:in)?|measured)?(.*)")
_FAILED = re.compile(r"|-+|n/?a|#n/a|nan|inf|none|null|.*(fail|invalid|error|timeout).*", re.I)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)

_Record = tuple[str, dict[str, object], float | None]  # where it is, its parameters, its seconds


class Table:
    """The `seconds` of variants by their values, and how many rows are `outside` the space."""

    def __init__(self, path: Path, space: Space) -> None:
        self._axes = space.axes
        self.seconds: dict[tuple[Value, ...], float] = {}
        self.outside = 0
        needed = [name for name, values in space.axes.items() if len(values) > 1]
        # A row with another value of a fixed macro is of another kernel.
        allowed = {name: [value] for name, value in space.fixed.items()} | space.axes
        lookups = {name: _lookup(name, values) for name, values in allowed.items()}
        read = _t4_records if is_json(path) else _csv_records
        records = list(islice(read(path, list(allowed), needed), MAX_ROWS + 1))
        if len(records) > MAX_ROWS:
            raise Error(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")
        if GPU not in needed and len({str(cells.get(GPU)) for _, cells, _ in records}) == 1:
            lookups.pop(GPU, None)  # its one GPU may go by any name
        places: dict[tuple[Value, ...], str] = {}
        strangers: dict[str, str] = {}
        for place, cells, seconds in records:
            if seconds is None:
                continue
            found = {name: lookups[name](it) for name, it in cells.items() if name in lookups}
            if None in found.values():
                self.outside += 1
                for name in (name for name, it in found.items() if it is None):
                    if name not in (GPU, BLOCK) and isinstance(_spelled(name, cells[name]), str):
                        strangers.setdefault(name, f"{place}: {name} is {cells[name]!r:.60}")
                continue
            key = tuple(
                its[0] if (it := found.get(n)) is None else it for n, its in self._axes.items()
            )
            if self.seconds.setdefault(key, seconds) != seconds:
                raise Error(
                    f"{places[key]} and {place} give one variant two times. Keep one row for each, "
                    "or name the parameter that tells them apart with -D."
                )
            places[key] = place
        for stranger in strangers.values():
            warnings.warn(f"{stranger}, which is not swept. Such rows are left out.", stacklevel=2)
        if not self.seconds:
            raise Error(f"{path} has no time for any variant. Do its values match the sweep's?")

    def of(self, configuration: Configuration) -> float | None:
        return self.seconds.get(tuple(configuration.values()))

    def configurations(self) -> Iterator[Configuration]:
        return (dict(zip(self._axes, key, strict=True)) for key in self.seconds)


def _lookup(name: str, values: Sequence[Value]) -> Callable[[object], Value | None]:
    """Finds the value that a cell stands for. Letter case counts only if it tells two apart."""
    exact = {_spelled(name, it): it for it in values}
    caseless = {str(spelling).lower(): it for spelling, it in exact.items()}
    if len(caseless) < len(exact):
        caseless = {}

    def find(cell: object) -> Value | None:
        spelling = _spelled(name, cell)
        if spelling not in exact and re.fullmatch(r"[1-9][0-9]{0,2}[,.][0-9]{3}", str(cell)):
            spelling = _spelled(name, re.sub("[,.]", "", str(cell)))  # the mark is for thousands
        return exact.get(spelling, caseless.get(str(spelling).lower()))

    return find


def _spelled(name: str, value: object) -> object:
    """One form for all the ways to write a value."""
    text = str(value).strip().removeprefix("'")
    if name == GPU:
        return _folded(text)
    if name == BLOCK:
        return re.sub(r"(x1)+$", "", re.sub(r"\s*[,x\xd7]\s*", "x", text.lower()))
    if _NUMBER.fullmatch(number := plain_number(text, ";")):
        return float(number)
    return {"true": 1.0, "false": 0.0}.get(text.lower(), text)


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _unit(name: str) -> float | None:
    return next((scale for scale, names in _UNITS.items() if re.fullmatch(names, name)), None)


def _columns(heads: Sequence[str], names: Sequence[str]) -> dict[str, list[int]]:
    """Where each name is: as it is spelled, or else in another case or with spaces."""
    found = {}
    for name in names:
        exact = [at for at, head in enumerate(heads) if head == name]
        alike = [
            at for at, it in enumerate(heads) if _folded(it) == _folded(name) and it not in names
        ]
        if exact or alike:
            found[name] = exact or alike
    return found


def _time_columns(heads: Sequence[str], names: Sequence[str]) -> dict[int, float | None]:
    """Their units in seconds. A sweep's own table may have a measured time beside its own."""
    found: dict[int, float | None] = {}
    for at, head in enumerate(map(_folded, heads)):
        unit = _TIME.sub(r"\1", head, count=1)
        if head and heads[at] not in names and (not unit or (_unit(unit) and head != "s")):
            found[at] = _unit(unit)
    return {at: it for at, it in found.items() if "measured" in heads[at].lower()} or found


def _csv_records(path: Path, names: Sequence[str], needed: Sequence[str]) -> Iterator[_Record]:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"{path} is not in UTF-8. Save it as CSV in UTF-8.") from None
    lines = list(io.StringIO(text, newline=None))
    separator, (start, heads) = _header(path, lines, names, needed)
    columns, times = _columns(heads, names), _time_columns(heads, names)
    for places in (*columns.values(), list(times)):
        if len(places) > 1:
            twins = " and ".join(heads[at] for at in places)
            raise Error(f"{path}:{start}: Keep only one of the columns {twins}.")
    ((time, unit),) = times.items()
    if unit is None:
        unit = _assume_milliseconds(path, f"Name the column {heads[time]}_ms or {heads[time]}_us")
    for number, cells in read_rows(path, lines, separator, start):
        place = f"{path}:{number}"
        if cells == heads:
            continue
        if any(cells[len(heads) :]):
            raise Error(f"{place}: It has more cells than the header. Write decimals as 1.5.")
        cells += [""] * (len(heads) - len(cells))
        seconds = _seconds(place, cells[time], unit, separator)
        values: dict[str, object] = {name: cells[at] for name, (at,) in columns.items()}
        for name in (name for name in needed if seconds and not values[name]):
            raise Error(f"{place}: It has a time, but no {name}.")
        yield place, values, seconds


def _header(
    path: Path, lines: Sequence[str], names: Sequence[str], needed: Sequence[str]
) -> tuple[str, Row]:
    nearest = [*needed, "a time, such as time_ms"]
    for separator, header in possible_headers([it[:100_000] for it in lines[:_HEADER_LINES]]):
        lacking = [name for name in needed if name not in _columns(header.cells, names)]
        lacking += ["a time, such as time_ms"] * (not _time_columns(header.cells, names))
        if not lacking:
            return separator, header
        nearest = min(nearest, lacking, key=len)
    raise Error(f"{path} has no column for {' or '.join(nearest)}.")


def _seconds(place: str, cell: str, unit: float, separator: str = ",") -> float | None:
    """None for a variant that failed."""
    if _FAILED.fullmatch(cell):
        return None
    try:
        text = plain_number(cell, separator)
    except Error as error:
        raise Error(f"{place}: {error}") from None
    if not _NUMBER.fullmatch(text) or not 0 < float(text) * unit < math.inf:
        raise Error(f"{place}: A time is a number above 0, or empty, not {cell!r:.40}.")
    return float(text) * unit if float(text) < 1e20 else None  # Kernel Tuner's mark of a failure


def _assume_milliseconds(path: Path, advice: str) -> float:
    message = f"{path} gives its times no unit. They are taken as milliseconds. {advice} to say."
    warnings.warn(message, stacklevel=2)
    return 1e-3


class _Measurement(msgspec.Struct):
    name: str
    value: Any
    unit: str = ""


class _Result(msgspec.Struct):
    configuration: dict[str, Any]
    invalidity: str
    measurements: list[_Measurement] = []
    times: dict[str, Any] = {}


class _T4(msgspec.Struct):
    results: list[_Result]
    metadata: dict[str, Any] = {}


def _t4_records(path: Path, names: Sequence[str], needed: Sequence[str]) -> Iterator[_Record]:
    try:
        file = msgspec.convert(read_json(path), _T4)
    except msgspec.ValidationError as error:
        raise Error(f"{path} is not a T4 file of results: {error}.") from None
    default = str(file.metadata.get("timeunit", ""))
    scales: dict[str, float | None] = {}
    for number, result in enumerate(file.results, 1):
        place, heads = f"{path}, result {number}", list(result.configuration)
        columns = _columns(heads, names)
        for name in (name for name in needed if name not in columns):
            raise Error(f"{place} has no {name} in its configuration.")
        if _folded(result.invalidity) != "correct":
            continue
        value, unit = _t4_time(place, result)
        if (unit := _folded(unit or default)) not in scales:
            advice = "Set metadata.timeunit"
            scales[unit] = _unit(unit) if unit else _assume_milliseconds(path, advice)
        if (scale := scales[unit]) is None:
            raise Error(f"{place}: {unit!r:.40} is not a unit of time.")
        cells: Mapping[str, Any] = result.configuration
        values = {name: cells[heads[at[0]]] for name, at in columns.items()}
        yield place, values, _seconds(place, str(value), scale)


def _t4_time(place: str, result: _Result) -> tuple[object, str]:
    for measurement in result.measurements:
        if _folded(measurement.name) == "time":
            return measurement.value, measurement.unit
    runs = result.times.get("runtimes")
    if not runs or not isinstance(runs, list) or not all(type(it) in (int, float) for it in runs):
        raise Error(f"{place} has neither a measurement named time nor runtimes.")
    return sum(runs) / len(runs), ""
