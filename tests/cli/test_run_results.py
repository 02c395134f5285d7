"""What `run` makes of variables, left-out arrays and the forms that people type first."""

from pathlib import Path

import numpy as np
import pytest

SOURCE = """
__device__ float total;
__device__ int bins[4], x;
__constant__ float scale;
enum class Op { Add, Mul };
struct Pair { struct Inner { float a, b; } inner; };
struct Row { float at[2]; };
__global__ void sums(const float* x) {
    atomicAdd(&total, scale * x[threadIdx.x]);
    atomicAdd(&bins[threadIdx.x % 4], 1);
    ::x = 7;
}
__global__ void forms(float* out, Op op, Pair pair, Row row) {
    out[0] = op == Op::Add ? pair.inner.a + row.at[1] : pair.inner.b * row.at[0];
    out[1] = blockDim.x * 100 + blockDim.y;
}
"""
SUMS = "run k.cu --kernel sums x=ones:32 --grid 1 --block 32 --symbol scale=2"
FORMS = "run k.cu --kernel forms pair=2,3 row=5,7 --grid 1"


@pytest.fixture(autouse=True)
def source(drywarp):
    Path("k.cu").write_text(SOURCE)


def test_device_variables_are_shown_and_saved(drywarp):
    line = f"{SUMS} --symbol total=1 --symbol bins=range:4 --symbol x=0"
    assert "total: float32\n    65.0\n" in drywarp(line).out
    assert drywarp(f"{line} --save out.npz").status == 0
    saved = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert saved == {"total": 65, "bins": [8, 9, 10, 11], "::x": 7, "x": [1] * 32}


def test_a_result_in_an_array_that_was_left_out_is_said_to_be_lost(drywarp):
    line = "saxpy.cu n=32 a=2 --grid 1 --block 32"
    status, _, err = drywarp(f"run {line}")
    assert status == 0
    assert "`y` was left out, so what the kernel wrote to it is lost" in err
    assert "`x`" not in err
    assert drywarp(f"profile {line}").err == ""


def test_wrapped_structs_and_a_block_as_reports_print_it(drywarp):
    assert "15.0 1604.0" in drywarp(f"{FORMS} out=zeros:block.y/2 op=1 --block 16x4").out
    assert "9.0 1601.0" in drywarp(f"{FORMS} out=zeros:2 op=add add=0 --block 0x10").out


@pytest.mark.parametrize("name", ["Mul", "Op::Mul"])
def test_enums_go_by_number(drywarp, name):
    status, _, err = drywarp(f"{FORMS} op={name} --block 1")
    assert status == 2
    assert "enums go by number" in err


def test_an_unknown_name_for_an_int_is_no_enum(drywarp):
    assert "m has no value" in drywarp("run saxpy.cu n=m a=1 --grid 1 --block 1").err


@pytest.mark.parametrize(
    ("declaration", "shared", "hinted"),
    [
        ("extern __shared__ int s[];", 0, True),
        ("extern __shared__ int s[];", 64, True),
        ("__shared__ int s[16];", 0, False),
    ],
)
def test_an_overrun_of_dynamic_shared_memory_points_to_the_option(
    drywarp, declaration, shared, hinted
):
    body = "s[threadIdx.x] = 1; __syncthreads(); *out = s[*out];"
    Path("s.cu").write_text(f"__global__ void k(int* out) {{ {declaration} {body} }}")
    status, _, err = drywarp(f"run s.cu out=zeros:1 --grid 1 --block 32 --shared {shared}")
    assert status == 1
    assert "past shared memory" in err
    assert ("--shared" in err) == hinted
