"""Renders a program's report as one self-contained HTML file.

Each kernel's own page is packed into it, and opens in a frame. What those pages have in common is
stored once: they hold comments in its place, which no escaped text of a user's can imitate.
"""

from __future__ import annotations

import json
import shlex
from typing import Any

from drywarp.render import program as screen
from drywarp.render.page import (
    asset,
    filled,
    kernel_assets,
    kernel_context,
    packed,
    require_extra,
    script_hash,
)
from drywarp.render.program_timeline import NAME_WIDTH, Span, tracks
from drywarp.report.kernel_names import short_names
from drywarp.report.program import ProgramCopy, ProgramLaunch, ProgramReport
from drywarp.text import duration, percent, printable, size

_MOST_PAGES = 200
_COMMON = "style", "script", "library"
_NO_TIMELINE = "`drywarp profile --html` records the warps of only a program's first few reports."


def program_page(report: ProgramReport) -> str:
    require_extra()
    from markupsafe import Markup

    assets, script = kernel_assets(), asset("program.js")
    gaps = {name: Markup(f"<!--{name}-->") for name in _COMMON}
    shared = assets | gaps | {"no_timeline": _NO_TIMELINE.split("`")}
    pages = {
        index: packed(filled("page.html", kernel_context(report.reports[index]) | shared).encode())
        for index in _with_pages(report)
    }
    names = short_names((it.kernel for it in report.kernels), NAME_WIDTH)
    data = _timeline(report, set(pages)) | {"script": assets["script"]}
    values = {
        "report": report,
        "screen": screen,
        "command": shlex.join(report.command),
        "kernels": [(it, screen.kernel_row(report, it, names[it.kernel])) for it in report.kernels],
        "copies": [screen.copy_row(report, it) for it in report.copy_totals],
        "pages": pages,
        "printable": printable,
        "percent": percent,
        "duration": duration,
        "style": assets["style"],
        "script": script,
        "hashes": f"{script_hash(script.encode())} {assets['hashes']}",  # a frame inherits them
        "library": assets["library"] if pages else "",
        "data": packed(json.dumps(data, separators=(",", ":")).encode()),
    }
    return filled("program.html", values)


def _with_pages(report: ProgramReport) -> list[int]:
    """Picks the reports that get a page: the findings', each kernel's main one, and then others."""
    seconds = {at: time for it in report.kernels for at, time in it.seconds_by_report.items()}
    wanted = [it.report for it in report.findings] + [it.main_report for it in report.kernels]
    wanted += sorted(seconds, key=lambda index: -seconds[index])
    return [it for it in dict.fromkeys(wanted) if it is not None][:_MOST_PAGES]


def _timeline(report: ProgramReport, pages: set[int]) -> dict[str, Any]:
    """A span is its start, its end, an index into `labels`, and a launch's number or 0."""
    ranks = {it.kernel: rank for rank, it in enumerate(report.kernels)}
    labels: dict[tuple[str, str, object, int | None], int] = {}

    def label(span: Span) -> tuple[str, str, object, int | None]:
        """Its name, its details, what picks its colour, and the page that it opens."""
        work = span.work
        if isinstance(work, ProgramCopy):
            return span.name, size(work.bytes), "copy", None
        if not isinstance(work, ProgramLaunch):
            return span.name, "NVTX", "range", None
        grid, block = ("x".join(map(str, it)) for it in (work.grid, work.block))
        grid, block = (it.removesuffix("x1").removesuffix("x1") for it in (grid, block))
        page = work.report if work.report in pages else None
        return span.name, f"grid {grid}, block {block}", ranks.get(work.kernel, 0), page

    rows = [
        (
            title,
            [
                (it.start, it.end, labels.setdefault(label(it), len(labels)), it.number)
                for it in row
            ],
        )
        for title, row in tracks(report).items()
    ]
    return {"tracks": rows, "labels": list(labels)}
