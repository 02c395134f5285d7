"""What is read from a kernel, against its source and against NVIDIA's own tools."""

import re
import struct
from pathlib import Path

import pytest
from support import KERNELS

from drywarp.loader import load_code
from drywarp.loader.cuda import toolkit

FEATURES = Path(__file__).with_name("features.cu")


@pytest.fixture(scope="module")
def code():
    return load_code(FEATURES, "sm_90")


def line_of(comment):
    lines = FEATURES.read_text().splitlines()
    return 1 + next(index for index, line in enumerate(lines) if line.endswith(f"// {comment}"))


def test_code_and_resources_equal_those_of_plain_nvcc(tool, tmp_path):
    source, cubin = KERNELS / "sgemm_regtile.cu", tmp_path / "plain.cubin"
    usage = tool("nvcc", "-cubin", "-arch=sm_120a", "-Xptxas=-v", source, "-o", cubin)
    printed = tool("nvdisasm", "-c", "-hex", cubin)
    words = [int(word, 16) for word in re.findall(r"/\* 0x(\w{16}) \*/", printed)]
    texts = re.findall(r"/\*\w{4}\*/\s+(.*?)\s*;", printed)

    code = load_code(source, "sm_120")

    assert code.compiler.startswith("NVRTC 13." if toolkit.nvrtc_matches_nvcc() else "nvcc 13.")
    assert (code.arch, code.parameter_base) == ("sm_120a", 0x380)
    assert b"".join(each.encoding for each in code.listing) == struct.pack(
        f"<{len(words)}Q", *words
    )
    assert [each.text for each in code.listing] == texts
    assert f"Used {code.registers} registers, used {code.barriers} barriers" in usage
    assert f"{code.static_shared} bytes smem" in usage


def test_parameters_have_the_layout_and_types_of_the_source(code):
    assert [(each.name, each.offset, each.size) for each in code.parameters] == [
        ("out", 0, 8),
        ("in", 8, 8),
        ("step", 16, 264),
        ("mode", 280, 4),
        ("loud", 284, 1),
        ("n", 288, 8),
    ]
    out, halves, step, *scalars = (each.type for each in code.parameters)
    assert (out.element.dtype, out.element.const) == ("float32", False)
    assert (halves.element.dtype, halves.element.const) == ("float16", True)
    assert [each.dtype for each in scalars] == ["int32", "bool", "uint64"]
    assert [(each.name, each.offset, each.type.name) for each in step.fields] == [
        ("tag", 0, "char"),
        ("count", 4, "int"),
        ("weight", 4, "float"),
        ("padding", 8, "char[200]"),
        ("matrix", 208, "double[2][3]"),
        ("next", 256, step.fields[-1].type.name),
    ]
    assert step.fields[-1].type.kind == "pointer"


def test_variables_have_their_values_types_and_addresses(code):
    variables = {each.name: each for each in code.variables}
    well, table = variables["physics::well"], variables["physics::table"]
    assert struct.unpack_from("<4f", code.constant_banks[well.bank], well.offset) == (1, 2, 3, 4)
    assert (well.type.count, well.type.element.dtype) == (4, "float32")
    assert table.initial == struct.pack("<3i", 5, 6, 7)
    assert (variables["zeros"].size, variables["zeros"].initial) == (800, b"")
    assert b"step %d\n\0" in [each.initial for each in code.variables]
    addresses = {(each.place, each.symbol, each.addend) for each in code.relocations}
    assert {("second", table.symbol, 4), (4, "vprintf", 0), (4, "zeros", 0)} <= addresses


def test_inline_chains_run_from_the_innermost_line(code):
    (sine,) = (each for each in code.listing if "MUFU.SIN" in each.text)
    own = [place.line for place in sine.locations if place.file in code.user_files]
    assert own == [line_of("inner"), line_of("outer"), line_of("call")]
    assert code.sources == {str(FEATURES): FEATURES.read_text()}


def test_launch_bounds_and_jump_targets(code):
    assert code.max_threads == 128
    jumps = [each.offset for each in code.listing if each.text.startswith("BRX")]
    assert jumps
    assert sorted(code.indirect_targets) == jumps
    assert set().union(*code.indirect_targets.values()) <= set(code.labels.values())


@pytest.mark.parametrize(("arch", "flag"), [("sm_75", "-G"), ("sm_100", "-rdc=true")])
def test_functions_in_other_sections_follow_the_kernel(arch, flag):
    code = load_code(FEATURES, arch, flags=[flag])
    assert [each.offset for each in code.listing] == list(range(0, 16 * len(code.listing), 16))
    assert code.labels[code.symbol] == 0
    square = code.listing[code.labels["_Z6squarei"] // 16]
    assert "square" in FEATURES.read_text().splitlines()[square.locations[0].line - 1]

    text = "\n".join(each.text for each in code.listing)
    used = {*re.findall(r"[`io]\(+([^ )]+)", text), *(each.symbol for each in code.relocations)}
    assert used - {*code.labels, *(each.symbol for each in code.variables)} == {"vprintf"}
    assert "_Z6squarei" in used


def test_static_shared_leaves_out_what_the_driver_reserves(code, write):
    source = write(
        "tile.cu",
        "__global__ void k(float* x) { __shared__ float s[1024];"
        " s[threadIdx.x] = *x; __syncthreads(); *x = s[int(x[1])]; }",
    )
    assert load_code(source, "sm_86").static_shared == 4096
    assert code.static_shared == 4096


def test_spills_recursion_clusters_and_large_parameters(write):
    source = write(
        "limits.cu",
        """
        struct Big { char bytes[5000]; };
        __device__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
        __global__ void __cluster_dims__(2, 1, 1) deep(int* x, Big big) {
          *x = fib(*x) + big.bytes[3];
        }
        __global__ void tight(float* x) {
          float a[40];
          for (int i = 0; i < 40; i++) a[i] = x[i * x[0] > 3 ? i : 1];
          __syncthreads();
          for (int i = 0; i < 40; i++) x[i] = a[i] * a[39 - i];
        }""",
    )
    deep = load_code(source, "sm_90", "deep")
    assert (deep.stack, deep.required_cluster) == (None, (2, 1, 1))
    assert [(each.offset, each.size) for each in deep.parameters] == [(0, 8), (8, 5000)]

    tight = load_code(source, "sm_90", "tight", flags=["-maxrregcount", "24"])
    local = {each.offset for each in tight.listing if re.search(r"\b(LDL|STL)\b", each.text)}
    assert tight.registers == 24
    assert tight.stack > 0
    assert local
    assert tight.spill_offsets == local
