"""CUDA C++ to a cubin: with NVRTC where it works, since it is quick, and otherwise with nvcc."""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from drywarp.errors import Error
from drywarp.loader import toolkit
from drywarp.loader.request import Request
from drywarp.loader.tools import Job, ToolFailure, Workshop

Compiler = Literal["NVRTC", "nvcc"]

WANTED = "drywarp_wanted_kernel"
"""A variable that points to the template instance that was asked for. It makes the compiler emit
that instance, and its relocation gives the symbol, however the arguments were spelled."""

_UNIT = "unit.cu"
_WHEELS = {
    r"cublas.*": "nvidia-cublas",
    r"curand.*": "nvidia-curand",
    r"cufft.*": "nvidia-cufft",
    r"cusparse.*": "nvidia-cusparse",
    r"cusolver.*": "nvidia-cusolver",
    r"npp.*": "nvidia-npp",
    r"nvjpeg\.h": "nvidia-nvjpeg",
    r"nvml\.h": "nvidia-nvml-dev",
    r"cupti.*": "nvidia-cuda-cupti",
    r"nvtx3/.*|nvToolsExt.*": "nvidia-nvtx",
    r"cuda_profiler_api\.h|cudaProfiler\.h": "nvidia-cuda-profiler-api",
}
# These wheels keep their headers in a folder of their own.
_WHEELS_APART = {
    r"cutlass/.*|cute/.*": "nvidia-cutlass",
    r"cudnn.*": "nvidia-cudnn-cu13",
    r"nccl\.h": "nvidia-nccl-cu13",
    r"(torch|ATen|c10)/.*": "torch",
}


class Build(NamedTuple):
    """A compilation that is under way."""

    job: Job
    output: Path

    def cubin(self) -> Path:
        self.job.output()
        return self.output


def write_unit(shop: Workshop, request: Request, instance: str | None) -> None:
    """Write the file that is compiled, which includes the user's and so leaves it as it is."""
    path = str(request.path)
    if re.search(r'["\n\r]', path):
        raise Error(f"The compiler cannot open {path!r}. Remove quotes and line breaks from it.")
    text = f'#include "{path}"\n'
    if instance:
        text += f'#line 1 "--kernel"\n__device__ void* {WANTED} = (void*)&{instance};\n'
    (shop.folder / _UNIT).write_bytes(os.fsencode(text))


def host_compiler() -> str | None:
    """The C++ compiler that nvcc preprocesses with."""
    named = os.environ.get("NVCC_CCBIN")
    return named or shutil.which("g++") or shutil.which("clang++") or shutil.which("c++")


def start(shop: Workshop, request: Request, compiler: Compiler, *, for_types: bool) -> Build:
    """Start the build that will run, or (`for_types`) a debug build that is read for its DWARF."""
    options = request.options
    output = shop.folder / f"{compiler}-{'types' if for_types else 'code'}.cubin"
    flags = [f"-arch={request.target}", "-w"]
    if for_types:
        flags += ["-G", *(flag for flag in options.device if re.match("-std|-use_fast", flag))]
    else:
        flags += options.device if "-G" in options.device else ["-lineinfo", *options.device]
        flags += [f"-Xptxas={flag}" for flag in options.ptxas]
    preprocessor = [*options.macros, *(f"-I{folder}" for folder in options.include)]

    if compiler == "NVRTC":
        preprocessor += [f"-I{folder}" for folder in toolkit.include_folders()]
        preprocessor += [f"-include={header}" for header in options.pre_include]
        script = Path(__file__).with_name("nvrtc_main.py")
        program = [sys.executable, "-I", "-S", str(script), str(toolkit.find(toolkit.NVRTC))]
        arguments = [_UNIT, output.name, "--no-cache", *flags, *preprocessor]
        return Build(shop.spawn(compiler, [*program, *arguments]), output)

    # nvcc splits values at commas and passes them through a shell. The host compiler reads a
    # response file as it is written.
    response = output.with_suffix(".rsp")
    escaped = (re.sub(r"""([\s'"\\])""", r"\\\1", word) for word in preprocessor)
    response.write_bytes(os.fsencode("\n".join([*escaped, "-w"])))
    first = output.with_suffix(".h")
    first.write_bytes(os.fsencode("".join(f'#include "{name}"\n' for name in options.pre_include)))
    flags += [f"-Xcompiler=@{response.name}", "-include", first.name, *options.nvcc]
    flags += ["-rdc=true"] if options.relocatable else []
    flags += ["-MD", "-MF", output.with_suffix(".d").name, "-allow-unsupported-compiler"]
    flags += ["-ccbin", host_compiler() or "g++"]
    return Build(shop.start("nvcc", "-cubin", *flags, _UNIT, "-o", output.name), output)


def headers_read(build: Build) -> list[Path]:
    """The user's files that nvcc says it read."""
    rule = os.fsdecode(build.output.with_suffix(".d").read_bytes())
    lines = (line.removesuffix("\\").strip().replace("\\ ", " ") for line in rule.splitlines())
    return [Path(line) for line in lines if line[:1] == "/" and not toolkit.is_library_header(line)]


def without_own_lines(failure: ToolFailure) -> str:
    """A compiler's message, less the lines about the file that includes the user's."""
    own = rf"(In file included| +) from {_UNIT}:.*\n|.*compilation of .{_UNIT}.*"
    return re.sub(own, "", str(failure)).strip()


def explain(request: Request, failure: ToolFailure) -> Error:
    """The compiler's own message, and where to get a header that it lacks."""
    message = f"{request.path.name} does not compile:\n{without_own_lines(failure)}"
    missing = re.search(r'fatal error: (.+): No such file|open source file "(.+)"', message)
    missing = missing or re.search(r"fatal error: '(.+)' file not found()", message)
    if missing:
        message += "\n" + _header_advice(missing[1] or missing[2])
    if not host_compiler():
        message += "\nHost code and standard headers need a C++ compiler: install g++."
    return Error(message)


def _header_advice(header: str) -> str:
    for pattern, wheel in (_WHEELS | _WHEELS_APART).items():
        if re.fullmatch(pattern, header):
            then = ", then name its include folder with -I" if pattern in _WHEELS_APART else ""
            return f"{header} is in another package. Run `pip install {wheel}`{then}."
    return f"Name the folder that holds {header} with -I."
