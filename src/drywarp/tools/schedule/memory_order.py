"""Which earlier memory accesses each access must follow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from drywarp.isa.operation import Operation

_WHOLE_BLOCK = 500  # in a longer block, the accesses that are told apart at one time are limited
_WINDOW = 32


class Access(NamedTuple):
    position: int
    kind: str
    root: object  # accesses with the same root differ by known offsets
    places: frozenset[int]  # its bytes, from the root

    def differs(self, other: Access) -> bool:
        return self.root == other.root and self.places.isdisjoint(other.places)


def accesses(operations: Sequence[Operation]) -> Iterator[Access]:
    """Follows each register as an unknown value plus a constant."""
    values: dict[str | None, tuple[object, int]] = {}
    for position, operation in enumerate(operations):
        if memory := operation.memory:
            if memory.size:
                value, offset = values.get(memory.base, (memory.base, 0))
                first = offset + memory.offset
                places = frozenset(it % memory.modulus for it in range(first, first + memory.size))
                yield Access(position, memory.kind, (value, memory.symbol), places)
            else:
                yield Access(position, memory.kind, position, frozenset())
        for register in operation.writes:
            if operation.adds is None:
                values[register] = position, 0
            else:
                value, offset = values.get(operation.reads[0], (operation.reads[0], 0))
                values[register] = value, offset + operation.adds


def ordered_pairs(
    operations: Sequence[Operation], keep_order: bool
) -> Iterator[tuple[Access, Access]]:
    """Earlier and later accesses, from which the order of all that may overlap follows.

    Stores come in runs that share a root. Each run follows the one before, so an access need only
    follow the last two.
    """
    window = _WINDOW if len(operations) > _WHOLE_BLOCK else len(operations)
    previous: list[Access] = []
    run: list[Access] = []
    loads: list[Access] = []  # that not every store of the last run follows
    unfenced: list[Access] = []  # from the last fence on
    for access in accesses(operations):
        if access.kind == "fence" or keep_order:
            yield from ((earlier, access) for earlier in unfenced)
            unfenced = []
        elif unfenced and unfenced[0].kind == "fence":
            yield unfenced[0], access
        unfenced.append(access)
        if access.kind == "fence":
            continue
        if access.kind != "load" and run and (run[0].root != access.root or len(run) >= window):
            # A load that a store of the ended run follows is before all that follow the run.
            loads = [
                it for it in loads if all(it.position > s.position or it.differs(s) for s in run)
            ]
            previous, run = run, []
            yield from ((earlier, access) for earlier in previous)
        else:
            waits = [store for store in run if not store.differs(access)]
            if len(waits) < len(run) or not run:
                waits += previous
            yield from ((earlier, access) for earlier in waits)
        if access.kind != "load":
            yield from ((load, access) for load in loads if not load.differs(access))
            run = [store for store in run if not store.places <= access.places] + [access]
        elif len(loads) < window:
            loads.append(access)
        else:  # it stands for them all from here on
            yield from ((load, access) for load in loads)
            loads = [access._replace(root=access.position)]
