"""Splits assembly text into labels, directives and instructions, with their positions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

_NOT_CODE = re.compile(
    r"""(?P<quoted>"(?:\\.|[^"\\\r\n])*"?|'\\?[^\r\n]'?)"""
    r"|(?P<define>\#[ \t]*define\b(?:\\\r?\n|[^\r\n])*)"
    r"|(?:\#|//)[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)|\ufeff|\x1a"
)
_INLINE_ASSEMBLY = re.compile(r"#\s*include\b|#(NO_)?APP\b")
_CONDITION = re.compile(r"#\s*(if|ifdef|ifndef|elif|else|endif|undef)\b")
_PIECE = re.compile(r"(?P<newline>\r\n?|\n)|(?P<label>[\w.$@]+|\"_*\")[ \t]*:|[^;\s][^;\r\n]*")
_ASSIGNMENT = re.compile(r"([\w.$]+)\s*==?(.*)")


class Statement(NamedTuple):
    """One statement. `start` and `end` are offsets in the text, in characters."""

    kind: Literal["label", "directive", "instruction"]
    code: str  # without comments, and with quoted text blanked out
    line: int
    start: int
    end: int


def without_comments(text: str) -> str:
    """Blanks comments and strings in place. Preprocessor lines become the directive `.#`."""
    has_conditions = re.search(r"^[ \t]*#[ \t]*endif\b", text, re.MULTILINE)

    def blank(match: re.Match[str]) -> str:
        found = match[0]
        if match["quoted"]:
            return '"' + "_" * (len(found) - 2) + '"' * (len(found) > 1)
        spaces = re.sub(r"[^\r\n]", " ", found) if "\n" in found else " " * len(found)
        before = text[max(0, match.start() - 80) : match.start()].rstrip(" \t\ufeff")
        is_directive = (
            match["define"]
            or _INLINE_ASSEMBLY.match(found)
            or (has_conditions and _CONDITION.match(found))
        )
        return f".#{spaces[2:]}" if is_directive and before[-1:] in "\r\n" else spaces

    return _NOT_CODE.sub(blank, text)


def statements(code: str) -> Iterator[Statement]:
    """Splits the result of `without_comments`. An assignment becomes the directive `.set`."""
    line = 1
    for match in _PIECE.finditer(code):
        if match["newline"]:
            line += 1
        elif match["label"]:
            yield Statement("label", match["label"], line, *match.span())
        else:
            words = match[0].rstrip()
            span = match.start(), match.start() + len(words)
            if "=" in words and (assignment := _ASSIGNMENT.fullmatch(words)):
                words = f".set {assignment[1]},{assignment[2]}"
            yield Statement("directive" if words[0] == "." else "instruction", words, line, *span)
