"""Reads a compiler's warnings about the lines of one kernel."""

from __future__ import annotations

import re
from pathlib import PurePath

from msgspec.structs import replace

from drywarp.loader.code_object import CodeObject, Location

# As NVIDIA's front end, and then clang, warn that a variable has no value.
_UNSET = re.compile(
    r'(?m)^(.+)\((\d+)\): warning #549-D: variable "(\w+)"'
    r"|^(.+):(\d+):\d+: warning: variable '(\w+)' is uninitialized when used here"
)


def with_unset_variables(code: CodeObject, log: str) -> CodeObject:
    """The optimiser gives such a variable any value, so that only the warning tells of it."""
    found = {}
    for match in _UNSET.finditer(log):
        file, line, name = filter(None, match.groups())
        place = Location(str(PurePath(file)), int(line))
        if own := next((it for it in code.listing if place in it.locations), None):
            found[own.offset] = name
    return replace(code, unset_variables=found)
