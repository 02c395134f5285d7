"""What a copy, a kernel or a collective needs of a system while it runs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from drywarp.machine.system import System
from drywarp.machine.topology import Link, Route
from drywarp.report.schema import LaunchReport
from drywarp.tools.system.collective import assumptions, plan
from drywarp.tools.system.timing import dram_rate
from drywarp.tools.system.traffic import Group, Op, Traffic


class Part(NamedTuple):
    """Of one GPU: its "HBM" or its "SMs"."""

    gpu: int
    name: str

    def __str__(self) -> str:
        return f"gpu{self.gpu} {self.name}"


Resource = Link | Part


@dataclass(frozen=True, eq=False)
class Footprint:
    """How long each resource is busy with one unit of work. Like operations share one."""

    seconds: dict[Resource, float]


class Demand(NamedTuple):
    seconds: float  # with the system to itself
    gpus: tuple[int, ...]
    work: tuple[tuple[Footprint, float], ...]  # and its units
    held_sms: int = 0  # of each GPU, from start to end
    detail: str = ""
    assumptions: tuple[str, ...] = ()


class Demands:
    def __init__(self, system: System) -> None:
        self._system = system
        self._group = cache(lambda gpus: Group(system, gpus))
        self._parts = cache(self._parts_of)
        self._links = cache(self._links_of)
        self._copy = cache(self._copy_of)

    def copy(self, nbytes: int, pairs: tuple[tuple[int | None, int | None], ...]) -> Demand:
        """`nbytes` from the first of each pair to the second, at once. None is the host."""
        footprint, gpus, busiest = self._copy(pairs)
        seconds = self._system.copy_us * 1e-6 + nbytes * footprint.seconds[busiest]
        note = "Host memory is pinned, near its GPU, and faster than the links."
        notes = (note,) if None in pairs[0] else ()
        return Demand(seconds, gpus, ((footprint, nbytes),), 0, f"bound by {busiest}", notes)

    def kernel(self, kernel: LaunchReport | float, gpus: tuple[int, ...]) -> Demand:
        sms, hbm = self._parts(gpus, "SMs"), self._parts(gpus, "HBM")
        if not isinstance(kernel, LaunchReport):
            note = "A kernel that is given as a time uses every SM and no HBM."
            return Demand(kernel, gpus, ((sms, kernel),), assumptions=(note,))
        summary, seconds = kernel.summary, kernel.seconds
        share = min(1, math.prod(summary["grid"]) / self._system.gpu.sms)
        if summary["bound"].startswith("dram"):  # fewer SMs would keep DRAM as busy
            inside = max(summary["compute_throughput"], summary["utilization"].get("l1", 0))
            share = min(share, inside)
        in_dram = min(seconds, summary["dram_bytes"] / dram_rate(self._system))
        note = "A kernel slows in proportion to the SMs or HBM that it loses, and not by waves."
        work = (sms, share * seconds), (hbm, in_dram)
        return Demand(seconds, gpus, work, 0, f"bound by {summary['bound']}", (note,))

    def collective(
        self,
        op: Op,
        nbytes: int,
        gpus: tuple[int, ...],
        algorithm: str | None,
        protocol: str | None,
    ) -> Demand:
        group = self._group(gpus)
        choice, timing = plan(group, op, nbytes, algorithm, protocol)
        work = [(self._parts(gpus, "HBM"), timing.dram_bytes / dram_rate(self._system))]
        if timing.traffic:
            work.append((self._links(group, timing.traffic), timing.link_bytes))
        detail = f"{choice.algorithm}, {choice.protocol}, bound by {timing.bound}"
        notes = tuple(assumptions(op, choice))
        return Demand(timing.seconds, gpus, tuple(work), choice.channels, detail, notes)

    @staticmethod
    def _parts_of(gpus: Iterable[int], name: str) -> Footprint:
        return Footprint({Part(gpu, name): 1 for gpu in gpus})

    @staticmethod
    def _links_of(group: Group, traffic: Traffic) -> Footprint:
        rate = group.system.topology.nccl_rate
        return Footprint({link: it / rate(link) for link, it in traffic.links.items()})

    def _copy_of(
        self, pairs: tuple[tuple[int | None, int | None], ...]
    ) -> tuple[Footprint, tuple[int, ...], Resource]:
        ends = Counter(gpu for pair in pairs for gpu in pair if gpu is not None)
        seconds: dict[Resource, float] = {}
        for pair in pairs:
            for link, share in self._route(*pair).items():
                wire = self._system.topology.wires[link.wire]
                rate = wire.bytes_per_second * wire.copy_efficiency
                seconds[link] = seconds.get(link, 0) + share / rate
        for gpu, count in ends.items():
            seconds[Part(gpu, "HBM")] = count / dram_rate(self._system)
        return Footprint(seconds), tuple(ends), max(seconds, key=seconds.__getitem__)

    def _route(self, source: int | None, target: int | None) -> Route:
        topology = self._system.topology
        if source is None:
            return {} if target is None else topology.from_host(target)
        return topology.to_host(source) if target is None else topology.route(source, target)
