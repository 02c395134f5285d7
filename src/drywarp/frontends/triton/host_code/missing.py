"""Stands for a value that host code would have made, had it been able to run."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import NamedTuple, Never

_OPERATORS = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"
_OTHER_USES = (
    "abs bool call contains delattr delitem enter eq exit float format ge getattribute getitem gt "
    "hash index int invert iter le len lt ne neg pos repr round setattr setitem str"
)


class HostCode(BaseException):
    """Ends a statement that cannot go on here. The user's `except Exception` must not catch it."""

    def __init__(self, cause: str, unwritten: Sequence[object] = ()) -> None:
        super().__init__(cause)
        self.cause = cause
        self.unwritten = unwritten  # the arguments of a launch that did not take place


class Origin(NamedTuple):
    cause: str  # which statement failed, and how
    uses: list[str]  # to which each use of the value appends its cause
    function: FunctionType | None  # of a failed `def`, bare, to tell what a call would change


class Missing:
    """Any use of it raises `HostCode`, so code that handles one tests `type(value)`."""

    def __init__(self, origin: Origin) -> None:
        object.__setattr__(self, "origin", origin)


def origin_of(missing: Missing) -> Origin:
    origin: Origin = object.__getattribute__(missing, "origin")
    return origin


def _use(missing: Missing, *_: object, **__: object) -> Never:
    origin = origin_of(missing)
    origin.uses.append(origin.cause)
    raise HostCode(origin.cause)


for _name in (
    *_OTHER_USES.split(),
    *(side + it for it in _OPERATORS.split() for side in ("", "r")),
):
    setattr(Missing, f"__{_name}__", _use)
