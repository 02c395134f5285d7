"""Loads a kernel from CUDA C++."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from drywarp.loader import cache
from drywarp.loader.cuda import compilers, toolkit
from drywarp.loader.cuda.compilers import Build, CompilerName, Unit
from drywarp.loader.request import Request
from drywarp.loader.source import includes
from drywarp.loader.source.build import build_source
from drywarp.loader.tools import ToolFailure, Workspace

if TYPE_CHECKING:
    from drywarp.loader.cuda.cubin import Cubin


class _Compiled(NamedTuple):
    """The `CompilerOutput` of NVRTC or nvcc."""

    compiler: CompilerName
    debug_build: Build | None  # None if the code is a debug build itself
    cubin: Cubin
    symbol: str | None  # of the template instance that was asked for
    headers: list[Path]

    @property
    def kernels(self) -> Collection[str]:
        return self.cubin.kernels

    def debug_cubin(self) -> Cubin | None:
        """Waits for the cubin that has the DWARF. None if the debug build failed."""
        from drywarp.loader.cuda.cubin import Cubin

        if self.debug_build is None:
            return self.cubin
        try:
            self.debug_build.job.output()
        except ToolFailure:
            return None
        return Cubin(self.debug_build.output)


class _CudaCompiler:
    """The `Compiler` for CUDA. It tries NVRTC first, unless the source or flags need nvcc."""

    eager_template_flags = ("-Xcudafe=--no_defer_parse_function_templates",)

    def __init__(self, workspace: Workspace, scan: includes.Scan) -> None:
        self._workspace, self._needs_nvcc = workspace, compilers.needs_nvcc(scan)
        self.can_preprocess = compilers.host_compiler() is not None

    def torch_flags(self, request: Request) -> list[str]:
        is_given = any("relaxed-constexpr" in flag for flag in request.options.nvcc)
        return [] if is_given else ["--expt-relaxed-constexpr"]

    def preprocess(self, request: Request, instance: str | None) -> str:
        return compilers.preprocess(self._workspace, request, instance)

    def build(self, request: Request, instance: str | None, text: str | None) -> _Compiled:
        order: list[CompilerName] = ["NVRTC", "nvcc"]
        has_nvcc_flags = request.options.nvcc or request.options.relocatable
        if not self.can_preprocess:
            order = ["NVRTC"]
        elif text or self._needs_nvcc or has_nvcc_flags or not toolkit.nvrtc_matches_nvcc():
            order = ["nvcc"]
        return _compile(self._workspace, Unit(request, order[0], instance, text), order[1:])

    def variables(self, request: Request, text: str) -> dict[str, bytes]:
        from drywarp.loader.cuda.cubin import Cubin
        from drywarp.loader.cuda.linking import link_if_needed
        from drywarp.loader.cuda.module_data import read_data

        build = compilers.start_code(self._workspace, Unit(request, "nvcc", None, text), "defaults")
        build.job.output()
        cubin = link_if_needed(self._workspace, Cubin(build.output), [], request.path.name)
        data = read_data(cubin, "")
        addresses = {relocation.place for relocation in data.relocations}
        plain = (it for it in data.variables if it.symbol not in addresses)
        return {it.name: it.initial.ljust(it.size, b"\0") for it in plain if it.size < 1 << 16}

    def explain(self, request: Request, failure: ToolFailure) -> str:
        return compilers.explain(request, failure)


def load_source(workspace: Workspace, request: Request) -> cache.Loaded:
    scan = includes.scan(request)
    source = build_source(workspace, request, scan, _CudaCompiler(workspace, scan))

    from drywarp.loader.cuda.kernel import read_kernel

    built, compiler = source.built, source.built.compiler
    code = read_kernel(workspace, built.cubin, source.symbol, compiler, built.debug_cubin)
    notes = []
    if any(parameter.type is None for parameter in code.parameters):
        notes.append("A debug build (-G) did not give the type of every parameter.")
    if compiler == "NVRTC" and request.options.nvcc:
        notes.append(f"{' '.join(request.options.nvcc)} was not applied: nvcc needs g++ to run.")
    return source.finish(replace(code, notes=tuple(notes)))


def _compile(workspace: Workspace, unit: Unit, fallbacks: list[CompilerName]) -> _Compiled:
    """Builds with `unit.compiler`, then with each fallback. The last failure is raised."""
    request = unit.request
    code = compilers.start_code(workspace, unit)
    flags = request.options.device
    is_debug = "-G" in flags and "-dopt=on" not in flags  # optimizing drops parameters from DWARF
    debug_build = None if is_debug else compilers.start_debug_build(workspace, unit)

    # These imports take a tenth of a second, so they are made here, while the compilers run.
    from drywarp.loader.cuda.cubin import Cubin
    from drywarp.loader.cuda.linking import link_if_needed
    from drywarp.loader.cuda.module_data import instance_symbol

    try:
        printed = code.job.output()
    except ToolFailure:
        if debug_build:
            debug_build.job.stop()
        if not fallbacks:
            raise
        return _compile(workspace, unit._replace(compiler=fallbacks[0]), fallbacks[1:])
    cubin = Cubin(code.output)
    symbol = printed if unit.compiler == "NVRTC" else instance_symbol(cubin)
    has_depfile = unit.compiler == "nvcc" and unit.text is None
    headers = includes.headers_read(code.output.with_suffix(".d")) if has_depfile else []
    cubin = link_if_needed(workspace, cubin, [], request.path.name)
    return _Compiled(unit.compiler, debug_build, cubin, symbol, headers)
