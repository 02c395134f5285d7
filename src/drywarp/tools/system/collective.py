"""`drywarp.collective`, which predicts one NCCL collective."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import get_args

from msgspec import Struct

from drywarp.errors import Unsupported
from drywarp.machine.catalog import find_system, system_names
from drywarp.text import plural
from drywarp.tools.system.arguments import gpu_count, parse_name, size_in_bytes
from drywarp.tools.system.collective_time import WIRE_BYTES_PER_BYTE, Bound, time_collective
from drywarp.tools.system.traffic import NVLS_ARITY, Algorithm, Communicator, Op
from drywarp.tools.system.tuner import Choice, Protocol, choose, protocols

_NCCL_RULES = (
    "NCCL has a tree only for all-reduce, sends all-to-all direct, and has nvls only on a switch "
    f"that reduces: never for broadcast, and above {NVLS_ARITY} GPUs only for all-reduce. LL128 "
    "needs a ring or a tree on NVLink, and nvls the Simple protocol."
)


class Collective(Struct, frozen=True, kw_only=True):
    """A predicted collective. Its attributes are the JSON keys listed in docs/reference/json.md."""

    op: Op
    nbytes: int
    gpus: int
    seconds: float
    algorithm_bandwidth: float  # nccl-tests' algbw, in bytes a second
    bus_bandwidth: float  # nccl-tests' busbw, in bytes a second
    algorithm: Algorithm
    protocol: Protocol
    channels: int
    bound: Bound
    link: str | None  # the busiest link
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
    if is_shipped and (gpus is None or type(gpus) is int):
        comm = _cached_first_gpus(system, gpus)
    else:  # a user's file may change between calls
        comm = first_gpus(system, gpus)
    return predict(comm, op, nbytes, algorithm, protocol)


def first_gpus(system: object, gpus: object) -> Communicator:
    """Returns a communicator of the system's first `gpus` GPUs, or of all of them for None."""
    model = find_system(system)
    return Communicator(model, tuple(range(gpu_count(gpus, model))))


_cached_first_gpus = lru_cache(maxsize=32)(first_gpus)


def select_algorithm(
    comm: Communicator, op: Op, nbytes: int, algorithm: str | None, protocol: str | None
) -> Choice:
    """Makes NCCL's choice among the candidates that the user's `algorithm` and `protocol` allow."""
    if algorithm is not None:
        algorithm = parse_name("algorithm", algorithm, ("ring", "tree", "nvls", "direct"))
    if protocol is not None:
        protocol = parse_name("protocol", protocol, get_args(Protocol))
    usable = [(name, it) for name in comm.algorithms(op) for it in protocols(comm, op, name)]
    allowed = [(a, p) for a, p in usable if algorithm in (None, a) and protocol in (None, p)]
    if not allowed and len(comm.gpus) > 1:
        raise Unsupported(
            f"There is no {op} by {' with '.join(filter(None, (algorithm, protocol)))} on "
            f"{plural(len(comm.gpus), 'GPU')} of {comm.system.name}. {_NCCL_RULES} "
            f"Choose from {', '.join(f'{name} with {it}' for name, it in usable)}."
        )
    return choose(comm, op, nbytes, allowed or usable)


def predict(
    comm: Communicator,
    op: str,
    nbytes: int,
    algorithm: str | None = None,
    protocol: str | None = None,
) -> Collective:
    kind: Op = parse_name("collective", op, get_args(Op))
    nbytes, n = size_in_bytes(nbytes, comm.system), len(comm.gpus)
    choice = select_algorithm(comm, kind, nbytes, algorithm, protocol)
    timing = time_collective(comm, kind, nbytes, choice)
    link, link_use = None, 0.0
    if traffic := timing.traffic:
        carried = nbytes * WIRE_BYTES_PER_BYTE[choice.protocol] * traffic.links[traffic.busiest]
        line_rate = comm.system.topology.specs[traffic.busiest.spec].bytes_per_second
        link, link_use = str(traffic.busiest), carried / line_rate / timing.seconds
    bus_factor = {"all-reduce": 2 * (n - 1) / n, "broadcast": 1}.get(kind, (n - 1) / n)
    return Collective(
        op=kind,
        nbytes=nbytes,
        gpus=n,
        seconds=timing.seconds,
        algorithm_bandwidth=nbytes / timing.seconds,
        bus_bandwidth=bus_factor * nbytes / timing.seconds,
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
