"""Shortens the names of template kernels, so that a reader can still tell them apart."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from drywarp.text import printable

_NAMESPACE = re.compile(r"(?<![\w>)}])(?:\w+::)+")
_LITERAL_TYPE = re.compile(r"\([\w ]+\)(?=-?\d)|(?<=\d)[uUlL]+\b")
# The function object of a generic kernel, or the function that a lambda is in, says what it does.
_FUNCTOR = re.compile(r"(?<=[< ])(?:\w*Functor\w*|\w+(?=\([^()]*\)::\{lambda))")
_LEAST_BASE = 3  # characters of a name that stay, to make room for its function object
_DEEPEST = 4  # level of template arguments that a shortened name may keep


def base_name(name: str) -> str:
    """The name without namespaces and template arguments."""
    return _collapsed(name, 0).replace("<...>", "").rpartition("::")[2] or name


def short_names(names: Iterable[str], width: int) -> dict[str, str]:
    """Maps each name to at most `width` characters. Lookalikes show where they differ."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[_shortened(printable(name), width)].append(name)
    found = {}
    for short, group in alike.items():
        words = [re.findall(r"\w+(?:\(.{0,40}?\)#\d+)?", _plain(printable(it))) for it in group]
        for name, own in zip(group, words, strict=True):
            other = words[own is words[0]] if len(group) > 1 else own
            distinct = _differences(own, other)
            text = f"{base_name(printable(name))}<...{', '.join(distinct)}...>"
            if distinct and len(text) > width and (functors := _FUNCTOR.findall(_plain(name))):
                text = f"{functors[-1]}<...{', '.join(distinct)}...>"
            found[name] = _cut(text, width) if distinct else short
    return found


def _differences(own: list[str], other: list[str]) -> list[str]:
    if len(own) == len(other):
        return list(dict.fromkeys(a for a, b in zip(own, other, strict=True) if a != b))
    shared = set(other)
    return list(dict.fromkeys(it for it in own if it not in shared))


def _shortened(name: str, width: int) -> str:
    """Drops namespaces, then inner template arguments, and then the last arguments."""
    if len(name) <= width:
        return name
    plain = _plain(name)
    for text in (plain, *(_collapsed(plain, depth) for depth in range(_DEEPEST, 0, -1))):
        if len(text) <= width:
            return text
    if functors := _FUNCTOR.findall(plain):
        return _with_argument(base_name(name), functors[-1], width)
    text = text.replace("<...>", "")
    if len(text) <= width:
        return text
    if (comma := text.rfind(", ", 0, width - len(", ...>") + 2)) > 0:
        return f"{text[:comma]}, ...>"
    bare = _collapsed(plain, 0)
    return bare if len(bare) <= width else _cut(bare.replace("<...>", ""), width)


def _with_argument(base: str, argument: str, width: int) -> str:
    if len(text := f"{base}<{argument}>") <= width:
        return text
    text = f"{base[: max(_LEAST_BASE, width - len(argument) - 5)]}...<{argument}>"
    return text if len(text) <= width else f"{text[: width - 4]}...>"


def _plain(name: str) -> str:
    return _LITERAL_TYPE.sub("", _NAMESPACE.sub("", name)).replace(" >", ">")


def _collapsed(name: str, deepest: int) -> str:
    kept, depth = [], 0
    for part in re.split(r"([<>])", name):
        depth -= part == ">" and depth > 0
        if depth <= deepest:
            kept.append("<..." if part == "<" and depth == deepest else part)
        depth += part == "<"
    return "".join(kept)


def _cut(text: str, width: int) -> str:
    """Cuts out the middle, as names of one family often differ at their ends."""
    start = (width - 3) // 3
    return text if len(text) <= width else f"{text[:start]}...{text[start + 3 - width :]}"
