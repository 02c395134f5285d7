"""A launch as the user described it, before its kernel is compiled."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DEFAULT_GPU = "h100"

# The flags that a file may ask for: they neither write files nor name programs.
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
    """An argument or a symbol, as it was typed."""

    text: str
    directory: Path = Path()  # that `@file` starts from
    strict: bool = True  # False if it may have been written for another kernel
    make: Callable[[], object] | None = None  # gives a value that no text can describe


@dataclass
class Request:
    source: Path
    typed: list[str]  # the command line, to offer it back completed
    kernel: str | None = None
    gpu: str = DEFAULT_GPU
    defines: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, object] = field(default_factory=dict)
    include: list[Path] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    comment_words: list[Word] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    symbols: list[Word] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # the rest, where the last one given wins
