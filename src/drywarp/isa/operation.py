"""A machine instruction as the static scheduler sees it, whatever the instruction set."""

from __future__ import annotations

from typing import Literal, NamedTuple


class MemoryAccess(NamedTuple):
    """An access to `size` bytes at `base + symbol + offset`. A size of 0 means any address."""

    kind: Literal["load", "store", "atomic", "fence"]
    base: str | None = None  # a register; None is zero
    symbol: str = ""  # a part of the displacement whose value is not known
    offset: int = 0
    size: int = 0

    @property
    def modulus(self) -> int:
        """The modulus of offsets: a relocation wraps at 12 bits, and an RV32 address at 32."""
        return 1 << (12 if self.symbol else 32)


class Operation(NamedTuple):
    """One machine instruction: its timing class, and what limits where it can move."""

    timing_class: str
    writes: tuple[str, ...] = ()
    reads: tuple[str | None, ...] = ()  # a register for each source operand; None is a constant
    memory: MemoryAccess | None = None
    addend: int | None = None  # set if the result is the first source plus this constant
    pinned: bool = False  # it is a scheduling barrier: nothing may move past it
    bundled: bool = False  # it stays right after the one before, as part of a pseudo-instruction
