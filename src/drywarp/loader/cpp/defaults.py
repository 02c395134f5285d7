"""The values of a kernel's default arguments, worked out by the compiler.

Each default becomes the initializer of a struct's member, right after the kernel's declaration,
so that macros, constants and template parameters mean what they do there.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from drywarp.loader.code_object import CodeObject, Parameter
from drywarp.loader.cpp import edits
from drywarp.loader.cpp.declarations import Declaration, split
from drywarp.loader.cpp.tokens import line_marker, preprocessed_tokens, text_of
from drywarp.loader.names import name_of
from drywarp.loader.tools import ToolFailure

_GRID_CONSTANT = "__attribute__((grid_constant))"  # allowed only on a kernel's parameter
_MAKE_VECTOR = re.compile(
    r"^make_(u?(?:char|short|int|long|longlong|float|double)[1-4]) ?\((.*)\)$"
)
_TO_NARROW_FLOAT = r"__float2(?:half|bfloat16)(?:_rn)?|(?:__)?(?:half|nv_bfloat16)"
_SAME = """
template <class A, class B> struct drywarp_same { static constexpr bool value = false; };
template <class A> struct drywarp_same<A, A> { static constexpr bool value = true; };
"""


class _Probe(NamedTuple):
    """The code that evaluates one default argument: a struct, and a variable of that type."""

    name: str  # the variable's name, and the file name under which its errors are reported
    position: int  # the parameter's index
    holder: edits.Edit
    variable: str


def with_defaults(
    code: CodeObject, text: str, variables: Callable[[str], dict[str, bytes]]
) -> CodeObject:
    """Adds the constant default arguments to `code`, whose preprocessed source is `text`.

    `variables` compiles such a text, and gives the device variables that hold no addresses.
    """
    probes, values = list(_probes(code, text)), {}
    while probes:
        end = "".join(line_marker(it.name, 1) + it.variable for it in probes)
        try:
            values = variables(f"{edits.apply(text, (it.holder for it in probes))}{_SAME}{end}\n")
            break
        except ToolFailure as failure:  # a default may call a host function
            failed = {it.file for it in edits.diagnostics(failure.log)}
            others = [it for it in probes if it.name not in failed]
            probes = others if len(others) < len(probes) else []
    parameters = list(code.parameters)
    for probe in probes:
        parameter = parameters[probe.position]
        value = values.get(probe.name, b"")
        if value and (dtype := _narrow_float(parameter)):
            value = _rounded(value, dtype)
        is_address = parameter.type and parameter.type.kind == "pointer" and any(value)
        if len(value) == parameter.size and not is_address:
            parameters[probe.position] = replace(parameter, default=value)
    return replace(code, parameters=tuple(parameters))


def _probes(code: CodeObject, text: str) -> Iterator[_Probe]:
    name = name_of(code.symbol)
    qualified, bracket, arguments = name.name.partition("<")
    declarations = [
        it
        for it in split(preprocessed_tokens(text))
        if it.kind == "kernel"
        and (it.scope + it.name == qualified or it.name == code.symbol)
        and len(it.parameters or ()) == len(code.parameters)
        and bool(it.template) == bool(bracket)
    ]
    for number, declaration in enumerate(declarations):
        for index, parameter in enumerate(declaration.parameters or ()):
            if not parameter.default:
                continue
            label = f"drywarp_default_{number}_{index}"
            holder = f"{declaration.scope}{label}_holder{bracket}{arguments}"
            variable = f"__attribute__((device)) {holder} {label}{{}};"
            if len(declarations) > 1 and name.parameters:  # they may be overloads
                same = f"drywarp_same<{holder}::signature, void{name.parameters}>::value"
                variable += f' static_assert({same}, "");'
            struct = _holder(declaration, index, f"{label}_holder", code.parameters[index])
            yield _Probe(label, index, edits.insertion(declaration.tokens, label, struct), variable)


def _holder(kernel: Declaration, index: int, name: str, parameter: Parameter) -> str:
    parameters = kernel.parameters or []
    template = ", ".join(text_of(it.declaration) for it in kernel.template)
    head = f"template <{template}> " if template else ""
    plain = [text_of(it.declaration).replace(_GRID_CONSTANT, "") for it in parameters]
    # CUDA's constructors of vectors and narrow floats are not constexpr, so they are left out.
    member = f"typename {name}_first<void({plain[index]})>::type"
    value = _MAKE_VECTOR.sub(r"\1{\2}", text_of(parameters[index].default))
    if _narrow_float(parameter):
        own_types = [it.name for it in kernel.template if it.name and it.has("typename", "class")]
        conversion = rf"^(?:{'|'.join([_TO_NARROW_FLOAT, *own_types])}) ?[({{](.*)[)}}]$"
        member, value = "float", re.sub(conversion, r"(\1)", value)
    return (
        f"template <class F> struct {name}_first; "
        f"template <class T> struct {name}_first<void(T)> {{ typedef T type; }}; "
        f"{head}struct {name} {{ typedef void signature({', '.join(plain)}); "
        f"{member} drywarp_value = {value}; }};"
    )


def _narrow_float(parameter: Parameter) -> str | None:
    dtype = parameter.type.dtype if parameter.type else None
    return dtype if dtype in ("float16", "bfloat16") else None


def _rounded(single: bytes, dtype: str) -> bytes:
    import ml_dtypes
    import numpy as np

    narrow = np.float16 if dtype == "float16" else ml_dtypes.bfloat16
    return np.frombuffer(single, np.float32).astype(narrow).tobytes()
