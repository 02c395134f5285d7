"""Where a kernel's `__shared__` variables lie, and which of them each address comes from.

A cubin has no symbols for them. ptxas places the kernel's own first and then the module's, each in
the order of their declarations. That layout is believed only if it has the size that the cubin
gives.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from drywarp.loader.code_object import CodeObject, Variable
from drywarp.loader.cuda.embedded_ptx import Declaration, EmbeddedPtx, Function, Statement
from drywarp.loader.names import demangle

_NAME = re.compile(r"[\w$]+")
_NO_POINTER, _SEVERAL = -1, -2  # what a register may hold, besides an address in one variable
_COPIES = ("mov", "cvt", "cvta", "mapa")
_SUMS = ("add", "and", "or", "xor")


def lay_out(
    ptx: EmbeddedPtx, functions: Sequence[Function], code: CodeObject
) -> tuple[Variable, ...]:
    kernels = [it for it in functions if it.is_kernel]
    if len(kernels) != 1 or len({it.section for it in functions}) != 1:
        return ()
    own = kernels[0].span
    operands = (word for f in functions for it in f.statements for word in it.operands[:2])
    named = {*_NAME.findall(" ".join(operands))}
    used: dict[str, Declaration] = {}
    declarations = ptx.shared_declarations(kernels[0].section)
    # A function's span runs on over the module's declarations that follow it.
    last = max(it.line for it in kernels[0].statements)
    for it in sorted(declarations, key=lambda it: not own.start <= it.line <= last):
        if it.symbol in named:
            used.setdefault(it.symbol, it)
    variables, end = [], 0
    for it in (it for it in used.values() if it.size):
        end += -end % it.alignment
        variables.append(Variable(it.symbol, _name(it.symbol), it.size, offset=end))
        end += it.size
    dynamic = [it for it in declarations if not it.size]
    padded = end + -end % max((max(it.alignment, 16) for it in dynamic), default=1)
    if not end <= code.static_shared <= padded:
        return ()
    extern = (it.symbol for it in used.values() if not it.size)
    return (*variables, *(Variable(it, _name(it), 0, offset=code.static_shared) for it in extern))


def _name(symbol: str) -> str:
    return re.sub(r"_\$_\d+$", "", demangle(symbol).rpartition("::")[2])


def address_origins(function: Function, variables: Sequence[Variable]) -> dict[str, int]:
    """The registers that can hold only an address in one variable, with that variable's index.

    An access by name is left out, since ptxas may merge it with one to the next variable.
    """
    if len(variables) < 2:
        return {}
    held = {it.symbol: index for index, it in enumerate(variables)}
    users = defaultdict(list)
    for it in function.statements:
        for operand in it.operands[1:]:
            users[operand].append(it)

    def value(operand: str) -> int | None:
        """None for a register of which nothing is known yet."""
        if operand in function.definitions:
            return held.get(operand)
        return held.get(operand.partition("+")[0].strip(), _NO_POINTER)

    pending = function.statements[::-1]
    while pending:
        statement = pending.pop()
        name = statement.operands[0].partition("|")[0]
        if name.startswith("[") or statement.opcode.startswith("bar"):
            continue
        made = _result(statement, [*map(value, statement.operands[1:])])
        if made is not None and held.get(name) not in (made, _SEVERAL):
            held[name] = _SEVERAL if name in held else made
            pending += users[name]
    return {name: it for name, it in held.items() if it >= 0 and name in function.definitions}


def _result(statement: Statement, sources: list[int | None]) -> int | None:
    opcode = statement.opcode.partition(".")[0]
    if opcode in _COPIES and sources:
        return sources[0]
    if opcode == "selp":
        known = {*sources[:2]} - {None}
        return _SEVERAL if len(known) > 1 else next(iter(known), None)
    if opcode not in (*_SUMS, "sub", "mad"):
        return _NO_POINTER
    if None in sources:
        return None
    pointers = [n for n, it in enumerate(sources) if it != _NO_POINTER]
    if not pointers:
        return _NO_POINTER
    allowed = {"sub": [[0]], "mad": [[2]]}.get(opcode, [[0], [1]])
    return sources[pointers[0]] if pointers in allowed else _SEVERAL
