"""Lists every figure that a system file may state. `*` stands for a switch's or a link's name."""

from __future__ import annotations

from drywarp.machine.fields import Field
from drywarp.machine.topology import LinkKind

MAX_GPUS = 256


def _rate(label: str) -> Field:
    return Field(label, float, 1e8, 1e14, "B/s")


def _time(label: str) -> Field:
    return Field(label, float, 0, 10_000, "µs")


def _share(label: str) -> Field:
    return Field(label, float, 0.01, 1, "share")


SYSTEM_FIELDS: dict[str, Field] = {
    "gpu": Field("model", str),
    "gpus": Field("GPUs", int, 1, MAX_GPUS),
    "cpus": Field("CPUs", int, 1, MAX_GPUS),
    "copy_us": _time("the shortest copy"),
    "switches.*.count": Field("count", int, 1, MAX_GPUS),
    "switches.*.chips": Field("chips side by side", int, 1, 1024),
    "switches.*.reduces": Field("reduces and multicasts", bool),
    "links.*.joins": Field("joins", tuple[str, ...]),
    "links.*.kind": Field("kind", LinkKind),
    "links.*.count": Field("side by side", int, 1, 1024),
    "links.*.each_way": _rate("one link, each way"),
    "links.*.both_ways": _rate("one link, both ways added"),
    "links.*.copy_efficiency": _share("reached by copies"),
    "links.*.nccl_efficiency": _share("reached by NCCL"),
    "nccl.launch_us": _time("launch"),
    "nccl.nvlink_ll_us": _time("a step over NVLink, LL"),
    "nccl.nvlink_simple_us": _time("a step over NVLink, Simple"),
    "nccl.pcie_ll_us": _time("a step over PCIe, LL"),
    "nccl.pcie_simple_us": _time("a step over PCIe, Simple"),
    "nccl.ll128_step": Field("a step of LL128, in steps of LL", float, 0.1, 100),
    "nccl.overlap": Field("Simple's overlap of steps and data", float, 1, 10),
    "nccl.fill_bytes": Field("Simple's first fill of a channel", float, 0, 1e8, "bytes"),
    "nccl.channel_speed": Field("a channel's rate, in tuner's rings", float, 0.01, 100),
    "nccl.ll_share": _share("of that, with LL"),
    "nccl.exchange_share": _share("of that, in all-to-all"),
    "nccl.exchange_efficiency": _share("all-to-all's use of NVLink"),
    "nccl.exchange_ll_us": _time("the step of all-to-all, LL"),
    "nccl.exchange_simple_us": _time("the step of all-to-all, Simple"),
    "nccl.switch_step": Field("a reducing switch, in steps of LL", float, 0.1, 1000),
    "nccl.switch_efficiency": _share("its use of a link"),
    "nccl.switch_loss": Field("its added time for each GPU", float, 0, 1),
    "nccl.switch_channels": Field("its channels", int, 1, 64),
    "tuner.ring_rate": _rate("a ring"),
    "tuner.ll_rate": _rate("LL at most"),
    "tuner.ll128_rate": _rate("a ring with LL128 at most"),
    "tuner.tree_rate": _rate("a tree at most"),
}
