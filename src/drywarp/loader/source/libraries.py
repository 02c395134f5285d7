"""Libraries whose headers a source file may include: where they are, and how to get them."""

from __future__ import annotations

import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_C_HEADERS = ("stddef.h", "stdint.h")
_CUDA_TYPES = (*_C_HEADERS, "cuda_fp16.h", "cuda_bf16.h", "cuComplex.h")
_STANDARD = (
    *("algorithm", "array", "cassert", "cfloat", "climits", "cmath", "cstdint", "cstdio"),
    *("cstring", "limits", "string", "tuple", "type_traits", "utility", "vector"),
)


class Library(NamedTuple):
    """How to recognize a library's headers and identifiers, and what its stub must include."""

    headers: str  # a pattern for the names of its headers
    install: str  # the command or the advice that gets it
    names: str = ""  # a pattern for the start of its identifiers, if stubs can replace it
    includes: tuple[str, ...] = _C_HEADERS  # what it includes that device code may rely on
    folders: tuple[str, ...] = ()  # of its headers under site-packages, if not the toolkit's
    marker: str = ""  # a file that identifies a real copy; set only if that is slow to compile


def _pip(name: str) -> str:
    return f"Run `pip install {name}`"


TORCH = Library(
    r"(torch|ATen|c10|THC)/.+",
    _pip("torch"),
    r"(torch|at|c10) ?::|(STABLE_|STD_)?TORCH_|(AT|C10|THO|PYBIND11)_|(py|pybind11) ?::",
    (*_STANDARD, "cuda.h", "cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h"),
    ("torch/include", "torch/include/torch/csrc/api/include"),
    "c10/macros/Macros.h",
)
LIBRARIES = (
    TORCH,
    Library(
        r"pybind11/.+",
        _pip("pybind11"),
        r"(py|pybind11) ?::|PYBIND11_",
        _STANDARD,
        ("pybind11/include", "torch/include"),
        "pybind11/detail/common.h",
    ),
    Library(r"nanobind/.+", _pip("nanobind"), r"(nb|nanobind) ?::|NB_", _STANDARD),
    Library(r"Python\.h", "Install Python's headers", r"Py[A-Z_]|PY_", ("stdio.h", "math.h")),
    Library(r"cublas(_v2|_api|Lt|Xt)?\.h", _pip("nvidia-cublas"), "cublas|CUBLAS", _CUDA_TYPES),
    Library(r"curand(_kernel)?\.h", _pip("nvidia-curand"), "curand|CURAND"),
    Library(r"cufft(Xt|w)?\.h", _pip("nvidia-cufft"), "cufft|CUFFT", _CUDA_TYPES),
    Library(r"cusparse(_v2)?\.h", _pip("nvidia-cusparse"), "cusparse|CUSPARSE", _CUDA_TYPES),
    Library(r"cusolver[A-Z]\w\.h", _pip("nvidia-cusolver"), "cusolver|CUSOLVER", _CUDA_TYPES),
    Library(r"npp([is]|core|defs)?\.h", _pip("nvidia-npp"), "[nN]pp|NPP"),
    Library(r"nvjpeg\.h", _pip("nvidia-nvjpeg"), "nvjpeg|NVJPEG"),
    Library(r"nvml\.h", _pip("nvidia-nvml-dev"), "nvml|NVML"),
    Library(r"cupti\.h", _pip("nvidia-cuda-cupti"), "cupti|CUpti|CUPTI"),
    Library(r"nvtx3/.+|nvToolsExt\w*\.h", _pip("nvidia-nvtx"), "nvtx|NVTX"),
    Library(
        r"cuda_profiler_api\.h|cudaProfiler\.h",
        _pip("nvidia-cuda-profiler-api"),
        "cu(da)?Profiler",
    ),
    Library(
        r"cudnn(_frontend)?\.h",
        _pip("nvidia-cudnn-cu13 nvidia-cudnn-frontend"),
        "cudnn|CUDNN",
        folders=("nvidia/cudnn/include",),
    ),
    Library(
        r"nccl\.h", _pip("nvidia-nccl-cu13"), "nccl|NCCL", _CUDA_TYPES, ("nvidia/nccl/include",)
    ),
    Library(
        r"((hip|roc)blas(lt)?/)?(hip|roc)blas(lt)?\.h",
        "Name the include folder of ROCm with -I",
        "(hip|roc)blas|(HIP|ROC)BLAS",
    ),
    Library(r"mpi\.h", "Name the include folder of an MPI with -I", "MPI_"),
    Library(r"opencv2/.+", "Name OpenCV's include folder with -I", "cv ?::|CV_", _STANDARD),
    Library(r"gtest/.+", "Name GoogleTest's include folder with -I", "testing ?::|TEST", _STANDARD),
    Library(
        r"helper_(cuda|functions|image|timer|string)\.h",
        "Name the Common folder of NVIDIA's cuda-samples with -I",
        "checkCudaErrors|getLastCudaError|findCudaDevice|sdk[A-Z]|StopWatch",
        _STANDARD,
    ),
    # Stubs cannot replace the rest. They are listed only for their advice.
    Library(r"(cutlass|cute)/.+", _pip("nvidia-cutlass") + ", and name its headers with -I"),
    Library(r"curand_\w+\.h", _pip("nvidia-curand")),
    Library(r"cupti_\w+\.h", _pip("nvidia-cuda-cupti")),
    Library(r"npp[is]_\w+\.h", _pip("nvidia-npp")),
)


def library_of(header: str) -> Library | None:
    return next((it for it in LIBRARIES if re.fullmatch(it.headers, header)), None)


def names_of(headers: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the identifiers that these headers' libraries may declare."""
    patterns = sorted({it.names for it in map(library_of, headers) if it and it.names})
    return re.compile(rf"\b(?:{'|'.join(patterns) or '(?!)'})\w*")


def is_slow(header: str, path: Path) -> bool:
    """Whether `path` is the real header of a library that takes a minute to compile."""
    marker = library.marker if (library := library_of(header)) else ""
    if not marker or not path.is_file():
        return False
    return any((folder / marker).is_file() for folder in path.parents)


def installed_folders(headers: Iterable[str]) -> list[str]:
    """The include folders that this Python's packages have for these headers."""
    wanted = [folder for it in map(library_of, headers) if it for folder in it.folders]
    places = (Path(entry, folder).absolute() for folder in wanted for entry in sys.path)
    found = [str(place) for place in places if place.is_dir()]
    return list(dict.fromkeys([*found, sysconfig.get_path("include")]))


def advice(headers: Iterable[str]) -> list[str]:
    """How to get these headers: a line for each package, and one for all that are unknown."""
    groups: dict[Library | None, list[str]] = {}
    for header in headers:
        groups.setdefault(library_of(header), []).append(header)
    return [
        f"For {', '.join(names)}: {library.install}."
        if library
        else f"Name the folder that holds {', '.join(names)} with -I."
        for library, names in groups.items()
    ]
