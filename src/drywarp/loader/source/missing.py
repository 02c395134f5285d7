"""One error for all that a source lacks: headers, macros and template arguments."""

from __future__ import annotations

import os
import re

from drywarp.errors import DeclaredParameter, NotCompiled
from drywarp.loader.cpp.declarations import Declaration
from drywarp.loader.request import Request
from drywarp.loader.source import includes, templates

_HEADER = re.compile(
    r"""fatal error: (.+): No such file|open source file "(.+)"|error: '(.+)' file not found"""
)
_UNDEFINED = re.compile(
    r"""identifier "(\w+)" is undefined|(?:undeclared identifier|unknown type name) '(\w+)'"""
)
_MAX_LISTED = 24


def absent_header(log: str) -> str | None:
    """The header that a compiler's log says is missing, if any."""
    found = _HEADER.search(log)
    return found[found.lastindex or 0] if found else None


def undefined_in(log: str) -> list[str]:
    """The identifiers that a compiler did not know."""
    return list(dict.fromkeys(one or other for one, other in _UNDEFINED.findall(log)))


def undefined_advice(log: str, library_names: re.Pattern[str] | None = None) -> list[str]:
    """A line that suggests -D for the undefined names that are no library's, if there are any."""
    own = [it for it in undefined_in(log) if not (library_names and library_names.match(f"{it}::"))]
    more = f" and {len(own) - _MAX_LISTED} more" if len(own) > _MAX_LISTED else ""
    listed = ", ".join(own[:_MAX_LISTED]) + more
    return [f"Undefined: {listed}. Give any that is a macro with -D NAME=VALUE."] if own else []


def not_compiled(request: Request, *lines: str) -> NotCompiled:
    """Makes an error of `lines`, adding the template arguments and parameters that are needed."""
    kernels = templates.declared_kernels(includes.scan(request), request.name)
    message = "\n".join(filter(None, lines))
    advice = templates.advice(unused_templates(request))
    if advice and "--kernel" not in message:
        message += f"\n{advice}"
    parameters = []
    if len({it.scope + it.name for it in kernels}) == 1:
        # A prototype may hold the defaults, and the definition the names.
        for versions in zip(*(it.parameters or () for it in kernels), strict=False):
            name = next(filter(None, (it.name for it in reversed(versions))), "")
            is_optional = any(it.default or it.has("*", "[") for it in versions)
            parameters.append(DeclaredParameter(name, not is_optional))
    return NotCompiled(message, parameters)


def unused_templates(request: Request) -> list[Declaration]:
    """The requested kernel templates that neither the file nor `--kernel` gives arguments to."""
    if "<" in (request.name or ""):
        return []
    scan = includes.scan(request)
    text = os.fsdecode(b"\n".join(scan.texts))
    return [
        it
        for it in templates.declared_kernels(scan, request.name)
        if not all(parameter.default for parameter in it.template)
        and not re.search(rf"\b{re.escape(it.name)}\s*<", text)
    ]
