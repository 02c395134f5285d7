"""`#if` tests of a library's macros, which come out differently when its header is left out."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from drywarp.loader.cpp.declarations import Declaration, split
from drywarp.loader.cpp.tokens import source_tokens
from drywarp.loader.source import includes, libraries

_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)((?:.*\\\r?\n)*.*)", re.MULTILINE)
HAS_INCLUDE = re.compile(r'__has_include\s*\(\s*[<"](.+?)[>"]')
_WORD = re.compile(r"[A-Za-z_]\w*")


class Conditional(NamedTuple):
    """The text from an `#if` to its `#endif`."""

    file: str
    line: int
    tests: str  # the conditions of all its branches, one on each line
    body: str


def find_macro_test(
    files: Sequence[str], headers: Sequence[str], given: set[str], code: Sequence[Declaration]
) -> str | None:
    """Describes the first `#if` by which a macro of the stubbed `headers` may alter device code.

    `given` holds the macros of the command line, and `code` the declarations that are compiled.
    """
    texts = {
        file: os.fsdecode(includes.without_comments(os.fsencode(text)))
        for file, text in includes.source_texts(files).items()
    }
    definitions = [it for text in texts.values() for it in _definitions(text)]
    conditionals = [it for file, text in texts.items() for it in _conditionals(file, text)]
    names = libraries.names_of(headers)
    guards = {name for name, value in definitions if not value.strip()}  # as in CUBLAS_COMMON_H
    tested = {word for it in conditionals for word in _WORD.findall(it.tests)}
    used = {word for _, value in definitions for word in _WORD.findall(value)}
    library_macros = {word for word in (tested | used) - guards - given if names.match(word)}
    library_macros = _with_dependents(library_macros, definitions)

    visible = [it for it in code if not it.is_host and it.kind != "macro call"]
    visible_words = _source_words(texts, visible)
    for conditional in conditionals:
        probed = map(libraries.library_of, HAS_INCLUDE.findall(conditional.tests))
        probes_library = any(it in map(libraries.library_of, headers) for it in probed if it)
        if not probes_library and library_macros.isdisjoint(_WORD.findall(conditional.tests)):
            continue
        defined = {name for name, _ in _definitions(conditional.body)}
        defined = _with_dependents(defined, definitions)
        others = (it.tests for it in conditionals if it is not conditional)
        is_used = not defined.isdisjoint([*visible_words, *_WORD.findall(" ".join(others))])
        if is_used or not _is_host_code(conditional, code):
            test = conditional.tests.strip().splitlines()[0]
            return f"{conditional.file}:{conditional.line} tests `{test:.80}`"
    return None


class _Definition(NamedTuple):
    name: str
    value: str


def _definitions(text: str) -> Iterator[_Definition]:
    for found in _DIRECTIVE.finditer(text):
        if found[1] in ("define", "undef") and (name := _WORD.search(found[2])):
            yield _Definition(name[0], found[2][name.end() :])


def _conditionals(file: str, text: str) -> Iterator[Conditional]:
    opened: list[tuple[int, str]] = []  # where each starts, and its tests so far
    for found in _DIRECTIVE.finditer(text):
        if found[1] in ("if", "ifdef", "ifndef"):
            opened.append((found.start(), found[2]))
        elif opened and found[1].startswith("elif"):
            opened[-1] = opened[-1][0], f"{opened[-1][1]}\n{found[2]}"
        elif opened and found[1] == "endif":
            start, tests = opened.pop()
            line = text.count("\n", 0, start) + 1
            yield Conditional(file, line, tests, text[start : found.start()])


def _with_dependents(macros: set[str], definitions: Sequence[_Definition]) -> set[str]:
    """`macros`, and all that expand to any of them."""
    more = {name for name, value in definitions if not macros.isdisjoint(_WORD.findall(value))}
    return macros if more <= macros else _with_dependents(macros | more, definitions)


def _source_words(texts: Mapping[str, str], declarations: Sequence[Declaration]) -> set[str]:
    """The identifiers on the declarations' source lines, before macros were expanded."""
    lines = {file: text.split("\n") for file, text in texts.items()}
    words: set[str] = set()
    for first, last in ((it.tokens[0], it.tokens[-1]) for it in declarations):
        span = lines.get(first.file, [])[max(first.line - 2, 0) : last.line]
        words.update(*(_WORD.findall(it) for it in span if not it.lstrip().startswith("#")))
    return words


def _is_host_code(conditional: Conditional, code: Sequence[Declaration]) -> bool:
    """Whether every branch holds only host code and includes of known libraries."""
    included = (it[2].strip() for it in _DIRECTIVE.finditer(conditional.body) if it[1] == "include")
    if not all(libraries.library_of(header[1:-1]) for header in included):
        return False
    for it in code:
        first, last = it.tokens[0], it.tokens[-1]
        if first.file == conditional.file and first.line < conditional.line < last.line:
            return it.is_host or it.kind == "macro call"
    branches = split(source_tokens(conditional.body, conditional.file))
    return all(it.is_host or it.is_registration for it in branches)
