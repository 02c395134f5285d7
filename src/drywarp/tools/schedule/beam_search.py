"""Beam search over partial orders. It is exact if the beam never overflows."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.pipeline import State


class _Prefix(NamedTuple):
    """The start of an order, and the pipeline's state after it."""

    rank: tuple[int, int, int]  # a lower bound on the block's cycles, then two tie-breakers
    order: tuple[int, ...]
    done: int  # a bit for each instruction in `order`
    state: State
    ready: dict[int, int]  # first possible cycles of the roots and the successors of `order`
    left: tuple[int, ...]  # micro-ops still to issue, then cycles on each unit group


class BeamResult(NamedTuple):
    """The best order found. If the search was exhaustive, no order is faster."""

    order: list[int] | None  # None if none was found that takes fewer cycles than `to_beat`
    is_exhaustive: bool


def beam_search(
    graph: Graph, to_beat: int, beam_width: int, deadline: float = math.inf
) -> BeamResult:
    expander = _Expander(graph)
    beam, is_exhaustive = [expander.first], True
    for _ in range(len(graph)):
        distinct: dict[object, _Prefix] = {}
        for prefix in beam:
            if time.monotonic() > deadline:
                return BeamResult(None, False)
            for key, longer in expander.extended(prefix, to_beat):
                distinct.setdefault(key, longer)
        beam = sorted(distinct.values(), key=lambda prefix: prefix.rank)
        is_exhaustive &= len(beam) <= beam_width
        del beam[beam_width:]
        if not beam:
            return BeamResult(None, is_exhaustive)
    return BeamResult(list(beam[0].order), is_exhaustive)


class _Expander:
    """Extends a prefix by one instruction, and prunes by lower bounds."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._predecessor_masks = [sum(1 << it for it in edges) for edges in graph.predecessors]
        unit_demand, heights = graph.unit_demand, graph.heights
        self._demands = [
            (cost.micro_ops, *(demand.get(index, 0) for demand in unit_demand.values()))
            for index, cost in enumerate(graph.costs)
        ]
        # A unit group's tail is the fewest cycles that the block runs on after its last use.
        self._groups = [
            (group, min(heights[index] - cycles for index, cycles in demand.items()))
            for group, demand in unit_demand.items()
        ]
        width = graph.pipeline.width
        self._tail = min(
            height - -(-cost.micro_ops // width)
            for height, cost in zip(heights, graph.costs, strict=True)
        )
        roots = {index: 1 for index, edges in enumerate(graph.predecessors) if not edges}
        left = tuple(map(sum, zip(*self._demands, strict=True)))
        self.first = _Prefix((0, 0, 0), (), 0, graph.pipeline.start, roots, left)

    def extended(self, prefix: _Prefix, to_beat: int) -> Iterator[tuple[object, _Prefix]]:
        """Yields each extension, under a key that is shared by those that continue alike."""
        graph, heights = self._graph, self._graph.heights
        following = prefix.order[-1] + 1 if prefix.order else len(graph)
        in_bundle = following < len(graph) and graph.operations[following].bundled
        for index in [following] if in_bundle else prefix.ready:
            if self._predecessor_masks[index] & ~prefix.done:
                continue
            cycle = graph.pipeline.earliest(prefix.state, graph.costs[index], prefix.ready[index])
            state = graph.pipeline.issue(prefix.state, graph.costs[index], cycle)
            now = state.cycle + (state.used == graph.pipeline.width)
            ready = {it: at if at > now else now for it, at in prefix.ready.items() if it != index}
            for later, latency in graph.successors[index]:
                ready[later] = max(ready.get(later, now), cycle + latency)
            left = tuple(a - b for a, b in zip(prefix.left, self._demands[index], strict=True))
            ends = [at + heights[it] for it, at in ready.items()]
            bound = max(state.end, *ends, self._resource_end(state, left)) - 1
            if bound >= to_beat:
                continue
            done = prefix.done | 1 << index
            free = tuple(at if at > now else now for at in state.free)
            key = done, state._replace(free=free), frozenset(ready.items())
            progress = state.cycle * graph.pipeline.width + state.used
            rank = bound, progress, prefix.rank[2] + cycle * heights[index]
            yield key, _Prefix(rank, (*prefix.order, index), done, state, ready, left)

    def _resource_end(self, state: State, left: tuple[int, ...]) -> int:
        """A lower bound on `State.end`, from the issue slots and unit cycles still needed."""
        if not left[0]:
            return 0
        end = state.cycle + -(-(state.used + left[0]) // self._graph.pipeline.width) + self._tail
        for (group, tail), cycles in zip(self._groups, left[1:], strict=True):
            if cycles:
                first = max(state.cycle, min([state.free[unit] for unit in group]))
                first = state.cycle if state.movable else first
                end = max(end, first + -(-cycles // len(group)) + tail)
        return end
