"""List scheduling: of the ready instructions, the one that can go first, by its critical path."""

from __future__ import annotations

from heapq import heappop, heappush

from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.pipeline import Cost


def list_order(graph: Graph, patience: int) -> list[int]:
    """An instruction may keep the pipeline waiting `patience` cycles for each of its height.

    Instructions of one cost meet the same hazards, so only the best of each is tried.
    """
    pipeline, costs, count = graph.pipeline, graph.costs, len(graph)
    heights = graph.heights
    waiting, ready = [len(before) for before in graph.before], [1] * count
    # For each cost: those that still wait for results, by when; and the others, by height.
    queues: dict[Cost, tuple[list[tuple[int, int, int]], list[tuple[int, int]]]] = {}

    def release(index: int) -> None:
        if not graph.operations[index].joined:
            late, _ = queues.setdefault(costs[index], ([], []))
            heappush(late, (ready[index], -heights[index], index))

    def choose() -> int:
        best = None
        for cost, (late, due) in queues.items():
            cycle = pipeline.earliest(state, cost, 1 if due else late[0][0])
            while late and late[0][0] <= cycle:
                heappush(due, heappop(late)[1:])
            rank, index = due[0]
            key = max(cycle, ready[index]) + rank * patience, rank, index
            if best is None or key < best:
                best = key
        assert best is not None  # the graph has no cycle
        index = best[2]
        late, due = queues[costs[index]]
        heappop(due)
        if not late and not due:
            del queues[costs[index]]
        return index

    for index in range(count):
        if not waiting[index]:
            release(index)
    order: list[int] = []
    state, index = pipeline.start, -1
    while len(order) < count:
        is_forced = order and index + 1 < count and graph.operations[index + 1].joined
        index = index + 1 if is_forced else choose()
        cycle, state = pipeline.issue(state, costs[index], ready[index])
        order.append(index)
        for later, latency in graph.after[index]:
            ready[later] = max(ready[later], cycle + latency)
            waiting[later] -= 1
            if not waiting[later]:
                release(later)
    return order
