"""Finds optimal issue cycles with OR-Tools' CP-SAT solver.

The model leaves out which unit of a group an instruction takes, and the order within a cycle. Its
optimum is therefore a lower bound, which the order derived from it nearly always meets.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor, wait
from itertools import combinations
from typing import Any, NamedTuple

from drywarp.errors import Error
from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.timeline import Timeline


class Solution(NamedTuple):
    """Each instruction's issue cycle, and the lower bound that the solver proved."""

    issued: list[int] | None  # None if the solver did not beat the known order
    bound: int


def import_cp_model() -> Any:
    try:
        from ortools.sat.python import cp_model
    except ImportError:
        raise Error(
            'The optimal method needs OR-Tools. In drywarp\'s folder, run: pip install ".[optimal]"'
        ) from None
    return cp_model


def solve(graph: Graph, known: Timeline, seconds: float) -> Solution:
    cp = import_cp_model()
    model = cp.CpModel()
    cycles = model.new_int_var(graph.bound, known.cycles, "cycles")
    starts = [
        model.new_int_var(first, known.cycles + 1 - height, "")
        for first, height in zip(graph.earliest, graph.heights, strict=True)
    ]
    for index, start in enumerate(starts):
        model.add_hint(start, known.issued[index])
        model.add(start + graph.heights[index] <= cycles + 1)
        for later, latency in graph.successors[index]:
            model.add(starts[later] >= start + latency)
    _add_resources(model, graph, starts)
    _add_order(model, cp, graph, starts, known.cycles)
    model.minimize(cycles)

    solver = cp.CpSolver()
    solver.parameters.max_time_in_seconds = seconds
    solver.parameters.num_workers = 1  # so that a result can be repeated
    status = _solve_interruptibly(solver, model)
    if status not in (cp.OPTIMAL, cp.FEASIBLE):
        return Solution(None, graph.bound)
    is_better = solver.value(cycles) < known.cycles
    issued = [solver.value(start) for start in starts] if is_better else None
    return Solution(issued, max(graph.bound, round(solver.best_objective_bound)))


def _solve_interruptibly(solver: Any, model: Any) -> Any:
    """Solves in a thread, since CP-SAT would catch Ctrl-C and end only the current search."""
    solver.parameters.catch_sigint_signal = False
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(solver.solve, model)
        try:
            return search.result()
        finally:
            while not search.done():  # a stop is lost if the search has not begun yet
                solver.stop_search()
                wait([search], timeout=0.05)


def _add_resources(model: Any, graph: Graph, starts: list[Any]) -> None:
    def limit(capacity: int, spans: list[tuple[Any, int, int]]) -> None:
        intervals = [model.new_fixed_size_interval_var(at, size, "") for at, size, _ in spans]
        model.add_cumulative(intervals, [demand for *_, demand in spans], capacity)

    width, slots = graph.pipeline.width, []
    for start, cost in zip(starts, graph.costs, strict=True):
        whole, rest = divmod(cost.micro_ops, width)
        if whole:
            slots.append((start, whole, width))
        if rest:
            slots.append((start + whole, 1, rest))
    limit(width, slots)
    for units in graph.unit_demand:
        uses = (
            (at, use) for at, cost in zip(starts, graph.costs, strict=True) for use in cost.uses
        )
        limit(len(units), [(at, size, 1) for at, (group, size) in uses if set(group) <= set(units)])


def _add_order(model: Any, cp: Any, graph: Graph, starts: list[Any], horizon: int) -> None:
    """Adds in-order write-back and bundling, for pairs that the graph leaves unordered."""
    ancestors = [0] * len(graph)
    for index, edges in enumerate(graph.predecessors):
        for earlier in edges:
            ancestors[index] |= ancestors[earlier] | 1 << earlier
    for pair in combinations(range(len(graph)), 2):
        if ancestors[pair[1]] >> pair[0] & 1:
            continue
        for one, other in (pair, pair[::-1]):
            gap = graph.costs[one].latency - graph.costs[other].latency
            if graph.pipeline.in_order and gap > 1:
                allowed = cp.Domain.from_intervals([[-horizon, 0], [gap, max(gap, horizon)]])
                model.add_linear_expression_in_domain(starts[other] - starts[one], allowed)
            if graph.operations[one].bundled and other != one - 1:
                is_before = model.new_bool_var("")
                model.add(starts[other] <= starts[one - 1]).only_enforce_if(is_before)
                model.add(starts[other] >= starts[one]).only_enforce_if(~is_before)
