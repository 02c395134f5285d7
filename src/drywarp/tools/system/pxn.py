"""Routes an all-to-all between NVLink domains, as NCCL's PXN does.

On a rail-optimised network, or with fewer NICs than GPUs, some pairs of GPUs have no fast route.
Their data is relayed over NVLink through a GPU that has one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations, product

from drywarp.machine.topology import Topology
from drywarp.tools.system.rings import Hop


def relayed_hops(topology: Topology, gpus: Sequence[int]) -> dict[Hop, float]:
    """Counts the transfers that each hop carries when every GPU sends one to every other."""
    domains = _nvlink_domains(topology, gpus)
    carried: dict[Hop, float] = defaultdict(float)
    for domain in domains:
        carried.update(dict.fromkeys(permutations(domain, 2), 1.0))
    for sources, targets in permutations(domains, 2):
        rates = {pair: topology.pair_rate(*pair) for pair in product(sources, targets)}
        # A pair with half the best rate gains little by loading the links of others.
        least = max(rates.values()) / 2
        fast = dict.fromkeys(pair for pair, rate in rates.items() if rate >= least)
        for source, target in rates:
            crossings = [(source, target)]
            if (source, target) not in fast:
                crossings = (
                    [(gpu, target) for gpu in sources if (gpu, target) in fast]
                    or [(source, gpu) for gpu in targets if (source, gpu) in fast]
                    or list(fast)
                )
            for near, far in crossings:
                for hop in ((source, near), (near, far), (far, target)):
                    carried[hop] += 1 / len(crossings)
    return {hop: count for hop, count in carried.items() if hop[0] != hop[1]}


def _nvlink_domains(topology: Topology, gpus: Sequence[int]) -> list[list[int]]:
    """Partitions the GPUs into sets in which every two are joined by NVLink."""
    domains: list[list[int]] = []
    for gpu in gpus:
        for domain in domains:
            if all(topology.is_nvlink(topology.route(gpu, it)) for it in domain):
                domain.append(gpu)
                break
        else:
            domains.append([gpu])
    return domains
