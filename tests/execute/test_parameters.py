"""Parameters in constant memory, and arrays that share memory."""

import numpy as np
import pytest
from msgspec.structs import replace
from support import load_text

LARGE = """
struct Table { char tag; int words[WORDS]; double scale; const int* extra; };
__device__ __noinline__ int at(const Table& table, int i) {
    int is_parameter;  // __isGridConstant, on which CUDA 13.0's nvcc fails here
    asm("{ .reg .pred p; isspacep.param p, %1; selp.s32 %0, 1, 0, p; }"
        : "=r"(is_parameter) : "l"(&table));
    return table.words[i] + 1000000 * is_parameter;
}
__global__ void lookup(const __grid_constant__ Table table, short bias, int* out) {
    const int i = WORDS - 1 - threadIdx.x;
    out[threadIdx.x] = at(table, i) + table.words[i / 2] * int(table.scale) + table.tag + bias;
}
"""
SHIFT = """
__global__ void shift(const int* from, int* to, int* copy) {
    const int value = from[threadIdx.x];
    __syncthreads();
    to[threadIdx.x] = value;
    __syncthreads();
    copy[threadIdx.x] = from[threadIdx.x];
    if (value < 0) const_cast<int*>(from)[threadIdx.x] = 0;
}
"""


@pytest.mark.parametrize(
    ("gpu", "words", "flags"),
    [
        ("t4", 8000, ()),
        ("a100", 100, ("-G",)),
        ("h100", 8000, ()),
        ("h100", 100, ("-rdc=true",)),
        ("rtx5090", 8000, ()),
    ],
)
def test_a_large_struct_by_value_and_by_address(gpu, words, flags):
    kernel = load_text(LARGE, gpu, defines={"WORDS": words}, flags=flags)
    fields = [("tag", "i1"), ("words", "i4", words), ("scale", "f8"), ("extra", "u8")]
    table = np.zeros((), np.dtype(fields, align=True))
    table["tag"], table["words"], table["scale"] = -3, np.arange(words), 5
    out = np.zeros(64, np.int32)
    kernel.run(table[()], -7, out, grid=1, block=64)
    i = words - 1 - np.arange(64)
    np.testing.assert_array_equal(out, i + 1000000 + i // 2 * 5 - 10)


@pytest.mark.parametrize("read_only", [False, True])
def test_views_of_one_array_alias(read_only):
    data, copy = np.arange(33, dtype=np.int32), np.zeros(32, np.int32)
    source = data[:-1]
    source.flags.writeable = not read_only
    load_text(SHIFT).run(source, data[1:], copy, grid=1, block=32)
    np.testing.assert_array_equal(data, [0, *range(32)])
    np.testing.assert_array_equal(copy, data[:-1])


def test_a_read_only_array_never_changes():
    source = np.frombuffer(b"\xff" * 128, np.int32)
    with pytest.warns(UserWarning, match="`from` is read-only"):
        load_text(SHIFT).run(source, *np.zeros((2, 32), np.int32), grid=1, block=32)
    assert (source == -1).all()


def test_volta_has_the_launchs_shape_where_turing_has_it():
    """No current compiler builds for sm_70, but its cubins are in old programs and reports."""
    kernel = load_text(
        "__global__ void shape(int* out) { *out = 100 * gridDim.x + blockDim.x; }", "t4"
    )
    volta = type(kernel)(replace(kernel.code, arch="sm_70"), "t4")
    out = np.zeros(1, np.int32)
    volta.run(out, grid=3, block=7)
    assert out[0] == 307
