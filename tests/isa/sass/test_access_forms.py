"""Forms of memory access that libraries use often, and other tests' kernels do not."""

import numpy as np
import pytest
from msgspec import structs
from support import code_of, load_text

import drywarp
from drywarp.loader.code_object import Parameter

SOURCE = """__global__ void k(const uint4* in, short* halves, char* bytes, int hidden) {
    __shared__ uint4 tile[32];
    const unsigned t = threadIdx.x, at = __cvta_generic_to_shared(tile + t);
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16; cp.async.wait_all;"
                 :: "r"(at), "l"(in + t) : "memory");
    short* half = hidden ? (short*)tile : halves + 2 * t;  // so that these are generic
    char* byte = hidden ? (char*)tile : bytes + 2 * t;
    asm volatile("st.u16 [%0], %1;" :: "l"(half), "r"(tile[t].y) : "memory");
    asm volatile("st.u8 [%0], %1;" :: "l"(byte), "r"(tile[t].w) : "memory");
}"""


@pytest.mark.parametrize("gpu", ["a100", "rtx5090"])
def test_a_copy_with_a_prefetch_hint_and_narrow_generic_stores(gpu):
    given = np.random.default_rng(0).integers(1 << 32, size=(32, 4), dtype=np.uint32)
    halves, small = np.zeros((32, 2), np.int16), np.zeros((32, 2), np.int8)
    load_text(SOURCE, gpu).run(given, halves, small, 0, grid=1, block=32)
    for got, column in ((halves, 1), (small, 3)):
        np.testing.assert_array_equal(got[:, 0], given[:, column].astype(got.dtype))
        assert not got[:, 1].any()


def test_an_indexed_constant_operand_is_one_word():
    lines = ["MOV R2, c[0x0][0x160]", "MOV R3, c[0x0][0x164]", "UMOV UR4, 0x4"]
    lines += ["MOV R0, c[0x0][UR4+0x168]", "STG.E [R2.64], R0", "EXIT"]
    parameters = Parameter(0, 8), Parameter(8, 4), Parameter(12, 4)
    kernel = drywarp.Kernel(structs.replace(code_of(lines), parameters=parameters), "a100")
    out = np.zeros(1, np.uint32)
    kernel.run(out, np.uint32(5), np.uint32(7), grid=1, block=1)
    assert out[0] == 7
