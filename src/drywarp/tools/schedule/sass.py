"""How far the compiler's order of each basic block of SASS is from the best possible."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from drywarp.engine.counters import read_table
from drywarp.engine.machine_tables import issue_tables, stall_reasons
from drywarp.isa.encoding import encode_costs
from drywarp.isa.instruction import Instruction, Register
from drywarp.isa.operation import Operation
from drywarp.isa.sass import build_program
from drywarp.isa.sass.outline import outline
from drywarp.isa.sass.pasted import Pasted, read_pasted
from drywarp.loader import CodeObject
from drywarp.machine.core import Core, Timing, Use
from drywarp.machine.schema import Machine
from drywarp.timing.straight_line import run_paths
from drywarp.tools.schedule.dependence_graph import Graph
from drywarp.tools.schedule.result import Schedule
from drywarp.tools.schedule.timeline import stalls, timeline

_NOTES = (
    "One warp runs alone, with its inputs ready. Loads hit L1 with no bank conflict.",
    "The bound counts only dependences through registers, as if they could be renamed.",
)
_NO_BITS = (
    "The listing has no encodings, so the order is timed by the tables, not its stall counts."
)


@dataclass(frozen=True)
class SassBlock:
    instructions: Sequence[Instruction]
    is_loop: bool  # it jumps back to its own start
    graph: Graph
    issued: list[int]
    causes: list[str]  # of each instruction's wait
    cycles: int
    critical_path: list[int]
    path_cycles: int
    bound: int
    pipes: dict[str, float]  # a scheduler's cycles for each warp when the SM is full, most first


def analyse_code(code: CodeObject, machine: Machine) -> tuple[Schedule, list[SassBlock]]:
    labelled = set(code.labels.values())
    leaders = {index for index, listed in enumerate(code.listing) if listed.offset in labelled}
    return _analyse("", Pasted(code, leaders, has_control_bits=True), machine)


def analyse_pasted(text: str, machine: Machine, name: str = "") -> tuple[Schedule, list[SassBlock]]:
    return _analyse(text, read_pasted(text, name, machine.arch), machine)


def _analyse(text: str, listing: Pasted, machine: Machine) -> tuple[Schedule, list[SassBlock]]:
    code, leaders, has_bits = listing
    instructions = build_program(code).instructions if code.listing else ()
    core = _as_core(machine, instructions)
    blocks = [_analysed(it, machine, core, has_bits) for it in _blocks(instructions, leaders)]
    issue_cycles, cycles = [], 0
    for block in blocks:
        issue_cycles += [cycles + cycle for cycle in block.issued]
        cycles += block.cycles
    bound = sum(block.bound for block in blocks)
    notes = _NOTES if has_bits else (*_NOTES, _NO_BITS)
    return Schedule(text, issue_cycles, cycles, cycles == bound, bound, cycles, notes), blocks


def _blocks(instructions: Sequence[Instruction], leaders: set[int]) -> Iterator[list[Instruction]]:
    block: list[Instruction] = []
    for index, instruction in enumerate(instructions):
        block.append(instruction)
        ends = instruction.flow in ("branch", "indirect", "exit")
        if ends or index + 1 in leaders or index + 1 == len(instructions):
            # The compiler pads the end of a function with a jump to itself, and then NOPs.
            is_padding = all(it.opcode == "NOP" or _jumps_to(it, it) for it in block)
            if not is_padding or len(block) == len(instructions):
                yield block
            block = []


def _jumps_to(jump: Instruction, target: Instruction) -> bool:
    printed = jump.text.endswith(f" {target.offset:#x}")
    return jump.opcode == "BRA" and (printed or target.offset in jump.targets)


def _class_of(instruction: Instruction) -> str:
    return instruction.timing_class + (f"*{instruction.work:g}" if instruction.work != 1 else "")


def _as_core(machine: Machine, instructions: Sequence[Instruction]) -> Core:
    """One scheduler and one warp, as an in-order core."""
    classes = {}
    for instruction in {_class_of(it): it for it in instructions}.values():
        timing = machine.classes[instruction.timing_class]
        cycles = [machine.unit_cycles(timing, choice) for choice in timing.units]
        longer = max(1, round(cycles[0] * instruction.work)) - cycles[0] if cycles else 0
        uses = [
            Use(tuple(choice.split("|")), cycles[n] + longer * (n == 0))
            for n, choice in enumerate(timing.units)
        ]
        uses += [Use((timing.port,), machine.port_cycles(timing))] if timing.port else []
        classes[_class_of(instruction)] = Timing(max(1, timing.latency + longer), 1, tuple(uses))
    return Core(
        name=machine.name,
        title=machine.title,
        width=1,
        units=dict.fromkeys(machine.units, 1),
        classes=classes,
        forwarding={},
    )


def registers_of(instruction: Instruction) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those written and those read. Micro-ops know every word of a wide operand."""
    sketch = outline(instruction.text)
    writes, reads = set(sketch.writes), {*sketch.reads, *filter(None, [sketch.guard])}
    if instruction.ops:
        writes = set()
        for op in instruction.ops:
            reads |= {it for it in op.sources if isinstance(it, Register) and it not in writes}
            writes.update(op.results)

    def names(registers: set[Register]) -> tuple[str, ...]:
        return tuple(f"{file}{number}" for file, number in sorted(registers) if file != "temp")

    return names(writes), names(reads)


def _analysed(block: list[Instruction], machine: Machine, core: Core, has_bits: bool) -> SassBlock:
    operations = [Operation(_class_of(it), *registers_of(it)) for it in block]
    if has_bits:
        graph = Graph(operations, core, only_true=True)
        issued, causes, cycles = _by_control_bits(block, machine)
        # Where the compiler waits for less than the tables say, it knows better.
        for later, before in enumerate(graph.predecessors):
            for earlier, edge in before.items():
                latency = min(edge.latency, issued[later] - issued[earlier])
                before[earlier] = edge._replace(latency=latency)
    else:
        graph, written = Graph(operations, core, only_true=True), Graph(operations, core)
        _, issued, cycles = timeline(written, range(len(block)))
        waits = stalls(written, range(len(block)))
        causes = [waits[n].on if n in waits else "" for n in range(len(block))]
    return SassBlock(
        block,
        _jumps_to(block[-1], block[0]),
        graph,
        issued,
        causes,
        cycles,
        list(graph.critical_path()),
        max(graph.heights),
        min(cycles, graph.bound),
        _pipes(graph, machine),
    )


def _by_control_bits(
    block: list[Instruction], machine: Machine
) -> tuple[list[int], list[str], int]:
    straight = [replace(it, flow="next") for it in block]
    tables = issue_tables(machine)
    tables.read_window = machine.issue.register_read_window
    ran = run_paths(tables, encode_costs(straight, machine), [[(0, len(block))]])
    waits = read_table(ran.stalls, stall_reasons(machine))
    del waits["selected"], waits["drain"]
    longest = (max(waits, key=lambda reason: waits[reason][n]) for n in range(len(block)))
    causes = [reason if waits[reason][n] else "" for n, reason in enumerate(longest)]
    return (ran.events["issued"] + 1).tolist(), causes, int(ran.events["done"].max())


def _pipes(graph: Graph, machine: Machine) -> dict[str, float]:
    cycles = {}
    for group, load in graph.unit_demand.items():
        names = [graph.pipeline.units[unit] for unit in group]
        sharers = machine.issue.schedulers if machine.units[names[0]].scope == "sm" else 1
        cycles["|".join(names)] = sum(load.values()) * sharers / len(group)
    cycles["issue"] = len(graph)
    return dict(sorted(cycles.items(), key=lambda pipe: (-pipe[1], pipe[0].endswith("_port"))))
