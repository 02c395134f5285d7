"""A launch as the user described it, before its kernel is compiled."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DEFAULT_GPU = "h100"

# The compiler flags that a source file may ask for. They neither write files nor name programs.
CODE_FLAG = re.compile(
    r"""(?:(?:-Xptxas[=\ ]|--ptxas-options=)?
    (?: -G | --?(?:use_fast_math|restrict|lineinfo|extended-lambda|extra-device-vectorization)
      | --?expt-(?:relaxed-constexpr|extended-lambda) | -O\d | -[DU]\w+(?:=[\w.+-]*)?
      | --?(?:std|maxrregcount|fmad|ftz|prec-div|prec-sqrt|dlcm|dscm)[=\ ][\w+]+ )
    (?:\ +|$))+""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Word:
    """A kernel argument or a `--symbol` value, as it was typed."""

    text: str
    directory: Path = Path()  # against which `@file` is resolved
    strict: bool = True  # False if it may have been written for another kernel
    make: Callable[[], object] | None = None  # makes the value, if text cannot describe it


@dataclass
class Request:
    """A kernel's source, how to compile it and how to launch it, all still unevaluated."""

    source: Path
    typed: list[str]  # the command line, from which a complete one is suggested
    kernel: str | None = None
    gpu: str = DEFAULT_GPU
    defines: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, object] = field(default_factory=dict)
    include: list[Path] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    comment_words: list[Word] = field(default_factory=list)  # arguments from the source's comments
    words: list[Word] = field(default_factory=list)  # arguments from the command line
    symbols: list[Word] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # the others; the last one given wins
