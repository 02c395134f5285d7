"""Loads and stores, in every address space."""

from __future__ import annotations

from typing import NamedTuple

from drywarp.engine.native import DROPPED_LANE, MemoryMode, Space, SpaceQuery
from drywarp.isa.builder import Refusal, Source
from drywarp.isa.sass.lifting import Lifting, integer, lifts, split_terms
from drywarp.isa.sass.syntax import Operand

SPACES = {"G": Space.GLOBAL, "S": Space.SHARED, "L": Space.LOCAL, "": Space.GENERIC}
_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "32": 4, "64": 8, "128": 16, "256": 32}
_SCALES = {"X4": 4, "X8": 8, "X16": 16}
_CACHE_HINTS = ["EF", "EL", "LU", "EU", "NA", "LTC64B", "LTC128B", "LTC256B"]
_CACHE_HINTS += ["ENL2", "EFL2", "ELL2"]
HINTS_IGNORED = "Eviction and prefetch hints on loads and stores have no effect."


class Address(NamedTuple):
    """The first three sources of a memory micro-op."""

    low: Source
    high: Source
    offset: int


def address(s: Lifting, operand: Operand, space: Space) -> Address:
    if operand.kind != "memory":
        raise Refusal(f"{operand.text} in place of an address")
    wide = s.flag("E")
    if not wide and space in (Space.GLOBAL, Space.GENERIC):
        raise Refusal("a 32-bit global address")
    offset, registers = split_terms(operand)
    total: tuple[Source, ...] = (0, 0)
    for count, register in enumerate(registers):
        term: tuple[Source, ...]
        match register.suffixes:
            case () | ("64",):
                term = (s.bits(register), s.bits(register, 1) if wide else 0)
            case ("U32",):
                term = (s.bits(register), 0)
            case (scale,) if scale in _SCALES and not wide:
                term = (s.op("multiply_add", s.bits(register), _SCALES[scale], 0), 0)
            case _:
                raise Refusal(f"the address {operand.text}")
        if count and wide:
            term = s.emit("add64", *total, *term, results=2)
        elif count:
            term = s.op("add", total[0], term[0]), 0
        total = term
    return Address(total[0], total[1], offset)


def ordering(s: Lifting) -> MemoryMode:
    """Consumes the modifiers for ordering and caching, and gives a mode with their flags."""
    if s.flag(*_CACHE_HINTS):
        s.assumption = HINTS_IGNORED
    strong = s.flag("STRONG", "MMIO")
    s.flag("CONSTANT", "PRIVATE", "U")
    beyond_sm = s.choice({"CTA": False, "SM": False, "GPU": True, "SYS": True, "VC": True}, False)
    return MemoryMode(ordered=strong, coherent=strong and beyond_sm)


def _is_signed(s: Lifting) -> bool:
    return "S8" in s.modifiers or "S16" in s.modifiers


def _words(size: int) -> int:
    return (size + 3) // 4


@lifts("LD", "LDG", "LDS", "LDL")
def load(s: Lifting) -> None:
    space = SPACES[s.opcode[2:]]
    signed, size = _is_signed(s), s.choice(_BYTES, 4)
    wanted = 0xFF
    if size == 32 and len(s.operands) == 4:  # a mask of the words to deliver
        wanted, s.operands = integer(s.operands[3]), s.operands[:3]
    # Where this predicate is false, the load gives zeros and makes no access.
    reads = s.pop_predicate(-1) if space == Space.GLOBAL else None
    *registers, place = s.take(3 if size == 32 else 2)
    mode = ordering(s).replace(bytes=size, space=space, sign_extends=signed, bounded=bool(reads))
    low, high, offset = address(s, place, space)
    if reads:
        if offset:
            low, high = s.emit("add64", low, high, offset, offset >> 32, results=2)
        high, offset = s.op("select", reads, high, DROPPED_LANE), 0
    words = s.emit("load", low, high, offset, results=_words(size), mode=mode)
    if size < 32:
        s.write(registers[0], *words)
        return
    for first, half in zip((4, 0), registers, strict=True):  # each half is packed, with no gaps
        s.write(half, *(words[n] for n in range(first, first + 4) if wanted >> n & 1))


@lifts("ST", "STG", "STS", "STL")
def store(s: Lifting) -> None:
    space = SPACES[s.opcode[2:]]
    size = s.choice(_BYTES, 4)
    place, *registers = s.take(3 if size == 32 else 2)
    data = (word for register in registers for word in s.read_words(register, min(4, _words(size))))
    mode = ordering(s).replace(bytes=size, space=space)
    s.emit("store", *address(s, place, space), *data, mode=mode)


@lifts("LDC", "ULDC", "LDCU")
def load_constant(s: Lifting) -> None:
    signed, size = _is_signed(s), s.choice(_BYTES, 4)
    to, place = s.take(2)
    if place.kind != "constant":
        raise Refusal(f"{place.text} in place of a constant")
    offset, registers = split_terms(place)
    if not registers and size >= 4:
        s.write(to, *s.read_words(place, _words(size)))
        return
    total: Source = offset
    for register in registers:
        total = s.op("add", total, s.read(register))
    mode = MemoryMode(size, sign_extends=signed)
    s.write(to, *s.emit("load_constant", total, place.number or 0, results=_words(size), mode=mode))


@lifts("QSPC")
def query_space(s: Lifting) -> None:
    in_cluster = "D" in s.modifiers
    space = s.choice({**SPACES, "D": Space.SHARED})
    holds, value, place = s.take(3)
    if value.number is not None:
        raise Refusal("a result in a register")
    low, high, _ = address(s, place, Space.GENERIC)
    s.write(holds, s.op("in_space", low, high, mode=SpaceQuery(space, in_cluster)))


@lifts("CCTL", "CCTLL")
def cache_control(s: Lifting) -> None:
    s.flag("E", "D")
    if s.flag("LDCU"):  # for a tensor map that has changed
        s.flag("C", "IV", "DEEP")
        return
    if s.flag("IVALL"):  # which only the timing notices
        return
    s.choice(dict.fromkeys(("IV", "WB", "PF1", "PF2", "PML2", "RML2", "DML2"), True))
    s.assumption = "Instructions that prefetch or evict single cache lines have no effect on hits."
