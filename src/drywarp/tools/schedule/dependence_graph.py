"""The dependence graph of a basic block, and the lower bounds that follow from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from drywarp.isa.operation import Operation
from drywarp.machine.core import Core
from drywarp.tools.schedule.memory_order import Access, ordered_pairs
from drywarp.tools.schedule.pipeline import Pipeline, UnitGroup

Kind = Literal["raw", "war", "waw", "order"]


class Edge(NamedTuple):
    """A dependence: the later instruction issues at least `latency` cycles after the earlier."""

    latency: int
    kind: Kind
    on: str  # a register, "memory", or nothing


_ORDER = Edge(0, "order", "")


class Graph:
    """Dependences between operations, which are identified by their index in the original order."""

    def __init__(
        self,
        operations: Sequence[Operation],
        core: Core,
        *,
        keep_memory_order: bool = False,
        only_true: bool = False,
    ) -> None:
        """With `only_true`, the graph omits WAR and WAW edges on registers, as if renamed."""
        self.operations, self.core, self.pipeline = operations, core, Pipeline(core)
        costs = {
            name: self.pipeline.cost(core.classes[name])
            for name in {it.timing_class for it in operations}
        }
        self.costs = [costs[operation.timing_class] for operation in operations]
        # Of several edges between two operations, only the one with the longest latency is kept.
        self.predecessors: list[dict[int, Edge]] = [{} for _ in operations]
        self._link_registers(only_true)
        for earlier, later in ordered_pairs(operations, keep_memory_order):
            self._link(earlier.position, later.position, self._memory_edge(earlier, later))
        self._link_pinned_and_bundled()

    def __len__(self) -> int:
        return len(self.operations)

    def _link(self, earlier: int, later: int, edge: Edge) -> None:
        known = self.predecessors[later].get(earlier)
        if earlier != later and (known is None or edge.latency > known.latency):
            self.predecessors[later][earlier] = edge

    def _link_registers(self, only_true: bool) -> None:
        writers: dict[str, int] = {}
        readers: dict[str, list[int]] = {}
        forwarding = self.core.forwarding
        for index, operation in enumerate(self.operations):
            for operand, register in enumerate(operation.reads):
                if register is None:
                    continue
                if (writer := writers.get(register)) is not None:
                    key = self.operations[writer].timing_class, operation.timing_class, operand
                    latency = max(0, self.costs[writer].latency - forwarding.get(key, 0))
                    self._link(writer, index, Edge(latency, "raw", register))
                readers.setdefault(register, []).append(index)
            for register in operation.writes:
                if not only_true:
                    if register in writers:
                        self._link(writers[register], index, Edge(1, "waw", register))
                    for reader in readers.pop(register, ()):
                        self._link(reader, index, Edge(0, "war", register))
                writers[register] = index

    def _memory_edge(self, earlier: Access, later: Access) -> Edge:
        kinds = earlier.kind, later.kind
        if "fence" in kinds or kinds == ("load", "load") or earlier.disjoint(later):
            return Edge(0, "order", "memory")
        if earlier.kind == "load":
            return Edge(0, "war", "memory")
        if later.kind == "store":
            return Edge(1, "waw", "memory")
        return Edge(self.costs[earlier.position].latency, "raw", "memory")

    def _link_pinned_and_bundled(self) -> None:
        """Keeps code from crossing a pinned operation, and moves a bundle's inputs before it."""
        pinned, bundle_start = None, 0
        sinks: set[int] = set()
        for index, operation in enumerate(self.operations):
            edges = self.predecessors[index]
            if operation.bundled:
                self._link(index - 1, index, _ORDER)
                for earlier in [it for it in edges if it < bundle_start]:
                    self._link(earlier, bundle_start, _ORDER)
            else:
                bundle_start = index
            if pinned is not None and max(edges, default=-1) < pinned:
                self._link(pinned, index, _ORDER)
            sinks.difference_update(edges)
            if operation.pinned:
                for earlier in sorted(sinks):
                    self._link(earlier, bundle_start if earlier < bundle_start else index, _ORDER)
                pinned, sinks = index, set()
            sinks.add(index)

    @cached_property
    def successors(self) -> list[list[tuple[int, int]]]:
        """For each operation, its successors and the fewest cycles until each can issue."""
        found: list[list[tuple[int, int]]] = [[] for _ in self.predecessors]
        in_order, costs = self.pipeline.in_order, self.costs
        for later, edges in enumerate(self.predecessors):
            for earlier, edge in edges.items():
                write_back_gap = costs[earlier].latency - costs[later].latency if in_order else 0
                found[earlier].append((later, max(edge.latency, write_back_gap)))
        return found

    @cached_property
    def heights(self) -> list[int]:
        """For each operation, the cycles from its issue to the end of the longest path from it."""
        heights = [cost.latency for cost in self.costs]
        for index in reversed(range(len(self))):
            for later, latency in self.successors[index]:
                heights[index] = max(heights[index], latency + heights[later])
        return heights

    @cached_property
    def earliest(self) -> list[int]:
        """The cycle in which each instruction could issue, by its dependences alone."""
        cycles = [1] * len(self)
        for index, successors in enumerate(self.successors):
            for later, latency in successors:
                cycles[later] = max(cycles[later], cycles[index] + latency)
        return cycles

    def critical_path(self) -> Iterator[int]:
        heights = self.heights
        index: int | None = heights.index(max(heights))
        while index is not None:
            yield index
            onward = self.successors[index]
            index = next((it for it, gap in onward if gap + heights[it] == heights[index]), None)

    @cached_property
    def unit_demand(self) -> dict[UnitGroup, dict[int, int]]:
        """For each unit group, the cycles for which each operation must hold one of its units."""
        groups = {tuple(sorted(group)) for cost in set(self.costs) for group, _ in cost.uses}
        demand = {}
        for whole in sorted(groups):
            taken = {
                cost: sum(cycles for group, cycles in cost.uses if set(group) <= set(whole))
                for cost in set(self.costs)
            }
            demand[whole] = {n: taken[cost] for n, cost in enumerate(self.costs) if taken[cost]}
        return demand

    @cached_property
    def bound(self) -> int:
        """A lower bound on the cycles: the critical path, the issue slots or the busiest units."""
        width = self.pipeline.width
        slots = {index: cost.micro_ops for index, cost in enumerate(self.costs)}
        demands = [(width, slots, {n: -(-it // width) for n, it in slots.items()})]
        demands += [(len(group), work, work) for group, work in self.unit_demand.items()]
        bound = max(self.heights)
        for count, work, held in demands:
            first = min(self.earliest[index] for index in work)
            last = min(self.heights[index] - held[index] for index in work)
            bound = max(bound, first - 1 + -(-sum(work.values()) // count) + last)
        return bound
