"""Tensor cores: products by a warp and by a warpgroup, and the moves of their fragments."""

from __future__ import annotations

import re

from drywarp.engine.native import MemoryMode, MmaShape, NumberFormat, Space
from drywarp.isa.builder import ALL_ONES, Refusal, Source
from drywarp.isa.instruction import Value
from drywarp.isa.sass import decode, tensor
from drywarp.isa.sass.lifters.formats import apply_signs, unsigned
from drywarp.isa.sass.lifters.memory import address
from drywarp.isa.sass.lifting import Lifting, lifts
from drywarp.isa.sass.syntax import Operand, parse_operand

_FLOATS = {name: NumberFormat[name] for name in ("BF16", "TF32")}
_EIGHT_BIT_FLOATS = {name: NumberFormat[name] for name in ("E4M3", "E5M2")}
_INTEGERS = {name: NumberFormat[name] for name in ("S8", "U8", "S4", "U4")}
_SUMS = {"F16": NumberFormat.F16, "F32": NumberFormat.F32}
_DESCRIPTORS = re.compile(r"gdesc\[(UR(?:\d{1,2}|Z))\]")
_ROUNDING = (
    "Tensor cores add exact products in order, in fp32. A GPU aligns and truncates them in groups, "
    "so its last bits differ."
)


def _shape(s: Lifting) -> MmaShape:
    """Consumes the modifiers for the shape and the number formats."""
    if s.flag("SP"):
        raise Refusal("sparse MMA")
    if s.flag("SF", "E2M1", "E3M2", "E2M3"):
        raise Refusal("block-scaled MMA, FP4 and FP6")
    shapes = {modifier: tensor.shape_of(modifier) for modifier in s.modifiers}
    rows, columns, depth = s.choice({name: it for name, it in shapes.items() if it})
    saturates = uses_xor = False
    match s.opcode[0]:
        case "H":
            total = s.choice(_SUMS)
            a = b = s.choice(_FLOATS, NumberFormat.F16)
        case "Q":
            total, a, b = s.choice(_SUMS), s.choice(_EIGHT_BIT_FLOATS), s.choice(_EIGHT_BIT_FLOATS)
        case "I":
            total, a, b = NumberFormat.S32, s.choice(_INTEGERS), s.choice(_INTEGERS)
            saturates = s.flag("SAT")
        case "B":
            total, a, b = NumberFormat.S32, NumberFormat.B1, NumberFormat.B1
            uses_xor = s.choice({"AND": False, "XOR": True})
            s.choice({"POPC": True})
        case _:
            total = a = b = NumberFormat.F64
    if s.opcode[0] in "HQ":
        s.assumption = _ROUNDING
    try:
        return MmaShape(min(rows, 16), columns, depth, a, b, total, saturates, uses_xor=uses_xor)
    except ValueError:
        raise Refusal(f"the shape {rows}x{columns}x{depth}") from None


def _without(operand: Operand, suffix: str) -> Operand:
    return operand._replace(suffixes=tuple(it for it in operand.suffixes if it != suffix))


def _fragment(s: Lifting, operand: Operand, count: int, number: NumberFormat) -> list[Value]:
    """Only fp64 fragments take signs."""
    if number != NumberFormat.F64:
        return list(s.read_words(operand, count))
    words = list(s.read_words(unsigned(operand), count))
    words[1::2] = [apply_signs(s, operand, high) for high in words[1::2]]
    return words


@lifts(*(opcode for opcode in tensor.WARP_OPCODES if opcode != "OMMA"))
def multiply(s: Lifting) -> None:
    shape = _shape(s)
    d, a, b, c = s.take(4)
    if not shape.slices:
        _multiply_quads(s, shape)
        return
    sources = (
        *_fragment(s, _without(a, "ROW"), shape.a_words, shape.a),
        *_fragment(s, _without(b, "COL"), shape.b_words, shape.b),
        *_fragment(s, c, shape.accumulator_words, shape.accumulator),
    )
    s.into(s.registers(d, shape.accumulator_words), "mma", *sources, mode=shape)


def _multiply_quads(s: Lifting, shape: MmaShape) -> None:
    """Lifts Volta's m8n8k4, which Turing keeps. Each step gives two registers of the result."""
    d, a, b, c = s.operands
    if s.choice(_SUMS) != shape.accumulator:
        raise Refusal("m8n8k4 with addends of another type than its result")
    step = s.choice({f"STEP{number}": number for number in range(4)})
    shape = shape.replace(transposes_a="COL" in a.suffixes, transposes_b="ROW" in b.suffixes)
    plain = (_without(_without(it, "ROW"), "COL") for it in (a, b, c))
    sources = (word for operand in plain for word in s.read_words(operand, 2))
    s.into(s.registers(d, 2), "mma_884", *sources, mode=shape.replace(step=step))


@lifts(*tensor.WARPGROUP_OPCODES)
def multiply_in_warpgroup(s: Lifting) -> None:
    """`D, [A,] gdesc[URn], C [, adds] [, gsb0]`. A's descriptor is in URn, and B's after it."""
    shape = _shape(s)
    if commits := bool(s.operands) and s.operands[-1].text == "gsb0":
        s.operands = s.operands[:-1]
    adds, operands = s.pop_predicate(-1) or ALL_ONES, s.operands
    if len(operands) not in (3, 4) or not (named := _DESCRIPTORS.fullmatch(operands[-2].text)):
        raise Refusal("this form of a warpgroup's product")
    d, *a, described, c = operands
    for suffix in described.suffixes:
        if suffix not in ("negA", "negB", "tnspA", "tnspB"):
            raise Refusal(f"the suffix .{suffix} of {described.text}")
    signs = described.suffixes.count("negA") + described.suffixes.count("negB")
    descriptors: list[Source] = [*s.read_words(parse_operand(named[1]), 4)]
    fragment: tuple[Source, ...] = ()
    if a:
        signs += a[0].negated
        descriptors[:2], fragment = (0, 0), s.read_words(a[0]._replace(negated=False), 4)
    shape = shape.replace(
        negates=signs % 2 == 1,
        transposes_a="tnspA" in described.suffixes,
        transposes_b="tnspB" in described.suffixes,
        a_is_shared=not a,
    )
    if d.number is not None:  # without a result, it only commits
        sources = (*descriptors, adds, *fragment, *s.read_words(c, shape.accumulator_words))
        results = s.registers(d, shape.accumulator_words)
        s.into(results, "wgmma", *sources, mode=shape)
    if commits:
        s.emit("commit_group", mode=decode.WARPGROUP_SCOREBOARD)


@lifts("WARPGROUP")
def warpgroup(s: Lifting) -> None:
    """The compiler keeps registers apart until the wait, so its fence has nothing to do."""
    if s.choice({"ARRIVE": False, "DEPBAR": True}):
        s.choice({"LE": True})
        s.emit("await_groups", s.read(s.take(2)[1]), mode=decode.WARPGROUP_SCOREBOARD)


@lifts("USETMAXREG")
def set_register_limit(s: Lifting) -> None:
    s.choice({"CTAPOOL": True})
    tries = s.choice({"TRY_ALLOC": True, "DEALLOC": False})
    *result, count = s.take(1 + tries)
    (enough,) = s.emit("set_register_limit", s.read(count), results=1)
    if tries:
        s.write(result[0], enough)


def _matrices(s: Lifting) -> MemoryMode:
    """Consumes the modifiers of LDSM or STSM. Each lane addresses a row of 16 bytes."""
    s.choice({"16": True})
    transposed = s.choice({"M88": False, "MT88": True})
    count = s.choice({"2": 2, "4": 4}, 1)
    return MemoryMode(16, Space.SHARED, matrices=count, transposes=transposed)


@lifts("LDSM")
def load_matrices(s: Lifting) -> None:
    mode, (to, place) = _matrices(s), s.take(2)
    where = address(s, place, Space.SHARED)
    s.write(to, *s.emit("load_matrices", *where, results=mode.matrices, mode=mode))


@lifts("STSM")
def store_matrices(s: Lifting) -> None:
    mode, (place, data) = _matrices(s), s.take(2)
    where = address(s, place, Space.SHARED)
    s.emit("store_matrices", *where, *s.read_words(data, mode.matrices), mode=mode)


@lifts("MOVM")
def transpose_matrix(s: Lifting) -> None:
    if s.flag("U4TO8", "S4TO8"):
        raise Refusal("MMA of 4-bit and 1-bit integers on Blackwell")
    s.choice({"16": True})
    s.choice({"MT88": True})
    to, source = s.take(2)
    s.write(to, s.op("transpose_matrix", s.read(source)))
