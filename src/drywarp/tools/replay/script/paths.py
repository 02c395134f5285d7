"""Gives each warp of some blocks a path, so that together they match the recorded counts."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.engine.native import SPAN
from drywarp.errors import Unsupported
from drywarp.isa.outline import Outline, Varies
from drywarp.tools.replay.script.graph import Node
from drywarp.tools.replay.script.nest import Item, Region
from drywarp.tools.replay.script.variation import Variation

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

MOST_INSTRUCTIONS = 60_000_000  # the limit on all paths together, with loops cut to one trip
_FEWEST_TRIPS = 3  # loops are cut no shorter, unless the paths are still far too long
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, with no period


class Paths(NamedTuple):
    """The steps of all warps. A step is a run of consecutive instructions."""

    steps: NDArray[Any]  # SPAN
    warps: Numbers  # the warp that takes each step, ascending, numbered over all blocks
    most_trips: float  # the trip count to which loops were cut; infinite if none was


class _Passes(NamedTuple):
    """Passes of warps through a region. Those of one block that run side by side are a group."""

    warp: Numbers  # in its block
    group: Numbers
    trip: Numbers  # of the innermost loop


class _Steps(NamedTuple):
    """The steps of some passes, in order."""

    owners: Numbers  # the pass that takes each step
    firsts: Numbers  # each step's first instruction


def make_paths(
    kernel: Region,
    outlines: dict[int, Outline],
    variation: Variation,
    blocks: int,
    warps: int,
    budget: float,
) -> Paths:
    """Makes a path for each warp, with loops cut short to stay within `budget` instructions."""
    most_trips = _trips_within(kernel, budget / (blocks * warps), _FEWEST_TRIPS)
    if length(kernel, most_trips) * blocks * warps > MOST_INSTRUCTIONS / 10:
        most_trips = _trips_within(kernel, budget / (blocks * warps), 1)
    if length(kernel, most_trips) * blocks * warps > MOST_INSTRUCTIONS:
        raise Unsupported("Even with its loops cut short, the kernel is too long to replay.")
    walker = _Walker(outlines, variation, most_trips)
    everyone = np.arange(blocks * warps)
    owners, firsts = walker.walk(kernel, _Passes(everyone % warps, everyone // warps, everyone * 0))
    steps = np.zeros(len(firsts), SPAN)
    steps["first"], steps["end"] = firsts, walker.ends[firsts]
    return Paths(steps, owners, most_trips)


def length(kernel: Region, most_trips: float = math.inf) -> float:
    """The instructions that an average warp executes, with loops cut to `most_trips`."""

    def of_item(item: Item) -> float:
        if item.body:
            return min(item.trips, most_trips) * of(item.body)
        return item.nodes[0].end - item.nodes[0].first

    @cache
    def of(region: Region) -> float:
        return sum(item.entries / region.passes * of_item(item) for item in region.items)

    return of(kernel)


def _trips_within(kernel: Region, instructions: float, fewest: int) -> float:
    if length(kernel) <= instructions:
        return math.inf
    low, high = fewest, max(fewest, math.ceil(instructions)) * 2
    while high > low * 1.05 + 1:
        middle = max(low + 1, int(math.sqrt(low * high)))
        low, high = (middle, high) if length(kernel, middle) <= instructions else (low, middle)
    return low


class _Walker:
    """Walks all warps through the regions at once, and picks those that run each item."""

    def __init__(
        self, outlines: dict[int, Outline], variation: Variation, most_trips: float
    ) -> None:
        self._variation, self._most_trips = variation, most_trips
        self.ends = np.zeros(len(variation.inputs), np.int64)  # where the step at each index ends
        self._is_barrier = np.zeros(len(variation.inputs), bool)
        self._is_barrier[[i for i, each in outlines.items() if each.role == "barrier"]] = True
        self._remainders: dict[tuple[Item, bool], float] = {}
        self._random = np.random.default_rng(0)

    def walk(self, region: Region, passes: _Passes) -> _Steps:
        count = len(passes.warp)
        latest = np.full(count, -1)  # the item that each pass ran last
        numbers = {item: number for number, item in enumerate(region.items)}
        ran: dict[Item, Mask] = {}
        owners, firsts = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for number, item in enumerate(region.items):
            # Tier 0 can go nowhere else, 1 is at a branch to here, 2 was at one, and 3 is the rest.
            tiers = np.full(count, 3)
            for before in (each for each in item.after if each in ran):
                has_choice = before.body or len(before.nodes[0].successors) > 1
                has_choice = has_choice or before.nodes[0].may_exit
                tiers[ran[before] & (tiers > 2)] = 2
                tiers[latest == numbers[before]] = bool(has_choice)
            deciders = [node for before in item.after for node in before.deciders or before.nodes]
            ran[item] = self._choose(item, deciders, item.entries / region.passes, passes, tiers)
            chosen = np.flatnonzero(ran[item])
            if not len(chosen):
                continue
            if not item.is_call:
                latest[chosen] = number
            if item.body:
                subset = _Passes(*(column[chosen] for column in passes))
                inner, steps = self._repeat(item, item.body, subset)
                chosen = chosen[inner]
            else:
                self.ends[item.nodes[0].first] = item.nodes[0].end
                steps = np.full(len(chosen), item.nodes[0].first)
            owners.append(chosen)
            firsts.append(steps)
        order = np.argsort(np.concatenate(owners), kind="stable")
        return _Steps(np.concatenate(owners)[order], np.concatenate(firsts)[order])

    def _repeat(self, item: Item, body: Region, entries: _Passes) -> _Steps:
        trips = self._trips(item, entries)
        entry = np.repeat(np.arange(len(trips)), trips)
        trip = np.arange(len(entry)) - np.repeat(np.cumsum(trips) - trips, trips)
        groups = np.unique(entries.group, return_inverse=True)[1]
        passes = _Passes(entries.warp[entry], groups[entry] * trips.max() + trip, trip)
        owners, steps = self.walk(body, passes)
        return _Steps(entry[owners], steps)

    def _trips(self, item: Item, entries: _Passes) -> Numbers:
        mean, count = min(item.trips, self._most_trips), len(entries.warp)
        if (spread := self._trip_spread(item)) > 0.05 and count > 1:
            beyond_first = self._random.gamma(spread**-2, size=count) + 1e-9
            ends = np.cumsum(1 + beyond_first * (mean - 1) / beyond_first.mean())
            return np.asarray(np.diff(ends.round(), prepend=0), np.int64)
        whole, part = divmod(mean + 1e-9, 1)
        tiers = np.zeros(count, np.int64)
        return int(whole) + self._choose(item, item.deciders, part, entries, tiers, is_trip=True)

    def _trip_spread(self, loop: Item) -> float:
        """How much the trips vary from warp to warp, over their mean, where data decides them.

        A warp stays for its slowest lane. The fewer lanes are active, the longer the tail of their
        trips: the power gives about the right spread for uniform, geometric and power-law trips.
        """
        if not self._varies(loop.deciders) & Varies.DATA or self._has_barrier(loop):
            return 0
        inside = set(loop.nodes)
        sources = (it for node in loop.nodes for it in node.predecessors if it not in inside)
        entering = max((source.lanes for source in sources), default=0)
        active = max(node.lanes for node in loop.nodes)
        return (1 - active / entering) ** 4 if entering > active else 0

    def _varies(self, deciders: list[Node]) -> int:
        varies = 0
        for node in deciders:
            if len(node.successors) + node.may_exit > 1:
                varies |= self._variation.inputs[node.end - 1]
        return varies

    def _choose(
        self,
        item: Item,
        deciders: list[Node],
        share: float,
        passes: _Passes,
        tiers: Numbers,
        is_trip: bool = False,
    ) -> Mask:
        """Picks that share of the passes, the lowest tiers first."""
        count = len(tiers)
        due = share * count + self._remainders.get((item, is_trip), 0)
        if share > 1 - 1e-9 or due < 0.5:
            chosen = np.full(count, due >= 0.5 or share > 1 - 1e-9)
        elif abs((tiers <= 1).sum() - due) < 1:
            chosen = tiers <= 1
        else:
            varies = self._varies(deciders)
            if self._has_barrier(item) and (is_trip or varies & (Varies.DATA | Varies.BLOCK)):
                varies = 0
            chosen = self._lowest(due, varies if deciders else Varies.DATA, passes, tiers)
        if share <= 1 - 1e-9:
            self._remainders[item, is_trip] = due - chosen.sum()
        return chosen

    def _lowest(self, due: float, varies: int, passes: _Passes, tiers: Numbers) -> Mask:
        """Picks about `due` passes, by tier and then by what the branch depends on."""
        ranks = (passes.group + 1) * _GOLDEN % 1
        if varies & Varies.DATA:
            ranks = self._random.random(len(tiers))
        elif varies & Varies.THREAD and not varies & Varies.BLOCK:
            ranks += passes.warp  # so each warp keeps its role
            if varies & Varies.TRIP:  # or, as in a reduction, they halve on each trip, down to one
                trip = np.minimum(passes.trip, 30) / np.where(passes.warp > 0, 1, 32)
                ranks = np.log2(passes.warp + 1) + trip + ranks % 1 / 64
        elif varies & Varies.THREAD:
            ranks += passes.warp * 1e-9
        # The rarer way takes the lowest ranks, as `if (threadIdx.x < n)` takes the first warps.
        is_rare = 2 * (due - (tiers == 0).sum()) <= (tiers == 1).sum() + 1e-6
        keys = tiers * 1000 + (ranks if is_rare else -ranks)
        wanted = min(round(due), len(keys) - 1)
        last = np.partition(keys, wanted)[wanted]
        below, through = keys < last, keys <= last
        return np.asarray(through if through.sum() - due < due - below.sum() else below)

    def _has_barrier(self, item: Item) -> bool:
        return any(self._is_barrier[node.first : node.end].any() for node in item.nodes)
