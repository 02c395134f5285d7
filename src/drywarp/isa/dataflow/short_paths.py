"""Finds short stretches of code that write no memory: spin loops, and detours for arithmetic."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator, Sequence

from drywarp.isa.instruction import Instruction, MicroOp, Program

_LONGEST_SPIN, _LONGEST_DETOUR = 24, 256  # instructions
_MATH_SUBROUTINE = "$__internal"  # the start of the label of one, such as a division's slow path


def spin_loops(instructions: Sequence[Instruction]) -> set[int]:
    """The instructions of such loops, but for loads whose addresses move."""
    index = {it.offset: n for n, it in enumerate(instructions)}
    found: set[int] = set()
    for last, branch in enumerate(instructions):
        first = index.get(branch.targets[0], last) if len(branch.targets) == 1 else last
        body = instructions[first : last + 1] if 0 < last - first <= _LONGEST_SPIN else ()
        if not any(it.flow == "barrier" or it.access not in (None, "load") for it in body):
            found.update(
                n for n, it in enumerate(body, first) if all(_stays(op, body) for op in it.ops)
            )
    return found


def _stays(load: MicroOp, body: Sequence[Instruction]) -> bool:
    """Whether the loop at most moves a fixed value into the load's address."""
    makers = [op for it in body for op in it.ops if {*op.results} & {*load.addresses}]
    return all(op.name == "move" or op is load for op in makers)


def detours(program: Program) -> Iterator[tuple[int, int]]:
    """Yields each SASS branch that only chooses what is computed, and where its paths meet.

    One that needs no following, as in a math subroutine, is given itself.
    """
    instructions = program.instructions
    index = {it.offset: n for n, it in enumerate(instructions)}
    functions = sorted((at, name) for name, at in program.code.labels.items() if name[0] != ".")
    starts = [at for at, _ in functions]

    def is_math(offset: int) -> bool:
        return bool(n := bisect(starts, offset)) and functions[n - 1][1].startswith(
            _MATH_SUBROUTINE
        )

    def end_of(branch: int) -> int:
        end = at = branch
        while at == branch or at < end:
            it = instructions[at]
            if it.opcode == "CALL":
                if len(it.targets) != 1 or not is_math(it.targets[0]):
                    return 0
            elif it.opcode == "BRA" and it.targets:
                end = max(end, target := index.get(it.targets[0], 0))
                if target <= branch or end - branch > _LONGEST_DETOUR:
                    return 0
            elif not _only_computes(it):
                return 0
            at += 1
        return end

    for n, it in enumerate(instructions):
        if it.opcode in ("BRA", "CALL", "RET", "BREAK"):
            yield n, n if is_math(it.offset) or it.opcode == "BREAK" else end_of(n)


def _only_computes(it: Instruction) -> bool:
    if it.access:
        return it.access == "load" or it.opcode == "STL"
    return it.flow in ("next", "reconverge") and not it.refusal
