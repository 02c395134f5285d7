"""Reproduces NCCL's choice of algorithm, protocol and channels.

NCCL estimates each candidate as a latency plus the size over a bandwidth, and takes the lowest. The
estimates differ from the hardware, so they only choose; `collective_time` times the choice. The
figures are those of NCCL 2.30 for one node, and a rack on NVLink counts as one node.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from drywarp.tools.system.traffic import NVLS_ARITY, Algorithm, Communicator, Op

Protocol = Literal["ll", "ll128", "simple"]

_BASE_US = {"ll": 6.6, "ll128": 14.0, "simple": 8.4}
_TREE_LL_EXTRA_US = 0.2  # added to the base latency
_HOP_US = {  # over PCIe, and over NVLink
    ("ring", "ll"): (1.0, 0.6),
    ("ring", "ll128"): (2.5, 1.9),
    ("ring", "simple"): (5.7, 3.4),
    ("tree", "ll"): (1.0, 0.6),
    ("tree", "ll128"): (1.9, 1.25),
    ("tree", "simple"): (4.0, 4.0),
}
_NVLS_US = 25.0
_NVLINK_SHARE = 0.8  # the share of the line rate that NCCL's graph search fills with rings
# NCCL expects this many tenths of a tree's bandwidth, for each power of two from 64 B.
_TREE_CORRECTION = {
    "ll": (10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10),
    "ll128": (10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10),
    "simple": (9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9),
}
# A collective gets one more channel for every so many bytes of its size.
_CHANNEL_BYTES = {"ll": 512 * 8, "ll128": 640 * 8, "simple": 512 * 64}
# All-to-all uses LL up to this many bytes a peer. We also give each such chunk a channel.
_PEER_LL_BYTES = 16 << 10
_MIN_RINGS, _MAX_RINGS = 2, 32  # each has two channels


class Choice(NamedTuple):
    """How NCCL runs one collective."""

    algorithm: Algorithm
    protocol: Protocol
    channels: int  # blocks of NCCL's kernel, each on its own SM


def protocols(comm: Communicator, op: Op, algorithm: Algorithm) -> list[Protocol]:
    if algorithm in ("nvls", "local"):
        return ["simple"]
    if algorithm != "direct" and comm.traffic(op, algorithm).is_nvlink:
        return ["ll", "ll128", "simple"]
    return ["ll", "simple"]


def choose(
    comm: Communicator, op: Op, nbytes: int, usable: list[tuple[Algorithm, Protocol]]
) -> Choice:
    """Picks the candidate that NCCL would, and the number of channels that it would use."""
    n, (algorithm, protocol) = len(comm.gpus), usable[0]
    if algorithm == "local":
        return Choice(algorithm, protocol, 0)
    bandwidth = _ring_bandwidth(comm)
    rings = round(bandwidth / comm.system.tuner.ring_rate)
    rings = min(max(rings, _MIN_RINGS), _MAX_RINGS)
    if algorithm == "direct":
        protocol = usable[0 if nbytes / n <= _PEER_LL_BYTES else -1][1]
        wanted = n * math.ceil(nbytes / n / _PEER_LL_BYTES)
        rings = 1 << (rings - 1).bit_length()
    else:
        algorithm, protocol = min(
            usable, key=lambda it: _estimate_us(comm, op, nbytes, it[0], it[1], bandwidth, rings)
        )
        wanted = nbytes // _CHANNEL_BYTES[protocol]
        wanted //= n if (algorithm, protocol) == ("ring", "ll") else 1
    channels = comm.system.nccl.switch_channels if algorithm == "nvls" else min(wanted, 2 * rings)
    return Choice(algorithm, protocol, max(1, min(channels, comm.system.gpu.sms - 1)))


def _ring_bandwidth(comm: Communicator) -> float:
    """Returns the bus bandwidth that NCCL expects of its rings. Over PCIe, that is the real one."""
    traffic = comm.traffic("all-gather", "ring")
    spec = comm.system.topology.specs[traffic.busiest.spec]
    optimism = _NVLINK_SHARE / spec.nccl_efficiency if traffic.is_nvlink else 1
    return traffic.sent / traffic.seconds_per_byte * optimism


def _estimate_us(
    comm: Communicator,
    op: Op,
    nbytes: int,
    algorithm: Algorithm,
    protocol: Protocol,
    bandwidth: float,
    rings: int,
) -> float:
    n, tuner, traffic = len(comm.gpus), comm.system.tuner, comm.traffic(op, algorithm)
    if algorithm == "nvls":
        heads = min(n, NVLS_ARITY)
        rate = min(bandwidth / heads, 2 * tuner.ring_rate) * (heads - 1)
        rate *= comm.system.nccl.switch_efficiency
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
    busbw = min(0.92 * bandwidth, rings * tuner.tree_rate)
    rates = {"ll": min(busbw / 3.8, tuner.ll_rate), "ll128": busbw * 7 / 9, "simple": busbw}
    power, tenths = (nbytes >> 6).bit_length() - 1, _TREE_CORRECTION[protocol]
    rate = rates[protocol] / 2 * (tenths[power] / 10 if 0 <= power < len(tenths) else 1)
    return latency + (_TREE_LL_EXTRA_US if protocol == "ll" else 0) + 1e6 * nbytes / rate
