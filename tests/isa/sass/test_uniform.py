"""Arithmetic on a kernel's parameters, which the compiler gives to the uniform datapath."""

import numpy as np
import pytest
from isa.sass.cases import inputs, signed
from support import load_text

# a, b and c are ints; p and q are 64-bit ints; x and y are floats.
CASES = {
    "p + (long long)a * 8": lambda a, p, **_: p + 8 * a,
    "U(p) * U(q)": lambda p, q, **_: p * q,
    "__umul64hi(p, q)": lambda p, q, **_: p % 2**64 * (q % 2**64) >> 64,
    "__mulhi(a, b)": lambda a, b, **_: a * b >> 32,
    "a / 7": lambda a, **_: int(a / 7),
    "p >> (a & 63)": lambda a, p, **_: p >> (a & 63),
    "p >> 5": lambda p, **_: p >> 5,
    "min(a, b)": lambda a, b, **_: min(a, b),
    "max(unsigned(a), unsigned(c))": lambda a, c, **_: max(a % 2**32, c % 2**32),
    "max(p, q)": lambda p, q, **_: max(p, q),
    "a <= b || c > 5 ? p : q": lambda a, b, c, p, q, **_: p if a <= b or c > 5 else q,
    "(a < c) != (b == 3 || p < q) ? a : b": lambda a, b, c, p, q, **_: (
        a if (a < c) != (b == 3 or p < q) else b
    ),
    "__float_as_int(x < y ? x + y : y * 3)": lambda x, y, **_: int(
        (x + y if x < y else y * np.float32(3)).view(np.int32)
    ),
    "__float_as_int(fminf(x, y))": lambda x, y, **_: int(min(x, y).view(np.int32)),
    "__float_as_int(fmaf(x, 4, y))": lambda x, y, **_: int((x * 4 + y).view(np.int32)),
    "__float_as_int(float(a))": lambda a, **_: int(np.float32(a).view(np.int32)),
    "int(x)": lambda x, **_: int(x),
}
STORES = "".join(f"out[{32 * n} + t] = U({text}) ^ t;\n" for n, text in enumerate(CASES))
SOURCE = f"""typedef unsigned long long U;
__global__ void k(int a, int b, int c, long long p, long long q, float x, float y, U* out) {{
    const unsigned t = threadIdx.x;
    {STORES}
}}"""


@pytest.mark.parametrize("gpu", ["h100", "rtx5090"])
def test_uniform_arithmetic(gpu):
    kernel, rng = load_text(SOURCE, gpu), np.random.default_rng(0)
    assert sum(each.text.startswith("U") for each in kernel.code.listing) > len(CASES)
    for row in range(60):
        values = {name: signed(inputs("s32", n)[row]) for n, name in enumerate("abc")}
        values |= {name: signed(inputs("s64", n)[row], 64) for n, name in enumerate("pq")}
        values |= {name: np.float32(rng.normal(0, 1000)) for name in "xy"}
        out = np.zeros((len(CASES), 32), np.uint64)
        kernel.run(*values.values(), out, grid=1, block=32)
        for (text, expect), got in zip(CASES.items(), out.tolist(), strict=True):
            assert got == [expect(**values) % 2**64 ^ t for t in range(32)], (text, values)
