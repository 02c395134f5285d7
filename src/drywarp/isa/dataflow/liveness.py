"""The registers whose values are still needed, as bits, with the guards that they are needed under.

A compiler reuses a register for a value that is both made and used under one guard. What that
register held before is not needed, though the write may be skipped.

Where a program masks lanes itself, a write counts only for the enabled ones. What the others will
need is kept under the register that holds their mask, back to where they were disabled.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import NamedTuple

Guard = tuple[int, bool]  # a predicate's bit or 0, and whether it is negated


class Masks(NamedTuple):
    """A `MaskFlow`, with registers as their bits."""

    sources: dict[int, list[int]]
    enabled: int
    any_lanes: int
    narrows: bool
    reads_any_lane: bool


class Live(NamedTuple):
    """The registers that are needed at one point of the program."""

    all: int
    only_if: dict[Guard, int]  # those of them that are needed only where a guard holds
    disabled: Mapping[int, int] = {}  # what the lanes of a mask need once they are enabled

    def __or__(self, other: Live) -> Live:
        if self.disabled or other.disabled:
            keys = {*self.disabled, *other.disabled}
            disabled = {key: self.disabled.get(key, 0) | other.disabled.get(key, 0) for key in keys}
            return Live(self.all | other.all, {}, disabled)
        if not self.all or not other.all:
            return self if self.all else other
        both = self.all | other.all
        only_if = {
            guard: both & ~self._unless(guard) & ~other._unless(guard)
            for guard in (*self.only_if, *other.only_if)
        }
        return Live(both, _without(only_if, 0))

    def _unless(self, guard: Guard) -> int:
        return self.all & ~self.only_if.get(guard, 0)

    def before_masked(self, masks: Masks, vectors: int, written: int, used: int) -> Live:
        """What is needed ahead of an AMD instruction, where these are needed after it."""
        live = self.all & ~written | used
        if not masks.sources:
            return Live(live, {}, self.disabled)
        disabled = {key: bits for key, bits in self.disabled.items() if key not in masks.sources}
        for mask, sources in masks.sources.items():
            needed = self.all & vectors if mask & masks.enabled else self.disabled.get(mask, 0)
            for source in sources if needed else ():
                if source & masks.enabled:
                    live |= needed
                else:
                    disabled[source] = disabled.get(source, 0) | needed
        if masks.reads_any_lane and used & vectors:
            disabled[masks.any_lanes] = disabled.get(masks.any_lanes, 0) | used & vectors
        if masks.narrows:
            live = reduce(or_, self.disabled.values(), live)
        return Live(live, {}, disabled)

    def before(self, guard: Guard, written: int, used: int, needs_guard: bool) -> Live:
        """What is needed ahead of an instruction, where these are needed after it."""
        bit, negated = guard
        if not bit and negated:  # it never executes
            return Live(self.all | used, {})
        if not bit and not self.only_if:
            return Live(self.all & ~written | used, {}, self.disabled)
        only_if = {it: bits for it, bits in self.only_if.items() if not it[0] & written}
        if not bit:
            return Live(self.all & ~written | used, _without(only_if, used | written))
        opposite, kept = (bit, not negated), Live(self.all, only_if)
        executed, skipped = kept._unless(opposite) & ~written | used, kept._unless(guard)
        only_if = _without(only_if, used) | {
            guard: executed & ~skipped,
            opposite: skipped & ~executed,
        }
        return Live(executed | skipped | bit * needs_guard, _without(only_if, bit))


NONE = Live(0, {})


def _without(only_if: dict[Guard, int], bits: int) -> dict[Guard, int]:
    return {guard: left for guard, own in only_if.items() if (left := own & ~bits)}
