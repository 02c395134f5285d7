"""Arithmetic on pairs of f16 or bf16."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from drywarp.engine.native import Rounding
from drywarp.isa.builder import Refusal, as_value
from drywarp.isa.instruction import Immediate, Value
from drywarp.isa.sass.lifters import floating, formats
from drywarp.isa.sass.lifters.formats import BF16, F16, Format, flush, literal, narrow, widen
from drywarp.isa.sass.lifters.operands import ZERO, bitwise, combine, pack, set_predicates, suffix
from drywarp.isa.sass.lifting import Lifting, lifts
from drywarp.isa.sass.syntax import Operand

_SIGNS = 0x80008000
_BOTH = 0x00010001
_FORMATS = {"BF16_V2": BF16}
# A swizzle names the high half first. Here are its selectors of bytes and the signs that it flips.
_SWIZZLES = {"H0_H0": (0x1010, 0), "H1_H1": (0x3232, 0), "H0_NH1": (0x1032, 0x8000)}
_MERGES = {"MRG_H0": 0x7610, "MRG_H1": 0x3254}


def _operands(s: Lifting, form: Format, count: int) -> list[Operand]:
    """Takes the operands, and joins an immediate's two halves, which are printed high first."""
    operands = list(s.operands)
    numbers = [index for index, operand in enumerate(operands) if operand.kind == "number"]
    if numbers:
        first, last = numbers[0], numbers[-1]
        bits = literal(s, operands[first], form, 16 * (first != last)) << 16
        bits |= literal(s, operands[last], form)
        operands[first : min(last, first + 1) + 1] = [Operand("number", hex(bits))]
    if len(operands) != count:
        raise Refusal(f"a form with {len(s.operands)} operands")
    return operands


def _read_pair(s: Lifting, operand: Operand, form: Format) -> Value:
    operand, is_f32 = suffix(operand, {"F32": True}, False)
    if is_f32:
        half = narrow(s, formats.read_float(s, operand)[0], form, Rounding.TOWARD_ZERO)
        return pack(s, [half, half], 16)
    operand, (selectors, flips) = suffix(operand, _SWIZZLES, (0, 0))
    word = s.read(formats.unsigned(operand))
    if selectors and word != ZERO:
        word = s.op("permute", word, ZERO, selectors)
    return bitwise(s, "xor", formats.apply_signs(s, operand, word, _SIGNS), flips)


def _widened(s: Lifting, word: Value, form: Format, ftz: bool = False) -> list[Value]:
    halves = [widen(s, word, form, position) for position in (0, 16)]
    return [flush(s, half, form) for half in halves] if ftz else halves


def _narrowed(s: Lifting, halves: Sequence[Value], form: Format) -> Value:
    return pack(s, [narrow(s, half, form) for half in halves], 16)


def _columns(s: Lifting, sources: Sequence[Operand], form: Format) -> list[tuple[Value, ...]]:
    """The sources' low halves, and their high halves, as fp32."""
    ftz = s.flag("FTZ")
    pairs = (_widened(s, _read_pair(s, source, form), form, ftz) for source in sources)
    return list(zip(*pairs, strict=True))


def _has_nan(pair: Immediate, form: Format) -> bool:
    return max(pair.bits & 0x7FFF, pair.bits >> 16 & 0x7FFF) > 0x8000 - form.specials


def _fused(s: Lifting, a: Value, b: Value, c: Value, form: Format) -> Value:
    # The compiler loads constants as -0 * 0 + c, which changes nothing but a NaN.
    if (a, b) == (as_value(_SIGNS), ZERO) and isinstance(c, Immediate) and not _has_nan(c, form):
        return c
    return s.op("fma_bf16x2" if form == BF16 else "fma_f16x2", a, b, c)


@lifts("HADD2", "HMUL2", "HFMA2")
def arithmetic(s: Lifting) -> None:
    def each_half(word: Value, function: Callable[[Value], Value]) -> Value:
        return _narrowed(s, [function(half) for half in _widened(s, word, form)], form)

    def flushed(word: Value) -> Value:
        return each_half(word, lambda half: flush(s, half, form)) if ftz else word

    s.flag("MMA")  # names the pipe
    name, count = floating.arithmetic_of(s.opcode)
    form = s.choice(_FORMATS, F16)
    d, *sources = _operands(s, form, 1 + count)
    if name == "add" and s.flag("F32"):
        floating.write_f32(s, d, s.op("add_f32", *_columns(s, sources, form)[0]))
        return

    ftz = s.flag("FTZ")
    words = [flushed(_read_pair(s, source, form)) for source in sources]
    if name == "add":
        words.insert(1, as_value(_one(form) * _BOTH))
    elif name == "multiply":
        words.append(as_value(_SIGNS))
    result = flushed(_fused(s, words[0], words[1], words[2], form))
    if s.flag("SAT"):
        result = each_half(result, lambda half: s.op("saturate_f32", half))
    if s.flag("RELU"):
        result = each_half(result, lambda half: formats.relu(s, half))
    if selectors := s.choice(_MERGES, 0):
        result = s.op("permute", result, s.read(d), selectors)
    s.write(d, result)


def _one(form: Format) -> int:
    return form.bias << form.fraction_bits


@lifts("HMNMX2", "VHMNMX")
def extreme(s: Lifting) -> None:
    form, keep_nan = s.choice(_FORMATS, F16), s.flag("NAN")
    d, *sources, least = _operands(s, form, 5 if s.opcode == "VHMNMX" else 4)
    halves = [
        floating.extreme_of(s, column, least, keep_nan) for column in _columns(s, sources, form)
    ]
    if len(sources) == 2 and s.flag("XORSIGN"):
        a, b = (_read_pair(s, source._replace(absolute=False), form) for source in sources)
        signs: list[list[Value]] = [[s.op("multiply_add", x, 1 << 16, 0) for x in (a, b)], [a, b]]
        halves = [
            floating.with_product_sign(s, x, *pair) for x, pair in zip(halves, signs, strict=True)
        ]
    s.write(d, _narrowed(s, halves, form))


def _tests(s: Lifting, sources: Sequence[Operand], form: Format) -> list[Value]:
    relation = s.choice(formats.RELATIONS)
    return [formats.compare_floats(s, relation, *column) for column in _columns(s, sources, form)]


@lifts("HSETP2")
def set_predicates_by_half(s: Lifting) -> None:
    form = s.choice(_FORMATS, F16)
    p, q, *sources, other = _operands(s, form, 5)
    low, high = _tests(s, sources, form)
    if s.flag("H_AND"):
        low = s.op("and", low, high)
        high = bitwise(s, "xor", low, -1)
    set_predicates(s, (p, q), other, low, high)


@lifts("HSET2")
def set_register(s: Lifting) -> None:
    form = s.choice(_FORMATS, F16)
    d, *sources, other = _operands(s, form, 4)
    masks = pack(s, combine(s, other, *_tests(s, sources, form)), 16)
    s.write(d, bitwise(s, "and", masks, s.choice({"BF": _one(form) * _BOTH, "BM": -1}, -1)))
