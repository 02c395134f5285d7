"""The NVTX ranges that are open, and the GPU's work within each."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import islice

from drywarp.report.program import ProgramRange

_MOST_FOLLOWED = 256  # of a thread's open ranges, the latest first; the others get no further work


@dataclass(eq=False)
class OpenRange:
    track: Track
    name: str
    start: float
    work: tuple[float, float] | None = None  # its first start and last end

    def close(self, now: float) -> ProgramRange:
        del self.track.opened[self]
        first, last = self.work or (None, None)
        return ProgramRange(
            name=self.name,
            thread=self.track.number,
            start=self.start,
            seconds=max(0.0, now - self.start),
            gpu_start=first,
            gpu_end=last,
        )


@dataclass(eq=False)
class Track:
    """The ranges that one thread has opened."""

    number: int
    opened: dict[OpenRange, None] = field(default_factory=dict)  # an ordered set
    stacks: dict[int, list[OpenRange]] = field(default_factory=dict)  # by domain

    def open(self, name: str, now: float) -> OpenRange:
        self.opened[opened := OpenRange(self, name, now)] = None
        return opened


class Ranges:
    def __init__(self) -> None:
        self.caller: Track | None = None  # of the thread whose call is being served
        self._tracks: list[Track] = []

    def new_track(self) -> Track:
        self._tracks.append(Track(len(self._tracks)))
        return self._tracks[-1]

    def add_work(self, start: float, seconds: float) -> None:
        for it in islice(reversed(self.caller.opened), _MOST_FOLLOWED) if self.caller else ():
            first, last = it.work or (start, start)
            it.work = min(first, start), max(last, start + seconds)

    def close_all(self, now: float) -> list[ProgramRange]:
        return [it.close(now) for track in self._tracks for it in list(track.opened)]
