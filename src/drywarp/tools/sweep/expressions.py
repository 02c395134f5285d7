"""An interpreter for the subset of Python in which tuning spaces are written.

It never calls `eval`: an expression is compiled to a tree of closures over a dict of names.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from drywarp.errors import Error, suggest
from drywarp.frontends.launch_spec.arithmetic import MAX_BITS

Names = Mapping[str, Any]
_Compiled = Callable[[Names], Any]

MAX_CHARACTERS = 100_000
MAX_ITEMS = 100_000  # the most values that one evaluation may put in a list or loop over

_NUMERIC: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_UNARY: dict[type[ast.AST], Callable[..., Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
}
_COMPARISONS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{it.__name__: it for it in (abs, all, any, len, max, min, sum)},
    **{it.__name__: it for it in (math.ceil, math.floor, math.log2, math.sqrt)},
    "cdiv": lambda a, b: -(-a // b),
    "float": float,
    "int": int,
    "list": list,
    "range": range,
    "sorted": sorted,
}
_BOOLEANS = {"true": True, "false": False}
# C's ! becomes ~, which binds as tightly, unlike `not`. A real ~ becomes a syntax error.
_FROM_C = {"&&": " and ", "||": " or ", "!": "~", "~": "$"}
_C_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|&&|\|\||!(?!=)|~|\b(\d+)([KMG])\b""")


class Expression:
    """A compiled expression, which is called with the values of its `names`.

    With `like_c`, it also accepts `&&`, `||`, `!` and sizes such as `16K`.
    """

    def __init__(self, text: str, like_c: bool = False) -> None:
        self.text, self._item_count = text, 0
        self.names: set[str] = set()
        self._unary = _UNARY | ({ast.Invert: operator.not_} if like_c else {})
        if len(text) > MAX_CHARACTERS:
            raise Error(f"An expression may have {MAX_CHARACTERS:,} characters, not {len(text):,}.")
        source = _C_TOKEN.sub(_from_c, text) if like_c else text
        try:
            tree = ast.parse(source.strip(), mode="eval")
            self._evaluate = self._compile(tree.body, frozenset())
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise Error(
                f"Cannot read {text!r:.200}. Use numbers, quoted text, names, arithmetic, == < in "
                f"and or not, lists, comprehensions and {', '.join(_FUNCTIONS)}."
            ) from None

    def check_names(self, known: Names | set[str]) -> None:
        for name in sorted(self.names - set(known)):
            raise Error(f"In {self.text!r:.200}, {name} has no value. {suggest(name, known)}")

    def __call__(self, names: Names) -> Any:
        self._item_count = 0
        try:
            return self._evaluate(names)
        except KeyError:
            self.check_names(names)
            raise
        except (ArithmeticError, IndexError, RecursionError, TypeError, ValueError) as error:
            values = ", ".join(f"{n}={names[n]!r:.40}" for n in sorted(self.names & set(names)))
            where = f" for {values}" if values else ""
            raise Error(f"Cannot work out {self.text!r:.200}{where}: {error}.") from None

    def _compile(self, node: ast.expr, local: frozenset[str]) -> _Compiled:
        def compile_all(*nodes: ast.expr) -> list[_Compiled]:
            return [self._compile(it, local) for it in nodes]

        match node:
            case ast.Constant(int() | float() | str() as constant):
                return lambda _: constant
            case ast.Name(name) if name in _BOOLEANS:
                return lambda _: _BOOLEANS[name]
            case ast.Name() | ast.Attribute(ast.Name("block")):
                self.names |= {ast.unparse(node)} - local
                return operator.itemgetter(ast.unparse(node))
            case ast.UnaryOp(op, operand) if type(op) in self._unary:
                function, (inner,) = self._unary[type(op)], compile_all(operand)
                return lambda names: function(inner(names))
            case ast.BinOp(left, op, right) if type(op) in _NUMERIC:
                kind, (a, b) = type(op), compile_all(left, right)
                return lambda names: self._binary(kind, a(names), b(names))
            case ast.BoolOp(op, values):
                parts, stop_on = compile_all(*values), isinstance(op, ast.Or)
                return lambda names: _short_circuit(parts, stop_on, names)
            case ast.Compare(left, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
                tests, parts = [_COMPARISONS[type(op)] for op in ops], compile_all(left, *rest)
                return lambda names: _compare_chain(tests, parts, names)
            case ast.IfExp(test, body, orelse):
                condition, a, b = compile_all(test, body, orelse)
                return lambda names: a(names) if condition(names) else b(names)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                parts = compile_all(*items)
                return lambda names: self._count_items([part(names) for part in parts])
            case ast.Subscript(value, index):
                a, b = compile_all(value, index)
                return lambda names: a(names)[b(names)]
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), arguments, []):
                if name in _FUNCTIONS:
                    parts = compile_all(*arguments)
                    return lambda names: self._call(name, [part(names) for part in parts])
            case ast.ListComp(element, loops) | ast.GeneratorExp(element, loops):
                items_of = self._compile_comprehension(element, loops, local)
                return lambda names: list(items_of(names))
        raise SyntaxError

    def _compile_comprehension(
        self, element: ast.expr, loops: list[ast.comprehension], local: frozenset[str]
    ) -> Callable[[Names], Iterator[Any]]:
        if not loops:
            last = self._compile(element, local)
            return lambda names: iter([last(names)])
        if not isinstance(target := loops[0].target, ast.Name):
            raise SyntaxError
        source, inner = self._compile(loops[0].iter, local), local | {target.id}
        tests = [self._compile(test, inner) for test in loops[0].ifs]
        rest = self._compile_comprehension(element, loops[1:], inner)

        def run(names: Names) -> Iterator[Any]:
            scope = dict(names)
            for scope[target.id] in self._count_items(source(names)):
                if all(test(scope) for test in tests):
                    yield from rest(scope)

        return run

    def _count_items(self, items: Any) -> Any:
        self._item_count += len(items)
        # The total may be larger, since an item is counted by each step that handles it.
        if self._item_count > 4 * MAX_ITEMS or len(items) > MAX_ITEMS:
            raise ValueError(f"it goes through more than {MAX_ITEMS:,} values")
        return items

    def _call(self, name: str, arguments: list[Any]) -> Any:
        for argument in arguments:
            if isinstance(argument, list | str):
                self._count_items(argument)
        if name == "sum" and len(arguments) > 1:  # sum(lists, []) could grow without bound
            raise TypeError("sum takes one list")
        result = _FUNCTIONS[name](*arguments)
        return list(self._count_items(result)) if isinstance(result, range) else result

    def _binary(self, kind: type[ast.AST], a: Any, b: Any) -> Any:
        if not (isinstance(a, int | float) and isinstance(b, int | float)):
            if kind is ast.Add:
                return self._count_items(a + b)
            raise TypeError("only + takes lists or text")
        if kind in (ast.Pow, ast.LShift) and b > MAX_BITS:
            raise OverflowError("it is too large")
        result = _NUMERIC[kind](a, b)
        if isinstance(result, int) and result.bit_length() > MAX_BITS:
            raise OverflowError("it is too large")
        return result


def _from_c(token: re.Match[str]) -> str:
    if token[1]:
        return f"({token[1]}<<{10 * ' KMG'.index(token[2])})"
    return _FROM_C.get(token[0], token[0])


def _short_circuit(parts: list[_Compiled], stop_on: bool, names: Names) -> Any:
    for part in parts:
        if bool(value := part(names)) == stop_on:
            break
    return value


def _compare_chain(tests: list[Callable[..., Any]], parts: list[_Compiled], names: Names) -> bool:
    left = parts[0](names)
    for test, part in zip(tests, parts[1:], strict=True):
        if not test(left, left := part(names)):
            return False
    return True
