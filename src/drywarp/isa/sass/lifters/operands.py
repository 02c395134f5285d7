"""Operand shapes, predicates and bit fields that the arithmetic lifters share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import takewhile
from operator import and_, or_, xor
from typing import NamedTuple, TypeVar

from drywarp.isa.builder import ALL_ONES, SIGNED, Refusal, Source, as_value
from drywarp.isa.instruction import Immediate, Value
from drywarp.isa.sass.lifting import Lifting, is_predicate
from drywarp.isa.sass.syntax import Operand, parse_operand

T = TypeVar("T")
ZERO, TRUE = Immediate(0), Immediate(ALL_ONES)
BYTES = {"B0": 0, "B1": 8, "B2": 16, "B3": 24}  # where a suffix's part of a register starts
HALVES = {"H0": 0, "H1": 16}
_PT = parse_operand("PT")


class IntegerType(NamedTuple):
    """The type that a modifier such as `.U16` names."""

    size: int  # in bits
    signed: bool

    @property
    def words(self) -> int:
        return max(self.size // 32, 1)


U32, S32 = IntegerType(32, False), IntegerType(32, True)
INTEGER_TYPES = {
    f"{sign}{size}": IntegerType(size, sign == "S")
    for sign in "US"
    for size in (2, 4, 8, 16, 32, 64)
}


def integer_types(*sizes: int) -> dict[str, IntegerType]:
    return {name: kind for name, kind in INTEGER_TYPES.items() if kind.size in sizes}


def with_flags(s: Lifting, flags: int, sources: int) -> tuple[Operand, ...]:
    """The destination, `flags` predicate destinations and the sources.

    nvdisasm leaves out a predicate destination that is PT, so those are filled in.
    """
    printed = min(len(list(takewhile(is_predicate, s.operands[1:]))), flags)
    operands = s.take(1 + printed + sources)
    return (*operands[: 1 + printed], *[_PT] * (flags - printed), *operands[1 + printed :])


def is_discarded(destination: Operand) -> bool:
    return destination.kind == "register" and destination.number is None


def suffix(operand: Operand, meanings: Mapping[str, T], default: T) -> tuple[Operand, T]:
    """Gives an operand without its suffix that is in `meanings`, and that suffix's meaning."""
    for name in operand.suffixes:
        if name in meanings:
            others = tuple(other for other in operand.suffixes if other != name)
            return operand._replace(suffixes=others), meanings[name]
    return operand, default


def read_invertible(s: Lifting, operand: Operand) -> Value:
    value = s.read(operand._replace(inverted=False))
    return invert(s, value) if operand.inverted else value


def require_true(s: Lifting, operand: Operand) -> None:
    if s.predicate(operand) != TRUE:
        raise Refusal(f"a form with the predicate {operand.text}")


def invert(s: Lifting, value: Source) -> Value:
    return bitwise(s, "xor", value, TRUE)


def bitwise(s: Lifting, name: str, first: Source, second: Source) -> Value:
    """Applies `and`, `or` or `xor`, with no micro-op where an immediate settles the result."""
    a, b = as_value(first), as_value(second)
    if isinstance(a, Immediate) and isinstance(b, Immediate):
        return Immediate({"and": and_, "or": or_, "xor": xor}[name](a.bits, b.bits))
    return a if b == (TRUE if name == "and" else ZERO) else s.op(name, a, b)


def select(s: Lifting, condition: Operand, a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
    holds = s.predicate(condition._replace(inverted=False))
    if condition.inverted:
        a, b = b, a
    return [s.op("select", holds, x, y) for x, y in zip(a, b, strict=True)]


def combine(s: Lifting, other: Operand, *tests: Value) -> list[Value]:
    """Joins each test to the predicate that a comparison takes in."""
    name = s.choice({"AND": "and", "OR": "or", "XOR": "xor"})
    holds = s.predicate(other)
    return [bitwise(s, name, test, holds) for test in tests]


def set_predicates(
    s: Lifting, destinations: Sequence[Operand], other: Operand, *tests: Value
) -> None:
    for destination, value in zip(destinations, combine(s, other, *tests), strict=True):
        s.write(destination, value)


def extract(s: Lifting, word: Value, position: int, kind: IntegerType) -> Value:
    if kind.size >= 32:
        return word
    return s.op("extract", word, position, kind.size, mode=kind.signed)


def unpack(s: Lifting, word: Value, kind: IntegerType) -> list[Value]:
    return [extract(s, word, position, kind) for position in range(0, 32, kind.size)]


def pack(s: Lifting, parts: Sequence[Source], size: int, above: Source = 0) -> Value:
    """Packs the low `size` bits of each part, the first lowest, below the low end of `above`."""
    if size == 32:
        return as_value(parts[0])
    if (size, len(parts)) == (16, 2):
        return s.op("permute", *parts, 0x5410)
    word = as_value(above)
    for part in reversed(parts):
        word = s.op("multiply_add", word, 1 << size, bitwise(s, "and", part, (1 << size) - 1))
    return word


def clamp(s: Lifting, value: Value, kind: IntegerType, signed: bool = True) -> Value:
    """Saturates a word, signed or not, to a narrower type."""
    if kind.size >= 32:
        return value
    end = 1 << kind.size - kind.signed
    value = s.op("extreme", value, end - 1, TRUE, mode=signed)
    return (
        s.op("extreme", value, -end if kind.signed else 0, ZERO, mode=SIGNED) if signed else value
    )
