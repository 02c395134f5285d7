"""Timelines in the Trace Event format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

FORMAT = 1


class Slice(NamedTuple):
    """Times are whole nanoseconds, so that Perfetto's rounding cannot make neighbours overlap."""

    process: int
    thread: str
    name: str
    category: str
    start: int
    end: int
    args: Mapping[str, object]
    cause: Slice | None = None  # from which an arrow leads here


def trace_json(processes: Mapping[int, str], slices: Sequence[Slice]) -> str:
    """`processes` has the title of each. Slices of one thread must not overlap."""
    document = {"traceEvents": list(_events(processes, slices)), "format": FORMAT}
    return json.dumps(document, separators=(",", ":"))


def _events(processes: Mapping[int, str], slices: Sequence[Slice]) -> Iterator[dict[str, Any]]:
    for pid, title in processes.items():
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": title}}
    threads: dict[tuple[int, str], int] = {}
    first = max(1000, *processes) + 1  # a thread with a process's number would be its main one

    def start(it: Slice) -> dict[str, Any]:
        tid = threads.setdefault((it.process, it.thread), first + len(threads))
        return {"pid": it.process, "tid": tid, "ts": it.start / 1e3}

    for number, it in enumerate(slices):
        what = {"ph": "X", "name": it.name, "cat": it.category}
        yield what | start(it) | {"dur": (it.end - it.start) / 1e3, "args": it.args}
        if it.cause:
            arrow = {"name": "cause", "cat": "cause", "id": number}
            yield {"ph": "s"} | arrow | start(it.cause)
            yield {"ph": "f", "bp": "e"} | arrow | start(it)
    for (pid, thread), tid in threads.items():
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": thread}}
