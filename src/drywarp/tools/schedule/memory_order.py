"""Alias analysis within a basic block: which earlier memory accesses each one must follow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from drywarp.isa.operation import Operation

# In a block of over `_MAX_EXACT` operations, only `_WINDOW` accesses at a time are told apart.
_MAX_EXACT, _WINDOW = 500, 32


class Access(NamedTuple):
    """A memory access whose address is a symbolic base plus known offsets."""

    position: int
    kind: str
    base: object  # only accesses with equal bases can be proven disjoint
    offsets: frozenset[int]  # the bytes that it touches

    def disjoint(self, other: Access) -> bool:
        return self.base == other.base and self.offsets.isdisjoint(other.offsets)


def _accesses(operations: Sequence[Operation]) -> Iterator[Access]:
    """Finds the accesses, tracking each register as an unknown value plus a constant."""
    values: dict[str | None, tuple[object, int]] = {}
    for position, operation in enumerate(operations):
        if memory := operation.memory:
            if memory.size:
                value, offset = values.get(memory.base, (memory.base, 0))
                first = offset + memory.offset
                offsets = frozenset(it % memory.modulus for it in range(first, first + memory.size))
                yield Access(position, memory.kind, (value, memory.symbol), offsets)
            else:
                yield Access(position, memory.kind, position, frozenset())
        for register in operation.writes:
            if operation.addend is None:
                values[register] = position, 0
            else:
                value, offset = values.get(operation.reads[0], (operation.reads[0], 0))
                values[register] = value, offset + operation.addend


def ordered_pairs(
    operations: Sequence[Operation], keep_order: bool
) -> Iterator[tuple[Access, Access]]:
    """Yields (earlier, later) pairs that order, transitively, all accesses that may conflict.

    Stores are grouped into runs that share a base. Each run follows the one before it, so an access
    need only follow the last two runs.
    """
    window = _WINDOW if len(operations) > _MAX_EXACT else len(operations)
    previous: list[Access] = []
    run: list[Access] = []
    loads: list[Access] = []  # those that a later store may still have to follow
    unfenced: list[Access] = []  # the last fence and the accesses since
    for access in _accesses(operations):
        if access.kind == "fence" or keep_order:
            yield from ((earlier, access) for earlier in unfenced)
            unfenced = []
        elif unfenced and unfenced[0].kind == "fence":
            yield unfenced[0], access
        unfenced.append(access)
        if access.kind == "fence":
            continue
        if access.kind != "load" and run and (run[0].base != access.base or len(run) >= window):
            # The run ends. A load that precedes one of its stores needs no more edges.
            for store in run:
                loads = [it for it in loads if it.position > store.position or it.disjoint(store)]
            previous, run = run, []
            yield from ((earlier, access) for earlier in previous)
        else:
            conflicts = [store for store in run if not store.disjoint(access)]
            if len(conflicts) < len(run) or not run:
                conflicts += previous
            yield from ((earlier, access) for earlier in conflicts)
        if access.kind != "load":
            yield from ((load, access) for load in loads if not load.disjoint(access))
            run = [store for store in run if not store.offsets <= access.offsets] + [access]
        elif len(loads) < window:
            loads.append(access)
        else:  # the window is full, so this load follows the others and stands in for them
            yield from ((load, access) for load in loads)
            loads = [access._replace(base=access.position)]
