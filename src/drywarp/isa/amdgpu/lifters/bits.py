"""Operations on bits that the scalar and the vector ALU both have."""

from __future__ import annotations

from drywarp.engine.native import ShiftMode
from drywarp.isa.amdgpu.lifting import Lifting, Words
from drywarp.isa.builder import ALL_ONES, SIGNED, Source

_A, _B = 0xF0, 0xCC  # as truth tables
LOGIC = {
    "and": _A & _B,
    "or": _A | _B,
    "xor": _A ^ _B,
    "andn1": ~_A & _B,
    "andn2": _A & ~_B,
    "orn1": ~_A | _B,
    "orn2": _A | ~_B,
    "nand": ~(_A & _B),
    "nor": ~(_A | _B),
    "xnor": ~(_A ^ _B),
}


def logic(s: Lifting, name: str, a: Source, b: Source) -> Source:
    if name in ("and", "or", "xor"):
        return s.op(name, a, b)
    return s.op("lookup", a, b, 0, mode=LOGIC[name] & 255)


def shift(s: Lifting, name: str, words: Words, count: Source) -> Words:
    """Shifts one word or two. `name` is lshl, lshr or ashr."""
    operation, signed = "shift_left" if name == "lshl" else "shift_right", name == "ashr"
    if len(words) == 1:
        return (s.op(operation, words[0], count, mode=None if name == "lshl" else signed),)
    return s.emit(f"{operation}64", *words, count, results=2, mode=ShiftMode(64, True, signed))


def multiply_high(s: Lifting, a: Source, b: Source, signed: bool) -> Source:
    return s.emit("multiply_add_wide", a, b, 0, 0, results=2, mode=signed)[1]


def ones(s: Lifting, width: int, count: Source, position: Source) -> Words:
    above = shift(s, "lshl", [ALL_ONES] * width, count)
    return shift(s, "lshl", [s.op("xor", word, ALL_ONES) for word in above], position)


def leading_zeros(s: Lifting, words: Words) -> Source:
    """Counts leading zeros, and gives -1 if no bit is set."""
    count: Source = ALL_ONES
    for place, word in zip(range(32 * len(words) - 1, 0, -32), words, strict=True):
        here = s.op("subtract", place, s.op("highest_one", word))
        count = s.op("select", s.op("is_zero", word), count, here)
    return count


def reversed_bits(s: Lifting, words: Words) -> Words:
    return [s.op("reverse_bits", word) for word in reversed(words)]


def without_sign(s: Lifting, words: Words) -> Words:
    """Inverts a negative number, so that its leading sign bits become zeros."""
    sign = s.op("shift_right", words[-1], 31, mode=SIGNED)
    return [s.op("xor", word, sign) for word in words]
