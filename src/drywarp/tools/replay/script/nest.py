"""Turns a control-flow graph into nested loops, each an ordered list of what a pass may run."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from drywarp.errors import Unsupported
from drywarp.tools.replay.script.graph import Node

MAX_DEPTH = 100  # of loops and calls
_NOISE = 1.02  # counts may disagree by this factor, since the profiler runs a kernel repeatedly


@dataclass(eq=False)
class Region:
    """A function or a loop. All warps together start it `passes` times."""

    passes: float
    items: list[Item]


@dataclass(eq=False)
class Item:
    """A basic block, or a loop or call that holds `nodes`. Warps reach it `entries` times."""

    entries: float
    nodes: list[Node]
    body: Region | None = None
    trips: float = 1  # passes of the body for each entry
    deciders: list[Node] = field(default_factory=list)  # the nodes whose branches end the loop
    after: list[Item] = field(default_factory=list)  # the items of its region that lead to it
    is_call: bool = False


def nest(nodes: list[Node], warps: float) -> Region:
    """Returns the kernel's outermost region, which `warps` warps enter."""
    return _Nester(nodes).function(nodes[0], warps, 0)


class _Nester:
    """Builds the region of each function once, finding loops as strongly connected components."""

    def __init__(self, nodes: list[Node]) -> None:
        self._functions: dict[Node, Region | None] = {}
        self._claimed: set[Node] = set()
        self._calls: dict[Node, float] = {}
        self._adopt_orphans(nodes)
        for node in nodes:
            for callee, count in _calls(node):
                self._calls[callee] = self._calls.get(callee, 0) + count

    def _adopt_orphans(self, nodes: list[Node]) -> None:
        """Makes code that no edge reaches a callee of the indirect call with the nearest count."""
        callers = [node for node in nodes if node.calls and not node.callees]
        callers = callers or [node for node in nodes if node.calls] or nodes[:1]
        reached: set[Node] = set()
        for root in nodes:
            if root in reached:
                continue
            if root is not nodes[0]:
                caller = min(callers, key=lambda node: abs(node.count - root.count))
                caller.callees = [*caller.callees, root]
            reached.update(_reach(root, reached, through_calls=True))

    def function(self, entry: Node, calls: float, depth: int) -> Region:
        self._functions[entry] = None  # a call that finds this is recursive
        own = _reach(entry, self._claimed, through_calls=False)
        self._claimed.update(own)
        if not any(predecessor in own for predecessor in entry.predecessors):
            calls = calls if entry.first == 0 else entry.count
        region = self._functions[entry] = self._region(own, entry, calls, depth, is_loop=False)
        return region

    def _region(
        self, nodes: set[Node], head: Node, passes: float, depth: int, is_loop: bool
    ) -> Region:
        if depth > MAX_DEPTH:
            raise Unsupported(f"The kernel nests loops and calls more than {MAX_DEPTH} deep.")
        edges = {
            node: [to for to in node.successors if to in nodes and not (is_loop and to is head)]
            for node in sorted(nodes, key=lambda node: node.first)
        }
        items: list[Item] = []
        leaving: dict[Node, Item] = {}
        for component in _topological(_components(edges), edges):
            first = component[0]
            if len(component) > 1 or first in edges[first]:
                item = self._loop(component, passes if head in component else 0, depth)
            else:
                item = Item(first.count, component)
            sources = (source for node in component for source in node.predecessors)
            item.after = list(dict.fromkeys(leaving[each] for each in sources if each in leaving))
            leaving |= dict.fromkeys(component, item)
            items.append(item)
            if item.body is None:
                items += self._called(item, depth)
        return Region(passes, list(_repeated(items, passes)))

    def _loop(self, component: list[Node], from_outside: float, depth: int) -> Item:
        inside = set(component)
        inflow = {
            node: sum(each.successors[node] for each in node.predecessors if each not in inside)
            for node in component
        }
        head = max(component, key=inflow.__getitem__)
        entries = min(max(sum(inflow.values()) + from_outside, 1), head.count)
        exits = [node for node in component if node.may_exit or node.successors.keys() - inside]
        body = self._region(inside, head, head.count, depth + 1, is_loop=True)
        return Item(entries, component, body, head.count / entries, exits)

    def _called(self, caller: Item, depth: int) -> Iterator[Item]:
        for callee, count in _calls(caller.nodes[0]):
            if callee not in self._functions and callee not in self._claimed:
                self.function(callee, self._calls[callee], depth + 1)
            if body := self._functions.get(callee):
                # Recursion and divergence start a function more often than its callers ran.
                trips = max(1, body.passes / self._outer_calls(callee, body))
                yield Item(count, [], body, trips, after=[caller], is_call=True)

    def _outer_calls(self, callee: Node, body: Region) -> float:
        own = (node for item in body.items for node in item.nodes)
        recursive = sum(count for node in own for to, count in _calls(node) if to is callee)
        return max(self._calls[callee] - recursive, 1)


def _calls(node: Node) -> list[tuple[Node, float]]:
    total = sum(callee.count for callee in node.callees)
    return [(callee, min(node.count, total) * callee.count / total) for callee in node.callees]


def _reach(root: Node, taken: set[Node], through_calls: bool) -> set[Node]:
    found, stack = {root}, [root]
    while stack:
        node = stack.pop()
        for following in (*node.successors, *(node.callees if through_calls else ())):
            if following not in found and following not in taken:
                found.add(following)
                stack.append(following)
    return found


def _components(edges: dict[Node, list[Node]]) -> list[list[Node]]:
    """The strongly connected components, by Kosaraju's two searches."""
    sources: dict[Node, list[Node]] = {node: [] for node in edges}
    for node, targets in edges.items():
        for target in targets:
            sources[target].append(node)
    seen: set[Node] = set()
    finished = [node for root in edges for node in _post_order(root, edges, seen)]
    seen.clear()
    found = (_post_order(root, sources, seen) for root in reversed(finished))
    return [sorted(nodes, key=lambda node: node.first) for nodes in found if nodes]


def _post_order(root: Node, edges: dict[Node, list[Node]], seen: set[Node]) -> list[Node]:
    order: list[Node] = []
    stack = [] if root in seen else [(root, iter(edges[root]))]
    seen.add(root)
    while stack:
        following = next((node for node in stack[-1][1] if node not in seen), None)
        if following is None:
            order.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, iter(edges[following])))
    return order


def _topological(
    components: list[list[Node]], edges: dict[Node, list[Node]]
) -> Iterator[list[Node]]:
    """Yields the components in topological order, with ties broken by address."""
    by_address = {component[0].first: component for component in components}
    address = {node: first for first, component in by_address.items() for node in component}
    following = {
        first: {address[to] for node in component for to in edges[node]} - {first}
        for first, component in by_address.items()
    }
    awaited = dict.fromkeys(by_address, 0)
    for targets in following.values():
        for target in targets:
            awaited[target] += 1
    ready = sorted(first for first, count in awaited.items() if not count)
    while ready:
        first = heapq.heappop(ready)
        yield by_address[first]
        for target in following[first]:
            awaited[target] -= 1
            if not awaited[target]:
                heapq.heappush(ready, target)


def _repeated(items: Iterable[Item], passes: float) -> Iterator[Item]:
    """Wraps a loop round items that run more often than their region, as diverged warps do."""
    for is_repeated, group in groupby(items, key=lambda item: item.entries > _NOISE * passes):
        run = list(group)
        if is_repeated:
            most = max(item.entries for item in run)
            nodes = [node for item in run for node in item.nodes]
            yield Item(passes, nodes, Region(most, run), most / passes)
        else:
            yield from run
