"""Lays a program's work out on tracks, for the page and for Perfetto."""

from __future__ import annotations

import heapq
import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from drywarp.render.program import copy_title
from drywarp.report.kernel_names import short_names
from drywarp.report.program import ProgramCopy, ProgramLaunch, ProgramRange, ProgramReport
from drywarp.text import printable
from drywarp.trace_events import Slice, trace_json

NAME_WIDTH = 80


class Span(NamedTuple):
    """Times are in whole nanoseconds, so that rounding causes no overlap."""

    start: int
    end: int
    name: str
    work: ProgramLaunch | ProgramCopy | ProgramRange
    number: int = 0  # of a launch, from 1


def tracks(report: ProgramReport) -> dict[str, list[Span]]:
    """Maps titles to spans in order of time. Those that overlap go on further tracks."""
    groups: dict[tuple[int, int], list[Span]] = defaultdict(list)

    def span(
        start: float, end: float, name: str, work: ProgramLaunch | ProgramCopy | ProgramRange
    ) -> Span:
        return Span(round(start * 1e9), round(max(start, end) * 1e9), printable(name), work)

    names = short_names((it.kernel for it in report.launches), NAME_WIDTH)
    for number, it in enumerate(report.launches, 1):
        if it.seconds is not None:
            made = span(it.start, it.start + it.seconds, names[it.kernel], it)
            groups[0, it.stream].append(made._replace(number=number))
    for copy in report.copies:
        title = copy_title(copy.kind, copy.pageable)
        groups[0, copy.stream].append(span(copy.start, copy.start + copy.seconds, title, copy))
    for named in report.ranges:
        if named.gpu_start is not None and named.gpu_end is not None:
            groups[1, 0].append(span(named.gpu_start, named.gpu_end, named.name, named))
        end = named.start + named.seconds
        groups[2, named.thread].append(span(named.start, end, named.name, named))
    found = {}
    for (kind, number), spans in sorted(groups.items()):
        stream = f"stream {number}" if number else "default stream"
        title = (stream, "NVTX on the GPU", f"NVTX, thread {number}")[kind]
        for lane, row in enumerate(_lanes(spans), 1):
            found[f"{title} ({lane})" if lane > 1 else title] = row
    return found


def _lanes(spans: list[Span]) -> list[list[Span]]:
    """Puts each span in the first lane that is free."""
    lanes: list[list[Span]] = []
    taken: list[tuple[int, int]] = []  # heaps: of (end, lane), and of lanes
    free: list[int] = []
    for it in sorted(spans, key=lambda it: (it.start, -it.end)):
        while taken and taken[0][0] <= it.start:
            heapq.heappush(free, heapq.heappop(taken)[1])
        if not free:
            free.append(len(lanes))
            lanes.append([])
        lanes[lane := heapq.heappop(free)].append(it)
        heapq.heappush(taken, (it.end, lane))
    return lanes


def stream_trace(report: ProgramReport) -> str:
    title = printable(f"{shlex.join(report.command)} on {report.gpu} (predicted)")
    return trace_json({1: title}, list(_slices(report)))


def _slices(report: ProgramReport) -> Iterator[Slice]:
    for track, spans in tracks(report).items():
        for start, end, name, work, number in spans:
            category, args = "range", dict[str, object]()
            if isinstance(work, ProgramCopy):
                category, args = "copy", {"bytes": work.bytes}
            elif isinstance(work, ProgramLaunch):
                category = "kernel"
                args = {"launch": number, "grid": work.grid, "block": work.block}
                if name != work.kernel:
                    args["kernel"] = printable(work.kernel[:1000])
                if work.report is not None:
                    args["bound"] = report.reports[work.report].summary["bound"]
            yield Slice(1, track, name, category, start, end, args)
