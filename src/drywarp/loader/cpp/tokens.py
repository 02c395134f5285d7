"""The tokens of the user's own code, in a source file or in the preprocessor's output."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from drywarp.loader.paths import is_system_header, unescape_path

_LINE_MARKER = re.compile(r'^# (\d+) "(.*)"[ \d]*\n', re.MULTILINE)
_TOKEN = re.compile(
    r"""(?P<directive>^[ \t]*\#(?:.*\\\r?\n)*.*)
    | (?:u8|[uUL])?R"(?P<fence>\w{0,16})\((?s:.*?)(?:\)(?P=fence)"|\Z)
    | "(?:[^"\\\n]|\\.)*"? | '(?:[^'\\\n]|\\.)*'? | \d[\w.']* | \w+
    | <<<? | [<>=!]= | -> | :: | \.\.\. | \S""",
    re.MULTILINE | re.VERBOSE,
)
OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")


class Token(NamedTuple):
    text: str
    offset: int
    file: str
    line: int

    @property
    def end(self) -> int:
        return self.offset + len(self.text)


Tokens = Sequence[Token]


def source_tokens(text: str, file: str) -> list[Token]:
    """Tokenizes a source text that has no comments. Directives are skipped."""
    return list(_tokens(text, 0, len(text), file, 1))


def preprocessed_tokens(text: str) -> list[Token]:
    """Tokenizes the parts of the preprocessor's output that came from the user's files."""
    markers = list(_LINE_MARKER.finditer(text))
    ends = [*(marker.start() for marker in markers[1:]), len(text)]
    return [
        token
        for marker, end in zip(markers, ends, strict=False)
        if (file := _user_file(marker[2]))
        for token in _tokens(text, marker.end(), end, file, int(marker[1]))
    ]


def files_in(text: str) -> list[str]:
    """Every file that the preprocessor entered, as its line markers name them."""
    return list(map(_unescaped, dict.fromkeys(it[2] for it in _LINE_MARKER.finditer(text))))


def files_that_mention(text: str, identifier: str) -> set[str]:
    """The files in whose part of the preprocessor's output `identifier` occurs."""
    places = (found.start() for found in re.finditer(rf"\b{re.escape(identifier)}\b", text))
    markers = (_LINE_MARKER.match(text, text.rfind("\n# ", 0, at) + 1) for at in places)
    return {_unescaped(marker[2]) for marker in markers if marker}


def is_user_file(file: str) -> bool:
    """Whether a line marker names a user's file. The wrapper and stubs have relative paths."""
    return file.startswith("/") and not is_system_header(file)


def line_marker(file: str, line: int) -> str:
    escaped = file.replace("\\", "\\\\").replace('"', '\\"')
    return f'\n# {line} "{escaped}"\n'


def text_of(tokens: Tokens) -> str:
    """The tokens' text on one line, with one space wherever the source had white space."""
    gaps = ["", *("" if b.offset == a.end else " " for a, b in itertools.pairwise(tokens))]
    return "".join(gap + token.text for gap, token in zip(gaps, tokens, strict=False))


def text_at(tokens: Tokens, index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def after_group(tokens: Tokens, start: int) -> int:
    """The index after the bracket that closes the one at `start`, or after any other token.

    A `<` counts as a bracket if a `>` closes it within the statement.
    """
    first, depth, angles = tokens[start].text, 0, 0
    for index in range(start, len(tokens)):
        text = tokens[index].text
        depth += (text in OPENERS) - (text in CLOSERS)
        if first == "<" and depth <= 0:
            if depth < 0 or text == ";":
                break
            angles += (text == "<") - (text == ">")
        if depth <= 0 and angles == 0:
            return index + 1
    return start + 1 if first == "<" else len(tokens)


def outermost(tokens: Tokens) -> Iterator[int]:
    """The indices of the tokens that no brackets enclose. A group counts as its first token."""
    index = 0
    while index < len(tokens):
        yield index
        index = after_group(tokens, index)


def split_list(tokens: Tokens) -> list[Tokens]:
    """Splits a list of parameters or arguments at its outermost commas."""
    cuts = [-1, *(at for at in outermost(tokens) if tokens[at].text == ","), len(tokens)]
    return [part for a, b in itertools.pairwise(cuts) if (part := tokens[a + 1 : b])]


def _tokens(text: str, start: int, end: int, file: str, line: int) -> Iterator[Token]:
    for found in _TOKEN.finditer(text, start, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        if not found["directive"]:
            yield Token(found[0], start, file, line)


def _unescaped(name: str) -> str:
    return re.sub(r'\\([\\"])', r"\1", unescape_path(name))


@functools.lru_cache(maxsize=4096)
def _user_file(name: str) -> str | None:
    return file if is_user_file(file := _unescaped(name)) else None
