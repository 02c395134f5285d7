"""List scheduling that keeps several partial orders a step. With room for all, it is exact."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.pipeline import State


class _Partial(NamedTuple):
    rank: tuple[int, int, int]  # first, the cycles that it takes at least
    order: tuple[int, ...]
    done: int  # a bit for each instruction
    state: State
    ready: dict[int, int]  # instructions with a predecessor done, or none, to their first cycle
    left: tuple[int, ...]  # micro-ops, and then the cycles of each group of units


class Found(NamedTuple):
    order: list[int] | None  # None if nothing beats the cycles given
    is_exhaustive: bool


def search(graph: Graph, to_beat: int, breadth: int, deadline: float = math.inf) -> Found:
    steps = _Steps(graph)
    partials, is_exhaustive = [steps.first], True
    for _ in range(len(graph)):
        distinct: dict[object, _Partial] = {}
        for partial in partials:
            if time.monotonic() > deadline:
                return Found(None, False)
            for key, longer in steps.extended(partial, to_beat):
                distinct.setdefault(key, longer)
        partials = sorted(distinct.values(), key=lambda partial: partial.rank)
        is_exhaustive &= len(partials) <= breadth
        del partials[breadth:]
        if not partials:
            return Found(None, is_exhaustive)
    return Found(list(partials[0].order), is_exhaustive)


class _Steps:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._needs = [sum(1 << it for it in before) for before in graph.before]
        loads, heights = graph.loads, graph.heights
        self._demands = [
            (cost.micro_ops, *(load.get(index, 0) for load in loads.values()))
            for index, cost in enumerate(graph.costs)
        ]
        # Each group of units, with the least that the block goes on after its last use.
        self._groups = [
            (group, min(heights[index] - cycles for index, cycles in load.items()))
            for group, load in loads.items()
        ]
        width = graph.pipeline.width
        self._tail = min(
            height - -(-cost.micro_ops // width)
            for height, cost in zip(heights, graph.costs, strict=True)
        )
        roots = {index: 1 for index, needs in enumerate(self._needs) if not needs}
        left = tuple(map(sum, zip(*self._demands, strict=True)))
        self.first = _Partial((0, 0, 0), (), 0, graph.pipeline.start, roots, left)

    def extended(self, partial: _Partial, to_beat: int) -> Iterator[tuple[object, _Partial]]:
        """Each order that is one longer, with a key that is equal where their futures are."""
        graph, heights = self._graph, self._graph.heights
        following = partial.order[-1] + 1 if partial.order else len(graph)
        is_forced = following < len(graph) and graph.operations[following].joined
        for index in [following] if is_forced else partial.ready:
            if self._needs[index] & ~partial.done:
                continue
            cycle, state = graph.pipeline.issue(
                partial.state, graph.costs[index], partial.ready[index]
            )
            now = state.cycle + (state.used == graph.pipeline.width)
            ready = {it: at if at > now else now for it, at in partial.ready.items() if it != index}
            for later, latency in graph.after[index]:
                ready[later] = max(ready.get(later, now), cycle + latency)
            left = tuple(a - b for a, b in zip(partial.left, self._demands[index], strict=True))
            ends = [at + heights[it] for it, at in ready.items()]
            bound = max(state.end, *ends, self._resource_end(state, left)) - 1
            if bound >= to_beat:
                continue
            done = partial.done | 1 << index
            free = tuple(at if at > now else now for at in state.free)
            key = done, state._replace(free=free), frozenset(ready.items())
            progress = state.cycle * graph.pipeline.width + state.used
            rank = bound, progress, partial.rank[2] + cycle * heights[index]
            yield key, _Partial(rank, (*partial.order, index), done, state, ready, left)

    def _resource_end(self, state: State, left: tuple[int, ...]) -> int:
        if not left[0]:
            return 0
        end = state.cycle + -(-(state.used + left[0]) // self._graph.pipeline.width) + self._tail
        for (group, tail), cycles in zip(self._groups, left[1:], strict=True):
            if cycles:
                first = max(state.cycle, min([state.free[unit] for unit in group]))
                first = state.cycle if state.movable else first
                end = max(end, first + -(-cycles // len(group)) + tail)
        return end
