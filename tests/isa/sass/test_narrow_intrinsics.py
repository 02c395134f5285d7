"""The half, bfloat16, fp8, fp6 and fp4 headers, whose code differs from one target to the next."""

import math
from fractions import Fraction
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from isa.sass import exact
from isa.sass.cases import GPUS, check, cuda, join, ptx, split
from isa.sass.exact import FORMATS
from support import unless_all

HEADERS = "".join(f"#include <cuda_{name}.h>\n" for name in ("fp16", "bf16", "fp8", "fp6", "fp4"))
BF16, F32 = FORMATS["bf16"], FORMATS["f32"]


def fused(a, b, c):
    return exact.add(exact.multiply(a, b), c)


def pairs(kind, name):
    """Expressions that make the compiler fold swizzles, signs and literals into its operands."""
    form = FORMATS[kind]
    make = f"__floats2{'half' if kind == 'f16' else 'bfloat16'}2_rn"
    low, high = (f"__{side}2{name.removeprefix('nv_')}" for side in ("low", "high"))

    def case(expression, function, since=75):
        def expect(*words):
            halves = [[form.decode(bits) for bits in split(word, 16, 2)] for word in words]
            return join(map(form.encode, function(*halves)), 16)

        declarations = "".join(
            f"auto {v} = as<{name}>({w}); " for v, w in zip("xyz", "abc", strict=True)
        )
        code = f"[&] {{ {declarations}return as<unsigned>({expression}); }}()"
        return cuda(code, f"{kind}x2 " * 4, expect, since)

    def literal(value):
        return form.decode(form.encode(value))

    yield case(
        f"__hfma2({low}(x), {high}(y), -z)",
        lambda x, y, z: [fused(x[0], y[1], -half) for half in z],
        75 if kind == "f16" else 80,
    )
    yield case(
        f"__hadd2(__habs2(x), {make}(1.5f, -300.f))",
        lambda x, y, z: [exact.add(abs(x[0]), literal(1.5)), exact.add(abs(x[1]), literal(-300))],
    )
    yield case(
        f"__hmul2(__lowhigh2highlow(x), {make}(1e-7f, -1 / 0.f))",
        lambda x, y, z: [exact.multiply(x[1], literal(1e-7)), exact.multiply(x[0], -math.inf)],
    )
    yield case(
        f"{name}(x.y - y.x, __hmax(z.y, x.x))",
        lambda x, y, z: [exact.add(x[1], -y[0]), exact.extreme(max, z[1], x[0])],
    )
    yield case(f"__hgt2(x, {make}(2.f, -0.5f))", lambda x, y, z: [int(x[0] > 2), int(x[1] > -0.5)])
    yield case(
        f"{name}(float(__hble2(x, y)), float(x.y != z.x))",
        lambda x, y, z: [int(x[0] <= y[0] and x[1] <= y[1]), int(x[1] != z[0])],
    )
    if kind == "f16":
        yield case("__hcmadd(x, y, z)", lambda x, y, z: complex_fma(form, x, y, z))


def complex_fma(form, x, y, z):
    real, imaginary = (form.decode(form.encode(fused(x[0], y[n], z[n]))) for n in (0, 1))
    return [fused(-x[1], y[1], real), fused(x[1], y[0], imaginary)]


def functions(name, kind):
    """These are documented as correctly rounded, which leaves MUFU little room."""
    form = FORMATS[kind]
    for call, function in {
        "hsqrt": exact.square_root,
        "hrcp": lambda x: exact.divide(Fraction(1), x),
    }.items():

        def expect(a, function=function):
            value = form.decode(a)
            return form.encode(function(value)) if 2**-100 < abs(value) < 2**100 else None

        yield cuda(f"as<uint16_t>({call}(as<{name}>(a)))", f"{kind} {kind}", expect)


def tiny_floats(family, name, dtype):
    """Pairs go to a format of at most 8 bits and back. The oracle is ml_dtypes."""
    size, largest = 4 if family == "fp4" else 8, float(ml_dtypes.finfo(dtype).max)
    saturate = "" if family != "fp8" else "__NV_SATFINITE, "
    rounding = "" if family == "fp8" else ", cudaRoundNearest"

    def narrowed(*words):
        values = np.array(words, np.uint32).view(np.float32)
        if np.isnan(values).any():
            return None
        return join(values.clip(-largest, largest).astype(dtype).view(np.uint8).tolist(), size)

    def widened(a):
        codes = np.array(split(a, size, 2)) % 2 ** ml_dtypes.finfo(dtype).bits
        values = codes.astype(np.uint8).view(dtype).astype(np.float16)
        return None if np.isnan(values).any() else int(values.view(np.uint32)[0])

    call = f"__nv_cvt_float2_to_{family}x2(make_float2(a, b), {saturate}__NV_{name}{rounding})"
    yield cuda(call, "u16 f32 f32", narrowed)
    kept = 0x3F3F if family == "fp6" else 0xFFFF
    call = f"as<unsigned>(__nv_cvt_{family}x2_to_halfraw2(a & {kept}, __NV_{name}))"
    yield cuda(call, "u32 u8x2", widened)


def scales():
    def narrowed(bits, round_up):
        value = abs(F32.decode(bits))
        if value != value:
            return 255
        if round_up:
            return min((code for code in range(255) if 2.0 ** (code - 127) >= value), default=254)
        return max((code for code in range(255) if 2.0 ** (code - 127) <= value), default=0)

    for mode in ("PosInf", "Zero"):
        call = f"__nv_cvt_float_to_e8m0(a, __NV_SATFINITE, cudaRound{mode})"
        yield cuda(call, "u8 f32", lambda a, up=mode == "PosInf": narrowed(a, up))
    yield cuda(
        "as<uint16_t>(__nv_cvt_e8m0_to_bf16raw(a))",
        "u16 u8",
        lambda a: BF16.encode(2.0 ** (a - 127) if a < 255 else math.nan),
    )


def mixed_precision(kind, mode):
    form = FORMATS[kind]

    def expect(a, b, c):
        product = exact.multiply(form.decode(a), form.decode(b))
        return F32.encode(exact.add(product, F32.decode(c), mode), mode)

    yield ptx(f"fma.{mode}.f32.{kind}", f"f32 {kind} {kind} f32", expect, 100)
    yield ptx(
        f"add.{mode}.f32.{kind}", f"f32 {kind} f32", lambda a, c: expect(a, form.encode(1), c), 100
    )


def paired_floats():
    def expect(a, b, c):
        (x0, x1), (y0, _), (z0, z1) = ([F32.decode(x) for x in split(w, 32, 2)] for w in (a, b, c))
        return join(map(F32.encode, [fused(-x0, y0, z1), fused(x1, y0, z0)]), 32)

    code = (
        "[&] { auto x = as<float2>(a), y = as<float2>(b), z = as<float2>(c);"
        " return as<uint64_t>(__ffma2_rn({-x.x, x.y}, {y.x, y.x}, {z.y, z.x})); }()"
    )
    return cuda(code, "f32x2 " * 4, expect, 100)


CASES = [
    *pairs("f16", "half2"),
    *pairs("bf16", "nv_bfloat162"),
    *functions("half", "f16"),
    *functions("nv_bfloat16", "bf16"),
    *tiny_floats("fp8", "E4M3", ml_dtypes.float8_e4m3fn),
    *tiny_floats("fp8", "E5M2", ml_dtypes.float8_e5m2),
    *tiny_floats("fp6", "E2M3", ml_dtypes.float6_e2m3fn),
    *tiny_floats("fp6", "E3M2", ml_dtypes.float6_e3m2fn),
    *tiny_floats("fp4", "E2M1", ml_dtypes.float4_e2m1fn),
    *scales(),
    *(case for form in product(("f16", "bf16"), ("rn", "rm")) for case in mixed_precision(*form)),
    paired_floats(),
]


@pytest.mark.parametrize("target", unless_all([80, 89, 120], GPUS))
def test_narrow_intrinsics(target, tmp_path):
    check(CASES, target, tmp_path, HEADERS)
