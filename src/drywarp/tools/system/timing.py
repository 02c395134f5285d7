"""How long a collective takes once its algorithm is chosen, and what it uses meanwhile."""

from __future__ import annotations

from typing import Literal, NamedTuple

from drywarp.machine.system import System
from drywarp.tools.system.traffic import Group, Op, Traffic
from drywarp.tools.system.tuner import Choice

Bound = Literal["latency", "link", "channels", "memory"]

# Bytes on a link for each byte of data. LL and LL128 send flags with it, and need no fence.
INFLATION = {"ll": 2.0, "ll128": 128 / 120, "simple": 1.0}
_NVLS_CHUNK_BYTES = 128 << 10  # for each channel and GPU


class Timing(NamedTuple):
    seconds: float
    bound: Bound
    traffic: Traffic | None  # none on one GPU
    link_bytes: float  # times a link's share of the traffic and over its rate, how long it is busy
    dram_bytes: float  # of each GPU


def dram_rate(system: System) -> float:
    return system.gpu.dram.bytes_per_second * system.gpu.dram.read_efficiency


def time_collective(group: Group, op: Op, nbytes: int, choice: Choice) -> Timing:
    system, nccl, n = group.system, group.system.nccl, len(group.gpus)
    launch = nccl.launch_us * 1e-6
    if choice.algorithm == "local":
        copying = 2 * nbytes / dram_rate(system)
        bound: Bound = "memory" if copying > launch else "latency"
        return Timing(launch + copying, bound, None, 0, 2 * nbytes)
    traffic = group.traffic(op, choice.algorithm)
    link_bytes = nbytes * INFLATION[choice.protocol]
    # Each GPU reads its input and writes its output. What it is sent passes through a buffer.
    own = 1 + 1 / n if op in ("all-gather", "reduce-scatter") else 2
    dram_bytes = own * nbytes + 2 * traffic.sent * link_bytes
    full_rate = choice.channels * nccl.channel_speed * system.tuner.ring_rate
    rate = full_rate * (nccl.ll_share if choice.protocol == "ll" else 1)
    waiting = traffic.steps * _step_us(system, traffic, choice) * 1e-6
    # `alone` is the time in which data moves, but not over all links: the start and the end.
    in_channels, alone = nbytes * traffic.sent / rate, nbytes * traffic.kept / rate
    if choice.algorithm == "nvls":
        link_bytes *= (1 + n * nccl.switch_loss) / nccl.switch_efficiency
        first_round = min(1, n * choice.channels * _NVLS_CHUNK_BYTES / nbytes)
        alone = first_round * link_bytes * traffic.seconds
    elif choice.algorithm == "direct":  # channels copy a GPU's own share while others send
        link_bytes /= nccl.exchange_efficiency if traffic.is_nvlink else 1
        in_channels, alone = nbytes / (full_rate * nccl.exchange_share), 0
    if choice.protocol == "simple" and choice.algorithm != "nvls":
        alone += min(nbytes / n, choice.channels * nccl.fill_bytes) / rate
    overlap = nccl.overlap if choice.protocol == "simple" and traffic.steps > 1 else 1
    limits: dict[Bound, float] = {
        "link": link_bytes * traffic.seconds,
        "channels": in_channels,
        "memory": dram_bytes / dram_rate(system),
    }
    bound = max(limits, key=limits.__getitem__)
    moving = limits[bound] + alone
    seconds = launch + (waiting**overlap + moving**overlap) ** (1 / overlap)
    bound = "latency" if launch + waiting > moving else bound
    return Timing(seconds, bound, traffic, link_bytes, dram_bytes)


def _step_us(system: System, traffic: Traffic, choice: Choice) -> float:
    nccl = system.nccl
    if choice.algorithm == "nvls":
        return nccl.switch_step * nccl.nvlink_ll_us
    if choice.algorithm == "direct":
        return nccl.exchange_simple_us if choice.protocol == "simple" else nccl.exchange_ll_us
    if choice.protocol == "simple":
        return nccl.nvlink_simple_us if traffic.is_nvlink else nccl.pcie_simple_us
    step = nccl.nvlink_ll_us if traffic.is_nvlink else nccl.pcie_ll_us
    return step * nccl.ll128_step if choice.protocol == "ll128" else step
