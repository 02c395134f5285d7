"""The best issue cycles, by CP-SAT.

The model leaves out which unit of a group an instruction takes, and the order within a cycle. So
its optimum is a lower bound, which the order that follows from it nearly always meets.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor, wait
from itertools import combinations
from typing import Any, NamedTuple

from drywarp.errors import Error
from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.timeline import Timeline


class Solved(NamedTuple):
    issued: list[int] | None  # None if it found nothing better
    bound: int


def cp_model() -> Any:
    try:
        from ortools.sat.python import cp_model
    except ImportError:
        raise Error(
            'The optimal method needs OR-Tools. In drywarp\'s folder, run: pip install ".[optimal]"'
        ) from None
    return cp_model


def solve(graph: Graph, known: Timeline, seconds: float) -> Solved:
    cp = cp_model()
    model = cp.CpModel()
    cycles = model.new_int_var(graph.bound, known.cycles, "cycles")
    starts = [
        model.new_int_var(first, known.cycles + 1 - height, "")
        for first, height in zip(graph.earliest, graph.heights, strict=True)
    ]
    for index, start in enumerate(starts):
        model.add_hint(start, known.issued[index])
        model.add(start + graph.heights[index] <= cycles + 1)
        for later, latency in graph.after[index]:
            model.add(starts[later] >= start + latency)
    _add_resources(model, graph, starts)
    _add_order(model, cp, graph, starts, known.cycles)
    model.minimize(cycles)

    solver = cp.CpSolver()
    solver.parameters.max_time_in_seconds = seconds
    solver.parameters.num_workers = 1  # so that a result can be repeated
    status = _interruptibly(solver, model)
    if status not in (cp.OPTIMAL, cp.FEASIBLE):
        return Solved(None, graph.bound)
    is_better = solver.value(cycles) < known.cycles
    issued = [solver.value(start) for start in starts] if is_better else None
    return Solved(issued, max(graph.bound, round(solver.best_objective_bound)))


def _interruptibly(solver: Any, model: Any) -> Any:
    """Left to itself, CP-SAT takes Ctrl-C for the end of this one search."""
    solver.parameters.catch_sigint_signal = False
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(solver.solve, model)
        try:
            return search.result()
        finally:
            while not search.done():  # it may not have begun
                solver.stop_search()
                wait([search], timeout=0.05)


def _add_resources(model: Any, graph: Graph, starts: list[Any]) -> None:
    def share(capacity: int, spans: list[tuple[Any, int, int]]) -> None:
        intervals = [model.new_fixed_size_interval_var(at, size, "") for at, size, _ in spans]
        model.add_cumulative(intervals, [demand for *_, demand in spans], capacity)

    width, slots = graph.pipeline.width, []
    for start, cost in zip(starts, graph.costs, strict=True):
        whole, rest = divmod(cost.micro_ops, width)
        slots += [(start, whole, width)] * bool(whole) + [(start + whole, 1, rest)] * bool(rest)
    share(width, slots)
    for units in graph.loads:
        uses = (
            (at, use) for at, cost in zip(starts, graph.costs, strict=True) for use in cost.uses
        )
        share(len(units), [(at, size, 1) for at, (group, size) in uses if set(group) <= set(units)])


def _add_order(model: Any, cp: Any, graph: Graph, starts: list[Any], horizon: int) -> None:
    """For the pairs that the graph leaves in either order: write-back, and the parts of a line."""
    ancestors = [0] * len(graph)
    for index, before in enumerate(graph.before):
        for earlier in before:
            ancestors[index] |= ancestors[earlier] | 1 << earlier
    for pair in combinations(range(len(graph)), 2):
        if ancestors[pair[1]] >> pair[0] & 1:
            continue
        for one, other in (pair, pair[::-1]):
            gap = graph.costs[one].latency - graph.costs[other].latency
            if graph.pipeline.in_order and gap > 1:
                allowed = cp.Domain.from_intervals([[-horizon, 0], [gap, max(gap, horizon)]])
                model.add_linear_expression_in_domain(starts[other] - starts[one], allowed)
            if graph.operations[one].joined and other != one - 1:
                is_before = model.new_bool_var("")
                model.add(starts[other] <= starts[one - 1]).only_enforce_if(is_before)
                model.add(starts[other] >= starts[one]).only_enforce_if(~is_before)
