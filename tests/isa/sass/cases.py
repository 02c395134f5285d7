"""Runs one-line CUDA computations on edge values and random ones, many to a kernel."""

import math
import random
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from isa.sass.exact import FORMATS

import drywarp

GPUS = {75: "t4", 80: "a100", 86: "rtx3090", 89: "rtx4090", 90: "h100", 100: "b200", 120: "rtx5090"}
AMD = {908: "mi100", 910: "mi210", 942: "mi300x"}  # 910 is gfx90a
COUNT = 256  # inputs to a case


class Case(NamedTuple):
    """`code` sets `r` from `a`, `b` and `c`. `types` are PTX's names for them, in that order.

    `expect` takes the inputs' bits, negative for a negative integer of a signed type. It gives the
    bits of `r`, or None if they are not specified.
    """

    code: str
    types: tuple[str, ...]
    expect: Callable
    since: int = 75


@cache
def width(kind):
    element, _, count = kind.partition("x")
    bits = 8 if element in ("e4m3", "e5m2") else int(re.search(r"\d+", element)[0])
    return bits * int(count or 1)


def signed(bits, size=32):
    return (bits + (1 << size - 1)) % (1 << size) - (1 << size - 1)


def split(bits, size, count):
    return [bits >> size * index & (1 << size) - 1 for index in range(count)]


def join(parts, size):
    return sum(part % (1 << size) << size * index for index, part in enumerate(parts))


def _c_type(kind):
    return {"f32": "float", "f64": "double"}.get(kind, f"uint{max(width(kind), 16)}_t")


def _constraint(kind):
    return {"f32": "f", "f64": "d"}.get(kind) or {32: "r", 64: "l"}.get(width(kind), "h")


def ptx(instruction, types, expect, since=75):
    """A bare PTX opcode gets its operands in order."""
    result, *sources = types = tuple(types.split())
    if "%" not in instruction:
        instruction += " " + ", ".join(f"%{index}" for index in range(len(types)))
    inputs = ", ".join(f'"{_constraint(t)}"({v})' for t, v in zip(sources, "abc", strict=False))
    code = f'asm("{{{instruction};}}" : "={_constraint(result)}"(r) : {inputs})'
    return Case(code, types, expect, since)


def cuda(expression, types, expect, since=75):
    return Case(f"r = {expression}", tuple(types.split()), expect, since)


def _float_input(form, rng):
    one, unit = form.bias << form.fraction_bits, 1 << form.fraction_bits
    powers = [form.encode(2.0**e) for e in (-25, -14, -10, -1, 7, 8, 9, 15, 16, 31, 32, 63, 64)]
    edges = [0, 0, 1, unit - 1, unit, one, form.largest, form.largest + 1, form.sign - 1]
    few_bits = rng.getrandbits(form.fraction_bits) & -1 << rng.randrange(form.fraction_bits)
    magnitude = rng.choice(
        [
            rng.choice(edges),
            rng.choice(edges),
            rng.choice(powers) + rng.choice([-1, 0, 1]),
            form.encode(rng.randrange(12) / 2),
            rng.randrange(form.sign),
            rng.randrange(4 * unit),
            one + rng.randrange(-3 * unit, 3 * unit),
            one + rng.randrange(-28, 36) * unit + few_bits,
        ]
    )
    return magnitude % form.sign | rng.choice([0, form.sign])


def _input(kind, rng):
    element, _, count = kind.partition("x")
    size = width(element)
    if count:
        return join([_input(element, rng) for _ in range(int(count))], size)
    if kind in FORMATS:
        return _float_input(FORMATS[kind], rng)
    power = 1 << rng.choice([0, size // 2, size - 1, size, rng.randrange(size)])
    small = rng.getrandbits(rng.randrange(1, size)) * rng.choice([1, -1])
    choices = [power - rng.randrange(2), rng.randrange(70), small, rng.getrandbits(size)]
    return rng.choice(choices) % (1 << size)


@cache
def inputs(kind, position):
    rng = random.Random(f"{kind} {position}")
    return [_input(kind, rng) for _ in range(COUNT)]


@cache
def _expected(case):
    columns = [
        [signed(x, width(kind)) if kind[0] == "s" else x for x in inputs(kind, position)]
        for position, kind in enumerate(case.types[1:])
    ]
    return [(row, case.expect(*row)) for row in zip(*columns, strict=True)]


PRELUDE = """
#ifndef __HIP__
#include <cuda/std/cstdint>
using namespace cuda::std;
#else
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
#endif
template <class To, class From> __device__ To as(From from) {
    To to{};
    memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}
"""


def source(cases, headers=""):
    lines = [
        headers + PRELUDE,
        'extern "C" __global__ void cases(const uint64_t* in, uint64_t* out) {',
        f"in += blockIdx.x * {3 * COUNT} + threadIdx.x;",
        f"out += blockIdx.x * {COUNT} + threadIdx.x;",
        f"const uint64_t x[] = {{in[0], in[{COUNT}], in[{2 * COUNT}]}};",
        "switch (blockIdx.x) {",
    ]
    for number, case in enumerate(cases):
        result, *sources = map(_c_type, case.types)
        loads = "".join(f"auto {'abc'[k]} = as<{t}>(x[{k}]); " for k, t in enumerate(sources))
        body = f"{loads}{result} r; {case.code}; *out = as<uint64_t>(r);"
        lines.append(f"case {number}: {{ {body} break; }}")
    return "\n".join([*lines, "}}\n"])


def _agree(kind, got, expected, is_amd):
    element, _, count = kind.partition("x")
    if count:
        parts = (split(word, width(element), int(count)) for word in (got, expected))
        return all(_agree(element, *pair, is_amd) for pair in zip(*parts, strict=True))
    if (got - expected) % (1 << width(kind)) == 0:
        return True
    has_payload = kind == "f64" or (is_amd and kind in FORMATS)
    return has_payload and all(math.isnan(FORMATS[kind].decode(x)) for x in (got, expected))


def check(cases, target, folder, headers="", flags=()):
    """Fails with a line for each wrong case. NaN payloads are compared where they are fixed."""
    cases = [case for case in cases if case.since <= target]
    path = folder / "cases.cu"
    path.write_text(source(cases, headers))
    given = np.zeros((len(cases), 3, COUNT), np.uint64)
    for number, case in enumerate(cases):
        for position, kind in enumerate(case.types[1:]):
            given[number, position] = inputs(kind, position)
    results = np.zeros((len(cases), COUNT), np.uint64)
    kernel = drywarp.load(path, (GPUS | AMD)[target], "cases", flags=flags)
    kernel.run(given, results, grid=len(cases), block=COUNT)

    lines = []
    for case, answers in zip(cases, results.tolist(), strict=True):
        wrong = [
            f"{', '.join(map(hex, row))} gives {got:#x}, not {expected:#x}"
            for got, (row, expected) in zip(answers, _expected(case), strict=True)
            if expected is not None and not _agree(case.types[0], got, expected, target in AMD)
        ]
        if wrong:
            lines.append(f"{case.code}: {len(wrong)} wrong; {wrong[0]}")
    assert not lines, "\n".join(lines)
