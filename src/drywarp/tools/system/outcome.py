"""What a step comes to: its total, critical path, exposed communication and timeline."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal, NamedTuple

from drywarp.errors import Error
from drywarp.files import save_text
from drywarp.machine.system import System
from drywarp.text import duration, percent, plural, printable
from drywarp.tools.system.demands import Demand
from drywarp.tools.system.events import QUEUES, Run
from drywarp.trace_events import Slice, trace_json

FORMAT = 1
_SHOWN = 12  # operations of the critical path, in text

Kind = Literal["copy", "kernel", "collective"]


class Entry(NamedTuple):
    name: str
    kind: Kind
    stream: str
    demand: Demand


class Operation(NamedTuple):
    name: str
    kind: Kind
    stream: str
    gpus: tuple[int, ...]
    start: float  # seconds, as are the next two
    end: float
    alone: float  # what it takes with the system to itself
    detail: str


@dataclass(frozen=True, repr=False)
class Outcome:
    """Its public attributes are the keys of its JSON; docs/systems.md has both."""

    system: str
    gpus: int
    seconds: float
    exposed_seconds: float
    critical_path: list[Operation]
    operations: list[Operation]
    busy: dict[str, float]  # resource to seconds of work, the busiest first
    assumptions: list[str]
    _gpu_sets: dict[int, int] = field(compare=False)
    _inputs: tuple[str, ...] = field(compare=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON, in which the critical path is a list of names."""
        body = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        body["critical_path"] = [it.name for it in self.critical_path]
        body["operations"] = [it._asdict() for it in self.operations]
        self._write(path, json.dumps({"format": FORMAT, **body}, indent=1))

    def save_timeline(self, path: str | os.PathLike[str]) -> None:
        """Writes a trace that Perfetto opens, in the Trace Event format."""
        self._write(path, self._trace())

    def _write(self, path: str | os.PathLike[str], text: str) -> None:
        if not isinstance(path, str | os.PathLike):
            raise Error(f"Name the file by a path, not by {path!r:.40}.")
        if os.path.realpath(path) in self._inputs:
            raise Error(f"{path} is an input of this step. Write to another file.")
        save_text(path, text)

    def _trace(self) -> str:
        """GPUs that do the same are one process, and its streams are the threads."""
        members = defaultdict(list)
        for gpu, number in sorted(self._gpu_sets.items()):
            members[number].append(gpu)
        titles = {1: "Critical path"} | {gpus[0] + 2: _title(gpus) for gpus in members.values()}
        placed = [(1, "operations", it) for it in self.critical_path]
        for it in self.operations:
            pids = {members[self._gpu_sets[gpu]][0] + 2 for gpu in it.gpus}
            placed += [(pid, it.stream, it) for pid in sorted(pids)]
        slices = [
            Slice(
                pid,
                stream,
                it.name,
                it.kind,
                round(it.start * 1e9),
                round(it.end * 1e9),
                {"alone_us": it.alone * 1e6, "detail": it.detail},
            )
            for pid, stream, it in placed
        ]
        return trace_json(titles, slices)

    def __repr__(self) -> str:
        return f"<Outcome of a step on {self.system!r}: {duration(self.seconds)}>"

    def __str__(self) -> str:
        resource, seconds = next(iter(self.busy.items()))
        lines = [
            f"{duration(self.seconds)} predicted on {plural(self.gpus, 'GPU')} of {self.system}, "
            f"with {duration(self.exposed_seconds)} of communication exposed",
            f"busiest: {resource}, {percent(seconds / self.seconds)} of the time",
            f"critical path, {plural(len(self.critical_path), 'operation')}:",
        ]
        path = [
            f"  {duration(it.end - it.start):>8} ({duration(it.alone)} alone) {it.name}"
            + (f": {it.detail}" if it.detail else "")
            for it in self.critical_path
        ]
        lines += path if len(path) <= _SHOWN else [*path[: _SHOWN - 4], "  ...", *path[-3:]]
        lines += [f"assumed: {note}" for note in self.assumptions]
        return "\n".join(map(printable, lines))


def outcome_of(system: System, gpus: int, entries: Sequence[Entry], run: Run) -> Outcome:
    operations = [
        Operation(name, kind, stream, demand.gpus, start, end, demand.seconds, demand.detail)
        for (name, kind, stream, demand), start, end in zip(
            entries, run.starts, run.ends, strict=True
        )
    ]
    path, number = [], run.ends.index(max(run.ends))
    last: int | None = number
    while last is not None:
        path.append(operations[last])
        last = run.causes[last]
    by_gpus = defaultdict(list)
    for operation, sets in zip(operations, run.sets_of, strict=True):
        for each in sets:
            by_gpus[each].append(operation)
    notes = {note: None for entry in entries for note in entry.demand.assumptions}
    if run.waited:
        notes[f"A GPU runs {QUEUES} operations at once, and collectives only while SMs last."] = (
            None
        )
    return Outcome(
        system=system.name,
        gpus=gpus,
        seconds=run.ends[number],
        exposed_seconds=max(map(_exposed, by_gpus.values())),
        critical_path=path[::-1],
        operations=operations,
        busy={str(key): it for key, it in sorted(run.busy.items(), key=lambda pair: -pair[1])},
        assumptions=list(notes),
        _gpu_sets=run.gpu_sets,
        _inputs=tuple(map(os.path.realpath, system.files)),
    )


def _exposed(operations: list[Operation]) -> float:
    """How much longer one GPU is busy than its kernels would keep it by themselves."""
    kernels = [it for it in operations if it.kind == "kernel"]
    return max(0, _covered(operations) - min(_covered(kernels), sum(it.alone for it in kernels)))


def _covered(operations: list[Operation]) -> float:
    total = reached = 0.0
    for start, end in sorted((it.start, it.end) for it in operations):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _title(gpus: list[int]) -> str:
    """Such as "GPUs 0-3, 6"."""
    runs = [[gpu for _, gpu in it] for _, it in groupby(enumerate(gpus), lambda it: it[1] - it[0])]
    spans = (f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"GPU{'s' * (len(gpus) > 1)} {', '.join(spans)}"
