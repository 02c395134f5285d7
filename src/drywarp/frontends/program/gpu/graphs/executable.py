"""An executable graph: a snapshot of a graph, which is launched and can be updated."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from drywarp.errors import Unsupported
from drywarp.frontends.program.gpu.clock import Stream, Work
from drywarp.frontends.program.gpu.copies import Copy, Fill
from drywarp.frontends.program.gpu.graphs.conditional import Conditional, Kind
from drywarp.frontends.program.gpu.graphs.graph import (
    ChildGraph,
    Graph,
    GraphOperation,
    Node,
    NodeType,
    References,
    forget,
    type_of,
)
from drywarp.frontends.program.gpu.graphs.memory import Allocate, Free
from drywarp.frontends.program.gpu.launches import KernelLaunch
from drywarp.frontends.program.gpu.operations import Operation
from drywarp.frontends.program.status import CudaError, Status, require

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Context, Thread

AUTO_FREE_ON_LAUNCH = 1
MOST_ITERATIONS = 1 << 20  # of a while node in one launch
_NON_BLOCKING = 1
_NOT_IN_BODIES = (
    *(NodeType.HOST, NodeType.WAIT_EVENT, NodeType.EVENT_RECORD),
    *(NodeType.MEM_ALLOC, NodeType.MEM_FREE),
)


class CyclicGraph(CudaError):
    def __init__(self) -> None:
        super().__init__(Status.INVALID_VALUE, "The graph's dependencies form a cycle.")


@dataclass(eq=False)
class Step:
    """A node as it was instantiated."""

    node: Node
    operation: Operation
    dependencies: list[Step]
    is_enabled: bool = True
    end: float = 0.0  # in the current launch
    after: Work = 0  # and what has ended by then


class Schedule(GraphOperation):
    """A graph's nodes in an order that respects its edges, and otherwise as they were added."""

    node_type = NodeType.GRAPH

    def __init__(self, graph: Graph) -> None:
        self.steps: dict[Node, Step] = {}
        nodes = list(graph.nodes)
        places = {node: place for place, node in enumerate(nodes)}
        unmet = {node: len(node.dependencies) for node in nodes}
        ready = [place for node, place in places.items() if not unmet[node]]
        while ready:
            node = nodes[heapq.heappop(ready)]
            dependencies = [self.steps[it] for it in node.dependencies]
            self.steps[node] = Step(node, instantiated(node.operation), dependencies)
            for dependent in node.dependents:
                unmet[dependent] -= 1
                if not unmet[dependent]:
                    heapq.heappush(ready, places[dependent])
        if len(self.steps) < len(nodes):
            raise CyclicGraph
        self.exits = [self.steps[it] for it in nodes if not it.dependents]

    def all_steps(self) -> Iterator[Step]:
        """With those of its child graphs."""
        for step in self.steps.values():
            yield step
            if isinstance(step.operation, Schedule):
                yield from step.operation.all_steps()
            for body in step.operation.bodies if isinstance(step.operation, Branch) else ():
                yield from body.all_steps()

    def run(self, thread: Thread, stream: Stream) -> None:
        """Each node starts once its dependencies end, on a stream that is idle by then."""
        context = thread.context
        start, now = context.ready(stream), context.clock.host
        before, host_after = context.after(stream), context.host_after
        own = Stream(stream.number, _NON_BLOCKING)
        for step in self.steps.values():
            if context.fault:
                return
            step.end = max((it.end for it in step.dependencies), default=start)
            step.after = reduce(or_, (it.after for it in step.dependencies), before)
            if step.is_enabled:
                branch = own if own.ready <= step.end else _idle_stream(context, step.end, stream)
                branch.ready, branch.after = step.end, step.after
                step.operation.run(thread, branch)
                step.end, step.after = branch.ready, branch.after
                # The host waits for no node, not even a pageable copy.
                context.clock.host, context.host_after = now, host_after
            stream.ready = max(stream.ready, step.end)
            stream.after |= step.after


class Branch(GraphOperation):
    """A conditional node as it was instantiated."""

    node_type = NodeType.CONDITIONAL

    def __init__(self, node: Conditional) -> None:
        self.node, self.bodies = node, [*map(Schedule, node.graphs)]
        if any(
            type_of(it.operation) in _NOT_IN_BODIES
            for body in self.bodies
            for it in body.all_steps()
        ):
            reason = "A conditional node's body holds only kernels, copies, fills and graphs."
            raise CudaError(Status.INVALID_VALUE, reason)

    def run(self, thread: Thread, stream: Stream) -> None:
        for _ in range(MOST_ITERATIONS):
            if (index := self.node.chosen()) is None or thread.context.fault:
                return
            self.bodies[index].run(thread, stream)
            if self.node.kind != Kind.WHILE:
                return
        raise Unsupported(
            f"A graph's while node has run its body {MOST_ITERATIONS:,} times. "
            "Have a kernel clear its condition with cudaGraphSetConditional."
        )


def instantiated(operation: Operation) -> Operation:
    if isinstance(operation, Conditional):
        return Branch(operation)
    return Schedule(operation.graph) if isinstance(operation, ChildGraph) else operation


def _idle_stream(context: Context, time: float, taken: Stream) -> Stream:
    streams = context.graphs.branch_streams
    if not (found := next((it for it in streams if it.ready <= time and it is not taken), None)):
        streams.append(found := Stream(next(context.shared.stream_numbers), _NON_BLOCKING))
    return found


class UpdateResult(IntEnum):
    SUCCESS = 0
    ERROR = 1
    TOPOLOGY_CHANGED = 2
    NODE_TYPE_CHANGED = 3
    PARAMETERS_CHANGED = 5
    ATTRIBUTES_CHANGED = 8


class UpdateFailure(CudaError):
    def __init__(
        self, result: UpdateResult, node: Node | None = None, source: Node | None = None
    ) -> None:
        super().__init__(Status.GRAPH_EXEC_UPDATE_FAILURE)
        self.result, self.node, self.source = result, node, source


class Executable(Operation):
    def __init__(self, graph: Graph, flags: int) -> None:
        self._conditions = [it for each in graph.with_children() for it in each.conditions]
        if graph.executable:
            reason = "A graph with memory or conditional nodes has one executable graph at a time."
            raise CudaError(Status.NOT_SUPPORTED, reason)
        if not all(it.is_used for it in self._conditions):
            raise CudaError(Status.INVALID_VALUE, "A conditional handle has no conditional node.")
        self.flags, self._graph, self._schedule = flags, graph, Schedule(graph)
        self._steps = {it.node: it for it in self._schedule.all_steps()}
        self._memory_steps = [
            it for it in self._steps.values() if isinstance(it.operation, Allocate | Free)
        ]
        self._references = _references_of(graph)
        self._last_end, self._last_after = 0.0, 0
        if graph.has_memory_nodes or self._conditions:
            graph.executable = self

    def step(self, node: Node) -> Step:
        require(node in self._steps)
        return self._steps[node]

    def run(self, thread: Thread, stream: Stream) -> None:
        """A launch also waits for the one before it, on whichever stream that was."""
        self._prepare_memory(thread)
        for it in self._conditions:
            it.value = it.value if it.default is None else it.default
        stream.ready = max(stream.ready, self._last_end)
        stream.after |= self._last_after
        was_in_graph, thread.is_in_graph = thread.is_in_graph, True
        try:
            self._schedule.run(thread, stream)
        finally:
            thread.is_in_graph = was_in_graph
        self._last_end, self._last_after = stream.ready, stream.after

    def update(self, thread: Thread, graph: Graph) -> None:
        """Takes the parameters of a graph of the same shape. If that fails, nothing changes."""
        _apply(_paired(thread.context, self._schedule, Schedule(graph)))
        before, self._references = self._references, _references_of(graph)
        before.release_all(thread)

    def set_operation(self, thread: Thread, node: Node, operation: Operation) -> None:
        step = self.step(node)
        _apply(_changes(thread.context, step, Step(node, instantiated(operation), [])))
        for graph in operation.graph.with_children() if isinstance(operation, ChildGraph) else ():
            self._references.copy_from(graph.references)

    def destroy(self, thread: Thread) -> None:
        forget(thread, self)
        if self._graph.executable is self:
            self._graph.executable = None
        self._references.release_all(thread)

    def _prepare_memory(self, thread: Thread) -> None:
        """Refuses a launch, before any node runs, that would allocate or free something twice."""
        allocated: dict[int, bool] = {}  # by address, as the launch goes on
        for step in self._memory_steps:
            assert isinstance(step.operation, Allocate | Free)
            it, allocates = step.operation.reservation, isinstance(step.operation, Allocate)
            if allocates and it.is_allocated and self.flags & AUTO_FREE_ON_LAUNCH:
                thread.context.graphs.memory.free(thread, it.address)
            if allocated.get(it.address, it.is_allocated) == allocates:
                problem = "has not been freed since the last launch" if allocates else "is not live"
                name = it.allocation.labels[0].name.capitalize()
                raise CudaError(Status.INVALID_VALUE, f"{name} {problem}.")
            allocated[it.address] = allocates


def _references_of(graph: Graph) -> References:
    references = References()
    for it in graph.with_children():
        references.copy_from(it.references)
    return references


_Changes = list[tuple[Step, Operation]]


def _apply(changes: _Changes) -> None:
    for step, operation in changes:
        step.operation = operation


def _paired(context: Context, old: Schedule, new: Schedule) -> _Changes:
    """Pairs the exit nodes in their order, and from there the dependencies in theirs."""
    if len(old.steps) != len(new.steps):
        raise UpdateFailure(UpdateResult.TOPOLOGY_CHANGED)
    if len(old.exits) != len(new.exits):
        raise UpdateFailure(UpdateResult.TOPOLOGY_CHANGED, new.exits[-1].node)
    partners = dict(zip(new.exits, old.exits, strict=True))
    taken, waiting = set(old.exits), list(new.exits)
    while waiting:
        step = waiting.pop()
        if len(step.dependencies) != len(partners[step].dependencies):
            raise UpdateFailure(UpdateResult.TOPOLOGY_CHANGED, step.node)
        for source, partner in zip(step.dependencies, partners[step].dependencies, strict=True):
            if source not in partners and partner not in taken:
                partners[source] = partner
                taken.add(partner)
                waiting.append(source)
            if partners.get(source) is not partner:
                raise UpdateFailure(UpdateResult.TOPOLOGY_CHANGED, step.node, source.node)
    return [it for step, partner in partners.items() for it in _changes(context, partner, step)]


def _changes(context: Context, step: Step, wanted: Step) -> _Changes:
    old, new = step.operation, wanted.operation
    if type(old) is not type(new):
        raise UpdateFailure(UpdateResult.NODE_TYPE_CHANGED, wanted.node)
    if isinstance(old, Schedule) and isinstance(new, Schedule):
        return _paired(context, old, new)
    if isinstance(old, Branch) and isinstance(new, Branch):
        if old.node is not new.node:
            raise Unsupported(
                "drywarp cannot update a conditional node from another graph. Instantiate that."
            )
        pairs = zip(old.bodies, new.bodies, strict=True)
        return [it for before, after in pairs for it in _paired(context, before, after)]
    if _fixed_part(context, old) != _fixed_part(context, new):
        is_kernel = isinstance(old, KernelLaunch)
        result = UpdateResult.ATTRIBUTES_CHANGED if is_kernel else UpdateResult.PARAMETERS_CHANGED
        raise UpdateFailure(result, wanted.node)
    return [(step, new)]


def _fixed_part(context: Context, operation: Operation) -> object:
    """What an update may not change."""
    match operation:
        case KernelLaunch():
            return operation.is_cooperative
        case Copy():
            return [_is_on_device(context, it.address) for it in (operation.source, operation.to)]
        case Fill() if operation.extent.height > 1:
            return operation.extent, operation.to.pitch, len(operation.pattern)
    return None


def _is_on_device(context: Context, address: int) -> bool:
    """Memory that has been freed counts as the device's, since the program cannot read it."""
    if kind := context.memory.kind_at(address):
        return kind != "pinned"
    try:
        context.host.read(address, 1)
    except CudaError:
        return True
    return False
