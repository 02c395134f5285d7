"""Prints a `ProgramDiff` as tables of before and after."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from drywarp.render.columns import columns
from drywarp.render.program import finding_place
from drywarp.report.kernel_names import short_names
from drywarp.text import amount, duration, printable, size
from drywarp.tools.diff.programs import KernelChange, ProgramDiff
from drywarp.tools.diff.render import (
    VERDICT_STYLES,
    both_sides,
    gate_lines,
    print_diff,
    relative_change,
)

_DEFAULT_ROWS = 10  # of kernels, without --all
_NAME_WIDTH = 40
_FIGURES: dict[str, Callable[[float], str]] = {
    "elapsed": duration,
    "launches": amount,
    "copies": amount,
    "copied_bytes": size,
    "copy_seconds": duration,
}


def print_program_diff(
    diff: ProgramDiff, labels: Sequence[str], everything: bool, console: Console
) -> None:
    """The diff of a kernel follows if it alone changed, and with `everything` those of all."""
    sides = zip(("before", "after "), labels, (diff.before, diff.after), strict=True)
    lines = [
        Text(printable(f"{side}  {label}: {shlex.join(it.command)} on {it.gpu}"))
        for side, label, it in sides
    ]
    old, new = both_sides(diff.seconds, duration)
    headline = f"{diff.verdict.capitalize()}: {old} to {new} of GPU time ({diff.change:+.1%})"
    lines += [Text(), Text(headline, VERDICT_STYLES.get(diff.verdict, "bold"))]
    if diff.verdict != "same":
        least, most = diff.change_range
        lines.append(
            Text(f"A prediction: the evidence supports {max(least, -1):+.0%} to {most:+.0%}.")
        )
    sections = (
        _kernels(diff, None if everything else _DEFAULT_ROWS),
        _figures(diff),
        _findings(diff),
    )
    for title, *rest in filter(None, sections):
        lines += [Text(), Text(title, "bold"), *(Text(printable(it)) for it in rest)]
    if diff.notes:
        lines += [Text(), *(Text(printable(it), "dim") for it in diff.notes)]
    console.print(Text("\n").join(lines), soft_wrap=True)
    changed = [it.diff for it in diff.kernels if it.diff and it.diff.verdict != "same"]
    for it in changed if everything or len(changed) == 1 else ():
        console.print(Text("\nOne launch", "bold"))
        print_diff(it, labels, everything, console)
    for line in gate_lines(diff.gates):
        console.print(line, soft_wrap=True)


def _kernels(diff: ProgramDiff, most: int | None) -> list[str]:
    shown = diff.kernels[:most]
    names = short_names((it.kernel for it in shown), _NAME_WIDTH)
    rows = [
        (
            f"  {names[it.kernel]}",
            *both_sides(it.seconds, duration),
            relative_change(it.seconds) if it.seconds.difference else "",
            ", ".join(_remarks(it)),
        )
        for it in shown
    ]
    lines = list(columns([("Kernels", "before", "after", "", ""), *rows], "<>>><")) if rows else []
    if more := len(diff.kernels) - len(shown):
        lines.append(f"  {more:,} more changed less; --all shows them")
    return lines


def _remarks(kernel: KernelChange) -> Iterator[str]:
    yield kernel.verdict
    if kernel.launches.before and kernel.launches.after and kernel.launches.difference:
        yield "launches {} to {}".format(*both_sides(kernel.launches, amount))
    if kernel.diff and kernel.diff.before["bound"] != kernel.diff.after["bound"]:
        yield f"bound {kernel.diff.before['bound']} to {kernel.diff.after['bound']}"


def _figures(diff: ProgramDiff) -> list[str]:
    rows = [
        (f"  {name}", *both_sides(it, _FIGURES[name]), relative_change(it))
        for name, it in diff.figures.items()
        if it.difference
    ]
    return list(columns([("Figures", "before", "after", ""), *rows], "<>>>")) if rows else []


def _findings(diff: ProgramDiff) -> list[str]:
    found = [
        f"  {word}  {it.kind}{finding_place(it)}"
        for word, findings in (("gone", diff.findings_gone), ("new ", diff.findings_new))
        for it in findings
    ]
    return ["Findings", *found] if found else []
