"""Schedules every block of a RISC-V file, and verifies the result."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from drywarp.errors import Error, Unsupported
from drywarp.isa.riscv import Assembly, Block, Line, read_assembly
from drywarp.machine.core import Core
from drywarp.tools.schedule.checker import violations
from drywarp.tools.schedule.cp_sat import import_cp_model
from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.ordering import MAX_SOLVER_OPS, Ordering
from drywarp.tools.schedule.result import Schedule

Method = Literal["none", "list", "optimal"]


@dataclass
class ScheduledBlock:
    """A basic block and its best order. A line of text may expand to several operations."""

    block: Block
    ordering: Ordering

    @cached_property
    def line_indices(self) -> list[int]:
        """For each operation, the index of its line in the block."""
        return [index for index, line in enumerate(self.block.lines) for _ in line.operations]

    def line(self, operation: int) -> Line:
        return self.block.lines[self.line_indices[operation]]

    @property
    def line_starts(self) -> list[int]:
        """The first operation of each line, in the best order."""
        operations = self.ordering.graph.operations
        return [index for index in self.ordering.best.order if not operations[index].bundled]


class ScheduledAssembly(NamedTuple):
    """The totals for a whole file, and the detail of each block."""

    schedule: Schedule
    blocks: list[ScheduledBlock]


def schedule_assembly(
    text: str,
    core: Core,
    method: Method,
    seconds: float,
    keep_memory_order: bool = False,
    name: str = "",
) -> ScheduledAssembly:
    """Schedules and verifies every block. `name` is the file's name, for messages."""
    if method == "optimal":
        import_cp_model()  # to fail early if OR-Tools is missing
    assembly = read_assembly(text, name)
    if assembly.offset_jump_line and method != "none":
        raise Unsupported(
            f"Line {assembly.offset_jump_line} counts bytes of code, so moving instructions could "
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
            ordering.try_list_scheduling()
    if method == "optimal":
        _solve_all(orderings, seconds)
        if any(len(it.graph) > MAX_SOLVER_OPS and not it.proven for it in orderings):
            notes.append(f"Blocks of over {MAX_SOLVER_OPS} instructions keep their list schedule.")

    orders = [[it.line_indices[start] for start in it.line_starts] for it in blocks]
    result = assembly.reordered(orders)
    _verify(blocks, orders, assembly if result == text else read_assembly(result, name, assembly))
    issue_cycles, cycles = [], 0
    for it in blocks:
        best = it.ordering.best
        issue_cycles += [cycles + best.issued[start] for start in it.line_starts]
        cycles += best.cycles
    bound, written = sum(it.bound for it in orderings), sum(it.written.cycles for it in orderings)
    totals = Schedule(result, issue_cycles, cycles, cycles == bound, bound, written, tuple(notes))
    return ScheduledAssembly(totals, blocks)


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
    """Solves the smallest blocks first, so that the time they leave goes to the larger ones."""
    deadline = time.monotonic() + seconds
    hard = [it for it in orderings if not it.proven and len(it.graph) <= MAX_SOLVER_OPS]
    for done, ordering in enumerate(sorted(hard, key=lambda it: len(it.graph))):
        ordering.try_solver((deadline - time.monotonic()) / min(len(hard) - done, 8))


def _verify(blocks: list[ScheduledBlock], orders: list[list[int]], result: Assembly) -> None:
    problems = []
    for it in blocks:
        graph, best = it.ordering.graph, it.ordering.best
        for violation in violations(graph.operations, graph.core, best.order, best.issued):
            problems.append(f"in the block at line {it.block.lines[0].number}, {violation}")
    reread = [[line.operations for line in it.lines] for it in result.blocks]
    pairs = zip(blocks, orders, strict=True)
    if reread != [[it.block.lines[n].operations for n in order] for it, order in pairs]:
        problems.append("the new text does not read back as scheduled")
    if problems:
        raise Error(f"The schedule failed its check: {problems[0]}. Please report this bug.")
