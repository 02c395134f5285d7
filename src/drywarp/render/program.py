"""A program's report on one screen."""

from __future__ import annotations

from rich.console import Console

from drywarp.report.program import ProgramReport
from drywarp.text import duration, printable


def print_program(report: ProgramReport, console: Console) -> None:
    console.print(f"{duration(report.seconds)} of GPU time on the {report.gpu}", markup=False)
    for it in report.kernels:
        console.print(
            f"{duration(it.seconds):>10} {it.launches:>7} {printable(it.kernel)}", markup=False
        )
