"""The links of a system, and the routes over them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from drywarp.errors import Error

LinkKind = Literal["nvlink", "pcie", "c2c", "socket"]


class LinkSpec(NamedTuple):
    """One entry of a system file's `links`, with its parallel links added up."""

    name: str
    kind: LinkKind
    bytes_per_second: float  # each way
    copy_efficiency: float
    nccl_efficiency: float


class Link(NamedTuple):
    """One direction of a connection."""

    source: str
    target: str
    spec: str  # the name of its `LinkSpec`

    @property
    def reverse(self) -> Link:
        return Link(self.target, self.source, self.spec)

    def __str__(self) -> str:
        return f"{self.source} > {self.target} ({self.spec})"


Route = dict[Link, float]  # the share of a transfer that each link carries


class _Arrival(NamedTuple):
    """How the shortest paths from one GPU reach a node."""

    hops: int
    cpus: int  # the CPUs that they pass through
    last_links: dict[Link, float]  # each with the bytes a second that can come over it

    @property
    def rate(self) -> float:
        return sum(self.last_links.values())


_Arrivals = dict[str, _Arrival]


class _PathTrees(NamedTuple):
    """The shortest paths from one GPU, under each of three routing rules."""

    over_nvlink: _Arrivals
    around_cpus: _Arrivals
    over_all: _Arrivals


class Topology:
    """The graph of a system's GPUs, CPUs and switches, which finds and caches routes.

    A route passes through no GPU, and keeps to NVLink if it can. Otherwise it has the fewest links,
    and then the fewest CPUs, unless a longer way around the CPUs is faster. Paths that tie share a
    transfer in proportion to their rates.
    """

    def __init__(self, gpus: int, cpus: int, specs: list[LinkSpec], links: list[Link]) -> None:
        self.gpus = [f"gpu{number}" for number in range(gpus)]
        self.cpus = [f"cpu{number}" for number in range(cpus)]
        self.specs = {spec.name: spec for spec in specs}
        self.links: dict[str, list[Link]] = defaultdict(list)  # by their source
        for link in links:
            self.links[link.source].append(link)
        self._gpu_nodes, self._cpu_nodes = frozenset(self.gpus), frozenset(self.cpus)
        self._path_trees: dict[int, _PathTrees] = {}
        self._routes: dict[tuple[int, int], Route] = {}

    def route(self, source: int, target: int) -> Route:
        if (source, target) not in self._routes:
            self._routes[source, target] = self._route_to(source, self.gpus[target])
        return self._routes[source, target]

    def distance(self, source: int, target: int) -> int:
        """Counts the links on each path of the route between two GPUs."""
        return self._paths_toward(source, self.gpus[target])[self.gpus[target]].hops

    def pair_rate(self, source: int, target: int) -> float:
        """Returns NCCL's bytes a second from one GPU to another, on an otherwise idle system."""
        return min(self.nccl_rate(link) / it for link, it in self.route(source, target).items())

    def nccl_rate(self, link: Link) -> float:
        spec = self.specs[link.spec]
        return spec.bytes_per_second * spec.nccl_efficiency

    def to_host(self, gpu: int) -> Route:
        """Returns the route to the nearest CPU, whose memory is assumed to hold the data."""
        paths = {cpu: self._paths_toward(gpu, cpu) for cpu in self.cpus}
        hops = {cpu: found[cpu].hops for cpu, found in paths.items() if cpu in found}
        return self._route_to(gpu, min(hops, key=hops.__getitem__))

    def from_host(self, gpu: int) -> Route:
        return {link.reverse: share for link, share in self.to_host(gpu).items()}

    def is_nvlink(self, links: Iterable[Link]) -> bool:
        return all(self.specs[link.spec].kind == "nvlink" for link in links)

    def check_connected(self) -> None:
        for number, gpu in enumerate(self.gpus):
            reached = self._paths_from(number).over_all
            if unreached := [other for other in self.gpus if other not in reached]:
                raise Error(
                    f"The topology is disconnected: no links lead from {gpu} to {unreached[0]}. "
                    "Join them under `links`. A route may pass switches and CPUs, but no GPU."
                )
            if reached.keys().isdisjoint(self.cpus):
                raise Error(
                    f"The topology is disconnected: no links lead from {gpu} to a CPU. "
                    'Give it a host link, such as links.host.joins = ["gpu", "cpu"].'
                )

    def _route_to(self, gpu: int, target: str) -> Route:
        """Works back from the target, and splits each node's share among the links into it."""
        arrivals, route = self._paths_toward(gpu, target), {}
        shares = {target: 1.0}
        for _ in range(arrivals[target].hops):
            earlier: dict[str, float] = defaultdict(float)
            for node, share in shares.items():
                rates = arrivals[node].last_links
                total = sum(rates.values())
                for link, rate in rates.items():
                    route[link] = share * rate / total
                    earlier[link.source] += route[link]
            shares = earlier
        return dict(reversed(route.items()))

    def _paths_toward(self, gpu: int, target: str) -> _Arrivals:
        trees = self._paths_from(gpu)
        if target in trees.over_nvlink:
            return trees.over_nvlink
        bypass = trees.around_cpus.get(target)
        is_faster = bypass and bypass.rate > trees.over_all[target].rate
        return trees.around_cpus if is_faster else trees.over_all

    def _paths_from(self, gpu: int) -> _PathTrees:
        if gpu not in self._path_trees:
            nvlinks = {name for name, spec in self.specs.items() if spec.kind == "nvlink"}
            start, gpus, every = self.gpus[gpu], self._gpu_nodes, set(self.specs)
            self._path_trees[gpu] = _PathTrees(
                over_nvlink=self._search(start, nvlinks, gpus),
                around_cpus=self._search(start, every, gpus | self._cpu_nodes),
                over_all=self._search(start, every, gpus),
            )
        return self._path_trees[gpu]

    def _search(self, start: str, specs: set[str], ends: frozenset[str]) -> _Arrivals:
        """Searches breadth first over the links of `specs`. No path continues past `ends`."""
        arrivals = {start: _Arrival(0, 0, {})}
        queue = [start]
        for node in queue:
            here = arrivals[node]
            cost = here.hops + 1, here.cpus + (node in self._cpu_nodes)
            supply = here.rate or math.inf
            for link in self.links[node]:
                if link.spec not in specs:
                    continue
                known = arrivals.get(link.target)
                if known is None and link.target not in ends:
                    queue.append(link.target)
                if known is None or cost < (known.hops, known.cpus):
                    known = arrivals[link.target] = _Arrival(*cost, {})
                if cost == (known.hops, known.cpus):
                    known.last_links[link] = min(supply, self.specs[link.spec].bytes_per_second)
        return arrivals
