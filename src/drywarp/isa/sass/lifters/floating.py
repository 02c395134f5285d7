"""fp32 and fp64 arithmetic, comparisons and the special function unit."""

from __future__ import annotations

from collections.abc import Sequence

from drywarp.isa.builder import SIGN, Refusal, as_value
from drywarp.isa.instruction import Value
from drywarp.isa.sass.lifters import formats, operands
from drywarp.isa.sass.lifters.formats import F32, F64, compare_floats, read_float
from drywarp.isa.sass.lifters.operands import invert, set_predicates, suffix
from drywarp.isa.sass.lifting import Lifting, lifts
from drywarp.isa.sass.syntax import Operand

_ARITHMETIC = {"ADD": ("add", 2), "MUL": ("multiply", 2), "FMA": ("fma", 3)}
_SCALES = {"D8": -3, "D4": -2, "D2": -1, "M2": 1, "M4": 2, "M8": 3}  # as powers of two
_FUNCTIONS = {
    "RCP": "reciprocal_f32",
    "RSQ": "reciprocal_root_f32",
    "SQRT": "root_f32",
    "EX2": "exp2_f32",
    "LG2": "log2_f32",
    "SIN": "sine_of_turns_f32",
    "COS": "cosine_of_turns_f32",
    "TANH": "tanh_f32",
    "RCP64H": "reciprocal_f64_high",
    "RSQ64H": "reciprocal_root_f64_high",
}
_APPROXIMATE = (
    "Approximate functions (MUFU) are computed to within one unit in the last place,"
    " so their last bits can differ from a GPU's."
)


def arithmetic_of(opcode: str) -> tuple[str, int]:
    """The micro-ops' stem for an opcode such as FADD or HFMA2, and the number of its sources."""
    return _ARITHMETIC[opcode.removesuffix("2")[-3:]]


def write_f32(s: Lifting, destination: Operand, value: Value) -> None:
    s.write(destination, s.op("saturate_f32", value) if s.flag("SAT") else value)


@lifts("FADD", "FMUL", "FFMA", "UFADD", "UFMUL", "UFFMA")
def arithmetic(s: Lifting) -> None:
    name, count = arithmetic_of(s.opcode)
    rounding, ftz = formats.rounding(s), s.flag("FTZ")
    d, *sources = s.take(1 + count)
    scale = s.choice(_SCALES, 0) if name == "multiply" else 0
    words = [read_float(s, source, ftz=ftz and scale != 0)[0] for source in sources]
    if scale:
        product = s.op("scaled_multiply_f32", *words, formats.ONE + (scale << 23), mode=rounding)
        write_f32(s, d, formats.flush(s, product) if ftz else product)
    else:
        write_f32(s, d, s.op(f"{name}_f32{'_ftz' * ftz}", *words, mode=rounding))


def _read_pair(s: Lifting, operand: Operand) -> list[Value]:
    """Two fp32 values: a register pair in either order, or one value twice."""
    operand, paired = suffix(operand, {"F32x2": True, "F32": False}, False)
    if not paired:
        return read_float(s, operand) * 2
    operand, order = suffix(operand, {"HI_LO": 1, "LO_HI": -1}, 1)
    operand, high_sign = suffix(operand, {"NP": SIGN}, 0)
    low, high = (
        formats.apply_signs(s, operand, x)
        for x in s.read_words(formats.unsigned(operand), 2)[::order]
    )
    return [low, operands.bitwise(s, "xor", high, high_sign)]


@lifts("FADD2", "FMUL2", "FFMA2")
def paired_arithmetic(s: Lifting) -> None:
    name, count = arithmetic_of(s.opcode)
    rounding, name = formats.rounding(s), f"{name}_f32{'_ftz' * s.flag('FTZ')}"
    d, *sources = s.take(1 + count)
    columns = zip(*(_read_pair(s, source) for source in sources), strict=True)
    s.write(d, *(s.op(name, *words, mode=rounding) for words in columns))


@lifts("FHADD", "FHFMA", "UFHADD", "UFHFMA")
def mixed_arithmetic(s: Lifting) -> None:
    """All but the last source are 16 bits wide."""
    name, count = arithmetic_of(s.opcode)
    rounding, form = formats.rounding(s), s.choice(formats.HALF_FORMATS, formats.F16)
    d, *halves, last = s.take(1 + count)
    words = [read_float(s, half, form)[0] for half in halves] + read_float(s, last)
    write_f32(s, d, s.op(f"{name}_f32", *words, mode=rounding))


@lifts("DADD", "DMUL", "DFMA")
def double_arithmetic(s: Lifting) -> None:
    name, count = arithmetic_of(s.opcode)
    d, *sources = s.take(1 + count)
    words = [word for source in sources for word in read_float(s, source, F64)]
    s.write(d, *s.emit(f"{name}_f64", *words, results=2, mode=formats.rounding(s)))


def _read_all(s: Lifting, *sources: Operand) -> list[Value]:
    ftz = s.flag("FTZ")
    return [read_float(s, source, ftz=ftz)[0] for source in sources]


@lifts("FSEL", "UFSEL")
def choose(s: Lifting) -> None:
    d, a, b, condition = s.take(4)
    x, y = _read_all(s, a, b)
    s.write(d, *operands.select(s, condition, [x], [y]))


def extreme_of(s: Lifting, values: Sequence[Value], least: Operand, keep_nan: bool) -> Value:
    best, *others = values
    for other in others:
        best = s.op("extreme_f32", best, other, s.predicate(least), mode=keep_nan)
    return best


def with_product_sign(s: Lifting, result: Value, a: Value, b: Value) -> Value:
    """Gives `result` the sign of a times b, unless it is a NaN. This is .XORSIGN."""
    is_number = compare_floats(s, "=", result, result)
    return s.op("select", s.op("and", is_number, SIGN), s.op("xor", a, b), result)


@lifts("FMNMX", "UFMNMX", "FMNMX3")
def extreme(s: Lifting) -> None:
    d, *sources, least = s.take(5 if s.opcode == "FMNMX3" else 4)
    result = extreme_of(s, _read_all(s, *sources), least, s.flag("NAN"))
    if len(sources) == 2 and s.flag("XORSIGN"):
        a, b = (read_float(s, source._replace(absolute=False))[0] for source in sources)
        result = with_product_sign(s, result, a, b)
    s.write(d, result)


@lifts("FSETP", "UFSETP")
def set_predicate(s: Lifting) -> None:
    p, q, a, b, other = s.take(5)
    holds = compare_floats(s, s.choice(formats.RELATIONS), *_read_all(s, a, b))
    set_predicates(s, (p, q), other, holds, invert(s, holds))


@lifts("FSET", "UFSET")
def set_register(s: Lifting) -> None:
    d, a, b, other = s.take(4)
    holds = compare_floats(s, s.choice(formats.RELATIONS), *_read_all(s, a, b))
    s.write(d, s.op("and", *operands.combine(s, other, holds), s.choice({"BF": formats.ONE})))


@lifts("DSETP")
def double_set_predicate(s: Lifting) -> None:
    """With .MIN or .MAX it tells whether to take the first source, and whether both are NaN."""
    p, q, a, b, other = s.take(5)
    x, y = read_float(s, a, F64), read_float(s, b, F64)
    if side := s.choice({"MIN": "<", "MAX": ">"}, ""):
        by_sign = s.compare_words(x, side, y, signed=True)
        is_equal = compare_floats(s, "=", *x, *y)
        better = s.op("select", is_equal, by_sign, compare_floats(s, side, *x, *y))
        x_nan, y_nan = compare_floats(s, "?", *x, *x), compare_floats(s, "?", *y, *y)
        tests = s.op("select", y_nan, invert(s, x_nan), better), s.op("and", x_nan, y_nan)
        set_predicates(s, (p, q), other, *tests)
    else:
        holds = compare_floats(s, s.choice(formats.RELATIONS), *x, *y)
        set_predicates(s, (p, q), other, holds, invert(s, holds))


@lifts("FCHK")
def check_division(s: Lifting) -> None:
    """Whether a / b needs the slow path, as the quotient or a remainder may leave normal range."""

    def outside(value: Value, low: int, high: int) -> Value:
        return s.compare(s.op("add", value, -low), ">", high - low)

    p, *sources = s.take(3)
    a, b = (s.op("extract", read_float(s, source)[0], 23, 8) for source in sources)
    difference = s.op("multiply_add", b, -1, a)
    tests = outside(a, 25, 254), outside(b, 2, 251), outside(difference, -124, 126)
    s.write(p, s.op("lookup", *tests, mode=0xFE))


@lifts("MUFU")
def special_function(s: Lifting) -> None:
    name, form = s.choice(_FUNCTIONS), s.choice(formats.HALF_FORMATS, F32)
    d, a = s.take(2)
    if name.endswith("high") and form != F32:
        raise Refusal("a narrow form of an fp64 function")
    if name.endswith("high") and a.kind == "number":
        argument = as_value(formats.literal(s, a, F64) >> 32)
    else:
        (argument,) = read_float(s, a, form)
    s.assumption = _APPROXIMATE
    s.write(d, formats.narrow(s, s.op(name, argument), form))
