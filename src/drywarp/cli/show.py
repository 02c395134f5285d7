"""`drywarp show`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from drywarp.cli.output import STDOUT, check_outputs, make_console
from drywarp.cli.views import Html, Trace, Views
from drywarp.files import note_inputs


def command(
    path: Annotated[Path, Argument(metavar="REPORT", help="A report that --json wrote.")],
    show_source: Annotated[
        bool, Option("--source", help="Also show source beside machine code.")
    ] = False,
    html: Html = None,
    trace: Trace = None,
) -> None:
    """Show a saved report, or make its page.

    \b
        drywarp show report.json --html report.html
    """
    from drywarp.render.source import print_source
    from drywarp.render.terminal import print_report
    from drywarp.report.schema import LaunchReport

    views = Views(html, trace)
    views.check(show_source)
    note_inputs(path)
    check_outputs(*views)
    report = LaunchReport.load(path)
    views.write(report)
    if STDOUT not in views:
        console = make_console()
        print_report(report, console)
        if show_source:
            print_source(report, console)
