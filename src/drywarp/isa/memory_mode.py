"""The mode of a memory micro-op, and the addresses that are not global memory.

`native/exec/addressing.hpp` reads the mode. Such an op's first sources are the two words of the
address and a signed offset.
"""

from __future__ import annotations

from enum import IntEnum, IntFlag

from drywarp.engine.native import Space as Space

ADDRESS_SOURCES = 3

# The high words of generic addresses.
SHARED_WINDOW, LOCAL_WINDOW, CODE_WINDOW, HOST_WINDOW = 0x31, 0x32, 0x33, 0x34
DROPPED = 0xFFFFFFFF  # with `Flag.BOUNDED`, the lane makes no access and reads zeros


class Flag(IntFlag):
    SIGN_EXTENDS = 1 << 5
    COHERENT = 1 << 6  # it goes past L1
    STEERS = 1 << 7  # its value reaches an address or a branch
    POLLS = 1 << 8  # and a loop might be waiting for that value to change
    SKIPS_DATA = 1 << 9  # only its addresses matter
    ORDERED = 1 << 18  # volatile or atomic, at any scope
    PUBLISHES = 1 << 22  # it writes a tensor map, which copies will read
    MINDS_GAPS = 1 << 23  # it notes the shared bytes that it skips, and must not read such
    LOOSE = 1 << 24  # it need not be aligned
    SCALAR = 1 << 25  # one lane makes it, through the scalar cache
    TWICE = 1 << 26  # the instruction makes two, of the same pattern
    BOUNDED = 1 << 27  # its addresses may drop lanes, as those from `buffer_address` do
    UNCOUNTED = 1 << 28  # the instruction is timed by its other access


class Change(IntEnum):
    """What an atomic does to memory."""

    ADD = 0
    MIN = 1
    MAX = 2
    INC = 3
    DEC = 4
    AND = 5
    OR = 6
    XOR = 7
    EXCH = 8
    CAS = 9
    COUNT = 10  # an addition that the lanes on one address make together
    ARRIVE = 11


class Route(IntEnum):
    """Of a bulk copy."""

    TO_SHARED = 0
    TO_GLOBAL = 1
    BETWEEN_BLOCKS = 2


class Element(IntEnum):
    U32 = 0
    S32 = 1
    U64 = 2
    S64 = 3
    F16 = 4
    BF16 = 5
    F32 = 6
    F32_FLUSHED = 7
    F64 = 8


def memory_mode(
    size: int,
    space: Space = Space.GENERIC,
    flags: int = 0,
    change: Change = Change.ADD,
    element: Element = Element.U32,
) -> int:
    width = 6 if size == 12 else size.bit_length() - 1
    return int(width | space << 3 | int(flags) | change << 10 | element << 14)


def matrices_mode(count: int, transposed: bool) -> int:
    """For 8 by 8 matrices in shared memory, whose rows are 16 bytes."""
    return memory_mode(16, Space.SHARED) | count << 10 | transposed << 14


def bulk_mode(route: Route, change: Change | None = None, element: Element = Element.U32) -> int:
    mode = memory_mode(16, Space.GLOBAL, 0, change or Change.ADD, element)
    return mode | route << 19 | (change is not None) << 21


def has_whole_words(mode: int) -> bool:
    return mode & 7 >= 2


def route_of(mode: int) -> Route:
    return Route(mode >> 19 & 3)


def space_of(mode: int) -> Space:
    return Space(mode >> 3 & 3)
