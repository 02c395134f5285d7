"""Turns instructions into the engine's records: registers and values become slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from drywarp.isa.instruction import (
    AddressOf,
    Constant,
    Flow,
    Immediate,
    Instruction,
    MicroOp,
    Register,
    Value,
)
from drywarp.isa.memory_mode import Flag, Space, space_of
from drywarp.machine.schema import Machine

# The bits of a value that the launch supplies. It raises `Unresolved` where it has none.
Resolver = Callable[[Constant | AddressOf], int]
_WARP_FILE, _POOL_FILE, _TEMPORARY_FILE = range(3)
_FLOWS = {flow: number for number, flow in enumerate(get_args(Flow))}
_Op = tuple[str, list[int], list[int], int]
_REFUSE: _Op = ("refuse", [], [], 0)


class Unresolved(Exception):
    """The text names what the launch does not supply."""


class _Instruction(NamedTuple):
    ops: list[_Op]
    guard: int | None = None
    guard_negated: bool = False
    uniform: bool = False
    unmasked: bool = False


class EncodedProgram:
    """It has one instruction more than the kernel, for a warp that runs off the end."""

    def __init__(
        self, instructions: Sequence[Instruction], entry: Sequence[MicroOp], resolve: Resolver
    ) -> None:
        self._resolve = resolve
        self._index = {instruction.offset: i for i, instruction in enumerate(instructions)}
        self._registers: dict[Register, int] = {}
        self._pool: dict[int, int] = {}
        self.temporary_slots = 0
        self.refusals = {len(instructions): "running past the end of the code"}
        end = _Instruction([_REFUSE], unmasked=True)  # a wave with no lane enabled stops too
        self.instructions = [*map(self._instruction, instructions), end]
        self.entry = _Instruction([*map(self._op, entry)])
        self.offsets = [*self._index, instructions[-1].offset + 1]
        self.pool = list(self._pool)
        self.warp_slots = len(self._registers)
        self.polls_global_memory = any(
            op.mode & Flag.POLLS.value and space_of(op.mode) in (Space.GLOBAL, Space.GENERIC)
            for instruction in instructions
            for op in instruction.ops
            if op.name in ("load", "atomic")
        )

    def _instruction(self, instruction: Instruction) -> _Instruction:
        guard = None
        if instruction.guard:
            guard = self._slot(instruction.guard)
        elif instruction.guard_negated:
            guard = self._slot(Immediate(0xFFFFFFFF))
        try:
            if instruction.refusal:
                raise Unresolved(instruction.refusal)
            ops = [self._op(op) for op in instruction.ops]
        except Unresolved as error:
            self.refusals[self._index[instruction.offset]] = str(error)
            ops = [_REFUSE]
        return _Instruction(
            ops, guard, instruction.guard_negated, instruction.uniform, instruction.unmasked
        )

    def _op(self, op: MicroOp) -> _Op:
        mode = op.mode
        if op.name == "branch":
            mode = self._index.get(mode, len(self._index))
        if not 0 <= mode <= 0xFFFFFFFF:
            raise Unresolved("an operand of this size")
        return op.name, [*map(self._slot, op.results)], [*map(self._slot, op.sources)], mode

    def _slot(self, value: Value) -> int:
        if not isinstance(value, Register):
            bits = value.bits if isinstance(value, Immediate) else self._resolve(value)
            return 4 * self._pool.setdefault(bits, len(self._pool)) + _POOL_FILE
        if value.file == "temp":
            self.temporary_slots = max(self.temporary_slots, value.number + 1)
            return 4 * value.number + _TEMPORARY_FILE
        return 4 * self._registers.setdefault(value, len(self._registers)) + _WARP_FILE


class Cost(NamedTuple):
    offset: int
    timing_class: int
    barrier_charge: int
    work: float = 1.0
    is_float: bool = False
    stall: int = 1
    yields: bool = False
    write_scoreboard: int | None = None
    read_scoreboard: int | None = None
    wait_mask: int = 0
    counted_scoreboard: int | None = None
    counted_limit: int | None = None
    first_count: int | None = None
    second_count: int | None = None
    flow: int = 0
    constant: int | None = None
    bank_cycles: int = 0
    registers: int = 0
    reads: Sequence[tuple[int, int, int, int]] = ()  # operand slot, bank, register, kept


def unit_demands(
    instructions: Sequence[Instruction], machine: Machine
) -> dict[str, NDArray[np.float64]]:
    """The cycles for which one execution of each instruction takes each of the machine's units."""
    names = np.array([instruction.timing_class for instruction in instructions])
    work = np.array([instruction.work for instruction in instructions])
    demands = {unit: np.zeros(len(names)) for unit in machine.units}
    for name, timing in machine.classes.items():
        own = work * (names == name)
        for choice in timing.units:
            units = choice.split("|")
            for unit in units:
                natural = machine.issue.lanes / machine.units[unit].lanes
                demands[unit] += own * (timing.interval or natural) / len(units)
        if timing.port is not None:
            demands[timing.port] += own * machine.port_cycles(timing)
    return demands


def constant_address(constant: Constant) -> int:
    return constant.bank << 16 | constant.offset & 0xFFFF


def encode_costs(instructions: Sequence[Instruction], machine: Machine) -> list[Cost]:
    classes = {name: number for number, name in enumerate(machine.classes)}
    banks = machine.issue.register_banks
    costs = [Cost(instructions[-1].offset, classes["none"], len(instructions))]
    for index, instruction in reversed(list(enumerate(instructions))):
        waits = instruction.waits
        is_arithmetic = instruction.flow == "next" and not instruction.access
        passes = is_arithmetic and machine.vendor.barrier_lets_arithmetic_pass
        counted, limit = waits.wait_until or (None, None)
        costs.append(
            Cost(
                instruction.offset,
                classes[instruction.timing_class],
                costs[-1].barrier_charge if passes else index,
                float(instruction.work),
                instruction.is_float,
                waits.stall,
                waits.yields,
                waits.write_scoreboard,
                waits.read_scoreboard,
                waits.wait_mask,
                counted,
                limit,
                *waits.counts,
                _FLOWS[instruction.flow],
                constant_address(instruction.constant) if instruction.constant else None,
                round(instruction.access_bytes // 4 * machine.issue.bank_cycles),
                instruction.access_bytes // 4,
                [(slot, reg % banks, reg, int(kept)) for slot, reg, kept in instruction.bank_reads],
            )
        )
    return costs[::-1]
