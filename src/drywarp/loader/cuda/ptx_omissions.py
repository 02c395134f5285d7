"""Omissions that show in a kernel's PTX, and that ptxas covers up.

It adds the waits and fences that a warpgroup's product lacks, and gives a variable with no value
whatever register suits it. The machine code then works, or seems to, until the next build.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from drywarp.loader.cuda.embedded_ptx import Function, Statement

# An asynchronous operation, and what a kernel that has it cannot do without.
_COMPANIONS = {
    "wgmma.mma_async": ("wgmma.fence", "wgmma.commit_group", "wgmma.wait_group"),
    "tcgen05.ld": ("tcgen05.wait::ld",),
}
_ARITHMETIC = ("add.", "sub.", "mul.", "mad.", "fma.", "min.", "max.", "xor.")
_REGISTER = re.compile(r"%(r|rd|rs|f|fd)\d+")
_NO_RESULT = ("st.", "red.", "bra", "bar", "cp.", "call", "ret")


def omissions(functions: Sequence[Function]) -> Iterator[tuple[Function, Statement, str]]:
    """Yields a statement with the opcode that it lacks, or with "" if an operand has no value."""
    opcodes = {it.opcode for function in functions for it in function.statements}
    for start, companions in _COMPANIONS.items():
        uses = ((f, it) for f in functions for it in f.statements if it.opcode.startswith(start))
        if any(it.startswith(start) for it in opcodes):
            first = next(uses)
            lacking = (it for it in companions if not any(own.startswith(it) for own in opcodes))
            yield from ((*first, it) for it in lacking)
    for function in functions:
        if found := _first_without_value(function):
            yield function, found, ""


def _first_without_value(function: Function) -> Statement | None:
    """Finds arithmetic on a register that is only ever computed from itself, such as a bare sum."""
    known: set[str] = set()
    waiting: dict[str, list[Statement]] = defaultdict(list)
    pending = [it for it in reversed(function.statements) if not it.opcode.startswith(_NO_RESULT)]
    while pending:
        it = pending.pop()
        if it.opcode.startswith(_ARITHMETIC) or (it.opcode[:4] == "mov." and len(it.operands) == 2):
            if unknown := _unknown(it, known):
                waiting[unknown].append(it)
                continue
            results = it.operands[:1]
        else:  # nothing else is followed, so all that it names counts as having a value
            is_vector = it.operands[0].startswith(("{", "("))
            results = it.operands if is_vector else it.operands[0].split("|")
        for name in {it.strip("{}() ") for it in results} - known:
            known.add(name)
            pending += waiting.pop(name, ())
    stuck = (it for own in waiting.values() for it in own if it.opcode.startswith(_ARITHMETIC))
    return min(stuck, default=None)


def _unknown(statement: Statement, known: set[str]) -> str | None:
    """A register of the compiler's own that it reads."""
    return next(
        (it for it in statement.operands[1:] if it not in known and _REGISTER.fullmatch(it)), None
    )
