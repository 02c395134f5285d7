"""The mode of a micro-op that multiplies matrices. `native/ops/mma.cpp` reads it."""

from __future__ import annotations

from enum import IntEnum, IntFlag
from typing import NamedTuple

DESCRIPTOR_SOURCES = 4  # the first sources of `wgmma`: two words each, of A and B


class Number(IntEnum):
    F16 = 0
    BF16 = 1
    TF32 = 2
    E4M3 = 3
    E5M2 = 4
    F32 = 5
    F64 = 6
    S8 = 7
    U8 = 8
    S4 = 9
    U4 = 10
    BIT = 11
    S32 = 12

    @property
    def bits(self) -> int:
        return (16, 16, 32, 8, 8, 32, 64, 8, 8, 4, 4, 1, 32)[self]


class Form(IntFlag):
    SATURATES = 1 << 1
    NEGATES = 1 << 2
    COUNTS_DIFFERENCES = 1 << 3  # of bits, in place of those that are both set
    TRANSPOSES_A = 1 << 4
    TRANSPOSES_B = 1 << 5
    A_IS_SHARED = 1 << 6


class Product(NamedTuple):
    """What one warp multiplies: `rows` by `depth`, times `depth` by `columns`."""

    rows: int
    columns: int
    depth: int
    a: Number
    b: Number
    sum: Number

    @property
    def a_words(self) -> int:
        """In each lane, as are the next two."""
        return self.rows * self.depth * self.a.bits // 1024

    @property
    def b_words(self) -> int:
        return self.columns * self.depth * self.b.bits // 1024

    @property
    def sum_words(self) -> int:
        return self.rows * self.columns * self.sum.bits // 1024

    @property
    def steps(self) -> int:
        """Of the depth: in each, four lanes hold one word or one element of a row."""
        return self.depth * self.a.bits // (4 * max(32, self.a.bits))

    def mode(self, form: int = 0, steps: int | None = None) -> int:
        shape = (self.rows == 8) | self.columns // 8 - 1 << 22 | (steps or self.steps) - 1 << 27
        return int(shape | form | self.a << 10 | self.b << 14 | self.sum << 18)
