"""A kernel from CUDA C++."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from drywarp.errors import Error
from drywarp.loader import cache, compilers, includes, names
from drywarp.loader.code_object import CodeObject
from drywarp.loader.compilers import Build, Compiler
from drywarp.loader.request import Request
from drywarp.loader.tools import ToolFailure, Workshop

if TYPE_CHECKING:
    from drywarp.loader.cubin import Cubin

_TEMPLATE_ADVICE = "A template needs its arguments, as in --kernel 'gemm<128>'."


class _Compiled(NamedTuple):
    compiler: Compiler
    code: Build
    types: Build
    cubin: Cubin


def load_source(shop: Workshop, request: Request) -> tuple[CodeObject, cache.Inputs]:
    scan = includes.scan(request)
    options = request.options
    order: list[Compiler] = ["NVRTC", "nvcc"]
    if not compilers.host_compiler():
        order = ["NVRTC"]
    elif scan.needs_nvcc or options.nvcc or options.relocatable:
        order = ["nvcc"]

    instance = _instance(request.name)
    advice = ""
    try:
        compiled = _compile(shop, request, order, instance)
    except ToolFailure as failure:
        if not instance:
            raise compilers.explain(request, failure) from None
        # The name may be at fault. The file's own instances may match it, or can be offered.
        advice = f"\nThe compiler says:\n{compilers.without_own_lines(failure)}"
        try:
            compiled = _compile(shop, request, order, None)
        except ToolFailure as plain_failure:
            raise compilers.explain(request, plain_failure) from None

    from drywarp.loader.cubin import Cubin
    from drywarp.loader.kernel import read_kernel, source_text
    from drywarp.loader.module_data import wanted_kernel

    cubin = compiled.cubin
    if not instance and re.search(r"\btemplate\b", source_text(request.path) or ""):
        advice = _TEMPLATE_ADVICE
    symbol = wanted_kernel(cubin)
    symbol = symbol or names.choose(cubin.kernels, request.name, request.path.name, advice).symbol

    def debug() -> Cubin | None:
        try:
            return cubin if compiled.types is compiled.code else Cubin(compiled.types.cubin())
        except ToolFailure:
            return None

    code = read_kernel(shop, cubin, symbol, compiled.compiler, debug)
    if any(parameter.type is None for parameter in code.parameters):
        note = "A debug build (-G) did not give every parameter's type; pass those by position."
        code = replace(code, notes=(note,))
    headers = compilers.headers_read(compiled.code) if compiled.compiler == "nvcc" else []
    return code, {header: cache.digest(header) for header in headers} | scan.inputs


def _instance(name: str | None) -> str | None:
    """The name without parameters, if it is that of a template's instance."""
    instance, _ = names.split_parameters(name or "")
    if "<" not in instance:
        return None
    if not re.fullmatch(r"[\w\s:]+<[^;#\n\r\\]*>", instance):
        raise Error(f"{name!r} is not a kernel's name. {_TEMPLATE_ADVICE}")
    return instance


def _compile(
    shop: Workshop, request: Request, order: list[Compiler], instance: str | None
) -> _Compiled:
    """Build with the first compiler that can. The last one's failure is the one to show."""
    compiler, *others = order
    compilers.write_unit(shop, request, instance)
    code = types = compilers.start(shop, request, compiler, for_types=False)
    if "-G" not in request.options.device:
        types = compilers.start(shop, request, compiler, for_types=True)

    # These take a tenth of a second to import, which passes here while the compilers run.
    from drywarp.loader import kernel  # noqa: F401
    from drywarp.loader.cubin import Cubin
    from drywarp.loader.linking import linked

    try:
        cubin = Cubin(code.cubin())
    except ToolFailure:
        types.job.stop()
        if not others:
            raise
        return _compile(shop, request, others, instance)
    return _Compiled(compiler, code, types, linked(shop, cubin, [], request.path.name))
