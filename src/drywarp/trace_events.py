"""Writes timelines in the Trace Event format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

FORMAT = 1


class Slice(NamedTuple):
    """An interval on a thread's track, in whole nanoseconds so that rounding causes no overlap."""

    process: int
    thread: str
    name: str
    category: str
    start: int
    end: int
    args: Mapping[str, object]
    cause: Slice | None = None  # an arrow is drawn from that slice to this one


def trace_json(processes: Mapping[int, str], slices: Sequence[Slice]) -> str:
    """Serialises slices, which must not overlap on a thread. `processes` maps pids to titles."""
    document = {"traceEvents": list(_events(processes, slices)), "format": FORMAT}
    return json.dumps(document, separators=(",", ":"))


def _events(processes: Mapping[int, str], slices: Sequence[Slice]) -> Iterator[dict[str, Any]]:
    for pid, title in processes.items():
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": title}}
    threads: dict[tuple[int, str], int] = {}
    first_tid = max(1000, *processes) + 1  # a tid that equals a pid would be a main thread

    def start(it: Slice) -> dict[str, Any]:
        tid = threads.setdefault((it.process, it.thread), first_tid + len(threads))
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
