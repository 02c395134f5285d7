"""Prints a replayed launch, with the prediction beside the measurement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from drywarp.render import terminal
from drywarp.render.terminal import MAX_WIDTH, one_line, wrapped
from drywarp.report.schema import LaunchReport
from drywarp.text import amount, duration, percent, plural, printable, source_location
from drywarp.tools.replay.result import LEAST_SAMPLES, Agreement, Measured

_STALLS = 7
_HOTTEST = 4  # instructions shown for the prediction, and as many for the measurement
_KERNELS = 20
_TWO_COLUMNS = 96  # the terminal width from which tables stand side by side
_FIGURES: tuple[tuple[str, str, Callable[[float], str]], ...] = (
    ("achieved occupancy", "sm__warps_active.avg.pct_of_peak_sustained_active", "{:.0f}%".format),
    ("eligible warps", "smsp__warps_eligible.avg.per_cycle_active", "{:.2f}".format),
    ("issued a cycle", "smsp__issue_active.avg.per_cycle_active", "{:.2f}".format),
    ("SM throughput", "sm__throughput.avg.pct_of_peak_sustained_elapsed", "{:.0f}%".format),
    ("DRAM throughput", "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", "{:.0f}%".format),
)


def print_replay(
    report: LaunchReport, measured: Measured, agreement: Agreement | None, console: Console
) -> None:
    """Prints the summary. `agreement` is None if the prediction is for a different machine."""
    width = min(console.width, MAX_WIDTH)
    tables = [_launch_table(report, measured), _stall_table(report, measured)]
    if width >= _TWO_COLUMNS:
        both = Table.grid(padding=(0, 4))
        both.add_row(*tables)
        tables = [both]
    parts: list[RenderableType] = [*terminal.headline(report), *_verdict(measured, agreement)]
    if report.error_range or agreement is None:
        parts += terminal.caveat(report)
    for table in tables:
        parts += Text(), table
    parts += Text(), *_hottest(report, measured, width)
    parts += Text(), *terminal.losses(report, width, console.options.ascii_only)
    parts += Text(), terminal.labelled(terminal.notes(report))
    terminal.print_parts(parts, console, width)


def _verdict(measured: Measured, agreement: Agreement | None) -> Iterator[Text]:
    if agreement is None:
        yield wrapped(f"With --gpu, it is not scored against what was measured ({measured.gpu}).")
        return
    if agreement.error is None:
        yield wrapped("The report has no measured cycles. `ncu --section SpeedOfLight` adds them.")
    else:
        yield Text.assemble(
            f"Measured: {agreement.measured_cycles:,.0f} cycles. The prediction's error is ",
            (f"{agreement.error:+.1%}", "bold"),
            ".",
        )
    if not measured.stalls:
        yield wrapped(
            "The report has no measured stalls. `ncu --section WarpStateStats` adds them."
        )


def _table(title: str, rows: Sequence[tuple[str, str, str]]) -> Table:
    """A table of predicted and measured values, without the measured column if that is empty."""
    columns = 3 if any(row[2] for row in rows) else 2
    table = Table.grid(padding=(0, 2))
    table.add_column()
    for _ in range(columns - 1):
        table.add_column(justify="right")
    table.add_row(*(title, "predicted", "measured")[:columns], style="bold")
    for name, *values in rows:
        table.add_row(one_line(f"  {name}"), *values[: columns - 1])
    return table


def _launch_table(report: LaunchReport, measured: Measured) -> Table:
    rows = [
        ("cycles", f"{report.cycles:,}", f"{measured.cycles:,.0f}" if measured.cycles else ""),
        ("time", duration(report.seconds), duration(measured.seconds) if measured.seconds else ""),
    ]
    for title, name, shown in _FIGURES:
        if name in report.metrics:
            value = measured.metrics.get(name)
            rows.append((title, shown(report.metrics[name]), "" if value is None else shown(value)))
    return _table("Launch", rows)


def _stall_table(report: LaunchReport, measured: Measured) -> Table:
    sides = report.stalls, measured.stalls
    larger = {name: max(side.get(name, 0) for side in sides) for name in sides[0] | sides[1]}
    names = sorted(larger, key=lambda name: -larger[name])[:_STALLS]
    rows = [
        (name, percent(sides[0].get(name, 0)), percent(sides[1].get(name, 0)) if sides[1] else "")
        for name in names
        if larger[name] >= 0.005
    ]
    return _table("Warp cycles", rows)


class _Rows:
    """Instructions' shares of the predicted warp cycles and of the measured samples."""

    def __init__(self, report: LaunchReport, measured: Measured) -> None:
        self.report = report
        self.sides = [instruction.stalls for instruction in report.instructions], measured.samples
        self.totals = [sum(sum(it.values()) for it in side) for side in self.sides]

    def hottest(self, side: int) -> list[int]:
        sums = [sum(stalls.values()) for stalls in self.sides[side]]
        ranked = sorted(range(len(sums)), key=lambda index: -sums[index])
        return [index for index in ranked[:_HOTTEST] if sums[index]]

    def heading(self, first: str, title: str) -> str:
        return self._line(first, "executed", ["predicted", "mainly", "measured", "mainly"], title)

    def row(self, label: str, indices: Sequence[int], text: str) -> str:
        cells: list[str] = []
        for side, total in zip(self.sides, self.totals, strict=True):
            stalls = sum((Counter(side[index]) for index in indices), start=Counter[str]())
            share = stalls.total() / max(total, 1)
            cells += (f"{share:.1%}", stalls.most_common(1)[0][0]) if share >= 0.0005 else ("", "")
        executed = sum(self.report.instructions[index].executed for index in indices)
        return self._line(label, amount(executed), cells, text)

    def instruction(self, index: int, after: str = "") -> str:
        instruction = self.report.instructions[index]
        return self.row(f"{instruction.offset:04x}", [index], instruction.text + after)

    def _line(self, label: str, executed: str, cells: list[str], text: str) -> str:
        columns = f"{label:>6} {executed:>8}  {cells[0]:>9} {cells[1]:<18} "
        if self.totals[1]:
            columns += f"{cells[2]:>8} {cells[3]:<18} "
        return printable(columns + printable(text)).rstrip()


def _hottest(report: LaunchReport, measured: Measured, width: int) -> Iterator[Text]:
    rows = _Rows(report, measured)
    samples = rows.totals[1]
    basis = f"; measured in {plural(samples, 'sample')}" if samples else ""
    few = ", too few to rank them" if 0 < samples < LEAST_SAMPLES else ""
    yield Text.assemble(("Hottest instructions", "bold"), f"  (share of warp cycles{basis}{few})")
    yield one_line(rows.heading("offset", ""), "dim")
    first, second = (0, 1) if few else (1, 0)
    for index in dict.fromkeys(rows.hottest(first) + rows.hottest(second)):
        instruction = report.instructions[index]
        code = f"{instruction.text}  {source_location(instruction.file, instruction.line)}"
        beside = width >= _TWO_COLUMNS or not samples
        yield one_line(rows.row(f"{instruction.offset:04x}", [index], code if beside else ""))
        if not beside:
            yield one_line(f"{'':8}{code}", "cyan")


def print_replayed_source(report: LaunchReport, measured: Measured, console: Console) -> None:
    """Prints every source line and instruction, unwrapped so that a pager can scroll sideways."""
    rows = _Rows(report, measured)
    files: dict[str, dict[int, list[int]]] = {}
    for index, instruction in enumerate(report.instructions):
        if instruction.file is not None and instruction.line is not None:
            files.setdefault(instruction.file, {}).setdefault(instruction.line, []).append(index)
    lines: list[Text] = []
    for file, numbered in files.items():
        lines += Text(), Text(rows.heading("line", file), "bold")
        for number, indices in sorted(numbered.items()):
            text = report.sources.get(file, {}).get(number, "")
            lines.append(Text(rows.row(str(number), indices, text)))
    lines += Text(), Text(rows.heading("offset", report.summary["kernel"]), "bold")
    previous = ""
    for index, instruction in enumerate(report.instructions):
        where = source_location(instruction.file, instruction.line)
        text = rows.instruction(index, f"  // {where}" if where and where != previous else "")
        lines.append(Text(text, "" if instruction.executed else "dim"))
        previous = where
    console.print(Text("\n").join(lines), soft_wrap=True)


def print_launches(kernels: Mapping[str, list[int]], shown: int, console: Console) -> None:
    """Lists a report's kernels. `kernels` maps each name to the numbers of its launches."""
    launches = sum(map(len, kernels.values()))
    advice = f"  (this is {shown} of 0 to {launches - 1:,}; choose with --index or --kernel)"
    parts = [Text(), Text.assemble(("Launches", "bold"), advice)]
    labels = [launch_numbers(indices) for indices in kernels.values()][:_KERNELS]
    for label, name in zip(labels, kernels, strict=False):
        parts.append(one_line(f"  {label:<{max(map(len, labels))}}  {name}"))
    if len(kernels) > _KERNELS:
        parts.append(Text(f"  and {len(kernels) - _KERNELS:,} more kernels, which --table lists"))
    terminal.print_parts(parts, console, min(console.width, MAX_WIDTH))


def launch_numbers(indices: Sequence[int]) -> str:
    """Abbreviates a list of ascending launch numbers."""
    if len(indices) > 2 and indices[-1] - indices[0] == len(indices) - 1:
        return f"{indices[0]}-{indices[-1]}"
    more = f" and {len(indices) - 3:,} more" if len(indices) > 4 else ""
    return ", ".join(map(str, indices[: 3 if more else 4])) + more
