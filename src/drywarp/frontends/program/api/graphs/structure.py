"""Creating, cloning and destroying graphs, and their edges."""

from __future__ import annotations

from drywarp.errors import Unsupported
from drywarp.frontends.program.api.graphs.handles import (
    check_lossless,
    graph_of,
    node_of,
    read_edge_data,
    read_words,
    serves_both,
    write_columns,
)
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.graphs.graph import (
    Graph,
    Node,
    connect,
    disconnect,
    handles_of,
    type_of,
)
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import Status, require


@serves_both("GraphCreate")
def create(thread: Thread, out: Ref, flags: int) -> None:
    require(out and not flags)
    out.set(thread.context.handle_of(Graph()))


@serves_both("GraphDestroy")
def destroy(thread: Thread, handle: int) -> None:
    graph = graph_of(thread, handle)
    require(not graph.parent)
    _check_not_capturing(graph)
    graph.destroy(thread)


def _check_not_capturing(graph: Graph) -> None:
    require(not any(it.is_capturing for it in graph.with_children()), Status.ILLEGAL_STATE)


@serves_both("GraphClone")
def clone(thread: Thread, out: Ref, handle: int) -> None:
    require(out)
    out.set(thread.context.handle_of(graph_of(thread, handle).clone()))


@serves_both("GraphNodeFindInClone")
def find_in_clone(thread: Thread, out: Ref, handle: int, clone: int) -> None:
    original, graphs = node_of(thread, handle), graph_of(thread, clone).with_children()
    found = [node for graph in graphs for node in graph.nodes if node.original is original]
    require(found)
    out.set(thread.context.handle_of(found[0]))


@serves_both("GraphDestroyNode")
def destroy_node(thread: Thread, handle: int) -> None:
    node = node_of(thread, handle)
    require(not node.graph.is_capturing, Status.ILLEGAL_STATE)
    node.graph.check_removal()
    node.graph.remove(thread, node)


def known_type(thread: Thread, node: Node) -> int:
    if (found := type_of(node.operation)) is None:
        raise Unsupported(
            f"{thread.call} cannot describe a captured {type(node.operation).__name__} node. "
            "Launch the graph without inspecting that node."
        )
    return found


@serves_both("GraphNodeGetType")
def node_type(thread: Thread, handle: int, out: Ref) -> None:
    out.set(known_type(thread, node_of(thread, handle)))


@serves_both("GraphNodeGetContainingGraph")
def containing_graph(thread: Thread, handle: int, out: Ref) -> None:
    out.set(thread.context.handle_of(node_of(thread, handle).graph))


@serves_both("GraphGetNodes", "GraphGetRootNodes")
def list_nodes(thread: Thread, handle: int, out: Ref, count: Ref) -> None:
    nodes = graph_of(thread, handle).nodes
    wanted = (it for it in nodes if "Root" not in thread.call or not it.dependencies)
    write_columns(count, (out, handles_of(thread, wanted)))


@serves_both("GraphNodeGetDependencies", "GraphNodeGetDependentNodes")
def list_neighbours(thread: Thread, handle: int, out: Ref, data: Ref, count: Ref) -> None:
    node = node_of(thread, handle)
    edges = node.dependents if "Dependent" in thread.call else node.dependencies
    check_lossless(out, data, edge_data := list(edges.values()))
    write_columns(count, (out, handles_of(thread, edges)), (data, edge_data))


@serves_both("GraphGetEdges")
def list_edges(
    thread: Thread, handle: int, sources: Ref, targets: Ref, data: Ref, count: Ref
) -> None:
    require(bool(sources) == bool(targets))
    nodes = graph_of(thread, handle).nodes
    edges = [(source, node) for node in nodes for source in node.dependencies]
    check_lossless(sources, data, edge_data := [it.dependencies[source] for source, it in edges])
    write_columns(
        count,
        (sources, handles_of(thread, (source for source, _ in edges))),
        (targets, handles_of(thread, (target for _, target in edges))),
        (data, edge_data),
    )


@serves_both("GraphAddDependencies", "GraphRemoveDependencies")
def change_edges(
    thread: Thread, handle: int, sources: Ref, targets: Ref, data: Ref, count: int
) -> None:
    """If one edge is refused, none changes."""
    graph, adds = graph_of(thread, handle), "Add" in thread.call
    ends = [[node_of(thread, it) for it in read_words(side, count)] for side in (sources, targets)]
    edges = dict(zip(zip(*ends, strict=True), read_edge_data(data, count), strict=True))
    require(len(edges) == count)
    for (source, target), word in edges.items():
        require(source is not target)
        graph.check_edges({source: word, target: 0})
        require(target.dependencies.get(source) == (None if adds else word))
        if not adds:
            graph.check_removal()
    for (source, target), word in edges.items():
        if adds:
            connect(source, target, word)
        else:
            disconnect(source, target)
