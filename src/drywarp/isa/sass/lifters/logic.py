"""Moves, selections, shifts, bit counts and predicate logic."""

from __future__ import annotations

from collections.abc import Sequence

from drywarp.engine.native import ShiftMode
from drywarp.isa.builder import SIGNED, Refusal
from drywarp.isa.instruction import Immediate, Register, Value
from drywarp.isa.sass.lifters import operands
from drywarp.isa.sass.lifters.operands import BYTES, TRUE, ZERO, bitwise, read_invertible, suffix
from drywarp.isa.sass.lifting import Lifting, integer, is_predicate, lifts
from drywarp.isa.sass.syntax import Operand

_PREDICATES = 7  # in a file, not counting PT
_ALL_PREDICATES = Operand("number", "0x7f")
_TWO_INPUT_TABLES = {0xC0: "and", 0xFC: "or", 0x3C: "xor"}

# PRMT's modes: four selectors of 16 bits, of which the low two bits of the source pick one.
_PERMUTATIONS = {
    "F4E": 0x6543_5432_4321_3210,
    "B4E": 0x0123_7012_6701_5670,
    "RC8": 0x3333_2222_1111_0000,
    "ECL": 0x3333_3222_3211_3210,
    "ECR": 0x3210_2210_1110_0000,
    "RC16": 0x3232_1010_3232_1010,
}


@lifts("MOV", "UMOV")
def move(s: Lifting) -> None:
    s.flag("SPILL")  # of a uniform register, which `R2UR.FILL` takes back
    d, a = s.take(2)
    s.write(d, *s.read_words(a, 1 + s.flag("64")))


@lifts("SEL", "USEL")
def choose(s: Lifting) -> None:
    size = 1 + s.flag("64")
    d, a, b, condition = s.take(4)
    s.write(d, *operands.select(s, condition, s.read_words(a, size), s.read_words(b, size)))


def _lookup(s: Lifting, inputs: Sequence[Value], table: Operand) -> Value:
    mode = integer(table)
    if mode in _TWO_INPUT_TABLES:
        return bitwise(s, _TWO_INPUT_TABLES[mode], inputs[0], inputs[1])
    return s.op("lookup", *inputs, mode=mode)


@lifts("LOP3", "ULOP3")
def logic(s: Lifting) -> None:
    s.flag("LUT")
    joined_by = s.choice({"PAND": "and"}, "or")
    flagged = bool(s.operands) and is_predicate(s.operands[0])
    *flag, d, a, b, c, table, other = s.take(6 + flagged)
    result = _lookup(s, [s.read(source) for source in (a, b, c)], table)
    s.write(d, result)
    if flag:
        s.write(flag[0], bitwise(s, joined_by, s.compare(result, "<>", 0), s.predicate(other)))


@lifts("PLOP3", "UPLOP3")
def predicate_logic(s: Lifting) -> None:
    def truth(source: Operand) -> Value:
        register, by_sign = suffix(source, {"SIGN": True}, False)
        return _sign(s, s.read(register)) if by_sign else s.predicate(source)

    s.flag("LUT")
    p, q, *sources, first_table, second_table = s.take(7)
    inputs = [truth(source) for source in sources]
    s.write(p, _lookup(s, inputs, first_table))
    s.write(q, _lookup(s, inputs, second_table))


def _sign(s: Lifting, word: Value) -> Value:
    return s.compare(word, "<", 0, signed=True)


def word_at(s: Lifting, words: Sequence[Value], position: int, signed: bool = False) -> Value:
    """32 bits of a longer number from `position` on. Zeros lie below it, and its sign above."""

    def word(index: int) -> Value:
        if 0 <= index < len(words):
            return words[index]
        return _sign(s, words[-1]) if signed and index > 0 else ZERO

    index, offset = divmod(position, 32)
    if offset == 0:
        return word(index)
    if index == len(words) - 1:
        return s.op("extract", words[index], offset, 32 - offset, mode=signed)
    return s.op("funnel", word(index), word(index + 1), mode=offset)


@lifts("SHF", "USHF")
def funnel_shift(s: Lifting) -> None:
    right, kind = s.choice({"L": False, "R": True}), s.choice(operands.integer_types(32, 64))
    wraps, high = s.flag("W"), s.flag("HI")
    d, a, b, c = s.take(4)
    words, count = (s.read(a), s.read(c)), s.read(b)
    if isinstance(count, Immediate):
        distance = count.bits % kind.size if wraps else min(count.bits, kind.size)
        s.write(d, word_at(s, words, 32 * high + (distance if right else -distance), kind.signed))
        return
    mode = ShiftMode(kind.size, wraps, kind.signed)
    name = "shift_right64" if right else "shift_left64"
    s.write(d, s.emit(name, *words, count, results=2, mode=mode)[high])


@lifts("PRMT", "UPRMT")
def permute(s: Lifting) -> None:
    d, a, b, c = s.take(4)
    selectors = s.read(b)
    if table := s.choice(_PERMUTATIONS, 0):
        byte = s.op("multiply_add", bitwise(s, "and", selectors, 3), 0x22, 0x10)
        selectors = s.op("permute", table, table >> 32, byte)
    s.write(d, s.op("permute", s.read(a), s.read(c), selectors))


def _bit_counts(s: Lifting, *sources: Operand) -> list[Value]:
    mask = 31 if s.flag("W") else -1
    return [bitwise(s, "and", s.read(source), mask) for source in sources]


@lifts("SGXT", "USGXT")
def extend(s: Lifting) -> None:
    d, a, b = s.take(3)
    s.write(d, s.op("extract", s.read(a), 0, *_bit_counts(s, b), mode=not s.flag("U32")))


@lifts("BMSK", "UBMSK")
def bit_mask(s: Lifting) -> None:
    d, a, b = s.take(3)
    start, length = _bit_counts(s, a, b)
    ones = s.op("extract", TRUE, 0, length)
    s.write(d, s.emit("shift_left64", ones, 0, start, results=2, mode=ShiftMode(width=32))[0])


@lifts("POPC", "UPOPC")
def count_ones(s: Lifting) -> None:
    d, a = s.take(2)
    s.write(d, s.op("count_ones", read_invertible(s, a)))


@lifts("BREV", "UBREV")
def reverse(s: Lifting) -> None:
    d, a = s.take(2)
    s.write(d, s.op("reverse_bits", s.read(a)))


@lifts("FLO", "UFLO")
def find_leading_one(s: Lifting) -> None:
    d, flag, a = operands.with_flags(s, 1, 1)
    operands.require_true(s, flag)
    word = read_invertible(s, a)
    if not s.flag("U32"):
        word = s.op("xor", word, _sign(s, word))
    position = s.op("highest_one", word)
    if s.flag("SH"):
        position = s.op("or", s.op("xor", position, 31), _sign(s, position))
    s.write(d, position)


def _masked_predicates(s: Lifting, file: Operand, mask: Operand) -> list[Register]:
    if file.text not in ("PR", "UPR"):
        raise Refusal(f"the operand {file.text}")
    bits = integer(mask)
    return [Register(file.text[:-1], bit) for bit in range(_PREDICATES) if bits >> bit & 1]


@lifts("P2R", "UP2UR")
def predicates_to_register(s: Lifting) -> None:
    start = s.choice(BYTES, 0)
    d, file, a, mask = s.take(4)
    word = bitwise(s, "and", s.read(a), operands.invert(s, (integer(mask) & 0xFF) << start))
    for predicate in _masked_predicates(s, file, mask):
        word = s.op("select", 1 << start + predicate.number, predicate, word)
    s.write(d, word)


@lifts("R2P", "UR2UP")
def register_to_predicates(s: Lifting) -> None:
    file, a, mask = (*s.operands, _ALL_PREDICATES) if len(s.operands) == 2 else s.take(3)
    a, start = suffix(a, BYTES, 0)
    s.uniform = file.text == "UPR"
    for predicate in _masked_predicates(s, file, mask):
        s.assign(predicate, s.op("extract", s.read(a), start + predicate.number, 1, mode=SIGNED))
