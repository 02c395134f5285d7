"""Prints a `Diff` as tables of before and after."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from rich.console import Console
from rich.text import Text

from drywarp.render.columns import columns
from drywarp.report.schema import Summary
from drywarp.text import amount, duration, percent, printable, size, source_location
from drywarp.tools.diff.result import Change, Diff, Gate, LineChange

_DEFAULT_ROWS = 6  # shown of each table without --all
_MIN_CHANGE = 0.005  # a smaller relative change is not shown
VERDICT_STYLES = {"faster": "bold green", "slower": "bold red"}
_FIGURES: dict[str, Callable[[float], str]] = {
    "registers": amount,
    "shared_bytes": size,
    "occupancy": percent,
    "achieved_occupancy": percent,
    "warp_instructions": amount,
    "dram_bytes": size,
    "l1_hit_rate": percent,
    "l2_hit_rate": percent,
    "compute_throughput": percent,
    "memory_throughput": percent,
}
_COUNTERS = ("executed", "divergent", "global_sectors", "local_sectors", "shared_wavefronts")


def print_diff(diff: Diff, labels: Sequence[str], everything: bool, console: Console) -> None:
    sides = zip(("before", "after "), labels, (diff.before, diff.after), strict=True)
    lines = [Text(printable(f"{side}  {label}: {_launch(it)}")) for side, label, it in sides]
    times = both_sides(diff.seconds, duration)
    headline = f"{diff.verdict.capitalize()}: {times[0]} to {times[1]} ({diff.change:+.1%})"
    lines += [Text(), Text(headline, VERDICT_STYLES.get(diff.verdict, "bold"))]
    if diff.verdict != "same":
        least, most = diff.change_range
        lines.append(Text(f"A prediction: the evidence supports {least:+.0%} to {most:+.0%}."))
    rows = None if everything else _DEFAULT_ROWS
    sections = [
        _table("Figures", _figures(diff)),
        _table("Time by stall", _stalls(diff)[:rows]),
        _table("Metrics", _metrics(diff.metrics, everything)[:rows]),
        _lines(diff, rows),
        _findings(diff),
    ]
    for title, *rest in filter(None, sections):
        lines += [Text(), Text(title, "bold"), *(Text(printable(it)) for it in rest)]
    lines += [Text(), *(Text(printable(it), "dim") for it in (*diff.evidence, *diff.notes))]
    lines += gate_lines(diff.gates)
    console.print(Text("\n").join(lines), soft_wrap=True)


def gate_lines(gates: Sequence[Gate]) -> Iterator[Text]:
    if gates:
        yield Text()
    for gate in gates:
        word, style = ("FAILED", "bold red") if gate.failed else ("passed", "")
        yield Text(printable(f"{word}  --fail-if {gate.condition}: {gate.found}"), style)


def _launch(summary: Summary) -> str:
    grid, block = ("x".join(map(str, it)) for it in (summary["grid"], summary["block"]))
    grid, block = (it.removesuffix("x1").removesuffix("x1") for it in (grid, block))
    return f"{summary['kernel']} on {summary['gpu']}, grid {grid}, block {block}"


def both_sides(change: Change, show: Callable[[float], str]) -> list[str]:
    return ["none" if it is None else show(it) for it in (change.before, change.after)]


def relative_change(change: Change) -> str:
    if not change.before or change.after is None:
        return ""
    return f"{change.relative:+,.0%}" if abs(change.relative) >= 0.01 else f"{change.relative:+.2%}"


def _signed(seconds: float) -> str:
    return ("-" if seconds < 0 else "+") + duration(abs(seconds))


def _number(value: float) -> str:
    return amount(value) if abs(value) >= 100 else f"{value:.3g}"


def _table(title: str, rows: Iterable[Sequence[str]]) -> list[str]:
    cells = [(f"  {name}", *rest) for name, *rest in rows]
    widest = max((len(row[0]) for row in cells), default=0)
    cells = [(name.ljust(widest), *rest) for name, *rest in cells]
    heading = title.ljust(widest), "before", "after", ""
    return list(columns([heading, *cells], "<>>>")) if cells else []


def _figures(diff: Diff) -> Iterator[Sequence[str]]:
    if diff.before["bound"] != diff.after["bound"]:
        yield "bound", diff.before["bound"], diff.after["bound"], ""
    for name, show in _FIGURES.items():
        if (change := diff.figures.get(name)) and len(set(pair := both_sides(change, show))) > 1:
            yield name, *pair, "" if show is percent else relative_change(change)


def _stalls(diff: Diff) -> list[Sequence[str]]:
    """Compares stalls in seconds, since one share of warp cycles rises whenever another falls."""
    old, new = diff.seconds.before or 0, diff.seconds.after or 0
    times = {
        name: Change(it.before and it.before * old, it.after and it.after * new)
        for name, it in diff.stalls.items()
    }
    return [
        (name, *both_sides(it, duration), _signed(it.difference))
        for name, it in sorted(times.items(), key=lambda item: -abs(item[1].difference))
        if abs(it.difference) >= _MIN_CHANGE * min(old, new)
    ]


def _metrics(metrics: Mapping[str, Change], everything: bool) -> list[Sequence[str]]:
    """Lists changed metrics. By default only counts of work: rates and cycles follow the time."""

    def is_shown(name: str, it: Change) -> bool:
        is_count = isinstance(it.before, int) and isinstance(it.after, int)
        is_work = is_count and not any(
            word in name.lower() for word in ("cycles", "time", "launch", "stall", "wait")
        )
        return it.before != it.after and (everything or (is_work and abs(it.relative) >= 0.001))

    def weight(it: Change) -> float:
        return abs(it.difference) / (max(abs(it.before or 0), abs(it.after or 0)) or 1)

    return [
        (name, *both_sides(it, _number), relative_change(it))
        for name, it in sorted(metrics.items(), key=lambda item: -weight(item[1]))
        if is_shown(name, it)
    ]


def _lines(diff: Diff, rows: int | None) -> list[str]:
    least = _MIN_CHANGE * min(diff.seconds.before or 0, diff.seconds.after or 0)
    shown = [
        it
        for it in diff.lines
        if (it.before or it.after)
        and (it.edited or max(abs(it.caused.difference), abs(it.waited.difference)) >= least)
    ]
    found = ["Lines"]
    for it in shown[:rows]:
        reason = max(it.stalls, key=lambda name: abs(it.stalls[name].difference), default=None)
        times = f"causes {_signed(it.caused.difference)}, waits {_signed(it.waited.difference)}"
        found.append(f"  {_where(it)}: {times}" + (f", mainly {reason}" if reason else ""))
        if it.text:
            found.append(f"    {it.text[:200]}")
        counters = [
            "{} {} to {}".format(name, *both_sides(change, amount))
            for name in _COUNTERS
            if (change := it.counters.get(name)) and abs(change.relative) >= _MIN_CHANGE
        ]
        if counters:
            found.append(f"    {', '.join(counters)}")
    return found if shown else []


def _where(it: LineChange) -> str:
    old, new = (side and source_location(side.file, side.line) for side in (it.before, it.after))
    if not old or not new:
        return f"{old}, only before" if old else f"{new}, only after"
    return (old if old == new else f"{old} -> {new}") + (", edited" if it.edited else "")


def _findings(diff: Diff) -> list[str]:
    found = [
        f"  {word}  {it.kind}" + (f" at {source_location(it.file, it.line)}" if it.line else "")
        for word, findings in (("gone", diff.findings_gone), ("new ", diff.findings_new))
        for it in findings
    ]
    return ["Findings", *found] if found else []
