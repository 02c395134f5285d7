"""The scalar ALU."""

from __future__ import annotations

from re import Match

from drywarp.isa.amdgpu.lifters import bits
from drywarp.isa.amdgpu.lifting import SCC, Lifting, Words, lifts
from drywarp.isa.amdgpu.syntax import M0, Operand, immediate, symbol
from drywarp.isa.builder import ALL_ONES, SIGNED, Refusal, Source, comparison
from drywarp.isa.instruction import EXEC_WORDS, Register

_LOGIC = "|".join(bits.LOGIC)
_INDEXED = 32  # the registers that an index may reach, as in the widest vector


def _result(s: Lifting, *words: Source) -> None:
    """Writes the result, and sets SCC if it is not zero."""
    s.write(s.operands[0], *words)
    s.assign(SCC, s.nonzero(words))


def _short(s: Lifting, signed: bool = True) -> int:
    value = immediate(s.listed.encoding)
    return value - (value >> 15 << 16) if signed else value


def _two(s: Lifting, has_short: str | None = None) -> tuple[Source, Source]:
    """The sources of an instruction that may take its first operand and a short constant."""
    if has_short:
        return s.word(s.take(2)[0]), _short(s)
    _, a, b = s.take(3)
    return s.word(a), s.word(b)


@lifts(r"s_(c?)mov(k?)_([bi]\d\d)")
def move(s: Lifting, name: Match[str]) -> None:
    to, source = s.take(2)
    words: Words = [_short(s)] if name[2] else s.read(source, name[3])
    old = s.registers(to, len(words))
    s.lanes_come_from(old, words)
    if name[1]:
        s.lanes_come_from(old, words, old)
        words = [s.op("select", SCC, *pair) for pair in zip(words, old, strict=True)]
    s.write(to, *words)


@lifts(r"s_cselect_(b\d\d)")
def select(s: Lifting, name: Match[str]) -> None:
    to, *sources = s.take(3)
    a, b = (s.read(it, name[1]) for it in sources)
    s.lanes_come_from(s.registers(to, len(a)), a, b)
    s.write(to, *(s.op("select", SCC, *pair) for pair in zip(a, b, strict=True)))


@lifts(r"s_(add|sub)([cb]?)_u32")
def add(s: Lifting, name: Match[str]) -> None:
    if named := symbol(s.take(3)[2].text):
        s.write(s.operands[0], named)
        return
    total, carry = add_with_carry(s, *_two(s), SCC if name[2] else 0, name[1] == "sub")
    s.write(s.operands[0], total)
    s.assign(SCC, carry)


def add_with_carry(s: Lifting, a: Source, b: Source, carry: Source, subtracts: bool) -> Words:
    """Adds or subtracts. Gives the result, and the carry or the borrow as a predicate."""
    if not subtracts:
        return s.emit("add_carry", a, b, 0, carry, 0, results=3)[:2]
    total = s.op("subtract", a, b)
    total = total if carry == 0 else s.op("add", total, carry)
    return total, s.op("compare", a, b, carry, mode=comparison("<"))


@lifts(r"s_(add|sub)(k?)_i32")
def add_signed(s: Lifting, name: Match[str]) -> None:
    a, b = _two(s, name[2])
    total = s.op("add" if name[1] == "add" else "subtract", a, b)
    overflows = s.op("lookup", a, b, total, mode=0x42 if name[1] == "add" else 0x18)
    s.write(s.operands[0], total)
    s.assign(SCC, s.op("shift_right", overflows, 31, mode=SIGNED))


@lifts(r"s_lshl([1-4])_add_u32")
def shift_and_add(s: Lifting, name: Match[str]) -> None:
    a, b = _two(s)
    low, high = s.emit("multiply_add_wide", a, 1 << int(name[1]), b, 0, results=2)
    s.write(s.operands[0], low)
    s.assign(SCC, s.nonzero([high]))


@lifts(r"s_mul(k?)_i32")
def multiply(s: Lifting, name: Match[str]) -> None:
    s.write(s.operands[0], s.op("multiply_add", *_two(s, name[1]), 0))


@lifts(r"s_mul_hi_([iu])32")
def multiply_high(s: Lifting, name: Match[str]) -> None:
    s.write(s.operands[0], bits.multiply_high(s, *_two(s), name[1] == "i"))


@lifts(r"s_(min|max)_([iu]32)")
def extreme(s: Lifting, name: Match[str]) -> None:
    a, b = _two(s)
    is_first = s.compare(a, "<" if name[1] == "min" else ">", b, signed=name[2] == "i32")
    s.write(s.operands[0], s.op("select", is_first, a, b))
    s.assign(SCC, is_first)


@lifts(r"s_abs(diff)?_i32")
def absolute(s: Lifting, name: Match[str]) -> None:
    value = s.op("subtract", *_two(s)) if name[1] else s.word(s.take(2)[1])
    _result(s, s.op("distance", value, 0, mode=SIGNED))


def _logic(s: Lifting, name: str, a: Words, b: Words, to: tuple[Register, ...]) -> Words:
    within = {"and": [b if b == EXEC_WORDS else a], "andn2": [a], "andn1": [b]}
    if sources := (within | {"or": [a, b], "xor": [a, b]}).get(name):
        s.lanes_come_from(to, *sources)
    s.widens = name == "or" and EXEC_WORDS in (a, b)
    return [bits.logic(s, name, *pair) for pair in zip(a, b, strict=True)]


@lifts(rf"s_({_LOGIC})_(b\d\d)")
def logic(s: Lifting, name: Match[str]) -> None:
    to, *sources = s.take(3)
    a, b = (s.read(it, name[2]) for it in sources)
    _result(s, *_logic(s, name[1], a, b, s.registers(to, len(a))))


@lifts(rf"s_({_LOGIC})_(save|wr)exec_b64")
def change_mask(s: Lifting, name: Match[str]) -> None:
    to, source = s.take(2)
    mask = _logic(s, name[1], s.read(source, "b64"), EXEC_WORDS, EXEC_WORDS)
    if name[2] == "save":
        s.lanes_come_from(s.registers(to, 2), EXEC_WORDS)
    s.write(to, *(EXEC_WORDS if name[2] == "save" else mask))
    for register, word in zip(EXEC_WORDS, mask, strict=True):
        s.assign(register, word)
    s.assign(SCC, s.nonzero(mask))


@lifts(r"s_(lshl|lshr|ashr)_([bi]\d\d)")
def shift(s: Lifting, name: Match[str]) -> None:
    _, value, count = s.take(3)
    _result(s, *bits.shift(s, name[1], s.read(value, name[2]), s.word(count)))


@lifts(r"s_bfe_([iu])(\d\d)")
def extract(s: Lifting, name: Match[str]) -> None:
    _, value, control = s.take(3)
    words, right = s.read(value, name[1] + name[2]), "ashr" if name[1] == "i" else "lshr"
    length = s.op("extreme", s.field(s.word(control), 16, 7), int(name[2]), ALL_ONES)
    spare = s.op("subtract", 0, length)
    at_top = bits.shift(s, "lshl", bits.shift(s, right, words, s.word(control)), spare)
    field = bits.shift(s, right, at_top, spare)
    _result(s, *(s.op("and", word, s.nonzero([length])) for word in field))


@lifts(r"s_bfm_b(32|64)")
def make_mask(s: Lifting, name: Match[str]) -> None:
    s.write(s.operands[0], *bits.ones(s, int(name[1]) // 32, *_two(s)))


@lifts(r"s_(not|brev|wqm)_(b\d\d)")
def whole_words(s: Lifting, name: Match[str]) -> None:
    to, source = s.take(2)
    words = s.read(source, name[2])
    if name[1] == "brev":
        s.write(to, *bits.reversed_bits(s, words))
    elif name[1] == "not":
        _result(s, *(s.op("xor", word, ALL_ONES) for word in words))
    else:
        for count in (1, 2):
            words = [s.op("or", word, s.op("shift_right", word, count)) for word in words]
        _result(s, *(s.op("multiply_add", s.op("and", it, 0x11111111), 15, 0) for it in words))


@lifts(r"s_(bcnt|ff)([01])_i32_(b\d\d)")
def count(s: Lifting, name: Match[str]) -> None:
    to, source = s.take(2)
    words = s.read(source, name[3])
    if name[2] == "0":
        words = [s.op("xor", word, ALL_ONES) for word in words]
    if name[1] == "ff":
        s.write(to, bits.leading_zeros(s, bits.reversed_bits(s, words)))
    else:
        counts = [s.op("count_ones", word) for word in words]
        _result(s, counts[0] if len(counts) == 1 else s.op("add", *counts))


@lifts(r"s_flbit_i32(?:_([bi]\d\d))?")
def find_highest(s: Lifting, name: Match[str]) -> None:
    (to, source), kind = s.take(2), name[1] or "i32"
    words = s.read(source, kind)
    s.write(to, bits.leading_zeros(s, bits.without_sign(s, words) if kind[0] == "i" else words))


@lifts(r"s_sext_i32_i(8|16)")
def extend(s: Lifting, name: Match[str]) -> None:
    to, source = s.take(2)
    s.write(to, s.field(s.word(source), 0, int(name[1]), signed=True))


@lifts(r"s_bitset([01])_(b\d\d)")
def set_bit(s: Lifting, name: Match[str]) -> None:
    to, position = s.take(2)
    old = s.read(to, name[2])
    pairs = zip(old, bits.ones(s, len(old), 1, s.word(position)), strict=True)
    s.write(to, *(bits.logic(s, "or" if name[1] == "1" else "andn2", *pair) for pair in pairs))


@lifts(r"s_bitcmp([01])_(b\d\d)")
def test_bit(s: Lifting, name: Match[str]) -> None:
    value, position = s.take(2)
    bit = s.op("and", bits.shift(s, "lshr", s.read(value, name[2]), s.word(position))[0], 1)
    s.assign(SCC, s.compare(bit, "=", int(name[1])))


@lifts(r"s_cmp(k?)_(\w\w)_([iu]\d\d)")
def compare(s: Lifting, name: Match[str]) -> None:
    (a, b), kind = s.take(2), name[3]
    second = [_short(s, kind[0] == "i")] if name[1] else s.read(b, kind)
    s.assign(SCC, s.compare_as(name[2], kind, s.read(a, kind), second))


@lifts(r"s_pack_([lh])([lh])_b32_b16")
def pack(s: Lifting, name: Match[str]) -> None:
    halves = 0x5410 + 0x22 * (name[1] == "h") + 0x2200 * (name[2] == "h")
    s.write(s.operands[0], s.op("permute", *_two(s), halves))


@lifts(r"s_movrel([sd])_(b\d\d)")
def move_relative(s: Lifting, name: Match[str]) -> None:
    to, source = s.take(2)
    assert s.code.wave
    if name[2] == "b64":
        raise Refusal("an indexed pair of registers")
    move_indexed(s, to, source, name[1] == "d", Register("s", M0), s.code.wave.sgprs)


def move_indexed(
    s: Lifting, to: Operand, source: Operand, indexes_result: bool, index: Source, end: int
) -> None:
    """Moves to or from an indexed register. `end` is the number of registers in its file."""
    first = s.registers(to if indexes_result else source, 1)[0]
    numbers = range(first.number, max(first.number + 1, min(first.number + _INDEXED, end)))
    window = tuple(Register(first.file, number) for number in numbers)
    if indexes_result:
        s.into(window, "write_indexed", index, s.word(source), *window)
    else:
        s.into(s.registers(to, 1), "read_indexed", index, 0, *window)


@lifts(r"s_set_gpr_idx_(on|idx|mode|off)")
def set_index(s: Lifting, name: Match[str]) -> None:
    if name[1] in ("on", "idx") and s.operands:
        s.assign(Register("s", M0), s.insert(Register("s", M0), s.word(s.operands[0]), 0, 8))
