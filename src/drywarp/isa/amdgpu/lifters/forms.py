"""The table of vector operations: each a function of numbers, with the kinds of those.

A function gets the words of its sources. Those of 16 or 24 bits come extended to 32, and halves as
floats. It gives its result likewise.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from drywarp.engine.native import NarrowFloat
from drywarp.isa.amdgpu.lifting import Lifting, Words
from drywarp.isa.builder import ALL_ONES, SIGN, SIGNED, Source
from drywarp.isa.instruction import Mode, Value

Function = Callable[..., Source | Words]
HALF = NarrowFloat(exponent_bits=5, fraction_bits=10, specials=1 << 10)


class Form(NamedTuple):
    result: str
    sources: tuple[str, ...]
    function: Function
    accumulates: bool = False  # the last source is the destination
    keeps_half: bool = False  # a result of 16 bits leaves the other half, instead of clearing it


FORMS: dict[str, Form] = {}  # by opcode, without "v_"


def define(
    names: str, kinds: str, function: Function, accumulates: bool = False, keeps_half: bool = False
) -> None:
    """`kinds` are the result's and then the sources'."""
    result, *sources = kinds.split()
    for name in names.split():
        FORMS[name] = Form(result, tuple(sources), function, accumulates, keeps_half)


def op(name: str, *more: int, mode: Mode = None, results: int = 1) -> Function:
    """A micro-op, with constants after the sources."""
    return lambda s, *words: s.emit(name, *words, *more, results=results, mode=mode)


def compute(s: Lifting, form: Form, *words: Source) -> Words:
    result = form.function(s, *words)
    return (result,) if isinstance(result, int | Value) else result


def first(s: Lifting, name: str, *words: Source) -> Source:
    """The one word that another vector operation gives."""
    return compute(s, FORMS[name], *words)[0]


def widened(s: Lifting, word: Source, kind: str, position: int = 0) -> Source:
    """The number that starts at a bit of a word, as functions take it."""
    if kind == "f16":
        s.flushes(kind)
        return s.op("widen_to_f32", word, position, mode=HALF)
    return s.field(word, position, int(kind[1:]), kind[0] == "i")


def narrowed(s: Lifting, number: Source, kind: str) -> Source:
    """Of 16 bits, with zeros above."""
    if kind == "f16":
        return s.op("narrow_from_f32", number, mode=HALF.replace(rounding=s.rounding(kind)))
    return s.op("and", number, 0xFFFF)


def signed(s: Lifting, word: Source, absolute: bool, negated: bool) -> Source:
    if absolute:
        return s.op("or", word, SIGN) if negated else s.op("and", word, ~SIGN)
    return s.op("xor", word, SIGN) if negated else word


def limited(s: Lifting, word: Source, kind: str, is_signed: bool = True) -> Source:
    """An integer, held to the range of a narrower kind."""
    bits, has_sign = int(kind[1:]), kind[0] == "i"
    if is_signed:
        word = s.op("extreme", word, -(has_sign << bits - 1), 0, mode=SIGNED)
    return s.op("extreme", word, (1 << bits - has_sign) - 1, ALL_ONES, mode=is_signed)
