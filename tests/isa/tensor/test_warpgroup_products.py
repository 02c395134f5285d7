"""WGMMA, against NumPy and the layouts of the PTX manual."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from isa.tensor.fragments import TYPES, as_bytes, bits, matrix, operand, registers, sums
from support import load_text

import drywarp

TILE, A, C, THREAD = 32768, 0, 16, 528
MODES = {0: 0, 128: 1, 64: 2, 32: 3}


class Form(NamedTuple):
    n: int
    total: str
    a: str
    b: str
    a_in_registers: bool = False
    transposed: bool = False
    sign: int = 1
    adds: int = 1

    @property
    def k(self):
        return 256 // bits(self.a)

    def text(self):
        a, c = registers("a", 16, self.a, A), registers("c", self.n * bits(self.total) // 16, "", C)
        tail = f", {self.sign}, 1" * (self.total != "s32")
        tail += f", {self.transposed:d}" * (2 - self.a_in_registers) * (bits(self.a) == 16)
        name = f"m64n{self.n}k{self.k}.{self.total}.{self.a}.{self.b}"
        first = a[1] if self.a_in_registers else "%1"
        return (
            f"{a[0]}{c[0]} wgmma.fence.sync.aligned;"
            f"wgmma.mma_async.sync.aligned.{name} {c[1]}, {first}, %2, {self.adds}{tail};"
            f"wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {c[2]}"
        )


FORMS = [
    Form(8, "f32", "f16", "f16"),
    Form(256, "f16", "f16", "f16"),
    Form(40, "f32", "bf16", "bf16", a_in_registers=True),
    Form(64, "f32", "bf16", "bf16", transposed=True),
    Form(128, "f16", "f16", "f16", a_in_registers=True, transposed=True),
    Form(16, "f32", "f16", "f16", sign=-1, adds=0),
    Form(24, "f32", "tf32", "tf32"),
    Form(16, "f32", "tf32", "tf32", a_in_registers=True, sign=-1),
    Form(32, "f32", "e4m3", "e5m2"),
    Form(16, "f16", "e5m2", "e4m3", a_in_registers=True),
    Form(32, "s32", "s8", "u8"),
    Form(16, "s32", "u8", "s8", a_in_registers=True),
]


def source():
    cases = "\n".join(
        f'case {number}: asm volatile("{{ {form.text()} }}" :: "l"(own), "l"(a), "l"(b)'
        ' : "memory"); break;'
        for number, form in enumerate(FORMS)
    )
    return f"""using u64 = unsigned long long;
    __global__ void k(int which, const uint4* tiles, u64 a, u64 b, unsigned char* data) {{
        extern __shared__ __align__(1024) uint4 memory[];
        for (int i = threadIdx.x; i < {2 * TILE // 16}; i += blockDim.x) memory[i] = tiles[i];
        asm volatile("fence.proxy.async;" ::: "memory");
        __syncthreads();
        const u64 start = __cvta_generic_to_shared(memory) / 16;
        a += start, b += start + {TILE // 16};
        unsigned char* own = data + threadIdx.x * {THREAD};
        switch (which) {{ {cases} }}
    }}"""


@cache
def kernel():
    return load_text(source())


def laid_out(values, kind, swizzle, transposed):
    """A tile's bytes and its descriptor. Its atoms have eight rows, as wide as the swizzle."""
    data, width = as_bytes(values.T if transposed else values, kind), swizzle or 16
    row, byte = np.indices(data.shape)
    down, across = 8 * width, 8 * width * (len(data) // 8)
    at = row // 8 * down + byte // width * across + row % 8 * width + byte % width
    tile = np.zeros(TILE, np.uint8)
    tile[at ^ (at >> 7) % (width // 16) << 4] = data
    leading, stride = (down, across) if transposed and not swizzle else (across, down)
    return tile, leading // 16 << 16 | stride // 16 << 32 | MODES[swizzle] << 62


@pytest.mark.parametrize("swizzle", MODES)
@pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form)))
def test_forms(form, swizzle):
    rng = np.random.default_rng(form.n)
    a, b = matrix(rng, form.a, 64, form.k), matrix(rng, form.b, form.n, form.k)
    c = matrix(rng, "s32", 64, form.n)
    tiles, descriptors = zip(
        *(laid_out(*it, swizzle, form.transposed) for it in ((a, form.a), (b, form.b))), strict=True
    )
    data, addends = np.zeros((128, THREAD), np.uint8), sums(c, form.total)
    results = slice(C, C + addends.shape[1])
    data[:, A:C], data[:, results] = operand(a, form.a), addends
    args = FORMS.index(form), np.concatenate(tiles).view(np.uint32), *descriptors, data
    kernel().run(*args, grid=1, block=128, shared=2 * TILE)
    want, dtype = sums(form.sign * a @ b.T + form.adds * c, form.total), TYPES[form.total]
    np.testing.assert_array_equal(data[:, results].copy().view(dtype), want.view(dtype))


def test_it_needs_a_whole_warpgroup():
    args = 0, np.zeros(TILE // 2, np.uint32), 0, 0, np.zeros((128, THREAD), np.uint8)
    with pytest.raises(drywarp.KernelFault, match="four whole warps"):
        kernel().run(*args, grid=1, block=64, shared=2 * TILE)


@pytest.mark.parametrize("gpu", ["a100", "b200", "rtx5090"])
def test_other_gpus_are_told_that_it_is_hoppers_alone(gpu):
    text = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    with pytest.raises(drywarp.Error, match=r"WGMMA .* only .*sm_90a"):
        load_text(text, gpu)


def test_registers_that_nobody_gives_up_are_a_fault():
    text = """__global__ void __launch_bounds__(512, 1) k(int gives_up, int* out) {
        if (threadIdx.x < 128) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        else if (gives_up) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        __syncthreads();
        out[threadIdx.x] = 1;
    }"""
    taking, out = load_text(text), np.zeros(512, np.int32)
    taking.run(1, out, grid=1, block=512)
    assert out.all()
    with pytest.raises(drywarp.KernelFault) as fault:
        taking.run(0, out, grid=1, block=512)
    assert fault.value.kind in ("deadlock", "endless-loop")
