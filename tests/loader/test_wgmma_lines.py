"""ptxas gives WGMMA instructions no lines. Each must still be shown at its own statement."""

import subprocess

import pytest
from support import ROOT, line_of, load_text

import drywarp
from drywarp.loader.cuda import toolkit

EXAMPLE = ROOT / "examples" / "gemm" / "wgmma.cu"
SOURCE = r"""
#define PRODUCT(c, a, b) asm volatile( \
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;" \
    : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "l"(a), "l"(b) : "memory")

__device__ void inlined(float (&c)[4], long long a, long long b) {
  PRODUCT(c, a, b);  // inner
}

__global__ void k(float4* out, long long a, long long b, int n) {
  float c[4] = {}, d[4] = {};
#pragma unroll 1
  for (int i = 0; i < n; ++i) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    PRODUCT(c, a, b);  // first
    inlined(d, b, a);  // second
    PRODUCT(c, a + i, b);  // third
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  }
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  inlined(d, a, a);  // fourth
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  out[threadIdx.x] = {c[0] + d[0], c[1] + d[1], c[2] + d[2], c[3] + d[3]};
}
"""


def product_lines(kernel):
    products = [it for it in kernel.code.listing if "HGMMA" in it.text and "URZ]" not in it.text]
    assert {place.file for it in products for place in it.locations} <= {*kernel.code.user_files}
    return [[place.line for place in it.locations] for it in products]


@pytest.mark.parametrize("header", ["", "#include <vector>"], ids=["NVRTC", "nvcc"])
def test_each_product_has_its_statement_and_its_callers(header):
    inner, first, second, third, fourth = (
        line_of(SOURCE, f"// {name}") for name in ("inner", "first", "second", "third", "fourth")
    )
    lines = product_lines(load_text(header + SOURCE))
    assert lines == [[first], [inner, second], [third], [inner, fourth]]


def test_the_products_of_an_unrolled_pipeline():
    text = EXAMPLE.read_text()
    statement = range(line_of(text, "wgmma.mma_async"), line_of(text, '"l"(descriptor(a))') + 1)
    lines = product_lines(drywarp.load(EXAMPLE, "h100"))
    assert {caller for _, caller in lines} == {line_of(text, "multiply(c, a +")}
    assert all(own in statement for own, _ in lines)


def test_the_products_of_a_ptx_file(tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    command = [toolkit.find("bin/nvcc"), "-ptx", "-arch=sm_90a", "k.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    lines = enumerate((tmp_path / "k.ptx").read_text().split("\n"), 1)
    expected = [[number] for number, line in lines if "wgmma.mma_async" in line]
    assert product_lines(drywarp.load(tmp_path / "k.ptx", "h100")) == expected
