"""Works out what each algorithm sends over each link, per byte of a collective's size."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from drywarp.machine.system import System
from drywarp.machine.topology import Link, Route
from drywarp.tools.system.pxn import relayed_hops
from drywarp.tools.system.rings import Hop, Ring, build_rings, hops, starting_at

Op = Literal["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast"]
Algorithm = Literal["ring", "tree", "nvls", "direct", "local"]

# This is NCCL_MAX_NVLS_ARITY. Above it, NCCL's enqueue.cc allows NVLS only for all-reduce.
NVLS_ARITY = 32


@dataclass(frozen=True, eq=False)
class Traffic:
    """The traffic of one algorithm. Amounts are bytes per byte of the collective's size."""

    links: dict[Link, float]
    steps: int  # sequential steps, each of which costs a link's latency
    sent: float  # by the busiest GPU
    stored_last: float  # by each GPU in the last step, when nothing is left to send
    busiest: Link
    seconds_per_byte: float  # on the busiest link, at the rate that NCCL reaches there
    is_nvlink: bool


class Communicator:
    """The GPUs that take part in collectives, with their cached traffic. The first is the root."""

    def __init__(self, system: System, gpus: tuple[int, ...]) -> None:
        self.system, self.gpus = system, gpus
        self._traffic: dict[tuple[Op, Algorithm], Traffic] = {}

    def algorithms(self, op: Op) -> list[Algorithm]:
        """Lists the algorithms that NCCL has for `op` and that the topology allows."""
        if len(self.gpus) == 1:
            return ["local"]
        if op == "all-to-all":
            return ["direct"]
        arity_ok = op == "all-reduce" or len(self.gpus) <= NVLS_ARITY
        usable: dict[Algorithm, bool] = {
            "ring": True,
            "tree": op == "all-reduce",
            "nvls": op != "broadcast" and arity_ok and bool(self._nvls_ports),
        }
        return [name for name in usable if usable[name]]

    def traffic(self, op: Op, algorithm: Algorithm) -> Traffic:
        if (op, algorithm) not in self._traffic:
            build = {
                "ring": self._ring,
                "tree": self._tree,
                "nvls": self._nvls,
                "direct": self._direct,
            }
            self._traffic[op, algorithm] = build[algorithm](op)
        return self._traffic[op, algorithm]

    @cached_property
    def _rings(self) -> list[Ring]:
        return build_rings(self.system.topology, self.gpus)

    @cached_property
    def _nvls_ports(self) -> Route:
        """Maps each link to an NVLS switch that all GPUs reach to that switch's traffic share."""
        topology = self.system.topology
        links = [link for gpu in self.gpus for link in topology.links[topology.gpus[gpu]]]
        rates = {
            switch: min(map(topology.nccl_rate, ports))
            for switch in self.system.nvls_switches
            if len(ports := [link for link in links if link.target == switch]) == len(self.gpus)
        }
        total = math.fsum(rates.values())
        return {link: rates[link.target] / total for link in links if link.target in rates}

    def _ring(self, op: Op) -> Traffic:
        n = len(self.gpus)
        if op == "broadcast":
            chains = (starting_at(self.gpus[0], ring) for ring in self._rings)
            pairs = [pair for chain in chains for pair in pairwise(chain)]
            return self._route_pairs(pairs, 1 / len(self._rings), n - 1, sent=1)
        steps = (n - 1) * (2 if op == "all-reduce" else 1)
        pairs = [pair for ring in self._rings for pair in hops(ring)]
        sent = steps / n
        return self._route_pairs(pairs, sent / len(self._rings), steps, sent, stored_last=1 / n)

    def _tree(self, op: Op) -> Traffic:
        """Within one NVLink domain or server, NCCL's tree is a chain: sums go up, results down."""
        n = len(self.gpus)
        pairs = [hop for ring in self._rings for a, b in pairwise(ring) for hop in ((a, b), (b, a))]
        return self._route_pairs(pairs, 1 / len(self._rings), 2 * (n - 1), sent=min(2, n - 1))

    def _direct(self, op: Op) -> Traffic:
        n = len(self.gpus)
        topology = self.system.topology
        shares = relayed_hops(topology, self.gpus)
        flows = ((topology.route(*hop), share / n) for hop, share in shares.items())
        return self._sum_flows(flows, steps=1, sent=(n - 1) / n, stored_last=1 / n)

    def _nvls(self, op: Op) -> Traffic:
        """The switch reduces all buffers and sends each GPU its part, or multicasts each part."""
        share = 1 / len(self.gpus)
        reduces, gathers = op != "all-gather", op != "reduce-scatter"
        up, down = reduces + gathers * share, reduces * share + gathers
        back = {port.reverse: part for port, part in self._nvls_ports.items()}
        return self._sum_flows([(self._nvls_ports, up), (back, down)], steps=1, sent=up)

    def _route_pairs(
        self, pairs: Iterable[Hop], each: float, steps: int, sent: float, stored_last: float = 0
    ) -> Traffic:
        route = self.system.topology.route
        return self._sum_flows(((route(*pair), each) for pair in pairs), steps, sent, stored_last)

    def _sum_flows(
        self, flows: Iterable[tuple[Route, float]], steps: int, sent: float, stored_last: float = 0
    ) -> Traffic:
        links: dict[Link, float] = defaultdict(float)
        for route, amount in flows:
            for link, share in route.items():
                links[link] += amount * share
        rate = self.system.topology.nccl_rate
        seconds = {link: amount / rate(link) for link, amount in links.items()}
        busiest = max(seconds, key=seconds.__getitem__)
        is_nvlink = self.system.topology.is_nvlink(links)
        return Traffic(dict(links), steps, sent, stored_last, busiest, seconds[busiest], is_nvlink)
