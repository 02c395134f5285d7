"""The schema of a system of GPUs, switches and hosts, and its assembly from a file's figures."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from drywarp.errors import Error, Unsupported, suggest
from drywarp.machine.assemble import tree_of
from drywarp.machine.schema import Figure, Machine, Model, Record
from drywarp.machine.system_fields import SYSTEM_FIELDS
from drywarp.machine.topology import Link, LinkSpec, Topology

MAX_CONNECTIONS = 2048
_LINK_DEFAULTS = {"count": 1, "copy_efficiency": 0.8, "nccl_efficiency": 0.8}
_NODE_RANGE = re.compile(r"([a-z_]+?)(?:(\d{1,4})(?:-(\d{1,4}))?)?")


class Nccl(Record, frozen=True, kw_only=True):
    """The costs of NCCL's kernels. `SYSTEM_FIELDS` describes each figure."""

    launch_us: float
    nvlink_ll_us: float
    nvlink_simple_us: float
    pcie_ll_us: float
    pcie_simple_us: float
    ll128_step: float
    overlap: float
    channel_speed: float
    ll_share: float
    exchange_share: float
    exchange_efficiency: float
    exchange_ll_us: float
    exchange_simple_us: float
    switch_step: float
    switch_loss: float
    switch_efficiency: float
    fill_bytes: float
    switch_channels: int


class Tuner(Record, frozen=True, kw_only=True):
    """The rates that NCCL assumes when it picks an algorithm, in bytes a second."""

    ring_rate: float
    ll_rate: float
    ll128_rate: float
    tree_rate: float


class System(Model, frozen=True, kw_only=True):
    """Several GPUs of one model, the links between them, and NCCL's figures for them."""

    gpu: Machine
    gpus: int
    copy_us: float
    topology: Topology
    nvls_switches: frozenset[str]  # the switches that reduce and multicast
    nccl: Nccl
    tuner: Tuner


def assemble_system(name: str, title: str, figures: dict[str, Figure], gpu: Machine) -> System:
    """Builds and checks a system. Links' defaults are added to `figures`, so they are shown too."""
    if not gpu.vendor.has_nccl:
        raise Unsupported(
            f"Systems are NCCL's, and the {gpu.title} is {gpu.vendor.name}'s. Name an NVIDIA GPU."
        )
    for path in SYSTEM_FIELDS:
        if "*" not in path and path not in figures:
            raise Error(
                f"It lacks {path}. State that, or inherit from a system. `nccl-ampere`, "
                "`nccl-hopper` and `nccl-blackwell` give all but gpu, gpus, switches and links."
            )
    for link in tree_of(figures, "links")["links"]:
        for key, value in _LINK_DEFAULTS.items():
            default = Figure(value=value, grade="assumed", source="The default for a link")
            figures.setdefault(f"links.{link}.{key}", default)
    tree = tree_of(figures, "links", "switches")
    groups = _node_groups(tree)
    specs = [_link_spec(link, tree["links"]) for link in tree["links"]]
    links = _links(tree["links"], groups)
    joined = {link.source for link in links}
    for switch, table in tree["switches"].items():
        hint = suggest(switch, tree["switches"].keys() - {switch}, or_list=False)
        is_declared = "count" in table or "chips" in table
        if hint and not is_declared and joined.isdisjoint(groups[switch]):  # likely a typo
            raise Error(f"No link joins switches.{switch}. {hint}")
    topology = Topology(tree["gpus"], tree["cpus"], specs, links)
    topology.check_connected()
    reducing = [switch for switch, table in tree["switches"].items() if table.get("reduces")]
    return System(
        name=name,
        title=title,
        gpu=gpu,
        gpus=tree["gpus"],
        copy_us=tree["copy_us"],
        topology=topology,
        nvls_switches=frozenset(node for switch in reducing for node in groups[switch]),
        nccl=Nccl(**tree["nccl"]),
        tuner=Tuner(**tree["tuner"]),
    )


def _node_groups(tree: dict[str, Any]) -> dict[str, list[str]]:
    """Lists the nodes of each group, such as gpu0 and gpu1 for `gpu`."""
    counts = {"gpu": tree["gpus"], "cpu": tree["cpus"]}
    for switch, table in tree["switches"].items():
        if switch in counts or not re.fullmatch(r"[a-z_]+", switch):
            raise Error(f"Rename switches.{switch}: use letters only, and neither gpu nor cpu.")
        counts[switch] = table.get("count", 1)
    return {name: [f"{name}{it}" for it in range(count)] for name, count in counts.items()}


def _link_spec(name: str, tables: dict[str, Any]) -> LinkSpec:
    table = tables[name]
    for key in ("joins", "kind"):
        if key not in table:
            hint = suggest(name, tables.keys() - {name}, or_list=False)
            raise Error(f"It lacks links.{name}.{key}. {hint}")
    if ("each_way" in table) == ("both_ways" in table):
        raise Error(
            f"links.{name} needs exactly one of each_way and both_ways (the vendors' figure, which "
            f'adds the directions). Remove an inherited one with drop = ["links.{name}.each_way"], '
            "or likewise."
        )
    rate = table["count"] * (table.get("each_way") or table["both_ways"] / 2)
    return LinkSpec(name, table["kind"], rate, table["copy_efficiency"], table["nccl_efficiency"])


def _links(tables: dict[str, Any], groups: dict[str, list[str]]) -> list[Link]:
    links: dict[tuple[str, str], Link] = {}
    for name, table in tables.items():
        for one, other in _joined_pairs(f"links.{name}.joins", table["joins"], groups):
            if earlier := links.get((one, other)):
                raise Error(
                    f"links.{earlier.spec} and links.{name} both join {one} and {other}. "
                    "Keep one, and state its `count`."
                )
            links[one, other], links[other, one] = Link(one, other, name), Link(other, one, name)
            if len(links) > 2 * MAX_CONNECTIONS:
                raise Error(f"A system joins at most {MAX_CONNECTIONS:,} pairs. Use a switch.")
    return list(links.values())


def _joined_pairs(
    path: str, joins: tuple[str, ...], groups: dict[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """Yields every pair within one set of nodes, or spreads the larger set over the smaller."""
    if len(joins) != 2:
        raise Error(f'{path} names two ends, such as ["gpu", "nvswitch"] or ["gpu0", "gpu1"].')
    smaller, larger = sorted((_members(path, end, groups) for end in joins), key=len)
    if smaller == larger and len(smaller) == 1:
        raise Error(f"{path} joins {smaller[0]} to itself. Name two ends.")
    if smaller == larger:
        yield from combinations(smaller, 2)
    elif set(smaller).isdisjoint(larger):
        for at, node in enumerate(larger):
            yield node, smaller[at * len(smaller) // len(larger)]
    else:
        raise Error(f"The ends of {path} overlap. Make them the same, or keep them apart.")


def _members(path: str, end: str, groups: dict[str, list[str]]) -> list[str]:
    match = _NODE_RANGE.fullmatch(end.lower().replace(" ", ""))
    if not match or match[1] not in groups:
        raise Error(
            f"{path} names {end!r:.40}, which is no GPU, CPU or switch. {suggest(end, groups)}"
        )
    nodes = groups[match[1]]
    if match[2] is None:
        return nodes
    first, last = int(match[2]), int(match[3] or match[2])
    if not first <= last < len(nodes):
        raise Error(f"{path} names {end!r:.40}, but they run from {nodes[0]} to {nodes[-1]}.")
    return nodes[first : last + 1]
