"""Greedy list scheduling, by earliest issue cycle and by critical-path height."""

from __future__ import annotations

from heapq import heappop, heappush

from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.pipeline import Cost


def list_order(graph: Graph, height_weight: int) -> list[int]:
    """Orders the block by taking the least `issue cycle - height_weight * height` at each step.

    Instructions of equal cost meet the same hazards, so only the highest of each cost is tried.
    """
    pipeline, costs, count = graph.pipeline, graph.costs, len(graph)
    heights = graph.heights
    blockers, ready = [len(edges) for edges in graph.predecessors], [1] * count
    # Each cost has two heaps: those waiting for operands, by cycle, and the rest, by height.
    queues: dict[Cost, tuple[list[tuple[int, int, int]], list[tuple[int, int]]]] = {}

    def release(index: int) -> None:
        if not graph.operations[index].bundled:
            pending, _ = queues.setdefault(costs[index], ([], []))
            heappush(pending, (ready[index], -heights[index], index))

    def choose() -> int:
        best = None
        for cost, (pending, available) in queues.items():
            cycle = pipeline.earliest(state, cost, 1 if available else pending[0][0])
            while pending and pending[0][0] <= cycle:
                heappush(available, heappop(pending)[1:])
            minus_height, index = available[0]
            key = max(cycle, ready[index]) + minus_height * height_weight, minus_height, index
            if best is None or key < best:
                best = key
        assert best is not None  # the graph is acyclic
        index = best[2]
        pending, available = queues[costs[index]]
        heappop(available)
        if not pending and not available:
            del queues[costs[index]]
        return index

    for index in range(count):
        if not blockers[index]:
            release(index)
    order: list[int] = []
    state, index = pipeline.start, -1
    while len(order) < count:
        in_bundle = order and index + 1 < count and graph.operations[index + 1].bundled
        index = index + 1 if in_bundle else choose()
        cycle = pipeline.earliest(state, costs[index], ready[index])
        state = pipeline.issue(state, costs[index], cycle)
        order.append(index)
        for later, latency in graph.successors[index]:
            ready[later] = max(ready[later], cycle + latency)
            blockers[later] -= 1
            if not blockers[later]:
                release(later)
    return order
