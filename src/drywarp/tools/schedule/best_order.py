"""The ways to order a block. An order replaces the one before only if it is faster."""

from __future__ import annotations

import time
from heapq import heappop, heappush

from drywarp.tools.schedule.beam_search import search
from drywarp.tools.schedule.cp_sat import solve
from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.list_scheduler import list_order
from drywarp.tools.schedule.timeline import timeline

MAX_SEARCHED, MAX_SOLVED = 200, 500  # instructions in a block
_EFFORT, _NARROWEST, _BROADEST = 600, 4, 48  # partial orders: for all steps, and for one
_EXHAUSTIVE = 20_000


class Ordering:
    """The best order known for a block, and the cycles that no order can beat."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.bound = graph, graph.bound
        self.best = self.written = timeline(graph, range(len(graph)))

    @property
    def proven(self) -> bool:
        return self.best.cycles <= self.bound

    def by_list(self) -> None:
        graph = self.graph
        for patience in (0, 1):
            if not self.proven:
                self._consider(list_order(graph, patience))
        if not self.proven and len(graph) <= MAX_SEARCHED:
            breadth = min(_BROADEST, max(_NARROWEST, _EFFORT // len(graph)))
            self._consider(*search(graph, self.best.cycles, breadth))

    def by_solver(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        if self.proven or len(self.graph) > MAX_SOLVED or seconds <= 0:
            return
        issued, self.bound = solve(self.graph, self.best, seconds)
        if issued:
            self._consider(_by_cycle(self.graph, issued))
        if not self.proven:
            self._consider(*search(self.graph, self.best.cycles, _EXHAUSTIVE, deadline))

    def _consider(self, order: list[int] | None, is_optimal: bool = False) -> None:
        if order and (timed := timeline(self.graph, order)).cycles < self.best.cycles:
            self.best = timed
        if is_optimal:
            self.bound = self.best.cycles


def _by_cycle(graph: Graph, issued: list[int]) -> list[int]:
    """Within a cycle, a line that goes on comes last, and the slower result later."""
    goes_on = [operation.joined for operation in graph.operations[1:]] + [False]
    keys = [(issued[n], goes_on[n], cost.latency, n) for n, cost in enumerate(graph.costs)]
    waiting = [len(before) for before in graph.before]
    ready = sorted(key for key, count in zip(keys, waiting, strict=True) if not count)
    order: list[int] = []
    while len(order) < len(graph):
        order.append(order[-1] + 1 if order and goes_on[order[-1]] else heappop(ready)[-1])
        for later, _ in graph.after[order[-1]]:
            waiting[later] -= 1
            if not waiting[later] and not graph.operations[later].joined:
                heappush(ready, keys[later])
    return order
