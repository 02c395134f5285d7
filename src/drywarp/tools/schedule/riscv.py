"""Schedules every block of a RISC-V file, and verifies the result."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from drywarp.errors import Error, Unsupported
from drywarp.isa.riscv import Assembly, Block, Line, read_assembly
from drywarp.machine.core import Core
from drywarp.tools.schedule.best_order import MAX_SOLVED, Ordering
from drywarp.tools.schedule.checker import faults
from drywarp.tools.schedule.cp_sat import cp_model
from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.timeline import Timeline

Method = Literal["none", "list", "optimal"]


@dataclass(frozen=True)
class Schedule:
    """Blocks are counted once each, in the text's order, each after the one before has ended."""

    text: str = field(repr=False)
    issue_cycles: list[int]  # of each instruction of `text`, from 1
    cycles: int
    proven: bool  # no order is faster
    bound: int  # the cycles that every order takes at least
    written_cycles: int  # of the order given
    notes: tuple[str, ...] = ()


@dataclass
class ScheduledBlock:
    block: Block
    ordering: Ordering

    @cached_property
    def owners(self) -> list[int]:
        """The line of each machine instruction."""
        return [number for number, line in enumerate(self.block.lines) for _ in line.operations]

    def line(self, index: int) -> Line:
        return self.block.lines[self.owners[index]]

    def heads(self, timed: Timeline) -> list[int]:
        """The first machine instruction of each line, in that order."""
        return [it for it in timed.order if not self.ordering.graph.operations[it].joined]


def schedule_assembly(
    text: str,
    core: Core,
    method: Method,
    seconds: float,
    keep_memory_order: bool = False,
    name: str = "",
) -> tuple[Schedule, list[ScheduledBlock]]:
    """`name` is the file's, for messages."""
    if method == "optimal":
        cp_model()
    assembly = read_assembly(text, name)
    if assembly.fixed_by and method != "none":
        raise Unsupported(
            f"Line {assembly.fixed_by} counts bytes of code, so moving instructions could "
            "change its target. Use a label, or use the method `none`."
        )
    blocks = [
        ScheduledBlock(block, Ordering(_graph(block, core, keep_memory_order)))
        for block in assembly.blocks
    ]
    orderings = [it.ordering for it in blocks]
    notes = [f"{note} (first on line {line})." for note, line in assembly.notes.items()]
    if method != "none":
        for ordering in orderings:
            ordering.by_list()
    if method == "optimal":
        _solve_all(orderings, seconds)
        if any(len(it.graph) > MAX_SOLVED and not it.proven for it in orderings):
            notes.append(f"Blocks of over {MAX_SOLVED} instructions keep their list schedule.")

    orders = [[it.owners[head] for head in it.heads(it.ordering.best)] for it in blocks]
    result = assembly.reordered(orders)
    _verify(blocks, orders, assembly if result == text else read_assembly(result, name, assembly))
    issue_cycles, cycles = [], 0
    for it in blocks:
        best = it.ordering.best
        issue_cycles += [cycles + best.issued[head] for head in it.heads(best)]
        cycles += best.cycles
    bound, written = sum(it.bound for it in orderings), sum(it.written.cycles for it in orderings)
    return Schedule(
        result, issue_cycles, cycles, cycles == bound, bound, written, tuple(notes)
    ), blocks


def _graph(block: Block, core: Core, keep_memory_order: bool) -> Graph:
    for line in block.lines:
        for operation in line.operations:
            if operation.timing_class not in core.classes:
                raise Unsupported(
                    f"Line {line.number} needs the class {operation.timing_class}, which "
                    f"{core.name} lacks. Add it to the machine file.\n  {line.text[:120]}"
                )
    operations = [operation for line in block.lines for operation in line.operations]
    return Graph(operations, core, keep_memory_order=keep_memory_order)


def _solve_all(orderings: Sequence[Ordering], seconds: float) -> None:
    """The small blocks go first, and leave the others the time that they do not need."""
    deadline = time.monotonic() + seconds
    hard = [it for it in orderings if not it.proven and len(it.graph) <= MAX_SOLVED]
    for done, ordering in enumerate(sorted(hard, key=lambda it: len(it.graph))):
        ordering.by_solver((deadline - time.monotonic()) / min(len(hard) - done, 8))


def _verify(blocks: list[ScheduledBlock], orders: list[list[int]], result: Assembly) -> None:
    problems = []
    for it in blocks:
        graph, best = it.ordering.graph, it.ordering.best
        for fault in faults(graph.operations, graph.core, best.order, best.issued):
            problems.append(f"in the block at line {it.block.lines[0].number}, {fault}")
    found = [[line.operations for line in it.lines] for it in result.blocks]
    pairs = zip(blocks, orders, strict=True)
    if found != [[it.block.lines[n].operations for n in order] for it, order in pairs]:
        problems.append("the new text does not read back as scheduled")
    if problems:
        raise Error(f"The schedule failed its check: {problems[0]}. Please report this bug.")
