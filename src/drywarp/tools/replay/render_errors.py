"""Prints the table of errors of many replayed launches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from drywarp.render.columns import columns
from drywarp.text import amount, printable
from drywarp.tools.replay.render import launch_numbers
from drywarp.tools.replay.result import ErrorTable, Rate, Row, Totals

_NAME = 36  # characters of a kernel's name
_UNKNOWN = "-"


def print_error_table(table: ErrorTable, console: Console) -> None:
    lines = [*_launches(table.launches), *_skipped(table), *_totals(table)]
    # Rows are never wrapped, so that columns hold and a pager can scroll sideways.
    console.print(Text("\n").join(lines[1:]), soft_wrap=True)


def _launches(rows: list[Row]) -> Iterator[Text]:
    if not rows:
        return
    titles = "index", "kernel", "predicted", "measured", "error", "overlap", "hottest", "top stall"
    heading, *lines = columns([titles, *map(_cells, rows)], "><>>>><<")
    yield from (Text(), Text(heading, "bold"))
    pairs = zip(rows, lines, strict=True)
    for (file, gpu), group in itertools.groupby(pairs, lambda pair: (pair[0].file, pair[0].gpu)):
        yield Text(printable(f"{file} ({gpu})"), "cyan")
        yield from (Text(line) for _, line in group)


def _cells(row: Row) -> tuple[str, ...]:
    scores, name = row.agreement, printable(row.kernel)
    wrong = f", measured {scores.measured_top_stall}" if scores.top_stall_right is False else ""
    return (
        str(row.index),
        name if len(name) <= _NAME else f"{name[: _NAME - 3]}...",
        amount(scores.cycles),
        amount(scores.measured_cycles) if scores.measured_cycles else _UNKNOWN,
        _figure(scores.error, "+.1%"),
        _figure(scores.stall_overlap, ".2f"),
        {True: "found", False: "missed", None: _UNKNOWN}[scores.hottest_found],
        printable(f"{scores.top_stall or _UNKNOWN}{wrong}"),
    )


def _skipped(table: ErrorTable) -> Iterator[Text]:
    if not table.skipped:
        return
    yield from (Text(), Text("Not replayed", "bold"))
    ordered = sorted(table.skipped, key=lambda skipped: skipped.reason)
    for reason, group in itertools.groupby(ordered, lambda skipped: skipped.reason):
        yield Text(printable(" ".join(reason.split())))
        for skipped in group:
            which = f": {launch_numbers(skipped.indices)}" if skipped.indices else ""
            yield Text(printable(f"  {skipped.file}{which}"), "cyan")


def _totals(table: ErrorTable) -> Iterator[Text]:
    if not table.launches:
        return
    titles = ("", "launches", "median error", "mean error", "top stall", "overlap", "hottest")
    groups = table.by_arch | {"all": table.totals}
    rows = [(name, *_total_cells(totals)) for name, totals in groups.items()]
    heading, *lines, overall = columns([titles, *rows], "<>>>>>>")
    yield from (Text(), Text(heading, "bold"), *map(Text, lines), Text(overall, "bold"))
    if table.repeats:
        yield Text(
            f"Left out: {table.repeats:,} more of these kernels' launches. --all replays them.",
            "dim",
        )


def _total_cells(totals: Totals) -> tuple[str, ...]:
    return (
        f"{totals.launches:,}",
        _figure(totals.median_error, ".1%"),
        _figure(totals.mean_error, ".1%"),
        _rate(totals.top_stall),
        _figure(totals.median_stall_overlap, ".2f"),
        _rate(totals.hottest),
    )


def _figure(value: float | None, form: str) -> str:
    return _UNKNOWN if value is None else format(value, form)


def _rate(rate: Rate) -> str:
    return f"{rate.right / rate.of:.0%} of {rate.of:,}" if rate.of else _UNKNOWN
