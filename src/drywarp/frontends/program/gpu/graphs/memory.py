"""The memory that graphs allocate. Its address is fixed when the node is made.

An address stays mapped for as long as a graph refers to it, but counts against the GPU's memory
only from the launch that allocates it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from drywarp.device.memory import MAX_ALLOCATION_BYTES, Allocation
from drywarp.frontends.program.gpu.clock import Stream
from drywarp.frontends.program.gpu.graphs.graph import (
    Counted,
    Edges,
    Graph,
    GraphOperation,
    Node,
    NodeType,
)
from drywarp.frontends.program.status import Status, require

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Context, Thread


class Reservation(Counted):
    """The addresses of one allocation node, or of several that follow one another."""

    def __init__(self, allocation: Allocation, owner: Graph) -> None:
        self.allocation, self.owner = allocation, owner
        self.address, self.size = allocation.address, allocation.data.nbytes
        self.free_node: Node | None = None  # in the owner, after its last allocation node
        self.is_freed_elsewhere = False  # another graph has a free node for it
        self.is_allocated = False

    def dispose(self, thread: Thread) -> None:
        del thread.context.graphs.memory.reservations[self.address]
        thread.context.device.memory.free(self.allocation)


class Allocate(GraphOperation):
    node_type = NodeType.MEM_ALLOC

    def __init__(self, reservation: Reservation) -> None:
        self.reservation = reservation

    def run(self, thread: Thread, stream: Stream) -> None:
        thread.context.graphs.memory.allocate(self.reservation)


class Free(GraphOperation):
    node_type = NodeType.MEM_FREE

    def __init__(self, reservation: Reservation) -> None:
        self.reservation = reservation

    def run(self, thread: Thread, stream: Stream) -> None:
        thread.context.graphs.memory.free(thread, self.reservation.address)


class GraphMemory:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.reservations: dict[int, Reservation] = {}  # by address
        self._made = self._allocated_bytes = 0
        self.footprint = 0  # the bytes that graphs keep from other uses until they are trimmed
        self.high_watermarks = {"used": 0, "reserved": 0}

    def add_allocation_node(self, graph: Graph, dependencies: Edges, size: int) -> Node:
        graph.check_edges(dependencies)
        require(size)
        require(
            size <= min(self._context.memory.capacity, MAX_ALLOCATION_BYTES), Status.OUT_OF_MEMORY
        )
        if not (reservation := _reusable(graph, dependencies, size)):
            self._made += 1
            name = f"graph allocation {self._made}"
            reservation = Reservation(self._context.device.memory.allocate(name, size), graph)
            self.reservations[reservation.address] = reservation
        reservation.free_node = None
        graph.references.retain(reservation)
        return graph.add(Allocate(reservation), dependencies)

    def add_free_node(self, graph: Graph, dependencies: Edges, address: int) -> Node:
        require(address in self.reservations)
        reservation = self.reservations[address]
        is_owner = reservation.owner is graph
        is_freed = (
            reservation.is_freed_elsewhere if is_owner else reservation in graph.references.counts
        )
        require(not reservation.free_node and not is_freed)
        node = graph.add(Free(reservation), dependencies)
        graph.references.retain(reservation)
        if is_owner:
            reservation.free_node = node
        else:
            reservation.is_freed_elsewhere = True
        return node

    def allocate(self, reservation: Reservation) -> None:
        self._resize(max(self.footprint, self._allocated_bytes + reservation.size))
        self._allocated_bytes += reservation.size
        reservation.is_allocated = True
        reservation.references += 1

    def free(self, thread: Thread, address: int) -> bool:
        """Returns False if the address is no graph's."""
        if not (reservation := self.reservations.get(address)):
            return False
        require(reservation.is_allocated)
        self._allocated_bytes -= reservation.size
        reservation.is_allocated = False
        reservation.release(thread)
        return True

    def trim(self) -> None:
        self._resize(self._allocated_bytes)

    def _resize(self, footprint: int) -> None:
        memory, growth = self._context.memory, footprint - self.footprint
        require(growth <= max(memory.capacity - memory.used, 0), Status.OUT_OF_MEMORY)
        memory.used += growth
        self.footprint = footprint
        for name, high in self.high_watermarks.items():
            self.high_watermarks[name] = max(high, footprint)


def _reusable(graph: Graph, dependencies: Edges, size: int) -> Reservation | None:
    """One of the same size that the graph has freed before these nodes end."""
    freed = {
        it.free_node: it
        for it in graph.references.counts
        if isinstance(it, Reservation) and it.size == size and it.free_node
    }
    earlier = (it for node in dependencies for it in node.ancestry()) if freed else ()
    return next((freed[it] for it in earlier if it in freed), None)
