"""Tries the schedulers on one block, and keeps the fastest order that they find."""

from __future__ import annotations

import time
from heapq import heappop, heappush

from drywarp.tools.schedule.beam_search import beam_search
from drywarp.tools.schedule.cp_sat import solve
from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.list_scheduler import list_order
from drywarp.tools.schedule.timeline import timeline

_MAX_BEAM_OPS, MAX_SOLVER_OPS = 200, 500  # longer blocks skip the beam search and CP-SAT
_BEAM_BUDGET, _MIN_BEAM, _MAX_BEAM = 600, 4, 48  # partial orders: in all steps, and in each
_WIDE_BEAM = 20_000


class Ordering:
    """A block's original order, the best one found so far, and a lower bound on its cycles."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.bound = graph, graph.bound
        self.best = self.written = timeline(graph, range(len(graph)))

    @property
    def proven(self) -> bool:
        return self.best.cycles <= self.bound

    def try_list_scheduling(self) -> None:
        """Tries two list schedules and then a beam search, until one meets the bound."""
        graph = self.graph
        for height_weight in (0, 1):
            if not self.proven:
                self._keep_if_faster(list_order(graph, height_weight))
        if not self.proven and len(graph) <= _MAX_BEAM_OPS:
            width = min(_MAX_BEAM, max(_MIN_BEAM, _BEAM_BUDGET // len(graph)))
            self._keep_if_faster(*beam_search(graph, self.best.cycles, width))

    def try_solver(self, seconds: float) -> None:
        """Tries CP-SAT, and then a wide beam search if that leaves the order unproven."""
        deadline = time.monotonic() + seconds
        if seconds <= 0:
            return
        issued, self.bound = solve(self.graph, self.best, seconds)
        if issued:
            self._keep_if_faster(_order_from_cycles(self.graph, issued))
        if not self.proven:
            self._keep_if_faster(*beam_search(self.graph, self.best.cycles, _WIDE_BEAM, deadline))

    def _keep_if_faster(self, order: list[int] | None, is_optimal: bool = False) -> None:
        if order and (timed := timeline(self.graph, order)).cycles < self.best.cycles:
            self.best = timed
        if is_optimal:
            self.bound = self.best.cycles


def _order_from_cycles(graph: Graph, issued: list[int]) -> list[int]:
    """Sorts topologically by cycle, and within a cycle by latency, with a bundle last."""
    continues = [operation.bundled for operation in graph.operations[1:]] + [False]
    keys = [(issued[n], continues[n], cost.latency, n) for n, cost in enumerate(graph.costs)]
    blockers = [len(edges) for edges in graph.predecessors]
    ready = sorted(key for key, count in zip(keys, blockers, strict=True) if not count)
    order: list[int] = []
    while len(order) < len(graph):
        order.append(order[-1] + 1 if order and continues[order[-1]] else heappop(ready)[-1])
        for later, _ in graph.successors[order[-1]]:
            blockers[later] -= 1
            if not blockers[later] and not graph.operations[later].bundled:
                heappush(ready, keys[later])
    return order
