"""Floating-point PTX against exact arithmetic, in every format and rounding mode."""

import math
import operator
from fractions import Fraction
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from isa.sass import exact
from isa.sass.cases import GPUS, check, cuda, inputs, join, ptx, split, width
from isa.sass.exact import FORMATS
from support import unless_all

MODES = ["rn", "rz", "rm", "rp"]
INTEGERS = [f"{sign}{size}" for sign in "us" for size in (8, 16, 32, 64)]
F32 = FORMATS["f32"]


def elements(kind):
    element, _, count = kind.partition("x")
    return FORMATS[element], width(element), int(count or 1)


def finish(form, value, options):
    """Rounds and clamps as the options of a PTX instruction say."""
    if "sat" in options:
        value = exact.saturate(value)
    if "relu" in options and value == value and exact.is_negative(value):
        value = 0.0
    mode = next((option for option in options if option in [*MODES, "rna"]), "rn")
    return form.encode(value, mode, ftz="ftz" in options, finite="satfinite" in options)


def operation(instruction, arity, function, since=75):
    """`function` computes each element exactly."""
    _, *options, kind = instruction.split(".")
    form, size, count = elements(kind)

    def expect(*words):
        columns = [[form.decode(x, "ftz" in options) for x in split(w, size, count)] for w in words]
        return join([finish(form, value, options) for value in map(function, *columns)], size)

    return ptx(instruction, f"{kind} " * (arity + 1), expect, since)


def arithmetic(mode, rest, since=75, fused_since=75):
    def fused(a, b, c):
        return exact.add(exact.multiply(a, b), c, mode)

    yield operation(f"fma.{mode}.{rest}", 3, fused, fused_since)
    if "relu" not in rest:
        yield operation(f"add.{mode}.{rest}", 2, lambda a, b: exact.add(a, b, mode), since)
        yield operation(f"sub.{mode}.{rest}", 2, lambda a, b: exact.add(a, -b, mode), since)
        yield operation(f"mul.{mode}.{rest}", 2, exact.multiply, since)


def division(mode, rest):
    yield operation(f"div.{mode}.{rest}", 2, exact.divide)
    yield operation(f"rcp.{mode}.{rest}", 1, lambda a: exact.divide(Fraction(1), a))
    yield operation(f"sqrt.{mode}.{rest}", 1, exact.square_root)


def extremes(choose, rest, since):
    def function(a, b):
        return exact.extreme(choose, a, b, "NaN" in rest)

    return operation(f"{choose.__name__}.{rest}", 2, function, since)


def extremes_of_three(choose, kind, since):
    def function(a, b, c):
        return exact.extreme(choose, exact.extreme(choose, a, b), c)

    case = operation(f"{choose.__name__}.{kind}", 3, function)
    twice = f".reg .b32 t; {choose.__name__}.{kind} t, %1, %2; {choose.__name__}.{kind} %0, t, %3"
    return ptx(twice, f"{kind} " * 4, case.expect, since)


def extreme_magnitudes(choose, kind):
    form, size, count = elements(kind)

    def one(a, b):
        best = exact.extreme(choose, abs(form.decode(a)), abs(form.decode(b)))
        return form.encode(best) | ((a ^ b) & form.sign if best == best else 0)

    def expect(a, b):
        return join(map(one, split(a, size, count), split(b, size, count)), size)

    return ptx(f"{choose.__name__}.xorsign.abs.{kind}", f"{kind} " * 3, expect, 86)


def bytes_from_floats():
    def byte(bits):
        value = F32.decode(bits)
        return round(min(value, 255)) if value > 0 else 0

    code = "cvt.rni.s32.f32 x, %1; cvt.rni.s32.f32 y, %2; cvt.pack.sat.u8.s32.b32 %0, x, y, %3"
    return ptx(
        f".reg .b32 x, y; {code}",
        "u32 f32 f32 u32",
        lambda a, b, c: c << 16 | byte(a) << 8 | byte(b),
    )


def comparisons(kind, ftz, since):
    form, size, count = elements(kind)

    def compare(name, true):
        def holds(a, b):
            if a != a or b != b:
                return name == "nan" or (name != "num" and name.endswith("u"))
            return name == "num" or (name != "nan" and getattr(operator, name[:2])(a, b))

        def expect(*words):
            columns = [[form.decode(x, ftz) for x in split(word, size, count)] for word in words]
            return join([true * x for x in map(holds, *columns)], size if count > 1 else 32)

        return expect

    ordered = ["eq", "ne", "lt", "le", "gt", "ge"]
    for name in ["lt", "equ"] if ftz else [*ordered, *(f"{x}u" for x in ordered), "num", "nan"]:
        yield ptx(f"set.{name}{ftz}.u32.{kind}", f"u32 {kind} {kind}", compare(name, -1), since)
    if kind not in ("f64", "f16"):  # for a lone f16, ptxas 13.5 selects the integer 1
        yield ptx(
            f"set.le{ftz}.{kind}.{kind}", f"{kind} " * 3, compare("le", form.encode(1)), since
        )
    if count == 2:
        both = f".reg .pred p, q; setp.gt{ftz}.{kind} p|q, %1, %2; selp.b32 %0, 1, 0, p"
        yield ptx(
            f"{both}; @q add.u32 %0, %0, 65536", f"u32 {kind} {kind}", compare("gt", 1), since
        )


def integer_conversions(kind, integer, mode, since):
    form, size = FORMATS[kind], width(integer)
    low = -(1 << size - 1) if integer[0] == "s" else 0

    def to_integer(bits, ftz=False):
        value = form.decode(bits, ftz)
        if value != value:
            return 1 << size - 1 if kind == "f64" or size == 64 else 0
        return exact.to_integer(min(max(value, low), low + (1 << size) - 1), mode)

    yield ptx(f"cvt.{mode}i.{integer}.{kind}", f"{integer} {kind}", to_integer, since)
    yield ptx(
        f"cvt.{mode}.{kind}.{integer}", f"{kind} {integer}", lambda a: form.encode(a, mode), since
    )
    if kind == "f32" and size == 32:
        yield ptx(f"cvt.{mode}i.ftz.{integer}.f32", f"{integer} f32", lambda a: to_integer(a, True))


def to_integral(mode, rest, since):
    def function(a):
        if isinstance(a, float):
            return a
        return exact.to_integer(a, mode) or (-0.0 if a < 0 else 0.0)

    case = operation(f"cvt.{mode}i.{rest}", 1, function)
    return ptx(f"cvt.{mode}i.{rest}.{case.types[0]}", " ".join(case.types), case.expect, since)


def conversion(instruction, since=75):
    *options, to, kind = instruction.split(".")
    (target, target_size, target_count), (form, size, count) = elements(to), elements(kind)

    def expect(*words):
        ftz = "ftz" in options
        parts = [x for word in reversed(words) for x in split(word, size, count)]
        values = [form.decode(x, ftz and kind == "f32") for x in parts]
        if any(x != x for x in values) and (size < target_size or size == 64 or to == "tf32"):
            return None  # the payload of a NaN is not specified
        kept = [option for option in options if option != "ftz" or to == "f32"]
        bits = join([finish(target, value, kept) for value in values], target_size)
        return bits << 13 if to == "tf32" else bits

    return ptx(f"cvt.{instruction}", f"{to} " + f"{kind} " * (target_count // count), expect, since)


def conversions():
    for mode in MODES:
        for pair in ("f32.f64", "ftz.f32.f64", "sat.f32.f64", "f16.f32", "f16.f64"):
            yield conversion(f"{mode}.{pair}")
        for pair in ("bf16.f32", "bf16.f64", "bf16.f16", "f16.bf16"):
            yield conversion(f"{mode}.{pair}", 90)
    for pair in ("f64.f32", "ftz.f64.f32", "f32.f16", "f64.f16", "sat.f32.f32", "sat.f32.f16"):
        yield conversion(pair)
    yield conversion("rn.sat.f16.f32")
    yield conversion("sat.f64.f64")
    yield conversion("f32.bf16", 80)
    yield conversion("f64.bf16", 90)
    for mode, clamp in product(("rn", "rz"), ("", ".relu", ".satfinite", ".relu.satfinite")):
        for to in ("f16", "bf16", "f16x2", "bf16x2"):
            yield conversion(f"{mode}{clamp}.{to}.f32", 80)
        yield conversion(f"{mode}{clamp}.tf32.f32", 100 if "satfinite" in clamp else 90)
    yield conversion("rna.tf32.f32", 80)
    for fp8, relu in product(("e4m3x2", "e5m2x2"), ("", ".relu")):
        yield conversion(f"rn.satfinite{relu}.{fp8}.f32", 89)
        yield conversion(f"rn.satfinite{relu}.{fp8}.f16x2", 89)
        yield conversion(f"rn{relu}.f16x2.{fp8}", 89)


def scaled(factor):
    def expect(a, b):
        first = F32.encode(exact.multiply(F32.decode(a), Fraction(factor)))
        return F32.encode(exact.multiply(F32.decode(first), F32.decode(b)))

    return cuda(f"a * {factor}f * b", "f32 f32 f32", expect)


def cases():
    for mode in MODES:
        for rest in ("f32", "ftz.f32", "sat.f32", "f64"):
            yield from arithmetic(mode, rest)
        for rest in ("f32", "ftz.f32", "f64"):
            yield from division(mode, rest)
        for kind, since in (("f16", 75), ("bf16", 90), ("f32", 75), ("f64", 75)):
            yield to_integral(mode, kind, since)
            for integer in INTEGERS[1:4] + INTEGERS[5:] if kind == "bf16" else INTEGERS:
                yield from integer_conversions(kind, integer, mode, since)
        yield to_integral(mode, "ftz.f32", 75)
        yield from arithmetic(mode, "f32x2", 100, 100)
    yield from arithmetic("rn", "ftz.f32x2", 100, 100)
    for pair in ("", "x2"):
        for option in ("", "ftz.", "sat."):
            yield from arithmetic("rn", f"{option}f16{pair}")
        yield from arithmetic("rn", f"bf16{pair}", 90, 80)
        for kind in (f"f16{pair}", f"bf16{pair}"):
            yield from arithmetic("rn", f"relu.{kind}", 80, 80)
    for choose in (min, max):
        yield from (extremes(choose, rest, 75) for rest in ("f32", "ftz.f32", "f64"))
        yield from (extremes(choose, rest, 80) for rest in ("f16", "ftz.f16x2", "bf16", "bf16x2"))
        for kind in ("f32", "f16x2", "bf16x2"):
            yield extremes(choose, f"NaN.{kind}", 80)
            yield extreme_magnitudes(choose, kind)
            yield extremes_of_three(choose, kind, 80)
    yield bytes_from_floats()
    for kind in ("f32", "f64", "f16", "f16x2"):
        yield from comparisons(kind, "", 75)
    yield from comparisons("f32", ".ftz", 75)
    yield from comparisons("f16x2", ".ftz", 75)
    yield from comparisons("bf16x2", "", 90)
    yield from conversions()
    yield from map(scaled, (0.125, 0.5, 2.0, 8.0))
    yield cuda(
        "a > 1 ? __int_as_float(0xffc12345) : a",
        "f32 f32",
        lambda a: 0xFFC12345 if F32.decode(a) > 1 else a,
    )


CASES = list(cases())


@pytest.mark.parametrize("target", unless_all([75, 90, 100, 120], GPUS))
def test_float_instructions(target, tmp_path):
    check(CASES, target, tmp_path)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("f16", np.float16),
        ("bf16", ml_dtypes.bfloat16),
        ("e4m3", ml_dtypes.float8_e4m3fn),
        ("e5m2", ml_dtypes.float8_e5m2),
    ],
)
def test_the_oracle_rounds_as_numpy_does(kind, dtype):
    form = FORMATS[kind]
    values = [F32.decode(bits) for bits in inputs("f32", 0)]
    values = [x for x in values if abs(x) <= form.decode(form.largest) and not math.isnan(x)]
    rounded = np.array(values, np.float32).astype(dtype)
    assert [form.encode(x) for x in values] == rounded.view(f"u{rounded.itemsize}").tolist()
