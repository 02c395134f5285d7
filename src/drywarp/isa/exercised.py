"""The opcodes and modifiers that some test exercises.

A form is exercised if it ran in a compiled kernel whose results a test checked. That does not prove
that the test would fail if the form's lifter changed. `exercised.txt` has a line for each opcode,
with its modifiers, and `tests/exercising.py` writes it.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from drywarp.files import atomic_write

LIST = Path(__file__).with_suffix(".txt")


class Form(NamedTuple):
    """An opcode with the modifiers that change its meaning."""

    opcode: str
    modifiers: tuple[str, ...]  # with those of its operands


def read_list() -> dict[str, set[str]]:
    return {opcode: set(rest) for opcode, *rest in map(str.split, LIST.read_text().splitlines())}


def write_list(exercised: dict[str, set[str]]) -> None:
    lines = (" ".join([opcode, *sorted(exercised[opcode])]) for opcode in sorted(exercised))
    with atomic_write(LIST) as stream:
        stream.write("".join(f"{line}\n" for line in lines).encode())


def merged(forms: Iterable[Form]) -> dict[str, set[str]]:
    by_opcode: dict[str, set[str]] = {}
    for opcode, modifiers in forms:
        by_opcode.setdefault(opcode, set()).update(modifiers)
    return by_opcode


_shipped = cache(read_list)


@cache
def with_coverage_note(assumption: str | None, form: Form) -> str | None:
    """An instruction's assumption, with one sentence more if no test exercises its form."""
    known = _shipped().get(form.opcode)
    if known is None:
        part = form.opcode
    elif unknown := [name for name in dict.fromkeys(form.modifiers) if name not in known]:
        part = f"{form.opcode} with {' and '.join(unknown).replace('-', ' ')}"
    else:
        return assumption
    return f"No test exercises {part}. {assumption or ''}".strip()
