"""Finds races between operations that no stream, event or wait puts in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.defects import Place
from drywarp.device.memory import DeviceMemory
from drywarp.frontends.program.gpu.clock import Work
from drywarp.frontends.program.gpu.memory import digest_of

Runs = NDArray[Any]  # of TOUCHED records


class Actor(NamedTuple):
    """An operation on a stream."""

    name: str
    stream: int
    bit: Work
    place: Callable[[int], Place | None]  # of one of its instructions


class Use(NamedTuple):
    """The bytes of one allocation that an operation uses in one way, in ascending runs."""

    actor: Actor
    runs: Runs
    writes: bool
    is_strong: bool


class Overlap(NamedTuple):
    earlier: Use
    later: Use
    address: int
    pcs: tuple[int, int]


@dataclass
class _Pending:
    uses: dict[object, Use] = field(default_factory=dict)
    work: Work = 0  # theirs, and that of some which later ones have replaced


class UnfinishedWork:
    """Keeps the uses of each allocation that the host has not waited for."""

    def __init__(self, memory: DeviceMemory) -> None:
        self._memory = memory
        self._by_allocation: dict[int, _Pending] = {}

    def add(self, uses: list[tuple[int, Use]], after: Work, done: Work) -> list[Overlap]:
        """Adds one operation, which comes `after` some work, and returns its races."""
        found, added = [], []
        for address, use in uses:
            pending = self._by_allocation.setdefault(address, _Pending())
            if pending.work & done:
                pending.uses = {
                    key: it for key, it in pending.uses.items() if not it.actor.bit & done
                }
                pending.work &= ~done
            for earlier in pending.uses.values() if pending.work & ~after else ():
                if not earlier.actor.bit & after and (overlap := _overlap(earlier, use)):
                    found.append(overlap)
            added.append((pending, use))
        for pending, use in added:
            actor = use.actor
            # Whatever races with the same use by earlier work of the stream races with this too.
            edges = (digest_of(use.runs[name].copy().view(np.uint8)) for name in ("begin", "end"))
            key: object = actor.name, actor.stream, use.writes, use.is_strong, *edges
            if key in pending.uses and not pending.uses[key].actor.bit & after:
                key = key, actor.bit.bit_length()
            pending.uses[key] = use
            pending.work |= actor.bit
        return found

    def uses_of(self, address: int, done: Work) -> list[Use]:
        """Those of the allocation that starts there."""
        pending = self._by_allocation.get(address)
        uses = pending.uses.values() if pending and pending.work & ~done else ()
        return [it for it in uses if not it.actor.bit & done]

    def forget(self, address: int) -> None:
        self._by_allocation.pop(address, None)

    def split(self, actor: Actor, touched: list[Runs]) -> Iterator[tuple[int, Use]]:
        """Divides ascending runs among their allocations, whose addresses it gives."""
        for runs in touched:
            while len(runs):
                count, allocation = 1, self._memory.at(int(runs["begin"][0]))
                if allocation:  # or it is the host's, or the kernel has freed it
                    end = allocation.address + allocation.data.nbytes
                    count = int(np.searchsorted(runs["begin"], np.uint64(end)))
                    way = bool(runs["writes"][0]), bool(runs["is_strong"][0])
                    if not allocation.is_drivers:
                        yield allocation.address, Use(actor, runs[:count], *way)
                runs = runs[count:]


def ways_of(touched: Runs) -> list[Runs]:
    """Separates a launch's runs into those of each way of using memory."""
    ways = touched["writes"] + 2 * touched["is_strong"]
    return np.split(touched, np.flatnonzero(np.diff(ways)) + 1)


def _overlap(earlier: Use, later: Use) -> Overlap | None:
    a, b = earlier.runs, later.runs
    if not (earlier.writes or later.writes) or (earlier.is_strong and later.is_strong):
        return None
    if a["end"][-1] <= b["begin"][0] or b["end"][-1] <= a["begin"][0]:
        return None
    nearest = np.minimum(np.searchsorted(a["end"], b["begin"], "right"), len(a) - 1)
    meeting = np.flatnonzero((a["begin"][nearest] < b["end"]) & (a["end"][nearest] > b["begin"]))
    if not len(meeting):
        return None
    one, other = a[nearest[meeting[0]]], b[meeting[0]]
    address = int(max(one["begin"], other["begin"]))
    return Overlap(earlier, later, address, (int(one["pc"]), int(other["pc"])))
