"""What the graph calls share: their two names, and arrays of nodes and edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from drywarp.frontends.program.api.registry import F, serves
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.graphs.executable import Executable
from drywarp.frontends.program.gpu.graphs.graph import Edges, Graph, Node, NodeType, type_of
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import Status, require

_MOST_ENTRIES = 1 << 24  # of an array that a query fills


def serves_both(*names: str) -> Callable[[F], F]:
    """For calls whose names differ only in starting with "cuda" or "cu"."""
    return serves(*(prefix + name for name in names for prefix in ("cuda", "cu")))


def graph_of(thread: Thread, handle: int) -> Graph:
    return thread.context.lookup(handle, Graph, Status.INVALID_VALUE)


def node_of(thread: Thread, handle: int, wanted: NodeType | None = None) -> Node:
    node = thread.context.lookup(handle, Node, Status.INVALID_VALUE)
    require(wanted is None or type_of(node.operation) == wanted)
    return node


def executable_of(thread: Thread, handle: int) -> Executable:
    return thread.context.lookup(handle, Executable, Status.INVALID_VALUE)


def read_words(array: Ref, count: int) -> list[int]:
    """A node's handle and an edge's data are each one word."""
    return [int(it) for it in Ref(array.memory, array.address, np.dtype("u8")).array(count)]


def read_edge_data(data: Ref | None, count: int) -> list[int]:
    return read_words(data, count) if data else [0] * count


def read_edges(thread: Thread, handles: Ref, data: Ref | None, count: int) -> Edges:
    nodes = [node_of(thread, it) for it in read_words(handles, count)]
    require(len(set(nodes)) == count)
    return dict(zip(nodes, read_edge_data(data, count), strict=True))


def write_columns(count: Ref, *columns: tuple[Ref, Sequence[int]]) -> None:
    """Fills parallel arrays up to the size in `count`, padded with zeros, and sets `count`.

    If the first array is null, only the number of entries is returned.
    """
    total = len(columns[0][1])
    if not columns[0][0]:
        require(not any(array for array, _ in columns))
        count.set(total)
        return
    room = count.get()
    require(room <= _MOST_ENTRIES)
    for array, values in columns:
        if array:
            words = np.array(values[:room], "u8").tobytes()
            array.memory.write(array.address, words.ljust(8 * room, b"\0"))
    count.set(min(room, total))


def check_lossless(nodes: Ref, data: Ref, edge_data: Sequence[int]) -> None:
    require(data or not nodes or not any(edge_data), Status.LOSSY_QUERY)
