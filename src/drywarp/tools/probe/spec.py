"""Defines a probe, parses its name (`dep:fp32`, `fp64/fp32@16`) and lists the standard ones."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from drywarp.errors import Error, suggest
from drywarp.machine.schema import Multiprocessor

GROUP_WARPS = 4  # consecutive warps that run one stream, so each scheduler gets every stream
MAX_WARPS = 32
MAX_CLASSES = 12
MAX_PASS = 64  # instructions in a stream
_DEFAULT_CLASSES = ("alu", "fp32", "fp16", "fp64", "xu", "tensor", "shuffle")
_TERM = re.compile(r"([0-9]{0,3})\*?([a-z][a-z0-9_]*)")

Stream = tuple[str, ...]  # the instruction classes of one pass, in order


class Probe(NamedTuple):
    """A microbenchmark of one block, in which each warp repeats one of `streams`."""

    streams: tuple[Stream, ...]
    warps: int = 1
    dependent: bool = False  # each instruction needs the result of the one before

    def __str__(self) -> str:
        streams = "/".join("+".join(_terms(stream)) for stream in self.streams)
        name = f"dep:{streams}" if self.dependent else streams
        return f"{name}@{self.warps}" if self.warps > 1 else name

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(name for stream in self.streams for name in stream))

    @property
    def instructions(self) -> int:
        """The warp instructions in one pass of all warps."""
        return sum(len(self.streams[self.stream_of(warp)]) for warp in range(self.warps))

    @property
    def can_be_reordered(self) -> bool:
        return not self.dependent and any(len(set(stream)) > 1 for stream in self.streams)

    def stream_of(self, warp: int) -> int:
        return warp // GROUP_WARPS % len(self.streams)


def _terms(stream: Stream) -> Iterator[str]:
    for name, run in itertools.groupby(stream):
        count = len(list(run))
        yield f"{count}{name}" if count > 1 else name


def parse_probe(name: str) -> Probe:
    text = "".join(name.lower().split())
    if text.startswith("dep:") and text.count("/") == text.count("/dep:"):
        text = text.replace("/dep:", "/")
    body, at, warps = text.removeprefix("dep:").partition("@")
    terms = [[_TERM.fullmatch(term) for term in it.split("+")] for it in body.split("/")]
    if not all(map(all, terms)) or (at and not re.fullmatch("[0-9]{1,6}", warps)):
        raise Error(
            f"{name!r:.60} is not a probe. Write one like fp32, dep:fp32, 4fp64+12fp32@8 or "
            "fp64/fp32@16."
        )
    streams = tuple(
        tuple(term[2] for term in stream if term for _ in range(int(term[1] or 1)))
        for stream in terms
    )
    if not all(1 <= len(stream) <= MAX_PASS for stream in streams):
        raise Error(f"In {name!r:.60}, a stream must have 1 to {MAX_PASS} instructions.")
    if len(streams) > MAX_WARPS // GROUP_WARPS:
        raise Error(f"{name!r:.60} has more than {MAX_WARPS // GROUP_WARPS} streams.")
    least = 1 if len(streams) == 1 else GROUP_WARPS * len(streams)
    if not least <= (count := int(warps or least)) <= MAX_WARPS:
        raise Error(f"{name!r:.60} needs {least} to {MAX_WARPS} warps.")
    return Probe(streams, count, text.startswith("dep:"))


def check_classes(names: Iterable[str], machines: Iterable[Multiprocessor]) -> None:
    for machine, name in itertools.product(machines, names):
        if name not in machine.classes:
            hint = suggest(name, machine.classes)
            raise Error(f"{machine.name} has no instruction class {name!r:.40}. {hint}")


def default_classes(machines: Sequence[Multiprocessor]) -> list[str]:
    """The common classes, and any on which machines of the first one's architecture differ."""
    first = machines[0]
    shared = [name for name in first.classes if all(name in it.classes for it in machines)]
    same_arch = [it for it in machines if it.arch == first.arch]
    differing = [
        name for name in shared if any(it.classes[name] != first.classes[name] for it in same_arch)
    ]
    usual = [name for name in _DEFAULT_CLASSES if name in shared]
    return list(dict.fromkeys([*usual, *differing]))[:MAX_CLASSES]


def single_class_probes(name: str) -> list[Probe]:
    """The probes for a class's latency, initiation interval and throughput, in that order."""
    streams = ((name,),)
    return [Probe(streams, dependent=True), Probe(streams), Probe(streams, MAX_WARPS // 2)]


def standard_probes(classes: Sequence[str]) -> list[Probe]:
    """Probes of one class, then of each pair, then of triples, so that the simplest come first."""
    probes = [probe for name in classes for probe in single_class_probes(name)]
    for a, b in itertools.combinations(classes, 2):
        probes += [parse_probe(name) for name in (f"{a}+{b}", f"{a}+{b}@16", f"{a}/{b}@16")]
    for a, b in itertools.permutations(classes, 2):
        names = (f"{a}+3{b}", f"{a}+3{b}@16", f"{a}/3{b}@8", f"4{a}+12{b}", f"2{a}+2{b}@8")
        probes += map(parse_probe, names)
    for a, b, c in itertools.permutations(classes[: len(_DEFAULT_CLASSES)], 3):
        if a < b < c:
            probes.append(Probe(((a, b, c),), 16))
        if a < b:
            probes.append(Probe(((a, b, a, b, c),), 16))
    return probes
