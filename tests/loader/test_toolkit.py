"""CUDA's wheels beside PyTorch, which pins some of them to its own release."""

import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support import ROOT

from drywarp import Error
from drywarp.loader import load_code
from drywarp.loader.cuda import compilers, toolkit

MEND = 'pip install "cuda-toolkit[cccl,cudart,nvcc,nvrtc,nvtx,profiler]==13.0.3.0"'


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of packages that is searched first, to which a test adds wheels' records."""
    (tmp_path / "site" / "nvidia" / "cu13").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site"), *sys.path])

    def install(*wheels):
        for wheel in wheels:
            (tmp_path / "site" / f"{wheel}.dist-info").mkdir()

    return install


def test_the_requirements_admit_the_pins_of_pytorch():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (it for extra in project["optional-dependencies"].values() for it in extra)
    required = [Requirement(it) for it in (*project["dependencies"], *extras)]
    pins = {"cuda-toolkit": ("13.0.3", "13.2.1", "13.5.1"), "triton": ("3.8.0", "3.9.0")}
    for name, versions in pins.items():
        specifiers = [it.specifier for it in required if it.name == name]
        assert specifiers and all(version in it for it in specifiers for version in versions)
    assert [it.name for it in required if "nvidia" in it.name] == ["nvidia-cuda-nvdisasm"]


def test_cccl_compiles_with_runtime_headers_of_another_release(site, write):
    if toolkit.wheel_releases()["nvidia-cuda-nvcc"] == "13.0":
        pytest.skip("no release is older, and its CCCL cannot be told to accept another")
    site("nvidia_cuda_runtime-13.0.96")
    other = "#include <cuda_runtime_api.h>\n#undef CUDART_VERSION\n#define CUDART_VERSION 13000\n"
    kernel = (
        "#include <cuda/std/array>\n__global__ void k(cuda::std::array<int, 2>* p) { *p = {}; }"
    )
    assert load_code(write("k.cu", other + kernel), "sm_80").name == "k"


def test_a_failure_in_a_mixed_toolkit_names_the_command_that_mends_it(site, write):
    site("nvidia_cuda_nvcc-13.0.88", "nvidia_nvvm-13.5.79", "cuda_toolkit-13.0.3.0")
    with pytest.raises(Error) as failure:
        load_code(write("k.cu", "__global__ void k() { broken }"), "sm_80")
    assert "nvidia-cuda-nvcc 13.0" in str(failure.value) and MEND in str(failure.value)


def test_wheels_of_one_release_are_not_mixed(site):
    compilers = ("nvvm", "cuda_crt", "cuda_nvcc", "cuda_nvrtc", "cuda_runtime")
    site(
        *(f"nvidia_{it}-13.2.{n}" for n, it in enumerate(compilers)), "nvidia_cuda_nvdisasm-13.5.7"
    )
    assert not toolkit.is_mixed()


def test_nvrtc_compiles_where_there_is_no_host_compiler(write, monkeypatch):
    monkeypatch.setattr(compilers, "host_compiler", lambda: None)
    code = load_code(write("k.cu", "__global__ void k(int* p) { *p = 1; }"), "sm_80")
    assert code.compiler.startswith("NVRTC 13.")
