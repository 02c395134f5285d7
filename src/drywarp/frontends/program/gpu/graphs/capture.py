"""Stream capture, which turns what is put on some streams into a graph."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from drywarp.frontends.program.gpu.clock import Event, Stream
from drywarp.frontends.program.gpu.graphs.graph import PRIORITY, Edges, Graph, LentBuffer, Node
from drywarp.frontends.program.gpu.graphs.memory import Allocate
from drywarp.frontends.program.gpu.launches import KernelLaunch
from drywarp.frontends.program.gpu.operations import Operation, RecordEvent, WaitEvent
from drywarp.frontends.program.status import CudaError, Status, require

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Thread


class Mode(IntEnum):
    GLOBAL = 0
    THREAD_LOCAL = 1
    RELAXED = 2


class CapturedEvent(NamedTuple):
    """What an event stands for once it is recorded in a capture."""

    capture: Capture
    nodes: Edges


class Capture:
    def __init__(
        self, thread: Thread, origin: Stream, mode: Mode, graph: Graph | None, dependencies: Edges
    ) -> None:
        self.thread, self.origin, self.mode = thread, origin, mode
        self.graph, self._owns_graph = graph or Graph(), not graph
        self._memory = thread.context.graphs.memory
        self.id = next(thread.context.shared.capture_numbers)
        self.is_invalidated = self.is_over = False
        self.tails = {origin: dependencies}  # what each stream's next node will depend on
        self.buffers: dict[Stream, LentBuffer] = {}  # in which the program is shown those
        self._leaves: set[Node] = set()  # captured nodes that no captured node depends on
        origin.capture, self.graph.is_capturing = self, True
        thread.context.graphs.captures.append(self)

    def dependencies(self, stream: Stream) -> Edges:
        require(not self.is_invalidated, Status.STREAM_CAPTURE_INVALIDATED)
        return self.tails[stream]

    def add(self, stream: Stream, operation: Operation) -> None:
        dependencies = self.dependencies(stream)
        if isinstance(operation, RecordEvent) and not operation.is_external:
            operation.event.captured = CapturedEvent(self, dependencies)
        elif isinstance(operation, WaitEvent) and not operation.is_external:
            self._wait(stream, operation.event)
        else:
            node = self._append(stream, self.graph.add(operation, dependencies))
            if isinstance(operation, KernelLaunch):
                node.attributes[PRIORITY] = stream.priority.to_bytes(4, "little", signed=True)

    def allocate(self, stream: Stream, size: int) -> int:
        """Adds an allocation node, and returns its address."""
        node = self._memory.add_allocation_node(self.graph, self.dependencies(stream), size)
        assert isinstance(node.operation, Allocate)
        self._append(stream, node)
        return node.operation.reservation.address

    def free(self, stream: Stream, address: int) -> None:
        node = self._memory.add_free_node(self.graph, self.dependencies(stream), address)
        self._append(stream, node)

    def _append(self, stream: Stream, node: Node) -> Node:
        """Makes a node, which depends on the stream's work so far, its latest work."""
        self.set_dependencies(stream, {node: 0})
        self._leaves.add(node)
        return node

    def set_dependencies(self, stream: Stream, dependencies: Edges) -> None:
        self._leaves -= self.tails[stream].keys() - dependencies.keys()
        self.tails[stream] = dependencies

    def fail(self, status: Status, reason: str) -> NoReturn:
        self.is_invalidated = True
        raise CudaError(status, f"{reason} That invalidates the capture.")

    def end(self, thread: Thread) -> Graph:
        """The capture is over even if this raises."""
        if not self.is_invalidated and self._leaves <= self.tails[self.origin].keys():
            self._close(thread)
            return self.graph
        self.abandon(thread)
        require(not self.is_invalidated, Status.STREAM_CAPTURE_INVALIDATED)
        reason = "The stream that began the capture has not waited for all the captured work."
        raise CudaError(Status.STREAM_CAPTURE_UNJOINED, reason)

    def abandon(self, thread: Thread) -> None:
        self._close(thread)
        if self._owns_graph:
            self.graph.destroy(thread)

    def _close(self, thread: Thread) -> None:
        self.is_over, self.graph.is_capturing = True, False
        thread.context.graphs.captures.remove(self)
        for stream in self.tails:
            stream.capture = None
        for buffer in self.buffers.values():
            buffer.free(thread)

    def _wait(self, stream: Stream, event: Event) -> None:
        if not event.captured:
            if event.time is not None:
                reason = "A capturing stream waits for an event from outside the capture."
                self.fail(Status.STREAM_CAPTURE_ISOLATION, reason)
        elif event.captured.capture is self:
            self.tails[stream] = self.tails[stream] | event.captured.nodes
        else:
            event.captured.capture.is_invalidated = True
            self.fail(Status.STREAM_CAPTURE_MERGE, "The event belongs to another capture.")


def join_capture(thread: Thread, stream: Stream, event: Event) -> None:
    """A stream that waits for a captured event becomes part of that capture."""
    if not event.captured:
        return
    capture = event.captured.capture
    if capture.is_over:
        raise CudaError(Status.INVALID_VALUE, "The event was recorded in a capture that has ended.")
    if stream is thread.context.default_stream:
        capture.fail(Status.STREAM_CAPTURE_IMPLICIT, "The legacy stream cannot join a capture.")
    if not stream.capture:
        stream.capture, capture.tails[stream] = capture, {}


def uncaptured(event: Event) -> Event:
    """The host can neither wait for nor time an event that only stands for nodes of a graph."""
    if event.captured:
        reason = "The event was last recorded in a capture, without cudaEventRecordExternal."
        if not event.captured.capture.is_over:
            event.captured.capture.fail(Status.CAPTURED_EVENT, reason)
        raise CudaError(Status.INVALID_VALUE, reason)
    return event
