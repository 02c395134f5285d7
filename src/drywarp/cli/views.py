"""The options `--html` and `--trace`, which `profile`, `replay` and `show` share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from drywarp.cli.output import STDOUT, write_json, write_text
from drywarp.errors import Error

if TYPE_CHECKING:
    from drywarp.report.program import ProgramReport
    from drywarp.report.schema import LaunchReport

TIMELINE_INSTRUCTIONS = 20_000  # warp instructions that are recorded for a timeline

Html = Annotated[
    str | None,
    Option("--html", metavar="PATH", help="Write the report as a page that opens offline."),
]
Trace = Annotated[
    str | None, Option("--trace", metavar="PATH", help="Write the timeline for Perfetto.")
]


class Views(NamedTuple):
    """The paths that `--html` and `--trace` were given."""

    html: str | None
    trace: str | None

    @property
    def timeline(self) -> int:
        """How many warp instructions the simulation must record for these outputs."""
        return TIMELINE_INSTRUCTIONS if any(self) else 0

    def check(self, show_source: bool, json: str | None = None) -> None:
        """Raises `Error` if an output cannot be made, so that no simulation is wasted."""
        for option, target in (("--json", json), ("--html", self.html), ("--trace", self.trace)):
            if target == "":
                raise Error(f"{option} needs the name of a file.")
            if show_source and target == STDOUT:
                raise Error(
                    f"--source and {option} - both need standard output. Give {option} a file."
                )
        if self.html:
            from drywarp.render.page import require_extra

            require_extra()

    def write(self, report: LaunchReport) -> None:
        if self.trace:
            from drywarp.render.trace import warp_trace

            write_json(self.trace, warp_trace(report))
        if self.html:
            from drywarp.render.page import page

            write_text(self.html, page(report))

    def write_program(self, report: ProgramReport) -> None:
        if self.trace:
            from drywarp.render.program_timeline import stream_trace

            write_json(self.trace, stream_trace(report))
        if self.html:
            from drywarp.render.page.program import program_page

            write_text(self.html, program_page(report))
