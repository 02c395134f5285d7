"""The floating-point formats that an instruction reads and writes."""

from __future__ import annotations

import re

from drywarp.engine.native import FloatFormat
from drywarp.isa.instruction import Immediate, Instruction

_NONE = FloatFormat.NONE, FloatFormat.NONE
# Selections, comparisons and minima make no new value, and so are not among these.
_SASS_ARITHMETIC = {
    r"F(ADD|MUL|FMA|SWZADD)|MUFU": FloatFormat.F32,
    r"D(ADD|MUL|FMA|MMA)": FloatFormat.F64,
    r"H(ADD2|MUL2|FMA2)": FloatFormat.F16,
}
_AMD_ARITHMETIC = re.compile(
    r"v_(pk_)?(add|sub|mul|fma|mad|mac|div_f|rcp|rsq|sqrt|exp|log|sin|cos|ldexp|dot|mfma|cvt)"
)
_INFINITE_WORDS = {
    **dict.fromkeys((0x7F800000, 0xFF800000, 0x7FC00000, 0xFFC00000), FloatFormat.F32),
    **dict.fromkeys((0x7FF00000, 0xFFF00000, 0x7FF80000, 0xFFF80000), FloatFormat.F64),
}


def of_arithmetic(it: Instruction) -> tuple[FloatFormat, FloatFormat]:
    """The formats of its sources and of its results, if it computes floating-point values."""
    if _AMD_ARITHMETIC.match(it.opcode):
        name = it.opcode
        named = [FloatFormat[found.upper()] for found in re.findall(r"b?f(?:16|32|64)", name)]
        gives_integer = re.match(r"v_cvt_(pk_|flr_|rpi_)?([iu]\d|[bf][fp]8)", name)
        return (named[-1], named[0]) if named and not gives_integer else _NONE
    head = re.sub(r"^@\S+ ", "", it.text).partition(" ")[0]
    named = [FloatFormat[found] for found in re.findall(r"\.(B?F(?:16|32|64))", head)]
    if it.opcode in ("F2F", "F2FP") and named and not re.search(r"\.E\dM\d", head):
        return named[1] if len(named) > 1 else FloatFormat.F32, named[0]
    if it.opcode in ("HMMA", "HGMMA") and named:
        return named[-1] if len(named) > 1 else FloatFormat.F16, named[0]
    for pattern, own in _SASS_ARITHMETIC.items():
        if re.match(pattern, it.opcode):
            own = FloatFormat.F64 if "64H" in head else own
            if named == [FloatFormat.F32] and own == FloatFormat.F16:  # HADD2.F32 widens
                return own, FloatFormat.F32
            return (named[0],) * 2 if named else (own, own)
    return _NONE


def of_constants(it: Instruction) -> FloatFormat:
    """The format of an infinity or a NaN among its immediates."""
    if re.search(r"[-+](INF|QNAN)\b", it.text):
        return FloatFormat.F32
    words = (word.bits for op in it.ops for word in op.sources if isinstance(word, Immediate))
    return next((_INFINITE_WORDS[it] for it in words if it in _INFINITE_WORDS), FloatFormat.NONE)
