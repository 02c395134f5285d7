"""CUDA C++ to a cubin: with NVRTC where it works, since it is quick, and otherwise with nvcc."""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from drywarp.errors import Error
from drywarp.files import replacing
from drywarp.loader.cuda import toolkit
from drywarp.loader.request import Request
from drywarp.loader.tools import Job, ToolFailure, Workshop

Compiler = Literal["NVRTC", "nvcc"]

WANTED = "drywarp_wanted_kernel"
"""A variable that points to the template instance that was asked for. It makes nvcc emit
that instance, and its relocation gives the symbol, however the arguments were spelled."""

_UNIT, _PREPROCESSED = "unit.cu", "unit.cup"
_UNROLL_FACTOR = re.compile(r"-D(\w*loop_unroll_factor\w*)=(.+)")


class Build(NamedTuple):
    """A compilation that is under way. NVRTC's job prints the symbol of the instance."""

    job: Job
    output: Path


class Unit(NamedTuple):
    """What to compile, and with which compiler."""

    request: Request
    compiler: Compiler
    instance: str | None  # of a template, in C++
    text: str | None = None  # for nvcc: preprocessed code to compile in place of the source


_TARGET_RULES = {
    "wgmma": "WGMMA exists only on Hopper (sm_90a), such as h100 and h200, and on no later GPU.",
    r"cp(\.reduce)?\.async\.bulk": "TMA begins with Hopper (sm_90).",
}


def host_compiler() -> str | None:
    """The C++ compiler that nvcc preprocesses with."""
    named = os.environ.get("NVCC_CCBIN")
    return named or shutil.which("g++") or shutil.which("clang++") or shutil.which("c++")


def start_code(shop: Workshop, unit: Unit, purpose: str = "code") -> Build:
    """Start the build that will run."""
    keep = ["--keep"] * (unit.compiler == "nvcc" and purpose == "code")  # for the lines of WGMMAs
    return _start(shop, unit, purpose, [*_code_flags(unit.request), *keep])


def preprocess(shop: Workshop, request: Request, instance: str | None) -> str:
    """The source as nvcc's device compiler gets it."""
    build = _start(shop, Unit(request, "nvcc", instance), "source", _code_flags(request), "-E")
    build.job.output()
    return os.fsdecode(build.output.read_bytes())


def _code_flags(request: Request) -> list[str]:
    options = request.options
    flags = options.device if "-G" in options.device else ["-lineinfo", *options.device]
    return [*flags, *(f"-Xptxas={flag}" for flag in options.ptxas)]


def start_types(shop: Workshop, unit: Unit) -> Build:
    """Start a debug build, which is only read for its DWARF."""
    language = (flag for flag in unit.request.options.device if re.match("-std|-use_fast", flag))
    # Left unlinked, it is spared the check of shared memory, which dead branches could fail.
    return _start(shop, unit, "types", ["-G", "-Xptxas=-c", *language])


def unit_text(request: Request, instance: str | None) -> bytes:
    """The file that is compiled includes the user's, which so stays as and where it is."""
    path = str(request.path)
    if re.search(r'["\n\r]', path):
        raise Error(f"The compiler cannot open {path!r}. Remove quotes and line breaks from it.")
    text = "".join(
        f"#undef {name}\nconstexpr int {name} = {value};\n#define {name} {value}\n"
        for name, value in unroll_factors(request).items()
        if not request.gfx
    )
    text += f'#include "{path}"\n'
    if instance:
        text += f'#line 1 "--kernel"\n__device__ void* {WANTED} = (void*)&{instance};\n'
    return os.fsencode(text)


def unroll_factors(request: Request) -> dict[str, str]:
    """The macros that Kernel Tuner makes constants, as g++ expands none in `#pragma unroll`."""
    matches = map(_UNROLL_FACTOR.fullmatch, request.options.macros)
    return {found[1]: found[2] for found in matches if found}


def _start(
    shop: Workshop, unit: Unit, purpose: str, flags: list[str], phase: str = "-cubin"
) -> Build:
    if unit.text is not None:
        with replacing(shop.folder / _PREPROCESSED) as stream:
            stream.write(os.fsencode(unit.text))
    with replacing(shop.folder / _UNIT) as stream:  # another build may be reading it
        stream.write(unit_text(unit.request, unit.instance if unit.compiler == "nvcc" else None))

    options = unit.request.options
    output = shop.folder / f"{unit.compiler}-{purpose}.cubin"
    # The seed, and for nvcc a fixed path, keep the symbols of anonymous namespaces stable.
    flags = [f"-arch={unit.request.target}", "-w", "-frandom-seed=1", *flags]
    preprocessor = [*options.macros, *(f"-I{folder}" for folder in options.include)]
    # CCCL refuses runtime headers of another release than the compiler, though they compile.
    preprocessor += ["-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK"] * toolkit.is_mixed()
    flags += [phase] * (unit.compiler == "nvcc")
    command = _nvrtc_command if unit.compiler == "NVRTC" else _nvcc_command
    return Build(shop.spawn(unit.compiler, command(unit, output, flags, preprocessor)), output)


def _nvrtc_command(
    unit: Unit, output: Path, flags: list[str], preprocessor: list[str]
) -> list[str]:
    script = Path(__file__).with_name("nvrtc_main.py")
    return [
        *(sys.executable, "-I", "-S", str(script), str(toolkit.find(toolkit.NVRTC))),
        *(_UNIT, str(unit.request.path), unit.instance or "", output.name),
        *("--no-cache", "-device-int128", *flags, *preprocessor),
        *(f"-I{folder}" for folder in toolkit.include_folders()),
        *(f"-include={header}" for header in unit.request.options.pre_include),
    ]


def _nvcc_command(unit: Unit, output: Path, flags: list[str], preprocessor: list[str]) -> list[str]:
    options = unit.request.options
    # nvcc splits values at commas and passes them through a shell, so the user's macros and paths
    # go in files that the host compiler reads.
    response, first = output.with_suffix(".rsp"), output.with_suffix(".h")
    escaped = (re.sub(r"""([\s'"\\])""", r"\\\1", word) for word in preprocessor)
    response.write_bytes(os.fsencode("\n".join([*escaped, "-w"])))
    first.write_bytes(os.fsencode("".join(f'#include "{name}"\n' for name in options.pre_include)))
    source = [_UNIT, "-include", first.name]
    source += ["-MD", "-MF", output.with_suffix(".d").name] * ("-E" not in flags)
    return [
        *(str(toolkit.find("bin/nvcc")), "-o", output.name, *flags, *options.nvcc),
        *(source if unit.text is None else [_PREPROCESSED]),
        *("-ccbin", host_compiler() or "g++", "-allow-unsupported-compiler"),
        *(f"-Xcompiler=@{response.name}", f"-Xcicc=--orig_src_path_name,{_UNIT}"),
        *["-rdc=true"] * options.relocatable,
    ]


def headers_read(dependencies: Path) -> list[Path]:
    """The user's files in the Make rule that nvcc or clang wrote for -MD."""
    words = re.findall(r"(?:\\.|[^\s\\])+", os.fsdecode(dependencies.read_bytes()))
    names = (re.sub(r"\\([ #])", r"\1", word) for word in words if word.startswith("/"))
    paths = map(toolkit.unescape_path, names)
    return [Path(path) for path in paths if not toolkit.is_library_header(path)]


def without_own_lines(failure: ToolFailure) -> str:
    """A compiler's message, less the lines about the file that includes the user's."""
    own = rf"(In file included| +) from {_UNIT}:.*\n|.*compilation of .{_UNIT}.*"
    return re.sub(own, "", str(failure)).strip()


def explain(request: Request, failure: ToolFailure) -> str:
    """The compiler's own message, and advice on the causes that it does not name."""
    message = f"{request.path.name} does not compile:\n{without_own_lines(failure)}"
    if "requires separate compilation mode" in message:
        message += "\nAdd --flag=-rdc=true."
    for pattern, rule in _TARGET_RULES.items():
        if re.search(f"'{pattern}.*(not supported on|requires) .target", message):
            message += f"\n{rule} Choose such a GPU with --gpu."
    for name in re.findall(r"(?m)^-D(\w+)", "\n".join(request.options.macros)):
        if len(name) == 1 and re.search(r"\.h(pp)?[(:]\d", message):
            message += f"\nA header may use the name {name} itself. Give your macro a longer one."
    if not host_compiler():
        message += "\nHost code and standard headers need a C++ compiler: install g++."
    if toolkit.is_mixed():
        message += f"\n{toolkit.mixed_advice()}"
    return message
