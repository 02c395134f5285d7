"""Operations, traffic and occupancy curves, against closed forms and the vendors' data sheets."""

import numpy as np
import pytest
from report.paper_launch import WARPS, paper_report
from support import KERNELS, load_text

import drywarp
from drywarp.report.roofline import _arithmetic

ARITHMETIC = """
#include <cuda_fp16.h>
__global__ void k(float* f, double* d, __half2* h) {
    int i = threadIdx.x;
    f[i] = fmaf(f[i], f[i + 64], f[i + 128]) * f[i + 192];
    f[i + 256] = __half2float(h[i + 192].x);  // a conversion, though by an addition
    if (i < 8) d[i] += d[i + 64];
    h[i] = __hfma2(h[i], h[i + 64], h[i + 128]);
}
"""


@pytest.mark.parametrize(("gpu", "fp32", "fp64"), [("a100", 19.5, 9.7), ("h100", 67, 34)])
def test_operations_are_counted_by_precision(gpu, fp32, fp64):
    arrays = (np.zeros(512, it) for it in (np.float32, np.float64, np.float16))
    report = load_text(ARITHMETIC, gpu).profile(*arrays, grid=1, block=64, what_if="none")
    counts = {name: it.count for name, it in report.operations.items()}
    issued = report.summary["warp_instructions"]
    assert counts == {"fp32": 64 * 3, "fp64": 8, "fp16": 64 * 4, "instructions": issued}
    assert report.operations["fp32"].peak == pytest.approx(fp32 * 1e12, rel=0.02)
    assert report.operations["fp64"].peak == pytest.approx(fp64 * 1e12, rel=0.02)


@pytest.mark.parametrize(("gpu", "peak"), [("mi210", 181), ("mi300x", 1307)])
def test_matrix_operations_on_amd(gpu, peak):
    pytest.importorskip("ziglang")
    a, c = np.zeros((32, 32), np.float16), np.zeros((32, 32), np.float32)
    kernel = drywarp.load(KERNELS / "mfma_gemm.hip", gpu)
    report = kernel.profile(a, a.copy(), c, 32, 32, grid=(2, 2), block=64, what_if="none")
    assert report.operations["tensor_fp16"].count == 2 * 32**3
    assert report.operations["tensor_fp16"].peak == pytest.approx(peak * 1e12, rel=0.01)
    assert ("last_level" in report.traffic) == (gpu == "mi300x")


def test_traffic_on_paper():
    traffic = paper_report().traffic
    assert {name: (it.read / WARPS, it.written / WARPS) for name, it in traffic.items()} == {
        "l1": (32 * 32, 4 * 32),
        "shared": (32 * 128, 128),
        "l2": (24 * 32, 4 * 32),
        "dram": (18 * 32, 4 * 32),
    }
    assert (traffic["dram"].peak, traffic["shared"].peak) == (3352e9, 128 * 132 * 2e9)


def test_occupancy_curves_give_what_the_calculator_gives():
    launch = {"threads": 256, "registers": 16, "shared": 4096}
    curves = paper_report().occupancy_curves
    assert {name: it.now for name, it in curves.items()} == launch
    for name, curve in curves.items():
        starts = [1, *(it + 1 for it in curve.up_to[:-1])]
        for amounts in (starts, curve.up_to):
            found = [drywarp.occupancy("h100", **launch | {name: it}).warps for it in amounts]
            assert found == curve.warps


@pytest.mark.parametrize(
    ("opcode", "expected"),
    [
        ("FFMA2", ("fp32", 4)),
        ("HMUL2_32I", ("fp16", 2)),
        ("FMNMX", None),
        ("v_fmac_f32_e32", ("fp32", 2)),
        ("v_fmaak_f32", ("fp32", 2)),
        ("v_fma_mix_f32", ("fp32", 2)),
        ("v_subrev_f16_sdwa", ("fp16", 1)),
        ("v_pk_fma_f32", ("fp32", 4)),
        ("v_dot2c_f32_f16_e32", ("fp16", 4)),
        ("v_mul_f64", ("fp64", 1)),
        ("v_max_f32_e32", None),
        ("v_mad_u64_u32", None),
    ],
)
def test_an_opcodes_operations(opcode, expected):
    found = _arithmetic(opcode)
    assert (found and found[:2]) == expected
