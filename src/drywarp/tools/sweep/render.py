"""The best variants of a sweep, those that failed, and the agreement with measurements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from drywarp.render.columns import columns
from drywarp.text import duration, percent, plural, printable
from drywarp.tools.sweep.result import Agreement, Row, Sweep

_FAILURES = 5
_VERBS = {
    "compile": "did not compile",
    "launch": "could not be launched",
    "fault": "faulted",
    "unsupported": "needed what is not modelled",
    "crashed": "crashed",
}


def print_sweep(sweep: Sweep, gpus: Sequence[str], top: int, console: Console) -> None:
    rows = sweep.rows
    timed = [row for row in rows if row.status == "ok"]
    first = rows[0].configuration
    varied = [name for name in first if any(it.configuration[name] != first[name] for it in rows)]
    title = f"{plural(len(rows), 'variant')} of {sweep.source} on {', '.join(gpus)}, predicted"
    heading, *table = _table(timed[:top], varied, sweep.agreement is not None)
    lines = [Text(printable(title), "bold"), Text(), Text(heading, "bold"), *map(Text, table)]
    if rest := timed[top:]:
        slowest = duration(rest[-1].seconds or 0)
        lines.append(Text(f"{len(rest):,} more, up to {slowest}. --top or --csv has them.", "dim"))
    for part in (_failures(rows[len(timed) :], varied), _agreement(sweep.agreement), _notes(sweep)):
        if found := [Text(printable(line)) for line in part]:
            lines += [Text(), *found]
    console.print(Text("\n").join(lines), soft_wrap=True)


def _table(rows: Sequence[Row], names: Sequence[str], measured: bool) -> Iterator[str]:
    best, ranks = rows[0].seconds or 1, {row.index: row.rank for row in rows}
    heads = [
        "",
        *names,
        "time",
        "",
        *["measured"] * measured,
        "registers",
        "occupancy",
        "bound",
        "",
    ]
    cells = [
        [
            row.rank,
            *(row.configuration[name] for name in names),
            duration(row.seconds or 0),
            f"{(row.seconds or 0) / best - 1:+.0%}" if row is not rows[0] else "",
            *[duration(row.measured_seconds) if row.measured_seconds else ""] * measured,
            row.registers,
            percent(row.occupancy or 0),
            row.bound,
            "" if row.same_as is None else f"same code as {ranks[row.same_as]}",
        ]
        for row in rows
    ]
    return columns([heads, *cells], ">" * (len(heads) - 2) + "<<")


def _failures(rows: Sequence[Row], names: Sequence[str]) -> Iterator[str]:
    if counts := Counter(row.status for row in rows):
        yield ", ".join(f"{count:,} {_VERBS[status]}" for status, count in counts.items()) + ":"
    reasons: dict[str, Row] = {}
    for row in rows:
        lines = row.message.splitlines() or [""]
        reasons.setdefault(next((it for it in lines if "error" in it), lines[0]).strip(), row)
    for reason, row in list(reasons.items())[:_FAILURES]:
        values = " ".join(f"{name}={row.configuration[name]}" for name in names)
        yield f"  {values}: {reason[:300]}"


def _agreement(it: Agreement | None) -> Iterator[str]:
    if it is None:
        return
    spearman = "undefined" if it.spearman is None else f"{it.spearman:.2f}"
    yield (
        f"Against {plural(it.variants, 'measurement')}: Spearman {spearman}, median error "
        f"{it.median_error:+.0%} ({it.median_absolute_error:.0%} absolute)."
    )
    yield (
        f"Measured, our first is {it.best_loss:.1%} slower than the best, and the best of our "
        f"top ten {it.top_ten_loss:.1%}."
    )
    if it.unpredicted:
        yield f"{plural(it.unpredicted, 'measured variant')} failed here."
    if it.unmatched:
        yield f"{plural(it.unmatched, 'measurement')} matched no variant of this sweep."


def _notes(sweep: Sweep) -> Iterator[str]:
    best = sweep.rows[0]
    if best.error_range is None:
        yield "These times have no error range. Measure the first few."
    else:
        least, most = map(duration, best.error_range)
        yield f"For the best, the evidence supports {least} to {most}. Measure the first few."
    twins = sum(row.same_as is not None for row in sweep.rows)
    yield (
        f"Simulated {sweep.simulated:,}; {twins:,} had the code and launch of another; "
        f"{sweep.resumed:,} stored before."
    )
    if warned := [row.message for row in sweep.rows if row.status == "ok" and row.message]:
        yield f"Warnings for {plural(len(warned), 'variant')}, such as: {warned[0]}"
