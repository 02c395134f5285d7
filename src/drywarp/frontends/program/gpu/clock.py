"""The simulated clock on which streams run. Times are in seconds.

Work is executed at once, in the order of the calls. Only its time is placed as a GPU would place
it. The program's own host code takes no time here: only CUDA calls and waits do.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.graphs.capture import Capture, CapturedEvent

Work = int  # a set of operations, a bit each. Only a full check gives any a bit.
_MOST_INTERVALS = 4096  # that are kept of the work that the host has run ahead of


@dataclass(eq=False)
class Stream:
    number: int
    flags: int = 0
    priority: int = 0
    ready: float = 0.0  # when all its work so far is done
    capture: Capture | None = None
    attributes: dict[int, bytes] = field(default_factory=dict)  # hints, which are only kept
    after: Work = 0  # what its next work is ordered after

    @property
    def is_blocking(self) -> bool:
        """Whether it takes turns with the legacy default stream."""
        return not self.flags & 1


@dataclass(eq=False)
class Event:
    has_timing: bool
    is_interprocess: bool = False
    time: float | None = None  # None until it is recorded
    untimed_before: int = 0  # how many launches had gone untimed by then
    captured: CapturedEvent | None = None  # if it was last recorded in a capture
    after: Work = 0


class Interval(NamedTuple):
    start: float
    end: float
    share: float  # of the resource that it takes


class Resource:
    """The SMs, or a copy engine. Work overlaps on it while the shares add up to no more than 1."""

    def __init__(self) -> None:
        self._taken: list[Interval] = []
        self._end = 0.0  # of all its work

    def take(self, earliest: float, seconds: float, share: float, past: float) -> float:
        """Returns the first start with room for the work. Nothing can start before `past`."""
        if earliest < self._end or len(self._taken) > 2 * _MOST_INTERVALS:
            self._taken = [it for it in self._taken[-_MOST_INTERVALS:] if it.end > past]
        rivals = [it for it in self._taken if it.end > earliest] if earliest < self._end else []
        start = earliest
        while meeting := [it for it in rivals if it.end > start and it.start < start + seconds]:
            if share + _peak(meeting, start) <= 1 + 1e-9:
                break
            start = min(it.end for it in meeting)
        self._end = max(self._end, start + seconds)
        last = self._taken[-1] if self._taken else None
        if last and last.share == share and last.end == start:
            self._taken[-1] = last._replace(end=start + seconds)
        else:
            self._taken.append(Interval(start, start + seconds, share))
        return start


def _peak(intervals: list[Interval], since: float) -> float:
    edges = [(max(it.start, since), it.share) for it in intervals]
    edges += [(it.end, -it.share) for it in intervals]
    load = peak = 0.0
    for _, step in sorted(edges):
        load += step
        peak = max(peak, load)
    return peak


class Clock:
    """One for all the processes of a command."""

    def __init__(self) -> None:
        self.host = 0.0  # the time of the program's current call
        self.end = 0.0  # of all work so far
        self.untimed_launches = 0
        self.resources = {name: Resource() for name in ("sms", "to-device", "to-host")}
        self._busy: list[tuple[float, float]] = []
        self._folded_busy = 0.0

    def place(self, earliest: float, seconds: float, resource: str, share: float = 1.0) -> float:
        """Returns when some work starts."""
        earliest = max(earliest, self.host)
        start = self.resources[resource].take(earliest, seconds, share, self.host)
        self.end = max(self.end, start + seconds)
        self._busy.append((start, start + seconds))
        if len(self._busy) > 2 * _MOST_INTERVALS:
            merged = _merged(self._busy)
            self._folded_busy += sum(end - first for first, end in merged[:-_MOST_INTERVALS])
            self._busy = merged[-_MOST_INTERVALS:]
        return start

    @property
    def busy_seconds(self) -> float:
        """For how long any kernel or copy has been running."""
        return self._folded_busy + sum(end - start for start, end in _merged(self._busy))


def _merged(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
