"""A kernel from CUDA C++."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from drywarp.loader import cache
from drywarp.loader.code_object import CodeObject
from drywarp.loader.cuda import compilers, toolkit
from drywarp.loader.cuda.compilers import Build, Compiler, Unit
from drywarp.loader.request import Request
from drywarp.loader.source import includes
from drywarp.loader.source.build import build_source
from drywarp.loader.tools import ToolFailure, Workshop

if TYPE_CHECKING:
    from drywarp.loader.cuda.cubin import Cubin


class _Compiled(NamedTuple):
    compiler: Compiler
    types: Build | None  # None if the code is a debug build itself
    cubin: Cubin
    symbol: str | None  # of the template instance that was asked for
    headers: list[Path]

    @property
    def kernels(self) -> Collection[str]:
        return self.cubin.kernels


class _Nvidia:
    """The `Driver` for CUDA."""

    eager_template_flags = ("-Xcudafe=--no_defer_parse_function_templates",)

    def __init__(self, shop: Workshop, needs_nvcc: bool) -> None:
        self._shop, self._needs_nvcc = shop, needs_nvcc
        self.can_preprocess = compilers.host_compiler() is not None

    def torch_flags(self, request: Request) -> list[str]:
        is_given = any("relaxed-constexpr" in flag for flag in request.options.nvcc)
        return [] if is_given else ["--expt-relaxed-constexpr"]

    def preprocess(self, request: Request, instance: str | None) -> str:
        return compilers.preprocess(self._shop, request, instance)

    def build(self, request: Request, instance: str | None, text: str | None) -> _Compiled:
        order: list[Compiler] = ["NVRTC", "nvcc"]
        asked = request.options.nvcc or request.options.relocatable
        if not self.can_preprocess:
            order = ["NVRTC"]
        elif text or self._needs_nvcc or asked or not toolkit.nvrtc_matches_nvcc():
            order = ["nvcc"]
        return _compile(self._shop, Unit(request, order[0], instance, text), order[1:])

    def variables(self, request: Request, text: str) -> dict[str, bytes]:
        from drywarp.loader.cuda.cubin import Cubin
        from drywarp.loader.cuda.linking import linked
        from drywarp.loader.cuda.module_data import read_data

        build = compilers.start_code(self._shop, Unit(request, "nvcc", None, text), "defaults")
        build.job.output()
        data = read_data(linked(self._shop, Cubin(build.output), [], request.path.name), "")
        addresses = {relocation.place for relocation in data.relocations}
        plain = (it for it in data.variables if it.symbol not in addresses)
        return {it.name: it.initial.ljust(it.size, b"\0") for it in plain if it.size < 1 << 16}

    def explain(self, request: Request, failure: ToolFailure) -> str:
        return compilers.explain(request, failure)


def load_source(shop: Workshop, request: Request) -> tuple[CodeObject, cache.Inputs]:
    scan = includes.scan(request)
    source = build_source(shop, request, scan, _Nvidia(shop, compilers.needs_nvcc(scan)))

    from drywarp.loader.cuda.kernel import read_kernel

    compiled, compiler = source.built, source.built.compiler
    code = read_kernel(
        shop, compiled.cubin, source.symbol, compiler, lambda: _debug_cubin(compiled)
    )

    notes = []
    if any(parameter.type is None for parameter in code.parameters):
        notes.append("A debug build (-G) did not give the type of every parameter.")
    if compiler == "NVRTC" and request.options.nvcc:
        notes.append(f"{' '.join(request.options.nvcc)} was not applied: nvcc needs g++ to run.")
    inputs = {header: cache.digest(header) for header in source.headers} | scan.inputs
    return source.completed(replace(code, notes=tuple(notes))), inputs


def _compile(shop: Workshop, unit: Unit, others: list[Compiler]) -> _Compiled:
    """Build with the first compiler that can. The last one's failure is the one to show."""
    request = unit.request
    code = compilers.start_code(shop, unit)
    flags = request.options.device
    is_debug = "-G" in flags and "-dopt=on" not in flags  # optimizing drops parameters from DWARF
    types = None if is_debug else compilers.start_types(shop, unit)

    # These take a tenth of a second to import, which passes here while the compilers run.
    from drywarp.loader.cuda.cubin import Cubin
    from drywarp.loader.cuda.linking import linked
    from drywarp.loader.cuda.module_data import wanted_kernel

    try:
        printed = code.job.output()
    except ToolFailure:
        if types:
            types.job.stop()
        if not others:
            raise
        return _compile(shop, unit._replace(compiler=others[0]), others[1:])
    cubin = Cubin(code.output)
    symbol = printed if unit.compiler == "NVRTC" else wanted_kernel(cubin)
    has_list = unit.compiler == "nvcc" and unit.text is None
    headers = includes.headers_read(code.output.with_suffix(".d")) if has_list else []
    cubin = linked(shop, cubin, [], request.path.name)
    return _Compiled(unit.compiler, types, cubin, symbol, headers)


def _debug_cubin(compiled: _Compiled) -> Cubin | None:
    from drywarp.loader.cuda.cubin import Cubin

    if compiled.types is None:
        return compiled.cubin
    try:
        compiled.types.job.output()
    except ToolFailure:
        return None
    return Cubin(compiled.types.output)
