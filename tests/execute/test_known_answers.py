"""Inputs on which other tools, or people, have gone wrong."""

import subprocess

import numpy as np
import pytest
from support import load_text

import drywarp
from drywarp.loader.cuda import toolkit

WIDE_LOAD = """
__global__ void wide_load(const int* index, float4* out) {
    __shared__ float4 s[256];
    if (index[32]) s[index[33]] = *out;
    __syncthreads();
    out[threadIdx.x] = s[index[threadIdx.x]];
}
"""
LANE = np.arange(32)


@pytest.mark.parametrize("gpu", ["t4", "h100"])
@pytest.mark.parametrize(
    ("index", "wavefronts", "conflicts"),
    [(LANE, 4, 0), (8 * LANE, 32, 28), (LANE // 2, 2, 0), (LANE % 16, 4, 0)],
    ids=["lane", "8*lane", "lane/2", "lane%16"],
)
def test_the_phases_of_a_wide_load_are_not_conflicts(index, wavefronts, conflicts, gpu):
    arguments = np.int32([*index, 0, 0]), np.zeros((32, 4), np.float32)
    metrics = load_text(WIDE_LOAD, gpu).profile(*arguments, grid=1, block=32).metrics
    assert metrics["l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum"] == wavefronts
    assert metrics["l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum"] == conflicts


@pytest.fixture(scope="module")
def fatbins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fatbins")
    (folder / "arch.cu").write_text(
        "__global__ void arch(int* out) {\n#ifdef __CUDA_ARCH__\n*out = __CUDA_ARCH__;\n#endif\n}"
    )
    for name, targets in [("all", "75 80 90a 100f 120"), ("no_hopper", "80")]:
        flags = [f"-gencode=arch=compute_{each},code=sm_{each}" for each in targets.split()]
        flags += ["-gencode=arch=compute_80,code=compute_80", "-o", f"{name}.fatbin"]
        nvcc = toolkit.find("bin/nvcc")
        subprocess.run([nvcc, "-fatbin", "arch.cu", *flags], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize(
    ("fatbin", "gpu", "stored"),
    [
        ("all", "t4", 750),
        ("all", "rtx3090", 800),
        ("all", "h100", 900),
        ("all", "b200", 1000),
        ("all", "rtx5090", 1200),
        ("no_hopper", "h100", 800),
    ],
)
def test_the_right_image_of_a_fatbin_runs(fatbin, gpu, stored, fatbins):
    out = np.zeros(1, np.int32)
    kernel = drywarp.load(fatbins / f"{fatbin}.fatbin", gpu)
    kernel.run(out, grid=1, block=1)
    assert out[0] == stored
    if stored == 900:  # which the compiler builds from subnormal halves
        assert any(listed.text.startswith("HFMA2.MMA") for listed in kernel.code.listing)
