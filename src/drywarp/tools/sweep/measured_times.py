"""Reads the measured times of a space's variants from a CSV or T4 file."""

from __future__ import annotations

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from drywarp.csv_files import Header, plain_number, possible_headers, read_rows
from drywarp.errors import Error
from drywarp.tools.sweep.input_files import is_json, read_bytes, read_json
from drywarp.tools.sweep.result import BLOCK, GPU, Value
from drywarp.tools.sweep.space import Configuration, Space

MAX_ROWS = 1_000_000
_HEADER_LINES = 100  # the header must be within this many lines of the top
_FAILURE_TIME = 1e20  # Kernel Tuner records this time for a variant that failed
_TIME_COLUMN = "a time, such as time_ms"

_UNITS = {
    1.0: "s|secs?|seconds?",
    1e-3: "ms|msecs?|mill?iseconds?",  # published T4 files spell it with one l
    1e-6: "[uµμ]s|usecs?|microseconds?",
    1e-9: "ns|nsecs?|nanoseconds?",
}
_TIME = re.compile(r"(?:(?:measured|kernel)?(?:time|duration|runtime)(?:in)?|measured)?(.*)")
_FAILED = re.compile(r"|-+|n/?a|#n/a|nan|inf|none|null|.*(fail|invalid|error|timeout).*", re.I)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)


class _Record(NamedTuple):
    place: str  # the file and row, for messages
    cells: dict[str, object]  # by parameter
    seconds: float | None


class MeasuredTimes:
    """Holds the `seconds` of each variant, and counts the `unmatched` rows outside the space."""

    def __init__(self, path: Path, space: Space) -> None:
        self._axes = space.axes
        self.seconds: dict[tuple[Value, ...], float] = {}
        self.unmatched = 0
        needed = [name for name, values in space.axes.items() if len(values) > 1]
        # A row with another value of a fixed macro was measured on a different kernel.
        allowed = {name: [value] for name, value in space.fixed.items()} | space.axes
        matchers = {name: _value_matcher(name, values) for name, values in allowed.items()}
        read = _t4_records if is_json(path) else _csv_records
        records = list(islice(read(path, list(allowed), needed), MAX_ROWS + 1))
        if len(records) > MAX_ROWS:
            raise Error(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")
        if GPU not in needed and len({str(it.cells.get(GPU)) for it in records}) == 1:
            matchers.pop(GPU, None)  # a table of one GPU may call it anything
        places: dict[tuple[Value, ...], str] = {}
        unswept: dict[str, str] = {}
        for place, cells, seconds in records:
            if seconds is None:
                continue
            found: dict[str, Any] = {n: matchers[n](it) for n, it in cells.items() if n in matchers}
            if None in found.values():
                self.unmatched += 1
                for name in (name for name, it in found.items() if it is None):
                    if name not in (GPU, BLOCK) and isinstance(_canonical(name, cells[name]), str):
                        unswept.setdefault(name, f"{place}: {name} is {cells[name]!r:.60}")
                continue
            key = tuple(found.get(name, values[0]) for name, values in self._axes.items())
            if self.seconds.setdefault(key, seconds) != seconds:
                raise Error(
                    f"{places[key]} and {place} give one variant two times. Keep one row for each, "
                    "or name the parameter that tells them apart with -D."
                )
            places[key] = place
        for example in unswept.values():
            warnings.warn(f"{example}, which is not swept. Such rows are left out.", stacklevel=2)
        if not self.seconds:
            raise Error(f"{path} has no time for any variant. Do its values match the sweep's?")

    def seconds_of(self, configuration: Configuration) -> float | None:
        return self.seconds.get(tuple(configuration.values()))

    def configurations(self) -> Iterator[Configuration]:
        return (dict(zip(self._axes, key, strict=True)) for key in self.seconds)


def _value_matcher(name: str, values: Sequence[Value]) -> Callable[[object], Value | None]:
    """Returns a function from a cell to its value. Case counts only if it tells values apart."""
    exact = {_canonical(name, it): it for it in values}
    caseless = {str(spelling).lower(): it for spelling, it in exact.items()}
    if len(caseless) < len(exact):
        caseless = {}

    def find(cell: object) -> Value | None:
        spelling = _canonical(name, cell)
        if spelling not in exact and re.fullmatch(r"[1-9][0-9]{0,2}[,.][0-9]{3}", str(cell)):
            spelling = _canonical(name, re.sub("[,.]", "", str(cell)))  # a thousands separator
        return exact.get(spelling, caseless.get(str(spelling).lower()))

    return find


def _canonical(name: str, value: object) -> object:
    """Maps all spellings of a value to one, such as `32.0` and `32`, or `8,8` and `8x8x1`."""
    text = str(value).strip().removeprefix("'")
    if name == GPU:
        return _fold(text)
    if name == BLOCK:
        return re.sub(r"(x1)+$", "", re.sub(r"\s*[,x\xd7]\s*", "x", text.lower()))
    if _NUMBER.fullmatch(number := plain_number(text, ";")):
        return float(number)
    return {"true": 1.0, "false": 0.0}.get(text.lower(), text)


def _fold(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _unit_seconds(name: str) -> float | None:
    return next((scale for scale, names in _UNITS.items() if re.fullmatch(names, name)), None)


def _columns(headings: Sequence[str], names: Sequence[str]) -> dict[str, list[int]]:
    """Maps each name to its columns: the exact matches, or else those in another spelling."""
    found = {}
    for name in names:
        exact = [at for at, heading in enumerate(headings) if heading == name]
        alike = [
            at for at, it in enumerate(headings) if _fold(it) == _fold(name) and it not in names
        ]
        if exact or alike:
            found[name] = exact or alike
    return found


def _time_columns(headings: Sequence[str], names: Sequence[str]) -> dict[int, float | None]:
    """Maps each time column to its unit in seconds. A sweep's own CSV gives its `measured` one."""
    found: dict[int, float | None] = {}
    for at, heading in enumerate(map(_fold, headings)):
        unit = _TIME.sub(r"\1", heading, count=1)
        is_time = not unit or (_unit_seconds(unit) and heading != "s")
        if heading and is_time and headings[at] not in names:
            found[at] = _unit_seconds(unit)
    return {at: it for at, it in found.items() if "measured" in headings[at].lower()} or found


def _csv_records(path: Path, names: Sequence[str], needed: Sequence[str]) -> Iterator[_Record]:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"{path} is not in UTF-8. Save it as CSV in UTF-8.") from None
    lines = list(io.StringIO(text, newline=None))
    separator, (start, headings) = _find_header(path, lines, names, needed)
    columns, times = _columns(headings, names), _time_columns(headings, names)
    for places in (*columns.values(), list(times)):
        if len(places) > 1:
            duplicates = " and ".join(headings[at] for at in places)
            raise Error(f"{path}:{start}: Keep only one of the columns {duplicates}.")
    ((time, unit),) = times.items()
    if unit is None:
        advice = f"Name the column {headings[time]}_ms or {headings[time]}_us"
        unit = _assume_milliseconds(path, advice)
    for number, cells in read_rows(path, lines, separator, start):
        place = f"{path}:{number}"
        if cells == headings:
            continue
        if any(cells[len(headings) :]):
            raise Error(f"{place}: It has more cells than the header. Write decimals as 1.5.")
        cells += [""] * (len(headings) - len(cells))
        seconds = _parse_seconds(place, cells[time], unit, separator)
        values: dict[str, object] = {name: cells[at] for name, (at,) in columns.items()}
        for name in (name for name in needed if seconds and not values[name]):
            raise Error(f"{place}: It has a time, but no {name}.")
        yield _Record(place, values, seconds)


def _find_header(
    path: Path, lines: Sequence[str], names: Sequence[str], needed: Sequence[str]
) -> Header:
    nearest = [*needed, _TIME_COLUMN]
    for separator, header in possible_headers([it[:100_000] for it in lines[:_HEADER_LINES]]):
        lacking = [name for name in needed if name not in _columns(header.cells, names)]
        if not _time_columns(header.cells, names):
            lacking.append(_TIME_COLUMN)
        if not lacking:
            return Header(separator, header)
        nearest = min(nearest, lacking, key=len)
    raise Error(f"{path} has no column for {' or '.join(nearest)}.")


def _parse_seconds(place: str, cell: str, unit: float, separator: str = ",") -> float | None:
    """Converts a cell to seconds, or to None if it marks a variant that failed."""
    if _FAILED.fullmatch(cell):
        return None
    try:
        text = plain_number(cell, separator)
    except Error as error:
        raise Error(f"{place}: {error}") from None
    if not _NUMBER.fullmatch(text) or not 0 < float(text) * unit < math.inf:
        raise Error(f"{place}: A time is a number above 0, or empty, not {cell!r:.40}.")
    return float(text) * unit if float(text) < _FAILURE_TIME else None


def _assume_milliseconds(path: Path, advice: str) -> float:
    message = f"{path} gives its times no unit. They are taken as milliseconds. {advice} to say."
    warnings.warn(message, stacklevel=2)
    return 1e-3


class _T4Measurement(msgspec.Struct):
    name: str
    value: Any
    unit: str = ""


class _T4Result(msgspec.Struct):
    configuration: dict[str, Any]
    invalidity: str
    measurements: list[_T4Measurement] = []
    times: dict[str, Any] = {}


class _T4File(msgspec.Struct):
    results: list[_T4Result]
    metadata: dict[str, Any] = {}


def _t4_records(path: Path, names: Sequence[str], needed: Sequence[str]) -> Iterator[_Record]:
    try:
        file = msgspec.convert(read_json(path), _T4File)
    except msgspec.ValidationError as error:
        raise Error(f"{path} is not a T4 file of results: {error}.") from None
    default_unit = str(file.metadata.get("timeunit", ""))
    scales: dict[str, float | None] = {}
    for number, result in enumerate(file.results, 1):
        place, headings = f"{path}, result {number}", list(result.configuration)
        columns = _columns(headings, names)
        for name in (name for name in needed if name not in columns):
            raise Error(f"{place} has no {name} in its configuration.")
        if _fold(result.invalidity) != "correct":
            continue
        time = _t4_time(place, result)
        if (unit := _fold(time.unit or default_unit)) not in scales:
            advice = "Set metadata.timeunit"
            scales[unit] = _unit_seconds(unit) if unit else _assume_milliseconds(path, advice)
        if (scale := scales[unit]) is None:
            raise Error(f"{place}: {unit!r:.40} is not a unit of time.")
        values = {name: result.configuration[headings[at[0]]] for name, at in columns.items()}
        yield _Record(place, values, _parse_seconds(place, str(time.value), scale))


def _t4_time(place: str, result: _T4Result) -> _T4Measurement:
    for measurement in result.measurements:
        if _fold(measurement.name) == "time":
            return measurement
    runs = result.times.get("runtimes")
    if not runs or not isinstance(runs, list) or not all(type(it) in (int, float) for it in runs):
        raise Error(f"{place} has neither a measurement named time nor runtimes.")
    return _T4Measurement("time", sum(runs) / len(runs))
