"""Works out which resources a copy, a kernel or a collective uses while it runs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from drywarp.machine.system import System
from drywarp.machine.topology import Link, Route
from drywarp.report.schema import LaunchReport
from drywarp.tools.system.collective import assumptions, select_algorithm
from drywarp.tools.system.collective_time import dram_rate, time_collective
from drywarp.tools.system.traffic import Communicator, Op, Traffic


class GpuResource(NamedTuple):
    """The "HBM" or the "SMs" of one GPU."""

    gpu: int
    name: str

    def __str__(self) -> str:
        return f"gpu{self.gpu} {self.name}"


Resource = Link | GpuResource


@dataclass(frozen=True, eq=False)
class Footprint:
    """The seconds that one unit of work takes of each resource. Similar operations share one."""

    seconds: dict[Resource, float]

    @cached_property
    def busiest(self) -> Resource:
        return max(self.seconds, key=self.seconds.__getitem__)


class Demand(NamedTuple):
    """The duration of one operation, and the work that it puts on the system's resources."""

    seconds: float  # with the system to itself
    gpus: tuple[int, ...]
    work: tuple[tuple[Footprint, float], ...]  # each footprint with its number of units
    reserved_sms: int = 0  # SMs of each GPU that it holds from start to end
    detail: str = ""
    assumptions: tuple[str, ...] = ()


class DemandModel:
    """Builds the demands of operations on one system, and caches their footprints."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._communicator = cache(lambda gpus: Communicator(system, gpus))
        self._gpu_footprint = cache(self._make_gpu_footprint)
        self._link_footprint = cache(self._make_link_footprint)
        self._copy_footprint = cache(self._make_copy_footprint)

    def copy(self, nbytes: int, pairs: tuple[tuple[int | None, int | None], ...]) -> Demand:
        """Copies `nbytes` for all (source, target) pairs at once. None stands for the host."""
        footprint = self._copy_footprint(pairs)
        busiest = footprint.busiest
        gpus = tuple(dict.fromkeys(gpu for pair in pairs for gpu in pair if gpu is not None))
        seconds = self._system.copy_us * 1e-6 + nbytes * footprint.seconds[busiest]
        note = "Host memory is pinned, near its GPU, and faster than the links."
        notes = (note,) if None in pairs[0] else ()
        return Demand(seconds, gpus, ((footprint, nbytes),), 0, f"bound by {busiest}", notes)

    def kernel(self, kernel: LaunchReport | float, gpus: tuple[int, ...]) -> Demand:
        sms, hbm = self._gpu_footprint(gpus, "SMs"), self._gpu_footprint(gpus, "HBM")
        if not isinstance(kernel, LaunchReport):
            note = "A kernel that is given as a time uses every SM and no HBM."
            return Demand(kernel, gpus, ((sms, kernel),), assumptions=(note,))
        summary, seconds = kernel.summary, kernel.seconds
        sm_share = min(1, math.prod(summary["grid"]) / self._system.gpu.sms)
        if summary["bound"].startswith("dram"):  # fewer SMs would keep DRAM as busy
            sm_utilization = max(summary["compute_throughput"], summary["utilization"].get("l1", 0))
            sm_share = min(sm_share, sm_utilization)
        dram_seconds = min(seconds, summary["dram_bytes"] / dram_rate(self._system))
        note = "A kernel slows in proportion to the SMs or HBM that it loses, and not by waves."
        work = (sms, sm_share * seconds), (hbm, dram_seconds)
        return Demand(seconds, gpus, work, 0, f"bound by {summary['bound']}", (note,))

    def collective(
        self,
        op: Op,
        nbytes: int,
        gpus: tuple[int, ...],
        algorithm: str | None,
        protocol: str | None,
    ) -> Demand:
        comm = self._communicator(gpus)
        choice = select_algorithm(comm, op, nbytes, algorithm, protocol)
        timing = time_collective(comm, op, nbytes, choice)
        work = [(self._gpu_footprint(gpus, "HBM"), timing.dram_bytes / dram_rate(self._system))]
        if timing.traffic:
            work.append((self._link_footprint(comm, timing.traffic), timing.link_bytes))
        detail = f"{choice.algorithm}, {choice.protocol}, bound by {timing.bound}"
        notes = tuple(assumptions(op, choice))
        return Demand(timing.seconds, gpus, tuple(work), choice.channels, detail, notes)

    @staticmethod
    def _make_gpu_footprint(gpus: Iterable[int], name: str) -> Footprint:
        return Footprint({GpuResource(gpu, name): 1 for gpu in gpus})

    @staticmethod
    def _make_link_footprint(comm: Communicator, traffic: Traffic) -> Footprint:
        rate = comm.system.topology.nccl_rate
        return Footprint({link: it / rate(link) for link, it in traffic.links.items()})

    def _make_copy_footprint(self, pairs: tuple[tuple[int | None, int | None], ...]) -> Footprint:
        ends = Counter(gpu for pair in pairs for gpu in pair if gpu is not None)
        seconds: dict[Resource, float] = {}
        for pair in pairs:
            for link, share in self._route(*pair).items():
                spec = self._system.topology.specs[link.spec]
                rate = spec.bytes_per_second * spec.copy_efficiency
                seconds[link] = seconds.get(link, 0) + share / rate
        for gpu, count in ends.items():
            seconds[GpuResource(gpu, "HBM")] = count / dram_rate(self._system)
        return Footprint(seconds)

    def _route(self, source: int | None, target: int | None) -> Route:
        topology = self._system.topology
        if source is None:
            return {} if target is None else topology.from_host(target)
        return topology.to_host(source) if target is None else topology.route(source, target)
