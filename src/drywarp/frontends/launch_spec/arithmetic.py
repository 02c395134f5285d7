"""Evaluates the expressions in which sizes, grids and scalars may be written."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from drywarp.errors import Error

Number = int | float
Lookup = Callable[[str], Number]
Division = Literal["exact", "down", "up"]

MAX_CHARACTERS = 200
MAX_BITS = 1024

NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*|\[\d+\])*"  # n, step.dt, taps[2]
_TOKEN = re.compile(
    rf"""(?P<hex>0x[0-9a-f]+)[ul]{{0,3}}\b
    | (?P<decimal>(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[-+]?\d+)?)
      (?:(?P<unit>[kmg])(?:i?b)?|[ul]{{1,3}}|[fb])?(?![\w.])
    | (?P<name>{NAME})(?!\w|\s*\()""",
    re.IGNORECASE | re.VERBOSE,
)
CONSTANTS: dict[str, Number] = {"true": 1, "false": 0, "inf": math.inf, "nan": math.nan}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil": math.ceil,
    "floor": math.floor,
    "sqrt": math.sqrt,
    "min": min,
    "max": max,
    "cdiv": lambda a, b: -(-a // b),
}


def _no_names(name: str) -> Number:
    raise Error(f"{name} is not a number.")


def evaluate(text: str, lookup: Lookup = _no_names, division: Division = "exact") -> Number:
    """Evaluates `text`. `division` says how `/` rounds the quotient of two whole numbers."""
    if len(text) > MAX_CHARACTERS:
        raise Error(f"An expression may have {MAX_CHARACTERS} characters, not {len(text)}.")
    # Operands become placeholders, since Python can parse neither `16K` nor a variable called `in`.
    operands: dict[str, re.Match[str]] = {}

    def to_placeholder(token: re.Match[str]) -> str:
        operands[key := f"_{len(operands)}"] = token
        return f"({key})"

    try:
        tree = ast.parse(_TOKEN.sub(to_placeholder, text).strip(), mode="eval")
        return _Evaluator(operands, lookup, division).value(tree.body)
    except ZeroDivisionError:
        raise Error(f"{text} divides by zero.") from None
    except OverflowError:
        raise Error(f"{text} is too large.") from None
    except (SyntaxError, TypeError, ValueError):
        raise Error(
            f"Cannot work out {text!r}. Use numbers, scalars' names, + - * / // % ** << >>, "
            f"brackets and {', '.join(_FUNCTIONS)}."
        ) from None


def evaluate_integer(text: str, lookup: Lookup = _no_names, division: Division = "down") -> int:
    """Evaluates `text`, whose value must be a whole number."""
    value = evaluate(text, lookup, division)
    if isinstance(value, float) and not value.is_integer():
        raise Error(f"Expected a whole number, but {text} is {value}.")
    return int(value)


def evaluate_count(text: str, lookup: Lookup = _no_names) -> int:
    """Evaluates a number of blocks, elements or bytes.

    `n/256` is meant to cover `n`, so it rounds up. An expression with a `+`, such as `(n+255)/256`
    or `(n-1)/256+1`, does its own rounding, so there `/` rounds down as in C.
    """
    return evaluate_integer(text, lookup, "down" if re.search(r"(?<!\d[eE])\+", text) else "up")


def split(text: str) -> list[str]:
    """Splits `text` at the commas that are outside parentheses."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def dimensions(text: str) -> list[str]:
    """Splits a grid or block into its extents: `16,16`, or `16x16` as reports print it."""
    if re.fullmatch(r"[1-9]\d*(x\d+)+", text.strip().lower()):
        return text.lower().split("x")
    return split(text)


def names_in(text: str) -> set[str]:
    return {token["name"] for token in _TOKEN.finditer(text) if token["name"]}


@dataclass(frozen=True)
class _Evaluator:
    """Evaluates a syntax tree whose names are the placeholders in `operands`."""

    operands: dict[str, re.Match[str]]
    lookup: Lookup
    division: Division

    def value(self, node: ast.expr) -> Number:
        match node:
            case ast.Name(key) if key in self.operands:
                result = self._operand(self.operands[key])
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                result = _OPERATORS[type(op)](self.value(operand))
            case ast.BinOp(left, ast.Div(), right):
                result = self._divide(self.value(left), self.value(right))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                a, b = self.value(left), self.value(right)
                if isinstance(op, ast.Pow | ast.LShift) and b > MAX_BITS:
                    raise OverflowError
                result = _OPERATORS[type(op)](a, b)
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                inner = replace(self, division="exact") if name in ("ceil", "floor") else self
                result = _FUNCTIONS[name](*map(inner.value, arguments))
            case _:
                raise SyntaxError
        if isinstance(result, complex):
            raise ValueError
        if isinstance(result, int) and result.bit_length() > MAX_BITS:
            raise OverflowError
        return result

    def _operand(self, token: re.Match[str]) -> Number:
        if name := token["name"]:
            return CONSTANTS[name.lower()] if name.lower() in CONSTANTS else self.lookup(name)
        if token["hex"]:
            return int(token["hex"], 16)
        digits = token["decimal"].replace("_", "")
        if re.fullmatch(r"0\d+", digits):  # octal in C, or the end of `1,000` in a shape
            raise Error(f"{digits} has a leading zero. Write a thousand as 1000 or 1_000.")
        scale = 1 << 10 * " kmg".index((token["unit"] or " ").lower())
        number = scale * (int(digits) if digits.isdecimal() else float(digits))
        if number == math.inf:
            raise OverflowError
        return number

    def _divide(self, a: Number, b: Number) -> Number:
        if self.division == "exact" or a % 1 or b % 1:
            return a / b
        if self.division == "up":
            return -(-a // b)
        return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)  # towards zero, as in C
