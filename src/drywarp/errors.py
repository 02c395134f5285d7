"""The exceptions that drywarp raises on purpose. Each message says what to do next."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Error(Exception):
    """The input is bad or unsupported, or the kernel went wrong."""


class Unsupported(Error):
    """The input is valid, but needs something that drywarp does not model."""


class DeclaredParameter(NamedTuple):
    """A kernel parameter as the source declares it, known without compiling."""

    name: str
    needs_value: bool  # it is not a pointer, and has no default


class NotCompiled(Error):
    """A source gave no kernel. Its `parameters` let a command list missing arguments as well."""

    def __init__(self, message: str, parameters: Sequence[DeclaredParameter] = ()) -> None:
        super().__init__(message)
        self.parameters = parameters


class KernelFault(Error):
    """The kernel did something that a GPU would trap on, or it cannot finish.

    `kind` is `out-of-bounds`, `misaligned`, `deadlock`, `endless-loop`, `barrier-overflow`,
    `trap` or `instruction-limit`. `output` is what the kernel printed before the fault.
    """

    def __init__(
        self,
        message: str,
        kind: str = "trap",
        file: str | None = None,
        line: int | None = None,
        block: tuple[int, int, int] | None = None,
        thread: tuple[int, int, int] | None = None,
        output: str = "",
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.file = file
        self.line = line
        self.block = block
        self.thread = thread
        self.output = output
        self.defects: Sequence[Any] = ()  # each `Defect` that the checks had found by then


def suggest(name: str, known: Iterable[str], or_list: bool = True) -> str:
    """Returns a sentence with the known names nearest to `name`, or with `or_list` all of them."""
    names = sorted(set(known))
    nearest = difflib.get_close_matches(name, names, n=4, cutoff=0.5)
    if nearest:
        return f"Did you mean {', '.join(nearest)}?"
    more = f" and {len(names) - 24} more" if len(names) > 24 else ""
    return f"Choose from {', '.join(names[:24])}{more}." if names and or_list else ""
