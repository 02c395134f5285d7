"""The device math library, which leans on MUFU, stays within the errors that CUDA documents."""

import math

import numpy as np
import pytest
from isa.sass.cases import AMD, GPUS
from support import unless_all

import drywarp

COUNT = 512

# A call, its reference, the range of `a`, and the greatest error in ulp for float and for double.
FUNCTIONS = [
    ("sin(a)", np.sin, (-1e6, 1e6), 2, 2),
    ("cos(a * a)", lambda a: np.cos(a * a), None, 2, 2),
    ("tan(a)", np.tan, (-10, 10), 4, 2),
    ("asin(a)", np.arcsin, (-1, 1), 2, 2),
    ("acos(a)", np.arccos, (-1, 1), 2, 2),
    ("atan(a)", np.arctan, (-50, 50), 2, 2),
    ("atan2(a, T(3))", lambda a: np.arctan2(a, 3), (-50, 50), 3, 2),
    ("sinh(a)", np.sinh, (-20, 20), 3, 2),
    ("cosh(a)", np.cosh, (-20, 20), 2, 1),
    ("tanh(a)", np.tanh, (-5, 5), 2, 1),
    ("asinh(a)", np.arcsinh, (-50, 50), 3, 3),
    ("exp(a)", np.exp, (-100, 80), 2, 1),
    ("exp2(a)", np.exp2, (-140, 120), 2, 1),
    ("exp10(a)", lambda a: 10**a, (-30, 30), 2, 1),
    ("expm1(a)", np.expm1, (-2, 2), 1, 1),
    ("log(a)", np.log, (0, 100), 1, 1),
    ("log2(a)", np.log2, (0, 100), 1, 1),
    ("log10(a)", np.log10, (0, 100), 2, 1),
    ("log1p(a)", np.log1p, (-1, 3), 1, 1),
    ("pow(a, T(2.75))", lambda a: a**2.75, (0, 100), 4, 2),
    ("cbrt(a)", np.cbrt, (-100, 100), 1, 1),
    ("rsqrt(a)", lambda a: 1 / np.sqrt(a), (0, 100), 2, 1),
    ("hypot(a, T(3))", lambda a: np.hypot(a, 3), (-50, 50), 3, 2),
    ("erf(a)", lambda a: np.array([math.erf(x) for x in a]), (-3, 3), 2, 2),
    ("erfc(a)", lambda a: np.array([math.erfc(x) for x in a]), (-3, 8), 4, 5),
    ("tgamma(a)", lambda a: np.array([math.gamma(x) for x in a]), (0.1, 20), 5, 10),
    ("fmod(a, T(0.375))", lambda a: np.fmod(a, 0.375), (-1e9, 1e9), 0, 0),
    ("ldexp(a, -130)", lambda a: np.ldexp(a, -130), (-100, 100), 0, 0),
    ("T(llround(a))", lambda a: np.trunc(a + np.copysign(0.5, a)), (-1e3, 1e3), 0, 0),
]
WHOLE_POWERS = 2.0 ** (np.arange(COUNT) % 60)  # their squares are exact, and hard to reduce

# For --use_fast_math: the range of `a`, and the greatest error beside max(1, |result|).
FAST_FUNCTIONS = [
    ("sin(a)", np.sin, (-math.pi, math.pi), 2**-21.41),
    ("cos(a)", np.cos, (-math.pi, math.pi), 2**-21.19),
    ("log(a)", np.log, (0.5, 2), 2**-21.41),
    ("log2(a)", np.log2, (0.5, 2), 2**-22),
    ("exp(a)", np.exp, (-4, 4), 6 * 2**-23),
    ("tanh(a)", np.tanh, (-4, 4), 2**-11),
    ("sqrt(a)", np.sqrt, (0, 100), 2**-23),
    ("3 / a", lambda a: 3 / a, (-100, 100), 2 * 2**-23),
]


def evaluate(functions, dtype, target, folder, flags=()):
    """Each function's call, its results and their exact values."""
    arms = "".join(f"case {n}: x[i] = {row[0]}; break;\n" for n, row in enumerate(functions))
    path = folder / "library.cu"
    path.write_text(
        f"using T = {'float' if dtype == np.float32 else 'double'};\n"
        "__global__ void apply(T* x) {\n"
        f"const int i = blockIdx.x * {COUNT} + threadIdx.x; const T a = x[i];\n"
        f"switch (blockIdx.x) {{ {arms} }} }}"
    )
    rng = np.random.default_rng(0)
    rows = [rng.uniform(*row[2], COUNT) if row[2] else WHOLE_POWERS for row in functions]
    values = np.array(rows, dtype)
    exact = [row[1](a.astype(np.longdouble)) for row, a in zip(functions, values, strict=True)]
    drywarp.load(path, (GPUS | AMD)[target], flags=flags).run(
        values, grid=len(functions), block=COUNT
    )
    return zip(functions, values, exact, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", unless_all([80, 120, 942], GPUS | AMD))
def test_functions_are_within_their_documented_ulp(target, dtype, tmp_path):
    for (call, _, _, *limits), got, exact in evaluate(FUNCTIONS, dtype, target, tmp_path):
        rounded = exact.astype(dtype)
        error = np.abs(got - rounded) / np.spacing(np.abs(rounded))
        assert error.max() <= limits[dtype == np.float64], call


@pytest.mark.parametrize("target", unless_all([75, 90], GPUS))
def test_fast_functions_are_within_their_documented_error(target, tmp_path):
    results = evaluate(FAST_FUNCTIONS, np.float32, target, tmp_path, ["--use_fast_math"])
    for (call, _, _, limit), got, exact in results:
        assert (np.abs(got - exact) / np.maximum(np.abs(exact), 1)).max() <= limit, call


def test_every_significand_has_a_correctly_rounded_reciprocal_and_root(tmp_path):
    """The compiler's refinements are proved for a GPU's MUFU, and must also hold for ours."""
    path = tmp_path / "roots.cu"
    path.write_text("""
        __global__ void roots(float* reciprocals, float* roots) {
            const int i = blockIdx.x * 256 + threadIdx.x;
            const float a = __int_as_float(0x3f800000 + i);
            reciprocals[i] = 1 / a;
            roots[i] = sqrtf(a);
        }""")
    values = np.arange(0x3F800000, 0x40800000, dtype=np.uint32).view(np.float32)
    reciprocals, roots = np.zeros_like(values), np.zeros_like(values)
    drywarp.load(path, "h100").run(reciprocals, roots, grid=len(values) // 256, block=256)
    assert np.array_equal(reciprocals, 1 / values)
    assert np.array_equal(roots, np.sqrt(values))
