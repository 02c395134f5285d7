"""The instances of kernel templates that host code launches, kept when that code is left out."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from drywarp.loader.cpp.declarations import Declaration, split
from drywarp.loader.cpp.tokens import Tokens, after_group, text_at, text_of

_CONSTANT = {"constexpr", "const", "using", "typedef"}  # the start of a local constant or alias


class Launch(NamedTuple):
    """A mention of a kernel template in a host function."""

    kernel: str
    code: str | None  # declarations that instantiate the same; None if its arguments are deduced


def launches_in(host: Declaration, kernels: Collection[str]) -> Iterator[Launch]:
    """Finds each use of the templates `kernels` in `host`, with the local constants it needs."""
    tokens = host.tokens
    blocks: list[dict[str, Tokens]] = [{}]  # the constants of each enclosing block, by name
    parameters = {parameter.name for parameter in host.template}
    for index, token in enumerate(tokens):
        before = text_at(tokens, index - 1)
        if token.text == "{":
            blocks.append({})
        elif token.text == "}" and blocks[1:]:
            blocks.pop()
        elif before in ("{", "}", ";") and _starts_constant(tokens, index):
            local = next(split(tokens[index:]))
            blocks[-1] |= dict.fromkeys(local.names, local.tokens)
        elif token.text in kernels and before not in (".", "->") and len(blocks) > 1:
            instance = _instance_at(tokens, index)
            visible = {name: it for block in blocks for name, it in block.items()}
            needed = _needed(instance, visible)
            words = {it.text for part in (instance, *needed) for it in part}
            code = f"{' '.join(map(text_of, needed))} "
            code += f"void* address() {{ return (void*)&{text_of(instance)}; }}"
            is_known = instance[-1].text == ">" and not words & parameters
            yield Launch(token.text, code if is_known else None)


def _starts_constant(tokens: Tokens, index: int) -> bool:
    return text_at(tokens, index + (tokens[index].text == "static")) in _CONSTANT


def _instance_at(tokens: Tokens, index: int) -> Tokens:
    """The name at `index`, with its namespaces and template arguments."""
    end = after_group(tokens, index + 1) if text_at(tokens, index + 1) == "<" else index + 1
    while text_at(tokens, index - 1) == "::" and text_at(tokens, index - 2).isidentifier():
        index -= 2
    return tokens[index:end]


def _needed(instance: Tokens, constants: dict[str, Tokens]) -> list[Tokens]:
    """The local declarations that `instance` depends on, in their order."""
    found: dict[int, Tokens] = {}
    pending = list(instance)
    while pending:
        if (local := constants.get(pending.pop().text)) and local[0].offset not in found:
            found[local[0].offset] = local
            pending += local
    return [found[offset] for offset in sorted(found)]
