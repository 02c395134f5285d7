"""Parses one line of AMD disassembly into its opcode, operands and modifiers."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from drywarp.isa.instruction import AddressOf

# Special registers go by their numbers in the encoding, as if they were SGPRs.
VCC, M0, EXEC = 106, 124, 126
_PAIRS = {"flat_scratch": 102, "xnack_mask": 104, "vcc": VCC, "exec": EXEC}
_SPECIAL = {
    "m0": (M0, 1),
    **{name: (number, 2) for name, number in _PAIRS.items()},
    **{f"{name}_lo": (number, 1) for name, number in _PAIRS.items()},
    **{f"{name}_hi": (number + 1, 1) for name, number in _PAIRS.items()},
}
_FLAGS = frozenset(
    ("glc", "slc", "scc", "sc0", "sc1", "nt", "nv", "offen", "idxen", "lds", "tfe", "gds", "clamp")
) | {"row_mirror", "row_half_mirror", "high"}
_VARIANT = re.compile(r"(.*?)(?:_(e32|e64|sdwa|dpp))?", re.DOTALL)
_TOKEN = re.compile(r"(?:[^\s,(\[]|\([^)]*\)|\[[^\]]*\])+")
_MODIFIER = re.compile(r"(\w+):(.*)")
_REGISTER = re.compile(r"([sva])(?:(\d{1,3})|\[(\d{1,3}):(\d{1,3})\])")
_WRAPPED = re.compile(r"(neg|abs|sext|lit)\((.*)\)")


class Operand(NamedTuple):
    """A range of registers, a constant or a name."""

    text: str  # without its signs
    file: str = ""  # "s", "v" or "a"; none for a constant or a name
    number: int = 0
    width: int = 0  # in registers
    negated: bool = False
    absolute: bool = False
    sign_extended: bool = False

    @property
    def numbers(self) -> range:
        return range(self.number, self.number + self.width)


class Statement(NamedTuple):
    """A parsed line."""

    opcode: str  # without its variant
    variant: str  # "e32", "e64", "sdwa", "dpp" or none
    operands: tuple[Operand, ...]
    modifiers: dict[str, str]  # a flag's value is empty


def parse(text: str) -> Statement:
    head, _, rest = text.partition(" ")
    found = _VARIANT.fullmatch(head)
    assert found
    operands, modifiers = [], {}
    for token in _TOKEN.findall(rest):
        if modifier := _MODIFIER.fullmatch(token):
            modifiers[modifier[1]] = modifier[2]
        elif token in _FLAGS:
            modifiers[token] = ""
        else:
            operands.append(_operand(token))
    return Statement(found[1], found[2] or "", tuple(operands), modifiers)


@lru_cache(maxsize=4096)
def _operand(text: str) -> Operand:
    if wrapped := _WRAPPED.fullmatch(text):
        inner, sign = _operand(wrapped[2]), wrapped[1]
        return inner._replace(
            negated=inner.negated or sign == "neg",
            absolute=inner.absolute or sign == "abs",
            sign_extended=sign == "sext",
        )
    if text.startswith("-") and not text[1:2].isdigit():
        return _operand(text.lstrip("-"))._replace(negated=True)
    if text.startswith("|"):
        return _operand(text.strip("|"))._replace(absolute=True)
    if text in _SPECIAL:
        return Operand(text, "s", *_SPECIAL[text])
    if register := _REGISTER.fullmatch(text):
        first = int(register[2] or register[3])
        return Operand(text, register[1], first, int(register[4] or first) - first + 1)
    return Operand(text)


def integer(text: str) -> int | None:
    return int(text, 0) if re.fullmatch(r"-?(0x[0-9a-f]{1,16}|0|[1-9]\d{0,19})", text) else None


def symbol(text: str) -> AddressOf | None:
    """Parses a word of an address that the loader has named."""
    found = re.fullmatch(r"(.+)@rel32@(lo|hi)([+-]\d+)", text)
    return AddressOf(found[1], int(found[3]), int(found[2] == "hi")) if found else None


def immediate(encoding: bytes) -> int:
    """The low 16 bits, which several formats use for a constant."""
    return int.from_bytes(encoding[:2], "little")


class HardwareField(NamedTuple):
    """The bits of a hardware register that `s_getreg` or `s_setreg` names."""

    register: int
    first: int
    bits: int


def hardware_field(encoding: bytes) -> HardwareField:
    bits = immediate(encoding)
    return HardwareField(bits & 63, bits >> 6 & 31, (bits >> 11) + 1)
