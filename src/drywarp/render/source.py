"""Prints a report's source lines and machine code, with their stalls and counters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from drywarp.report.schema import READY_REASONS, InstructionReport, LaunchReport
from drywarp.text import amount, percent, printable, source_location

_HOT = 0.05  # a row with this share of all warp cycles is highlighted
_MIN_CAUSE_SHARE, _MAX_CAUSES = 0.01, 2  # these limit the causes that are listed under a row
_SIDE_BY_SIDE_WIDTH = 140  # in a narrower terminal, source goes above its machine code
_SOURCE_COLUMN = 98
_COLUMNS = "{:>6} {:>8} {:>6} {:>6}  {:<24} "
_LEGEND = (
    "executed: warp instructions. waited: share of all warp cycles spent at it, as a profiler "
    "charges them. caused: share spent waiting for it, with the main reason. A line with + "
    "includes the calls that were inlined there."
)


def print_source(report: LaunchReport, console: Console) -> None:
    """Prints a table of source lines, then the machine code with the lines that it comes from."""
    total = sum(sum(instruction.stalls.values()) for instruction in report.instructions)
    console.print(Text(report.vendor.translate(_LEGEND), "dim"))
    rows = [*_source_rows(report, total), *_machine_rows(report, total, console.width)]
    # Rows are never wrapped, so that columns hold and a pager can scroll sideways.
    console.print(Text("\n").join(rows), soft_wrap=True)


def _source_rows(report: LaunchReport, total: int) -> Iterator[Text]:
    files: dict[str, dict[int, list[InstructionReport]]] = {}
    for it in report.instructions:
        places = [(it.file, it.line), *((call.file, call.line) for call in it.inlined_at)]
        for file, line in dict.fromkeys(places):
            if file is not None and line is not None:
                files.setdefault(file, {}).setdefault(line, []).append(it)
    if not files:
        flag = report.vendor.line_info_flag
        yield Text(f"\nThe kernel has no line information. Build it with {flag} to see its source.")
    by_offset = {it.offset: it for it in report.instructions}
    for file, lines in files.items():
        yield _heading("line", file)
        for line, instructions in sorted(lines.items()):
            text = report.sources.get(file, {}).get(line, "")
            has_calls = any((it.file, it.line) != (file, line) for it in instructions)
            label = f"+{line}" if has_calls else str(line)
            yield from _rows(report, label, text, instructions, total)
            yield from _causes(instructions, by_offset, total, by_line=True)


def _machine_rows(report: LaunchReport, total: int, width: int) -> Iterator[Text]:
    yield _heading("offset", f"{report.summary['kernel']} for {report.method['arch']}")
    previous, by_offset = None, {it.offset: it for it in report.instructions}
    for instruction in report.instructions:
        first, *rest = _rows(
            report, f"{instruction.offset:04x}", instruction.text, [instruction], total
        )
        file, line = instruction.file, instruction.line
        if file is not None and line is not None and (file, line) != previous:
            text = report.sources.get(file, {}).get(line, "").strip()
            source = Text(
                printable(f"{source_location(file, line)}  {text}".rstrip()), "not bold cyan"
            )
            if width < _SIDE_BY_SIDE_WIDTH:
                yield source
            else:
                first += Text(" " * max(2, _SOURCE_COLUMN - len(first))) + source
                first.truncate(width, overflow="ellipsis")
        previous = file, line
        yield from (first, *rest)
        yield from _causes([instruction], by_offset, total)


def _causes(
    instructions: Sequence[InstructionReport],
    by_offset: dict[int, InstructionReport],
    total: int,
    by_line: bool = False,
) -> Iterator[Text]:
    """Yields what these instructions waited for most, by instruction or by source line."""
    waits: Counter[tuple[str, str]] = Counter()
    for wait in (wait for instruction in instructions for wait in instruction.waits_for):
        if cause := by_offset.get(wait.offset):
            where = source_location(cause.file, cause.line) or f"{cause.offset:04x}"
            waits[wait.reason, where if by_line else f"{where}: {cause.text}"] += wait.cycles
    for (reason, where), cycles in waits.most_common(_MAX_CAUSES):
        if cycles >= _MIN_CAUSE_SHARE * total:
            text = f"{_share(cycles / total)} {reason}, for {where}"
            yield Text(printable(f"{'':>32}{text}"), "magenta")


def _heading(first: str, title: str) -> Text:
    columns = _COLUMNS.format(first, "executed", "waited", "caused", "reason")
    return Text(f"\n{columns}{printable(title)}", "bold")


def _rows(
    report: LaunchReport,
    label: str,
    code: str,
    instructions: Sequence[InstructionReport],
    total: int,
) -> Iterator[Text]:
    """Yields one row that sums these instructions, and another for their counters, if any."""
    executed = sum(instruction.executed for instruction in instructions)
    waited = sum(sum(instruction.stalls.values()) for instruction in instructions) / max(total, 1)
    causes: Counter[str] = Counter()
    counters: Counter[str] = Counter()
    for instruction in instructions:
        causes.update(instruction.caused)
        counters.update(instruction.counters)
    caused = causes.total() / max(total, 1)
    reasons = (
        reason
        for reason, _ in causes.most_common()
        if _share(caused) and reason not in READY_REASONS
    )
    columns = _COLUMNS.format(
        label, amount(executed), _share(waited), _share(caused), next(reasons, "")
    )
    style = "bold yellow" if max(waited, caused) >= _HOT else "" if executed else "dim"
    yield Text(printable(columns + printable(code)).rstrip(), style)
    if remarks := "; ".join(counter_remarks(counters, executed)):
        yield Text(f"{'':>32}{report.vendor.translate(remarks)}", "magenta")


def _share(share: float) -> str:
    return f"{share:.1%}" if share >= 0.0005 else ""


def counter_remarks(counters: Counter[str], executed: int) -> Iterator[str]:
    """Yields short phrases on coalescing, bank conflicts, L1 hits and divergence."""
    for space, unit in (("global", "sectors"), ("local", "sectors"), ("shared", "wavefronts")):
        if requests := counters[f"{space}_requests"]:
            taken, ideal = counters[f"{space}_{unit}"], counters[f"{space}_ideal_{unit}"]
            excess = f" (ideal {ideal / requests:.3g})" if 0 < ideal < taken else ""
            yield f"{space} {unit} a request {taken / requests:.3g}{excess}"
    if loaded := counters["l1_hits"] + counters["l2_reads"]:
        yield f"L1 hits {percent(counters['l1_hits'] / loaded)}"
    if counters["divergent"] and executed:
        yield f"splits {amount(counters['divergent'])} warps"
        yield f"{counters['threads'] / executed:.3g} lanes"
