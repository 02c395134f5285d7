"""Chooses the order in which each of a collective's rings visits the GPUs.

Rings carry equal shares of a collective. Behind one switch a single ring fills the links. Direct
links need several rings, and so do groups of GPUs that parallel links join: each ring then crosses
between the groups at different GPUs, as NCCL's do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product

from drywarp.machine.topology import Link, Topology

Ring = tuple[int, ...]
Hop = tuple[int, int]
_RING_COUNT = 24  # it divides evenly among 1, 2, 3, 4, 6 or 8 links
_MAX_SEARCH_NODES = 1000  # the search for one path stops after this many steps
_LOOKAHEAD = 8  # the number of groups that are candidates for a ring's next hop
_TOLERANCE = 1 - 1e-9  # two rates or loads within this factor count as equal


def build_rings(topology: Topology, gpus: Sequence[int]) -> list[Ring]:
    """Tries several layouts of rings, and returns the one that loads the busiest link least."""
    nearest = _nearest_first(topology, gpus)
    plain = _over_direct_links(topology, gpus) or _Layout(topology, nearest)
    if not 1 < len(groups := _groups(topology, nearest)) < len(gpus):
        return plain.rings
    rings, least = plain.rings, plain.bottlenecks[-1]
    spread = _between_groups(topology, groups)
    for count, bottleneck in enumerate(spread.bottlenecks, 1):
        if bottleneck < least * _TOLERANCE:
            rings, least = spread.rings[:count], bottleneck
    both_ways = _Layout(topology, *rings, *(ring[::-1] for ring in rings))
    return both_ways.rings if both_ways.bottlenecks[-1] < least * _TOLERANCE else rings


def hops(ring: Ring) -> list[Hop]:
    return list(pairwise((*ring, ring[0])))


def starting_at(gpu: int, ring: Ring) -> Ring:
    at = ring.index(gpu)
    return ring[at:] + ring[:at]


class _Layout:
    """A growing set of rings, and each link's seconds for one byte from every ring."""

    def __init__(self, topology: Topology, *rings: Ring) -> None:
        self.topology = topology
        self.rings: list[Ring] = []
        self.bottlenecks: list[float] = []  # the busiest link's time for a byte, after each ring
        self._seconds: dict[Link, float] = defaultdict(float)
        for ring in rings:
            self.add(ring)

    def add(self, ring: Ring) -> None:
        self.rings.append(ring)
        for hop in hops(ring):
            for link, share in self.topology.route(*hop).items():
                self._seconds[link] += share / self.topology.nccl_rate(link)
        self.bottlenecks.append(max(self._seconds.values()) / len(self.rings))

    def load(self, hop: Hop) -> list[float]:
        """Returns the times of a hop's links with one more ring on them, the longest first."""
        route, rate = self.topology.route(*hop), self.topology.nccl_rate
        return sorted((self._seconds[it] + route[it] / rate(it) for it in route), reverse=True)

    def paths(self, first: int, peers: Mapping[int, set[int]]) -> Iterator[Ring]:
        """Yields paths through all keys of `peers`, by a bounded search that prefers idle links."""
        paths: list[Ring] = [(first,)]
        for _ in range(_MAX_SEARCH_NODES):
            if not paths:
                return
            path = paths.pop()
            if len(path) == len(peers):
                yield path
            onward = [(self.load((path[-1], gpu)), gpu) for gpu in peers[path[-1]].difference(path)]
            paths += [(*path, gpu) for _, gpu in sorted(onward, reverse=True)]


def _nearest_first(topology: Topology, gpus: Sequence[int]) -> Ring:
    """Builds a ring greedily. In a tree, it crosses each uplink once in each direction."""
    ring, remaining = [gpus[0]], list(gpus[1:])
    while remaining:
        ring.append(min(remaining, key=lambda gpu: topology.distance(ring[-1], gpu)))
        remaining.remove(ring[-1])
    return tuple(ring)


def _over_direct_links(topology: Topology, gpus: Sequence[int]) -> _Layout | None:
    peers = {one: {it for it in gpus if topology.distance(one, it) == 1} for one in gpus}
    layout = _Layout(topology)
    for _ in range(_RING_COUNT):
        found = [path for path in layout.paths(gpus[0], peers) if path[0] in peers[path[-1]]]
        if not found:
            break
        layout.add(min(found, key=lambda ring: sorted(map(layout.load, hops(ring)), reverse=True)))
    return layout if layout.rings else None


def _groups(topology: Topology, gpus: Sequence[int]) -> list[list[int]]:
    """Finds the connected components when each GPU is joined to the peers it reaches fastest."""
    group_of = {gpu: {gpu} for gpu in gpus}
    for gpu in gpus:
        rates = {it: topology.pair_rate(gpu, it) for it in gpus if it != gpu}
        fastest = max(rates.values()) * _TOLERANCE
        for peer in rates:
            if rates[peer] >= fastest and peer not in group_of[gpu]:
                joined = group_of[gpu] | group_of[peer]
                group_of |= dict.fromkeys(joined, joined)
    groups = defaultdict(list)
    for gpu in gpus:
        groups[min(group_of[gpu])].append(gpu)
    return list(groups.values())


def _between_groups(topology: Topology, groups: list[list[int]]) -> _Layout:
    layout, largest = _Layout(topology), max(map(len, groups))
    for _ in range(largest * -(-_RING_COUNT // largest)):
        crossings = _crossings(layout, groups)
        entries = [crossings[-1][1], *(entry for _, entry in crossings[:-1])]
        ring: Ring = ()
        for entry, (last, _) in zip(entries, crossings, strict=True):
            ring += _path_through(layout, next(it for it in groups if entry in it), entry, last)
        layout.add(ring)
    return layout


def _crossings(layout: _Layout, groups: list[list[int]]) -> list[Hop]:
    """Chooses a ring's hops from group to group and back to the first, over the idlest links."""

    def free(group: list[int], taken: int | None) -> list[int]:
        return [gpu for gpu in group if gpu != taken] or group

    crossings: list[Hop] = []
    here, remaining, entry = groups[0], groups[1:], None
    while len(crossings) < len(groups):
        onward = [gpu for group in remaining[:_LOOKAHEAD] for gpu in group]
        targets = onward or free(groups[0], crossings[0][0])
        crossings.append(min(product(free(here, entry), targets), key=layout.load))
        entry = crossings[-1][1]
        here = next(group for group in groups if entry in group)
        remaining = [group for group in remaining if group is not here]
    return crossings


def _path_through(layout: _Layout, group: list[int], first: int, last: int) -> Ring:
    """Finds a path through all GPUs of a group, over NVLink if possible."""
    if first == last:
        return (first,)
    topology, others = layout.topology, [gpu for gpu in group if gpu != last]
    peers = {
        one: {it for it in others if topology.is_nvlink(topology.route(one, it))} for one in others
    }
    for path in layout.paths(first, peers):
        if topology.is_nvlink(topology.route(path[-1], last)):
            return (*path, last)
    return (first, *(gpu for gpu in others if gpu != first), last)
