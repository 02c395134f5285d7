"""The dependence graph of a basic block, with what each instruction costs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from drywarp.isa.operation import Operation
from drywarp.machine.core import Core
from drywarp.tools.schedule.memory_order import Access, ordered_pairs
from drywarp.tools.schedule.pipeline import Group, Pipeline

Kind = Literal["raw", "war", "waw", "order"]


class Edge(NamedTuple):
    latency: int
    kind: Kind
    on: str  # a register, "memory", or nothing


_ORDER = Edge(0, "order", "")


class Graph:
    """Instructions are known by their place in the block as written."""

    def __init__(
        self,
        operations: Sequence[Operation],
        core: Core,
        *,
        keep_memory_order: bool = False,
        only_true: bool = False,
    ) -> None:
        """With `only_true`, there are only the edges that renaming registers could not remove."""
        self.operations, self.core, self.pipeline = operations, core, Pipeline(core)
        costs = {
            name: self.pipeline.cost(core.classes[name])
            for name in {it.timing_class for it in operations}
        }
        self.costs = [costs[operation.timing_class] for operation in operations]
        self.before: list[dict[int, Edge]] = [{} for _ in operations]  # the strongest of each pair
        self._link_registers(only_true)
        for earlier, later in ordered_pairs(operations, keep_memory_order):
            self.link(earlier.position, later.position, self._memory_edge(earlier, later))
        self._link_fixed()

    def __len__(self) -> int:
        return len(self.operations)

    def link(self, earlier: int, later: int, edge: Edge) -> None:
        known = self.before[later].get(earlier)
        if earlier != later and (known is None or edge.latency > known.latency):
            self.before[later][earlier] = edge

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
                    self.link(writer, index, Edge(latency, "raw", register))
                readers.setdefault(register, []).append(index)
            for register in operation.writes:
                if not only_true:
                    if register in writers:
                        self.link(writers[register], index, Edge(1, "waw", register))
                    for reader in readers.pop(register, ()):
                        self.link(reader, index, Edge(0, "war", register))
                writers[register] = index

    def _memory_edge(self, earlier: Access, later: Access) -> Edge:
        kinds = earlier.kind, later.kind
        if "fence" in kinds or kinds == ("load", "load") or earlier.differs(later):
            return Edge(0, "order", "memory")
        if earlier.kind == "load":
            return Edge(0, "war", "memory")
        if later.kind == "store":
            return Edge(1, "waw", "memory")
        return Edge(self.costs[earlier.position].latency, "raw", "memory")

    def _link_fixed(self) -> None:
        """Pinned instructions, and the parts of one line."""
        pinned, first = None, 0
        unfollowed: set[int] = set()
        for index, operation in enumerate(self.operations):
            before = self.before[index]
            if operation.joined:
                self.link(index - 1, index, _ORDER)
                for earlier in [it for it in before if it < first]:
                    self.link(earlier, first, _ORDER)
            else:
                first = index
            if pinned is not None and max(before, default=-1) < pinned:
                self.link(pinned, index, _ORDER)
            unfollowed.difference_update(before)
            if operation.pinned:
                for earlier in sorted(unfollowed):
                    self.link(earlier, first if earlier < first else index, _ORDER)
                pinned, unfollowed = index, set()
            unfollowed.add(index)

    @cached_property
    def after(self) -> list[list[tuple[int, int]]]:
        """Each instruction's successors, with the least cycles until they can issue."""
        after: list[list[tuple[int, int]]] = [[] for _ in self.before]
        in_order, costs = self.pipeline.in_order, self.costs
        for later, before in enumerate(self.before):
            for earlier, edge in before.items():
                behind = costs[earlier].latency - costs[later].latency if in_order else 0
                after[earlier].append((later, max(edge.latency, behind)))
        return after

    @cached_property
    def heights(self) -> list[int]:
        """The cycles from each instruction's issue to the end of the longest path from it."""
        heights = [cost.latency for cost in self.costs]
        for index in reversed(range(len(self))):
            for later, latency in self.after[index]:
                heights[index] = max(heights[index], latency + heights[later])
        return heights

    @cached_property
    def earliest(self) -> list[int]:
        """The cycle in which each instruction could issue, by its dependences alone."""
        cycles = [1] * len(self)
        for index, after in enumerate(self.after):
            for later, latency in after:
                cycles[later] = max(cycles[later], cycles[index] + latency)
        return cycles

    def critical_path(self) -> Iterator[int]:
        heights = self.heights
        index: int | None = heights.index(max(heights))
        while index is not None:
            yield index
            onward = self.after[index]
            index = next((it for it, gap in onward if gap + heights[it] == heights[index]), None)

    @cached_property
    def loads(self) -> dict[Group, dict[int, int]]:
        """For each group of units, the cycles that each instruction must spend within it."""
        groups = {tuple(sorted(group)) for cost in set(self.costs) for group, _ in cost.uses}
        loads = {}
        for whole in sorted(groups):
            taken = {
                cost: sum(cycles for group, cycles in cost.uses if set(group) <= set(whole))
                for cost in set(self.costs)
            }
            loads[whole] = {n: taken[cost] for n, cost in enumerate(self.costs) if taken[cost]}
        return loads

    @cached_property
    def bound(self) -> int:
        """No order takes fewer cycles: the critical path, the issue slots, or a unit."""
        width = self.pipeline.width
        slots = {index: cost.micro_ops for index, cost in enumerate(self.costs)}
        demands = [(width, slots, {n: -(-it // width) for n, it in slots.items()})]
        demands += [(len(group), load, load) for group, load in self.loads.items()]
        bound = max(self.heights)
        for count, load, held in demands:
            first = min(self.earliest[index] for index in load)
            last = min(self.heights[index] - held[index] for index in load)
            bound = max(bound, first - 1 + -(-sum(load.values()) // count) + last)
        return bound
