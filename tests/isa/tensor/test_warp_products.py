"""`mma.sync`, WMMA and the moves of fragments, against NumPy."""

import itertools
import re
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from isa.tensor.fragments import TYPES, bits, matrix, operand, registers, sums
from support import ONE_GPU_PER_TARGET, load_text

A, B, C, THREAD = 0, 64, 128, 192  # where a thread finds its bytes


class Form(NamedTuple):
    oldest: str
    shape: str
    total: str
    a: str
    b: str
    extra: str = ""

    @property
    def sizes(self):
        return map(int, re.findall(r"\d+", self.shape))

    def text(self):
        m, n, k = self.sizes
        a = registers("a", m * k * bits(self.a) // 256, self.a, A)
        b = registers("b", n * k * bits(self.b) // 256, self.b, B)
        c = registers("c", m * n * bits(self.total) // 256, self.total, C)
        name = f"{self.shape}.row.col.{self.total}.{self.a}.{self.b}.{self.total}{self.extra}"
        return f"{a[0]}{b[0]}{c[0]} mma.sync.aligned.{name} {c[1]},{a[1]},{b[1]},{c[1]}; {c[2]}"


def forms(oldest, shapes, totals, *pairs, extras=("",)):
    each = itertools.product(shapes.split(), totals.split(), pairs, extras)
    return [Form(oldest, shape, total, *pair.split(), extra) for shape, total, pair, extra in each]


FORMS = [
    *forms("t4", "m16n8k8", "f16 f32", "f16 f16"),
    *forms("t4", "m8n8k16", "s32", "s8 s8", "u8 s8"),
    *forms("t4", "m8n8k16", "s32", "s8 u8", extras=[".satfinite"]),
    *forms("t4", "m8n8k32", "s32", "s4 u4"),
    *forms("t4", "m8n8k128", "s32", "b1 b1", extras=[".xor.popc"]),
    *forms("a100", "m16n8k16", "f16 f32", "f16 f16"),
    *forms("a100", "m16n8k8 m16n8k16", "f32", "bf16 bf16"),
    *forms("a100", "m16n8k4 m16n8k8", "f32", "tf32 tf32"),
    *forms("a100", "m8n8k4", "f64", "f64 f64"),
    *forms("a100", "m16n8k16 m16n8k32", "s32", "s8 u8", "u8 u8"),
    *forms("a100", "m16n8k32 m16n8k64", "s32", "u4 s4"),
    *forms("a100", "m16n8k128 m16n8k256", "s32", "b1 b1", extras=[".and.popc", ".xor.popc"]),
    *forms("rtx4090", "m16n8k16 m16n8k32", "f16 f32", "e4m3 e4m3", "e5m2 e4m3"),
    *forms("h100", "m16n8k4 m16n8k8 m16n8k16", "f64", "f64 f64"),
]


def has(gpu, oldest):
    return ONE_GPU_PER_TARGET.index(gpu) >= ONE_GPU_PER_TARGET.index(oldest)


def switching(texts, gpu):
    cases = "\n".join(
        f'case {number}: asm volatile("{{ {text} }}" :: "l"(own) : "memory"); break;'
        for number, text in texts.items()
    )
    source = f"""__global__ void k(int which, unsigned char* data) {{
        unsigned char* own = data + threadIdx.x * {THREAD};
        switch (which) {{ {cases} }}
    }}"""
    return load_text(source, gpu)


@pytest.mark.parametrize("gpu", ONE_GPU_PER_TARGET)
def test_every_shape_and_type(gpu):
    own = {number: form for number, form in enumerate(FORMS) if has(gpu, form.oldest)}
    if has(gpu, "b200"):  # which widens narrower integers with an instruction that is refused
        own = {number: form for number, form in own.items() if bits(form.a) >= 8}
    kernel = switching({number: form.text() for number, form in own.items()}, gpu)
    for number, form in own.items():
        rng, (m, n, k) = np.random.default_rng(number), form.sizes
        a, b, c = matrix(rng, form.a, m, k), matrix(rng, form.b, n, k), matrix(rng, "s32", m, n)
        if "satfinite" in form.extra:
            c += rng.choice([2**31 - 5, 4 - 2**31], c.shape)
        product = (a[:, None] ^ b).sum(axis=2) if "xor" in form.extra else a @ b.T
        data = np.zeros((32, THREAD), np.uint8)
        for at, part in (
            (A, operand(a, form.a)),
            (B, operand(b, form.b)),
            (C, sums(c, form.total)),
        ):
            data[:, at : at + part.shape[1]] = part
        kernel.run(number, data, grid=1, block=32)
        want = sums(np.clip(product + c, -(2**31), 2**31 - 1), form.total)
        got = np.ascontiguousarray(data[:, C : C + want.shape[1]])
        dtype = TYPES[form.total]
        np.testing.assert_array_equal(got.view(dtype), want.view(dtype), err_msg=str(form))


@pytest.mark.parametrize("gpu", ["a100", "h100"])
def test_signs_on_fp64_fragments(gpu):
    signs = "neg.f64 a0, a0; abs.f64 b0, b0; neg.f64 c0, c0; neg.f64 c1, c1; mma."
    text = Form("a100", "m8n8k4", "f64", "f64", "f64").text().replace("mma.", signs)
    kernel = switching({0: text}, gpu)
    assert any(re.match(r"DMMA.*-R.*\|R.*-R", it.text) for it in kernel.code.listing)
    a, b, c = (matrix(np.random.default_rng(n), "f64", 8, k) for n, k in enumerate((4, 4, 8)))
    data = np.zeros((32, THREAD), np.uint8)
    for at, part in ((A, operand(a, "f64")), (B, operand(b, "f64")), (C, sums(c, "f64"))):
        data[:, at : at + part.shape[1]] = part
    kernel.run(0, data, grid=1, block=32)
    want = sums(-a @ abs(b).T - c, "f64")
    np.testing.assert_array_equal(data[:, C : C + 16].view("f8"), want.view("f8"))


def test_the_steps_of_m8n8k4_agree_with_the_compilers_emulation():
    texts = {}
    for layout, total in itertools.product(["row.col", "col.row", "row.row"], ["f16", "f32"]):
        a, b = registers("a", 8, "f16", A), registers("b", 8, "f16", B)
        c = registers("c", bits(total), total, C)
        name = f"m8n8k4.{layout}.{total}.f16.f16.{total}"
        texts[len(texts)] = (
            f"{a[0]}{b[0]}{c[0]} mma.sync.aligned.{name} {c[1]},{a[1]},{b[1]},{c[1]}; {c[2]}"
        )
    stepping, emulating = (switching(texts, gpu) for gpu in ("t4", "h100"))
    assert any("STEP" in it.text for it in stepping.code.listing)
    assert not any("STEP" in it.text for it in emulating.code.listing)
    for number in texts:
        values = matrix(np.random.default_rng(number), "f16", 32, THREAD // 2).astype(np.float16)
        results = [values.copy(), values.copy()]
        for kernel, data in zip((stepping, emulating), results, strict=True):
            data[:, C // 2 :].view(TYPES[["f16", "f32"][number % 2]])[:] = 3
            kernel.run(number, data.view(np.uint8), grid=1, block=32)
        assert len(np.unique(results[0][:, C // 2 :])) > 10
        np.testing.assert_array_equal(*results)


WMMA = [
    ("t4", 16, 16, 16, "f16", "f32"),
    ("t4", 32, 8, 16, "f16", "f16"),
    ("t4", 8, 32, 16, "f16", "f32"),
    ("t4", 16, 16, 16, "s8", "s32"),
    ("t4", 8, 32, 16, "u8", "s32"),
    ("a100", 16, 16, 16, "bf16", "f32"),
    ("a100", 32, 8, 16, "bf16", "f32"),
    ("a100", 16, 16, 8, "tf32", "f32"),
    ("a100", 8, 8, 4, "f64", "f64"),
]
NAMES = {"f16": "half", "bf16": "__nv_bfloat16", "s8": "signed char", "u8": "unsigned char"}
NAMES |= {"f32": "float", "tf32": "float", "f64": "double", "s32": "int"}


@cache
def wmma(gpu):
    cases = []
    for number, (oldest, m, n, k, kind, total) in enumerate(WMMA):
        element = "precision::tf32" if kind == "tf32" else NAMES[kind]
        call = f"product<{m}, {n}, {k}, {element}, {NAMES[kind]}, {NAMES[total]}"
        cases += has(gpu, oldest) * [
            f"case {2 * number}: {call}, row_major, col_major>(a, b, c); break;"
            f"case {2 * number + 1}: {call}, col_major, row_major>(a, b, c); break;"
        ]
    source = f"""#include <cuda_bf16.h>
    #include <mma.h>
    using namespace nvcuda::wmma;
    template <int M, int N, int K, class Element, class T, class Sum, class OfA, class OfB>
    __device__ void product(const void* a, const void* b, void* c) {{
        fragment<matrix_a, M, N, K, Element, OfA> x;
        fragment<matrix_b, M, N, K, Element, OfB> y;
        fragment<accumulator, M, N, K, Sum> z;
        load_matrix_sync(x, (const T*)a, 32);
        load_matrix_sync(y, (const T*)b, 32);
        load_matrix_sync(z, (Sum*)c, 32, mem_row_major);
        mma_sync(z, x, y, z);
        store_matrix_sync((Sum*)c, z, 32, mem_row_major);
    }}
    __global__ void k(int which, const void* a, const void* b, void* c) {{
        switch (which) {{ {" ".join(cases)} }}
    }}"""
    return load_text(source, gpu)


@pytest.mark.parametrize("gpu", ["t4", "a100", "h100", "rtx5090"])
def test_wmma(gpu):
    for number, transposed in itertools.product(range(len(WMMA)), (0, 1)):
        oldest, m, n, k, kind, total = WMMA[number]
        if not has(gpu, oldest):
            continue
        rng = np.random.default_rng(number)
        a, b, c = (matrix(rng, it, 32, 32) for it in (kind, kind, total))
        stored = [np.ascontiguousarray(it.T if transposed else it, TYPES[kind]) for it in (a, b)]
        got = c.astype(TYPES[total])
        wmma(gpu).run(2 * number + transposed, *stored, got, grid=1, block=32)
        c[:m, :n] += a[:m, :k] @ b[:n, :k].T
        np.testing.assert_array_equal(got, c, err_msg=str(WMMA[number]))


@pytest.mark.parametrize("gpu", ["a100", "h100"])
def test_narrow_floats_are_not_integers(gpu):
    ones, c = np.ones((32, 32), TYPES["bf16"]), np.zeros((32, 32), np.float32)
    number = WMMA.index(("a100", 16, 16, 16, "bf16", "f32"))
    wmma(gpu).run(2 * number, ones, ones + ones, c, grid=1, block=32)
    assert np.all(c[:16, :16] == 32)


@pytest.mark.parametrize("gpu", ["h100", "rtx5090"])
def test_matrices_move_between_shared_memory_and_registers(gpu):
    source = """__global__ void k(const uint4* in, uint4* loaded, uint4* stored) {
        __shared__ uint4 rows[32];
        const unsigned t = threadIdx.x, at = __cvta_generic_to_shared(rows + (31 - t));
        rows[t] = in[t];
        __syncwarp();
        uint4 v, w;
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(at));
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.b16 {%0,%1}, [%2];"
                     : "=r"(w.x), "=r"(w.y) : "r"(at));
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];" : "=r"(w.z) : "r"(at));
        asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(w.w) : "r"(w.z));
        loaded[t] = v, loaded[32 + t] = w;
        asm volatile("stmatrix.sync.aligned.m8n8.x4.b16 [%4], {%0,%1,%2,%3};"
                     :: "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "r"(at) : "memory");
        asm volatile("stmatrix.sync.aligned.m8n8.x1.trans.b16 [%1], {%0};"
                     :: "r"(v.y), "r"(at) : "memory");
        __syncwarp();
        stored[t] = rows[31 - t];
    }"""
    rows = np.arange(256, dtype=np.uint16).reshape(32, 8)
    loaded, stored = np.zeros((2, 32, 4, 2), np.uint16), np.zeros((4, 8, 8), np.uint16)
    load_text(source, gpu).run(*(it.view("u4") for it in (rows, loaded, stored)), grid=1, block=32)
    m = rows[::-1].reshape(4, 8, 8)
    want = [*(it.T for it in m), m[0], m[1], m[0], m[0].T]
    np.testing.assert_array_equal(loaded.transpose(0, 2, 1, 3).reshape(8, 8, 8), want)
    np.testing.assert_array_equal(stored, [m[1], *want[1:4]])
