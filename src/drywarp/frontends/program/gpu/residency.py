"""A summary of what L2 holds, by allocation, to tell when a launch finds it as before."""

from __future__ import annotations

from typing import NamedTuple

from drywarp.machine.schema import Machine

_MOST_REPEATED = 4096


class _Touch(NamedTuple):
    by: int  # the hash of a launch or a copy
    bytes: int


class Residency:
    def __init__(self, machine: Machine) -> None:
        self._room = machine.l2.bytes // (2 * machine.l2.partitions)  # in which nothing is evicted
        self._reach = 2 * machine.l2.bytes  # after which nothing is left
        self._touches: dict[int, _Touch] = {}  # by address, the latest last
        self._resident: set[object] = set()  # launches and copies whose data is all still there

    def clear(self) -> None:
        self._touches.clear()
        self._resident.clear()

    def repeats(self, key: object) -> bool:
        """Whether doing this again would leave L2 as it is."""
        return key in self._resident

    def fills_l2(self, touched: dict[int, int]) -> bool:
        """Whether a launch leaves nothing of what was there."""
        return sum(touched.values()) > self._reach

    def state(self, key: object, touched: dict[int, int]) -> object:
        """For each allocation that a launch uses: what used it last, and how much came after."""
        if self.repeats(key):
            return "resident"
        since, found = 0, []
        for address, touch in reversed(self._touches.items()):
            if address in touched:
                found.append((address, touch.by, since if since > self._room else 0))
            since += touch.bytes
        return tuple(found)

    def note(self, key: object, touched: dict[int, int]) -> None:
        if self.repeats(key):
            return
        for address, size in touched.items():
            before = self._touches.pop(address, _Touch(0, 0))
            # Another launch may have used another part of the allocation.
            is_same = before.by == hash(key) or size >= before.bytes
            self._touches[address] = _Touch(hash(key), size if is_same else before.bytes)
        total = 0
        for address in reversed(list(self._touches)):
            if total > self._reach and address not in touched:
                del self._touches[address]
            else:
                total += self._touches[address].bytes
        if total > self._room or len(self._resident) > _MOST_REPEATED:
            self._resident.clear()
        if sum(touched.values()) <= self._room:
            self._resident.add(key)
