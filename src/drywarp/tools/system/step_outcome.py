"""The result of a step: its total time, critical path, exposed communication and timeline."""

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
from drywarp.tools.system.step_demands import Demand
from drywarp.tools.system.step_simulation import HARDWARE_QUEUES, StepSimulation
from drywarp.trace_events import Slice, trace_json

FORMAT = 1
_MAX_PATH_SHOWN = 12  # lines of the critical path that `str` gives

Kind = Literal["copy", "kernel", "collective"]


class Entry(NamedTuple):
    """An operation as it was added to a step."""

    name: str
    kind: Kind
    stream: str
    demand: Demand


class Operation(NamedTuple):
    """An operation with its predicted start and end. All times are in seconds."""

    name: str
    kind: Kind
    stream: str
    gpus: tuple[int, ...]
    start: float
    end: float
    alone: float  # its duration with the system to itself
    detail: str


@dataclass(frozen=True, repr=False)
class Outcome:
    """A predicted step. Its public attributes are the JSON keys in docs/reference/json.md."""

    system: str
    gpus: int
    seconds: float
    exposed_seconds: float
    critical_path: list[Operation]
    operations: list[Operation]
    busy: dict[str, float]  # resource to seconds of work, the busiest first
    assumptions: list[str]
    _gpu_classes: dict[int, int] = field(compare=False)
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
        """Builds the trace, with a process for each class of GPUs and a thread for each stream."""
        members = defaultdict(list)
        for gpu, number in sorted(self._gpu_classes.items()):
            members[number].append(gpu)
        pid_of = {number: gpus[0] + 2 for number, gpus in members.items()}
        titles = {1: "Critical path"} | {pid_of[it]: _gpus_title(members[it]) for it in members}
        placed = [(1, "operations", it) for it in self.critical_path]
        for it in self.operations:
            pids = {pid_of[self._gpu_classes[gpu]] for gpu in it.gpus}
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
        if len(path) > _MAX_PATH_SHOWN:
            path = [*path[: _MAX_PATH_SHOWN - 4], "  ...", *path[-3:]]
        lines += path
        lines += [f"assumed: {note}" for note in self.assumptions]
        return "\n".join(map(printable, lines))


def outcome_of(system: System, gpus: int, entries: Sequence[Entry], run: StepSimulation) -> Outcome:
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
    by_class = defaultdict(list)
    for operation, classes in zip(operations, run.classes_of, strict=True):
        for gpu_class in classes:
            by_class[gpu_class].append(operation)
    notes = list(dict.fromkeys(note for entry in entries for note in entry.demand.assumptions))
    if run.waited:
        notes.append(
            f"A GPU runs {HARDWARE_QUEUES} operations at once, and collectives only while SMs last."
        )
    return Outcome(
        system=system.name,
        gpus=gpus,
        seconds=run.ends[number],
        exposed_seconds=max(map(_exposed_seconds, by_class.values())),
        critical_path=path[::-1],
        operations=operations,
        busy={str(key): it for key, it in sorted(run.busy.items(), key=lambda pair: -pair[1])},
        assumptions=notes,
        _gpu_classes=run.class_of,
        _inputs=tuple(map(os.path.realpath, system.files)),
    )


def _exposed_seconds(operations: list[Operation]) -> float:
    """Returns how much longer one GPU is busy than its kernels alone would keep it."""
    kernels = [it for it in operations if it.kind == "kernel"]
    computing = min(_covered_seconds(kernels), sum(it.alone for it in kernels))
    return max(0, _covered_seconds(operations) - computing)


def _covered_seconds(operations: list[Operation]) -> float:
    total = reached = 0.0
    for start, end in sorted((it.start, it.end) for it in operations):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _gpus_title(gpus: list[int]) -> str:
    """Names a set of GPUs, as in "GPUs 0-3, 6"."""
    runs = [[gpu for _, gpu in it] for _, it in groupby(enumerate(gpus), lambda it: it[1] - it[0])]
    spans = (f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return ("GPUs " if len(gpus) > 1 else "GPU ") + ", ".join(spans)
