"""Changing the preprocessor's output without moving any line, and reading the errors in it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from drywarp.loader.cpp.tokens import Tokens, line_marker
from drywarp.loader.paths import unescape_path

# nvcc writes `file(line): error`, and clang `file:line:column: error`.
_ERROR = re.compile(r"^(.+?)(?:\((\d+)\)|:(\d+):\d+): (?:\w+ )?error\b.*", re.MULTILINE)
_LOOP_PRAGMA = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+(unroll|omp)\b.*", re.MULTILINE)


class Diagnostic(NamedTuple):
    """One error in a compiler's log. `text` is its whole line."""

    file: str
    line: int
    text: str


class Edit(NamedTuple):
    """A replacement of the characters from `start` to `end` by `text`."""

    start: int
    end: int
    text: str


def diagnostics(log: str) -> list[Diagnostic]:
    return [
        Diagnostic(unescape_path(it[1]), int(it[2] or it[3]), it[0]) for it in _ERROR.finditer(log)
    ]


def removal(text: str, tokens: Tokens, instead: str = "") -> Edit:
    """An edit that removes `tokens`, but keeps line breaks, line markers and system headers."""
    gaps = (text[one.end : other.offset] for one, other in itertools.pairwise(tokens))
    rest = _LOOP_PRAGMA.sub("", "".join(gap for gap in gaps if "\n" in gap))
    last = tokens[-1]
    return Edit(tokens[0].offset, last.end, instead + rest + line_marker(last.file, last.line))


def insertion(after: Tokens, label: str, code: str) -> Edit:
    """An edit that adds `code`, whose errors the compiler will report in a file called `label`."""
    last = after[-1]
    text = line_marker(label, 1) + code + line_marker(last.file, last.line)
    return Edit(last.end, last.end, text)


def apply(text: str, edits: Iterable[Edit]) -> str:
    parts, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        parts += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*parts, text[done:]])
