"""What a kernel's source meant, where the machine code no longer shows it.

A `__syncwarp()` may be a NOP, a shuffle has no mask, and a volatile access to shared memory looks
like any other. The cubin lists the collectives. With line information it also embeds its PTX, and
says which statement each instruction comes from.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace

from drywarp.loader.code_object import CodeObject, Intent, Variable
from drywarp.loader.cuda.attributes import Attributes
from drywarp.loader.cuda.cubin import Cubin, Section
from drywarp.loader.cuda.disassembly import Listing
from drywarp.loader.cuda.embedded_ptx import EmbeddedPtx, Function, Statement
from drywarp.loader.cuda.ptx_omissions import omissions
from drywarp.loader.cuda.shared_variables import address_origins, lay_out

# The PTX opcodes from which each kind of SASS instruction can come.
_ATOMIC = r"atom\.|red\.|mbarrier\."
_ORIGINS = {
    r"LD[GS]?|LDSM": rf"ld\.|ldmatrix\.|{_ATOMIC}",
    r"ST[GS]?|STSM": r"st\.|stmatrix\.|mbarrier\.",
    r"ATOM[GS]?|REDG?": _ATOMIC,
    r"LDGSTS": r"cp\.async\.c",
    r"BAR": r"bar\.(?!warp)|barrier\.",
    r"SHFL|VOTEU?|MATCH|C?REDUX|NOP": r"(shfl|vote|match|redux|bar\.warp)\.\S*sync",
}
_SASS = re.compile(r"(?:@\S+ )?(?:" + "|".join(f"({it})" for it in _ORIGINS) + r")\b")
_PTX = [re.compile(it) for it in _ORIGINS.values()]


def read_intents(
    cubin: Cubin, ptx: EmbeddedPtx, code: CodeObject, sections: Sequence[Section], listing: Listing
) -> tuple[dict[int, Intent], tuple[Variable, ...]]:
    """Returns the intents by offset, and the kernel's shared variables if their places are sure."""
    intents, base = {}, 0
    for section in sections:
        for offset, mask in Attributes(cubin, section.name.removeprefix(".text.")).collectives():
            intents[base + offset] = Intent(is_collective=True, mask_register=mask)
        base += section.size

    # A line of inline PTX may hold several statements that an instruction could come from.
    found: dict[int, tuple[Function, list[Statement]]] = {}
    for it in listing.instructions:
        kind, line = _SASS.match(it.text), listing.ptx_lines.get(it.offset)
        if kind and kind.lastindex and line and (function := ptx.function_at(line)):
            fits = _PTX[kind.lastindex - 1].match
            if own := [s for s in function.by_line.get(line.line, ()) if fits(s.opcode)]:
                found[it.offset] = function, own

    functions = list(dict.fromkeys(function for function, _ in found.values()))
    variables = lay_out(ptx, functions, code)
    origins = {it: address_origins(it, variables) for it in functions}
    for offset, (function, (statement, *others)) in found.items():
        known = intents.get(offset, Intent())
        intents[offset] = replace(
            known,
            ptx=statement.opcode,
            ptx_line=statement.line,
            variable=None if others else origins[function].get(statement.address),
            mask=function.constant(statement.operands[-1]) if known.is_collective else None,
        )
    for function, statement, lacking in omissions(functions):
        if (nearest := _offset_near(listing, function, statement)) is not None:
            known = intents.get(nearest, Intent())
            intents[nearest] = replace(known, lacks=(*known.lacks, lacking))
    return intents, variables


def _offset_near(listing: Listing, function: Function, statement: Statement) -> int | None:
    """The instruction that was made from a statement. A WGMMA has no PTX line of its own."""
    if statement.opcode.startswith("wgmma"):
        return next((it.offset for it in listing.instructions if "GMMA." in it.text), None)
    distances = {
        offset: abs(it.line - statement.line)
        for offset, it in listing.ptx_lines.items()
        if it.file == function.section
    }
    return min(distances, key=distances.__getitem__, default=None)
