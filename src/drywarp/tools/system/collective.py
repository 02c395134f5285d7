"""The prediction of one collective."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import get_args

from msgspec import Struct

from drywarp.errors import Unsupported
from drywarp.machine.catalog import find_system, system_names
from drywarp.text import plural
from drywarp.tools.system.checks import gpu_count, named, size_in_bytes
from drywarp.tools.system.timing import INFLATION, Bound, Timing, time_collective
from drywarp.tools.system.traffic import NVLS_ARITY, Algorithm, Group, Op
from drywarp.tools.system.tuner import Choice, Protocol, choose, protocols

_RULES = (
    "NCCL has a tree only for all-reduce, sends all-to-all direct, and has nvls only on a switch "
    f"that reduces: never for broadcast, and above {NVLS_ARITY} GPUs only for all-reduce. LL128 "
    "needs a ring or a tree on NVLink, and nvls the Simple protocol."
)


class Collective(Struct, frozen=True, kw_only=True):
    """Its attributes are keys of the command's JSON; docs/systems.md has both."""

    op: Op
    nbytes: int
    gpus: int
    seconds: float
    algorithm_bandwidth: float  # bytes a second, as is the next
    bus_bandwidth: float
    algorithm: Algorithm
    protocol: Protocol
    channels: int
    bound: Bound
    link: str | None  # the busiest
    link_use: float  # the share of its line rate, over the whole time
    assumptions: list[str]


def collective(
    op: str,
    nbytes: int,
    system: str | Path,
    gpus: int | None = None,
    algorithm: str | None = None,
    *,
    protocol: str | None = None,
) -> Collective:
    """Predicts NCCL's time on the first `gpus` GPUs. `nbytes` is the size as nccl-tests counts it.

    `algorithm` and `protocol` narrow NCCL's choice, as NCCL_ALGO and NCCL_PROTO do.
    """
    is_shipped = isinstance(system, str) and system in system_names()
    group = (_shipped_group if is_shipped and type(gpus) in _KEYS else first_gpus)(system, gpus)
    return predict(group, op, nbytes, algorithm, protocol)


def first_gpus(system: object, gpus: object) -> Group:
    model = find_system(system)
    return Group(model, tuple(range(gpu_count(gpus, model))))


_KEYS = (int, type(None))
_shipped_group = lru_cache(maxsize=32)(first_gpus)  # a user's file may change between calls


def plan(
    group: Group, op: Op, nbytes: int, algorithm: str | None, protocol: str | None
) -> tuple[Choice, Timing]:
    if algorithm is not None:
        algorithm = named("algorithm", algorithm, ("ring", "tree", "nvls", "direct"))
    if protocol is not None:
        protocol = named("protocol", protocol, get_args(Protocol))
    usable = [(name, it) for name in group.algorithms(op) for it in protocols(group, op, name)]
    asked = [
        pair for pair in usable if algorithm in (None, pair[0]) and protocol in (None, pair[1])
    ]
    if not asked and len(group.gpus) > 1:
        raise Unsupported(
            f"There is no {op} by {' with '.join(filter(None, (algorithm, protocol)))} on "
            f"{plural(len(group.gpus), 'GPU')} of {group.system.name}. {_RULES} "
            f"Choose from {', '.join(f'{name} with {it}' for name, it in usable)}."
        )
    choice = choose(group, op, nbytes, asked or usable)
    return choice, time_collective(group, op, nbytes, choice)


def predict(
    group: Group, op: str, nbytes: int, algorithm: str | None = None, protocol: str | None = None
) -> Collective:
    kind: Op = named("collective", op, get_args(Op))
    nbytes, n = size_in_bytes(nbytes, group.system), len(group.gpus)
    choice, timing = plan(group, kind, nbytes, algorithm, protocol)
    link, link_use = None, 0.0
    if traffic := timing.traffic:
        carried = nbytes * INFLATION[choice.protocol] * traffic.links[traffic.busiest]
        wire = group.system.topology.wires[traffic.busiest.wire]
        link, link_use = str(traffic.busiest), carried / wire.bytes_per_second / timing.seconds
    to_bus = {"all-reduce": 2 * (n - 1) / n, "broadcast": 1}.get(kind, (n - 1) / n)
    return Collective(
        op=kind,
        nbytes=nbytes,
        gpus=n,
        seconds=timing.seconds,
        algorithm_bandwidth=nbytes / timing.seconds,
        bus_bandwidth=to_bus * nbytes / timing.seconds,
        algorithm=choice.algorithm,
        protocol=choice.protocol,
        channels=choice.channels,
        bound=timing.bound,
        link=link,
        link_use=link_use,
        assumptions=assumptions(kind, choice),
    )


def assumptions(op: Op, choice: Choice) -> list[str]:
    notes = ["All GPUs start a collective together, out of place, on unregistered buffers."]
    if op == "broadcast":
        notes.append(
            "A broadcast ends when the last GPU has the data. nccl-tests overlaps successive ones, "
            "and so shows less for small sizes."
        )
    if op == "broadcast" or choice.algorithm == "tree":
        notes.append("Broadcasts and trees were never compared with measurements.")
    elif choice.algorithm == "nvls" and op != "all-reduce":
        notes.append("Only all-reduce was compared with measurements of nvls.")
    return notes
