"""Times an order: when each instruction issues, and what it waited for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.pipeline import State


class Timeline(NamedTuple):
    """An order of a block's operations, and its timing."""

    order: Sequence[int]
    issued: list[int]  # each operation's issue cycle, indexed in the original order
    cycles: int


class Stall(NamedTuple):
    """Why an instruction issued `cycles` later than the one before it."""

    cycles: int
    reason: Literal["width", "unit", "dependence", "write-back"]
    on: str = ""  # a unit, a register or "memory"
    kind: str = ""  # the kind of dependence, if it is one
    cause: int | None = None  # the instruction that it waited for


class Candidate(NamedTuple):
    """An entry of the ready list."""

    position: int
    cycle: int  # the first in which it could issue
    height: int


def _states_before(graph: Graph, timed: Timeline) -> Iterator[State]:
    """Yields the pipeline's state before each instruction of the order."""
    state = graph.pipeline.start
    for index in timed.order:
        yield state
        state = graph.pipeline.issue(state, graph.costs[index], timed.issued[index])


def _earliest(graph: Graph, state: State, issued: list[int], index: int) -> int:
    operands = [issued[it] + edge.latency for it, edge in graph.predecessors[index].items()]
    return graph.pipeline.earliest(state, graph.costs[index], max(operands, default=1))


def timeline(graph: Graph, order: Sequence[int]) -> Timeline:
    issued, state = [0] * len(graph), graph.pipeline.start
    for index in order:
        issued[index] = _earliest(graph, state, issued, index)
        state = graph.pipeline.issue(state, graph.costs[index], issued[index])
    return Timeline(order, issued, state.end - 1)


def stalls(graph: Graph, order: Sequence[int]) -> dict[int, Stall]:
    """Names the hazard that clears last. Ties go to a dependence, then width, then write-back."""
    pipeline, timed, found = graph.pipeline, timeline(graph, order), {}
    last_users: dict[str, int] = {}
    previous, previous_cycle = None, 1
    for index, state in zip(order, _states_before(graph, timed), strict=True):
        cost, cycle, edges = graph.costs[index], timed.issued[index], graph.predecessors[index]
        waited = cycle - previous_cycle
        late = [it for it, edge in edges.items() if timed.issued[it] + edge.latency == cycle]
        if not waited:
            pass
        elif late:
            edge = edges[late[0]]
            found[index] = Stall(waited, "dependence", edge.on, edge.kind, late[0])
        elif pipeline.slot_cycle(state, cost) == cycle:
            found[index] = Stall(waited, "width")
        elif pipeline.write_back_cycle(state, cost) == cycle:
            found[index] = Stall(waited, "write-back", cause=previous)
        else:
            groups = (group for group, _ in cost.uses)
            group = max(groups, key=lambda group: min(state.free[unit] for unit in group))
            unit = pipeline.units[min(group, key=state.free.__getitem__)]
            found[index] = Stall(waited, "unit", unit, cause=last_users.get(unit))
        last_users |= {pipeline.units[group[0]]: index for group, _ in cost.uses if len(group) == 1}
        previous, previous_cycle = index, cycle
    return found


def ready_lists(graph: Graph, timed: Timeline) -> Iterator[list[Candidate]]:
    """Yields, for each step, the instructions whose predecessors have all issued."""
    blockers = [len(edges) for edges in graph.predecessors]
    ready = {index for index, count in enumerate(blockers) if not count}
    for index, state in zip(timed.order, _states_before(graph, timed), strict=True):
        yield [
            Candidate(it, _earliest(graph, state, timed.issued, it), graph.heights[it])
            for it in sorted(ready)
        ]
        ready.remove(index)
        for later, _ in graph.successors[index]:
            blockers[later] -= 1
            if not blockers[later]:
                ready.add(later)
