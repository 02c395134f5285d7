"""When each instruction of an order issues, and why no sooner."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.pipeline import State


class Timeline(NamedTuple):
    order: Sequence[int]
    issued: list[int]  # by place in the block as written
    cycles: int


class Stall(NamedTuple):
    """`cycles` are those since the instruction before. `cause` is the one that it waited for."""

    cycles: int
    reason: Literal["width", "unit", "dependence", "write-back"]
    on: str = ""  # a unit, a register or "memory"
    kind: str = ""  # of a dependence
    cause: int | None = None


class Candidate(NamedTuple):
    position: int
    cycle: int  # in which it could issue
    height: int


def _steps(graph: Graph, order: Sequence[int]) -> Iterator[tuple[int, int, State, list[int]]]:
    """Each instruction with its cycle, the state before it, and the cycles so far."""
    pipeline, issued = graph.pipeline, [0] * len(graph)
    state = pipeline.start
    for index in order:
        cycle, following = pipeline.issue(state, graph.costs[index], _ready(graph, issued, index))
        yield index, cycle, state, issued
        issued[index], state = cycle, following


def _ready(graph: Graph, issued: list[int], index: int) -> int:
    return max([issued[it] + edge.latency for it, edge in graph.before[index].items()], default=1)


def timeline(graph: Graph, order: Sequence[int]) -> Timeline:
    issued = [0] * len(graph)
    for index, cycle, _, _ in _steps(graph, order):
        issued[index] = cycle
    end = max(cycle + cost.latency for cycle, cost in zip(issued, graph.costs, strict=True))
    return Timeline(order, issued, end - 1)


def stalls(graph: Graph, order: Sequence[int]) -> dict[int, Stall]:
    """The reason is the one that ends last: of equals, a dependence, and then the width."""
    pipeline, found = graph.pipeline, {}
    last_done = None
    takers: dict[str, int] = {}
    previous = 1
    for index, cycle, state, issued in _steps(graph, order):
        cost, waited = graph.costs[index], cycle - previous
        late = [
            it for it, edge in graph.before[index].items() if issued[it] + edge.latency == cycle
        ]
        if not waited:
            pass
        elif late:
            edge = graph.before[index][late[0]]
            found[index] = Stall(waited, "dependence", edge.on, edge.kind, late[0])
        elif pipeline.slot_cycle(state, cost) == cycle:
            found[index] = Stall(waited, "width")
        elif pipeline.write_back_cycle(state, cost) == cycle:
            found[index] = Stall(waited, "write-back", cause=last_done)
        else:
            groups = (group for group, _ in cost.uses)
            group = max(groups, key=lambda group: min(state.free[unit] for unit in group))
            unit = pipeline.units[min(group, key=state.free.__getitem__)]
            found[index] = Stall(waited, "unit", unit, cause=takers.get(unit))
        takers |= {pipeline.units[group[0]]: index for group, _ in cost.uses if len(group) == 1}
        last_done, previous = index, cycle
    return found


def ready_lists(graph: Graph, order: Sequence[int]) -> Iterator[list[Candidate]]:
    """At each step, the instructions all of whose predecessors have issued."""
    waiting = [len(before) for before in graph.before]
    ready = {index for index, count in enumerate(waiting) if not count}
    for index, _, state, issued in _steps(graph, order):
        yield [
            Candidate(
                it,
                graph.pipeline.earliest(state, graph.costs[it], _ready(graph, issued, it)),
                graph.heights[it],
            )
            for it in sorted(ready)
        ]
        ready.remove(index)
        for later, _ in graph.after[index]:
            waiting[later] -= 1
            if not waiting[later]:
                ready.add(later)
