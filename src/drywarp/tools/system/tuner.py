"""NCCL's choice of algorithm, protocol and channels.

NCCL estimates each candidate as a latency plus the size over a bandwidth, and takes the lowest. Its
estimates are not what the hardware takes, so they only choose; `timing` times the choice. The
figures are those of NCCL 2.30 for one node, which a rack on NVLink also is.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from drywarp.tools.system.traffic import NVLS_ARITY, Algorithm, Group, Op

Protocol = Literal["ll", "ll128", "simple"]

_BASE_US = {"ll": 6.6, "ll128": 14.0, "simple": 8.4}
_TREE_LL_US = 0.2  # more
_HOP_US = {  # over PCIe, and over NVLink
    ("ring", "ll"): (1.0, 0.6),
    ("ring", "ll128"): (2.5, 1.9),
    ("ring", "simple"): (5.7, 3.4),
    ("tree", "ll"): (1.0, 0.6),
    ("tree", "ll128"): (1.9, 1.25),
    ("tree", "simple"): (4.0, 4.0),
}
_NVLS_US = 25.0
_NVLINK_SHARE = 0.8  # of the line rate, that its search fills with rings
# Tenths of a tree's bandwidth that it expects, for each power of two from 64 B.
_TREE_TENTHS = {
    "ll": (10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10),
    "ll128": (10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10),
    "simple": (9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9),
}
_CHANNEL_BYTES = {"ll": 512 * 8, "ll128": 640 * 8, "simple": 512 * 64}  # that earn a channel
_PEER_LL_BYTES = 16 << 10  # of all-to-all; we also give each such part a channel
_FEWEST_RINGS, _MOST_RINGS = 2, 32  # each has two channels


class Choice(NamedTuple):
    algorithm: Algorithm
    protocol: Protocol
    channels: int  # blocks of NCCL's kernel, each on its own SM


def protocols(group: Group, op: Op, algorithm: Algorithm) -> list[Protocol]:
    if algorithm in ("nvls", "local"):
        return ["simple"]
    if algorithm != "direct" and group.traffic(op, algorithm).is_nvlink:
        return ["ll", "ll128", "simple"]
    return ["ll", "simple"]


def choose(group: Group, op: Op, nbytes: int, among: list[tuple[Algorithm, Protocol]]) -> Choice:
    n, (algorithm, protocol) = len(group.gpus), among[0]
    if algorithm == "local":
        return Choice(algorithm, protocol, 0)
    bandwidth = _ring_bandwidth(group)
    rings = round(bandwidth / group.system.tuner.ring_rate)
    rings = min(max(rings, _FEWEST_RINGS), _MOST_RINGS)
    if algorithm == "direct":
        protocol = among[0 if nbytes / n <= _PEER_LL_BYTES else -1][1]
        wanted = n * math.ceil(nbytes / n / _PEER_LL_BYTES)
        rings = 1 << (rings - 1).bit_length()
    else:
        algorithm, protocol = min(
            among, key=lambda it: _estimate_us(group, op, nbytes, it[0], it[1], bandwidth, rings)
        )
        wanted = nbytes // _CHANNEL_BYTES[protocol]
        wanted //= n if (algorithm, protocol) == ("ring", "ll") else 1
    channels = group.system.nccl.switch_channels if algorithm == "nvls" else min(wanted, 2 * rings)
    return Choice(algorithm, protocol, max(1, min(channels, group.system.gpu.sms - 1)))


def _ring_bandwidth(group: Group) -> float:
    """The bus bandwidth that NCCL expects of its rings. Over PCIe, we take the real one."""
    traffic = group.traffic("all-gather", "ring")
    wire = group.system.topology.wires[traffic.busiest.wire]
    hope = _NVLINK_SHARE / wire.nccl_efficiency if traffic.is_nvlink else 1
    return traffic.sent / traffic.seconds * hope


def _estimate_us(
    group: Group,
    op: Op,
    nbytes: int,
    algorithm: Algorithm,
    protocol: Protocol,
    bandwidth: float,
    rings: int,
) -> float:
    n, tuner, traffic = len(group.gpus), group.system.tuner, group.traffic(op, algorithm)
    if algorithm == "nvls":
        heads = min(n, NVLS_ARITY)
        rate = min(bandwidth / heads, 2 * tuner.ring_rate) * (heads - 1)
        rate *= group.system.nccl.switch_efficiency
        rate *= n / (n - 1) if op == "all-reduce" else (n - 1) / n
        return _NVLS_US + 1e6 * nbytes / rate
    hops = 1 if op == "broadcast" else traffic.steps
    latency = _BASE_US[protocol] + hops * _HOP_US[algorithm, protocol][traffic.is_nvlink]
    if algorithm == "ring":
        rates = {
            "ll": min(bandwidth / 2, tuner.ll_rate),
            "ll128": min(0.92 * bandwidth, rings * tuner.ll128_rate),
            "simple": bandwidth,
        }
        return latency + 1e6 * nbytes * traffic.sent / rates[protocol]
    whole = min(0.92 * bandwidth, rings * tuner.tree_rate)
    rates = {"ll": min(whole / 3.8, tuner.ll_rate), "ll128": whole * 7 / 9, "simple": whole}
    power, tenths = (nbytes >> 6).bit_length() - 1, _TREE_TENTHS[protocol]
    rate = rates[protocol] / 2 * (tenths[power] / 10 if 0 <= power < len(tenths) else 1)
    return latency + _TREE_LL_US * (protocol == "ll") + 1e6 * nbytes / rate
