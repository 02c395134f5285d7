"""Writes the stubs of the extension module. From `tests/`, run `python -m engine.stubs`.

nanobind's own generator spends five lines on each field.
"""

import enum
import re

import numpy as np
from support import ROOT

from drywarp.engine import native

STUBS = ROOT / "src" / "drywarp" / "engine" / "native.pyi"
HEAD = '''"""Generated from `native/bindings` by `tests/engine/stubs.py`. Do not edit."""

# fmt: off
# ruff: noqa: E501, RUF036

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, ClassVar, Final, Self, dataclass_transform

import numpy as np
from numpy.typing import NDArray

@dataclass_transform()
class _Record:
    def replace(self, **changes: Any) -> Self: ...
'''


def _signature(function):
    text, _, defaults = function.__nb_signature__[0]
    text = re.sub(r"drywarp\.engine\._\w+\.|collections\.abc\.", "", text)
    return re.sub(r"\\=?\d+", "...", text) if defaults else text


def _field(record, name, kind):
    parameter = re.search(rf"\b{name}: [^:=]*(=?)", _signature(record.__init__))
    if not parameter:  # it is computed from the fields
        return f"{name}: {kind.replace('Final', 'ClassVar')}"
    return f"{name}: {kind.replace('list', 'Sequence')}" + (" = ..." if parameter[1] else "")


def _members(cls):
    if issubclass(cls, enum.Enum):
        return [f"{it.name} = {it.value}" for it in cls]
    lines, is_record = [], hasattr(cls, "replace")
    for name, member in vars(cls).items():
        if is_record and name in ("__init__", "replace"):  # `_Record` has them
            continue
        if isinstance(member, property):
            kind = _signature(member.fget).rpartition(" -> ")[2]
            if not member.fset:
                kind = f"Final[{kind}]"
            elif "| None" in _signature(member.fset):
                kind += " | None"
            lines.append(_field(cls, name, kind) if is_record else f"{name}: {kind}")
        elif hasattr(member, "__nb_signature__") and (name == "__init__" or name[0] != "_"):
            lines.append(f"{_signature(member)}: ...")
    return lines


def generate():
    lines = [HEAD]
    for name, value in sorted(vars(native).items()):
        if name.startswith("_"):
            continue
        if isinstance(value, type):
            bases = [it.__name__ for it in value.__bases__ if it is not object]
            bases += ["_Record"] if hasattr(value, "replace") and not bases else []
            lines.append(f"class {name}({', '.join(bases)}):".replace("()", ""))
            lines += [f"    {line}" for line in _members(value) or ["..."]]
        elif isinstance(value, np.dtype):
            lines.append(f"{name}: np.dtype[np.void]")
        elif isinstance(value, list):
            lines.append(f"{name}: list[str]")
        else:
            lines.append(f"{name}: int" if isinstance(value, int) else f"{_signature(value)}: ...")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    STUBS.write_text(generate())
