"""`Missing`: the placeholder for a value that a failed statement would have made."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import NamedTuple, Never

_OPERATORS = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"
_OTHER_USES = (
    "abs bool call contains delattr delitem enter eq exit float format ge getattribute getitem gt "
    "hash index int invert iter le len lt ne neg pos repr round setattr setitem str"
)


class HostCodeFailure(BaseException):
    """Aborts a statement. It is a `BaseException`, so that `except Exception` does not hide it."""

    def __init__(self, cause: str, unwritten: Sequence[object] = ()) -> None:
        super().__init__(cause)
        self.cause = cause
        self.unwritten = unwritten  # the arguments of a launch that did not take place


class Origin(NamedTuple):
    """Where a `Missing` value comes from."""

    cause: str  # which statement failed, and how
    uses: list[str]  # each use of the value appends `cause` here
    function: FunctionType | None  # a failed `def` without decorators, to analyse calls of it


class Missing:
    """A value whose every use raises `HostCodeFailure`, even `isinstance`: test `type(value)`."""

    def __init__(self, origin: Origin) -> None:
        object.__setattr__(self, "origin", origin)


def origin_of(missing: Missing) -> Origin:
    origin: Origin = object.__getattribute__(missing, "origin")
    return origin


def _use(missing: Missing, *_: object, **__: object) -> Never:
    origin = origin_of(missing)
    origin.uses.append(origin.cause)
    raise HostCodeFailure(origin.cause)


for _name in (
    *_OTHER_USES.split(),
    *(side + it for it in _OPERATORS.split() for side in ("", "r")),
):
    setattr(Missing, f"__{_name}__", _use)
