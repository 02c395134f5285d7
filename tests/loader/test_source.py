"""CUDA C++ as people keep it."""

import codecs

import pytest

from drywarp.errors import Error, Unsupported
from drywarp.loader import load_code, tools
from drywarp.loader.cuda import compilers, toolkit
from drywarp.loader.cuda.device_runtime import described_kernel

STORE = "__global__ void k(int* out) { *out = VALUE; }\n"
TEMPLATE = """
namespace blas { inline namespace v1 {
template <int N, class T = int> __global__ void gemm(T* out) { *out = N; }
} }
"""
FOR_DEVICE_CODE = "NVRTC" if toolkit.nvrtc_matches_nvcc() else "nvcc"
BOTH_COMPILERS = pytest.mark.parametrize(
    ("host_code", "compiler"),
    [("", FOR_DEVICE_CODE), ("#include <cstdlib>\nint main() {}\n", "nvcc")],
)


def stores(code, value):
    return any(each.text.endswith(f", {value:#x}") for each in code.listing)


@BOTH_COMPILERS
def test_a_template_is_instantiated_by_name(write, host_code, compiler):
    code = load_code(write("gemm.cu", TEMPLATE + host_code), "sm_75", "gemm<2 * 64>")
    assert code.compiler.startswith(compiler)
    assert code.name == "blas::v1::gemm<128, int>"
    assert stores(code, 128)
    assert [each.name for each in code.parameters] == ["out"]
    assert code.variables == ()
    assert {described_kernel(it.symbol) for it in code.relocations} <= {code.symbol}


@BOTH_COMPILERS
def test_awkward_bytes_paths_and_macros(write, host_code, compiler):
    write("my $HOME, 'é'/include dir/value.h", "#define BASE 700\r\n")
    text = f'// caf\xe9\n#include "value.h"\n{STORE}{host_code}'.replace("\n", "\r\n")
    source = write("my $HOME, 'é'/Noyau é.CU", codecs.BOM_UTF8 + text.encode("latin-1"))
    defines = {"VALUE": 'BASE + max(1, 2) + sizeof("`a` b")'}

    code = load_code(source, "sm_75", defines=defines, include=[source.parent / "include dir"])

    assert code.compiler.startswith(compiler)
    assert stores(code, 708)
    assert code.user_files == (str(source),)
    assert code.sources[str(source)].split("\n")[2] == STORE.strip()
    assert {each.locations[-1].line for each in code.listing} == {3}


def test_an_anonymous_kernel_loads_the_same_each_time(write, tmp_path, monkeypatch):
    source = write("hidden.cu", f"namespace {{ {STORE} }}\nint main() {{}}")
    loads = []
    for cache in ("first", "second"):
        monkeypatch.setenv("DRYWARP_CACHE_DIR", str(tmp_path / cache))
        loads.append(load_code(source, "sm_75", "k", {"VALUE": 1}))
    assert loads[0] == loads[1]
    assert loads[0].parameters[0].name == "out"


def test_host_code_that_nvrtc_refuses_goes_to_nvcc(write):
    source = write("host.cu", "void launch() { cudaDeviceSynchronize(); }\n" + STORE)
    code = load_code(source, "sm_75", flags=["-O3 -std=c++20 -DVALUE=9 -arch=sm_70 -lcublas"])
    assert code.compiler.startswith("nvcc")
    assert stores(code, 9)


def test_types_are_found_for_code_that_builds_only_when_optimized(write):
    source = write(
        "dead.cu",
        "__device__ int zero() { return 0; }\n"
        "__global__ void k(float* out, int n) {\n"
        "  if (zero()) { __shared__ float s[20000]; s[n] = 1; *out = s[n + 1]; }\n"
        "}",
    )
    with pytest.raises(Error, match="too much shared"):
        load_code(source, "sm_75", flags=["-G"])
    assert [each.name for each in load_code(source, "sm_75").parameters] == ["out", "n"]


def test_a_toolkit_on_the_path_is_not_used(write, monkeypatch):
    for name in ("nvcc", "ptxas", "nvdisasm", "cicc"):
        impostor = write(f"bin/{name}", "#!/bin/sh\nexit 1\n")
        impostor.chmod(0o755)
    monkeypatch.setenv("PATH", str(impostor.parent), prepend=":")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--no-such-flag")
    source = write("k.cu", STORE + "int main() {}")
    assert stores(load_code(source, "sm_75", defines={"VALUE": 5}), 5)

    monkeypatch.setenv("DRYWARP_CUDA_HOME", str(source.parent))
    with pytest.raises(Error, match="nvcc ended with status 1"):
        load_code(source, "sm_75", defines={"VALUE": 5})


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("\n" + STORE, None, r'bad\.cu\(2\): error: identifier "VALUE" is undefined'),
        ("#include <cute/tensor.hpp>", None, "pip install nvidia-cutlass"),
        ('#include "mine.h"', None, r"folder that holds mine\.h with -I"),
        (TEMPLATE, None, "template needs its arguments"),
        (TEMPLATE, "gemm<float>", "(?s)no kernel named 'gemm<float>'.*compiler says.*error"),
        (TEMPLATE, "gemm<1>; int x<2>", "not a kernel's name"),
    ],
)
def test_what_does_not_compile_says_why(write, text, name, message):
    with pytest.raises(Error, match=message) as raised:
        load_code(write("bad.cu", text), "sm_75", name)
    assert "unit.cu" not in str(raised.value)


def test_without_a_host_compiler_the_message_asks_for_one(write, monkeypatch):
    monkeypatch.setattr(compilers, "host_compiler", lambda: None)
    with pytest.raises(Error, match=r"install g\+\+"):
        load_code(write("host.cu", "#include <iostream>\n"), "sm_75")


def test_a_slow_tool_is_stopped(write, monkeypatch):
    monkeypatch.setattr(tools, "TIME_LIMIT_SECONDS", 0)
    with pytest.raises(Error, match="did not finish"):
        load_code(write("slow.cu", "#include <cub/cub.cuh>\n"), "sm_75")


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("empty.cu", b"", "is empty"),
        ("wide.cu", STORE.encode("utf-16"), "Save it as UTF-8"),
        ("picture.png", b"\x89PNG\0\0", "no GPU binary"),
        ("kernel.hip", STORE, "is HIP"),
    ],
)
def test_other_files_are_refused(write, name, contents, message):
    with pytest.raises(Error, match=message):
        load_code(write(name, contents), "sm_90")


def test_a_missing_file_a_folder_and_an_old_gpu(write, tmp_path):
    with pytest.raises(Error, match="No such file"):
        load_code(tmp_path / "missing.cu", "sm_90")
    with pytest.raises(Error, match="not a file"):
        load_code(tmp_path, "sm_90")
    with pytest.raises(Unsupported, match="sm_70"):
        load_code(write("k.cu", STORE), "sm_70")
