"""Evaluates constant expressions, with the GNU assembler's precedence."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping

_MAX_LENGTH = 200  # characters; a longer expression is taken as unknown
_TOKEN = re.compile(r"<<|>>|[\w.$]+|\S")
_NUMBER = re.compile(r"0x[0-9a-f]+|0b[01]+|[1-9][0-9]*|(0[0-7]*)", re.IGNORECASE)
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "~": operator.inv, "+": operator.pos}


class _Unknown(Exception):
    """The expression has no value that can be computed here."""


def _unsigned(apply: Callable[[int, int], int], limit: int) -> Callable[[int, int], int]:
    """Limits an operator to the operands on which Python and the assemblers agree."""

    def checked(left: int, right: int) -> int:
        if left < 0 or not 0 <= right <= limit:
            raise _Unknown
        return apply(left, right)

    return checked


_PRECEDENCE: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"+": operator.add, "-": operator.sub},
    {"|": operator.or_, "&": operator.and_, "^": operator.xor},
    {
        "*": operator.mul,
        "/": _unsigned(operator.floordiv, 1 << 63),
        "%": _unsigned(operator.mod, 1 << 63),
        "<<": _unsigned(operator.lshift, 63),
        ">>": _unsigned(operator.rshift, 63),
    },
)


def signed(value: int, bits: int) -> int:
    """Sign-extends the low `bits` bits."""
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def evaluate(text: str, symbols: Mapping[str, int]) -> int | None:
    """Returns the value, or None if it is not known, as with an address."""
    if len(text) > _MAX_LENGTH:
        return None
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def binary(level: int) -> int:
        if level == len(_PRECEDENCE):
            return term()
        value = binary(level + 1)
        while apply := _PRECEDENCE[level].get(tokens[-1]):
            tokens.pop()
            value = signed(apply(value, binary(level + 1)), 64)
        return value

    def term() -> int:
        token = tokens.pop()
        if token in _UNARY:
            return _UNARY[token](term())
        if number := _NUMBER.fullmatch(token):
            return signed(int(token, 8 if number[1] else 0), 64)
        if token == "(":
            value = binary(0)
            if tokens.pop() == ")":
                return value
        elif token in symbols:
            return symbols[token]
        raise _Unknown

    try:
        value = binary(0)
    except (_Unknown, ZeroDivisionError):
        return None
    return value if tokens == [""] else None
