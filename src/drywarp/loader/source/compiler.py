"""The interface that `build_source` needs from a vendor's compiler."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Protocol, TypeVar

from drywarp.loader.request import Request
from drywarp.loader.tools import ToolFailure


class CompilerOutput(Protocol):
    """What one compilation produced."""

    @property
    def kernels(self) -> Collection[str]:
        """The symbols of the kernels that were compiled."""

    @property
    def symbol(self) -> str | None:
        """The symbol of the requested template instance, if there is one."""

    @property
    def log(self) -> str:
        """The compiler's warnings."""

    @property
    def headers(self) -> list[Path]:
        """The user's headers that the compiler read, if it was given the source."""


Output = TypeVar("Output", bound=CompilerOutput, covariant=True)


class Compiler(Protocol[Output]):
    """A vendor's compiler. Methods that run it raise `ToolFailure` with its log."""

    can_preprocess: bool
    stores_builds: bool  # whether `build` answers from the cache for a file's other kernels

    @property
    def eager_template_flags(self) -> tuple[str, ...]:
        """The flags, if it needs any, that make it report errors in unused templates."""

    def torch_flags(self, request: Request) -> list[str]:
        """The compiler's own flags that PyTorch's headers need and `request` lacks."""

    def preprocess(self, request: Request, instance: str | None) -> str:
        """The source as the device compiler sees it, with a use of the template `instance`."""

    def build(self, request: Request, instance: str | None, text: str | None) -> Output:
        """Compiles the source, or the preprocessed `text` in its place."""

    def variables(self, request: Request, text: str) -> dict[str, bytes]:
        """Compiles `text`, and returns the initial bytes of its variables that hold no address."""

    def explain(self, request: Request, failure: ToolFailure) -> str:
        """The compiler's message for the user, with advice."""
