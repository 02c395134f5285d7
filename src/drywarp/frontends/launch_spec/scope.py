"""Assigns the words of a command to a kernel's parameters, and evaluates the names in them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from drywarp.errors import Error, suggest
from drywarp.frontends.launch_spec import arithmetic
from drywarp.frontends.launch_spec.arrays import FORMS, is_array, split_type
from drywarp.frontends.launch_spec.request import Request, Word
from drywarp.frontends.python.arguments import table_entry
from drywarp.frontends.python.datatypes import DType, is_float, may_be_enum, scalar_dtype, signature
from drywarp.loader.code_object import CodeObject, DataType

MAX_DEPTH = 16  # of names that are defined by other names
MAX_ENTRIES = 1024  # of a table of pointers

_ASSIGNMENT = re.compile(rf"({arithmetic.NAME})=(.*)", re.DOTALL)


def members(path: str, ctype: DataType) -> list[tuple[str, DataType]]:
    """Lists the paths and types of a struct's fields or an array's elements."""
    if ctype.kind == "array" and ctype.element is not None:
        return [(f"{path}[{index}]", ctype.element) for index in range(ctype.count)]
    return [(f"{path}.{field.name}" if field.name else path, field.type) for field in ctype.fields]


def is_inside(inner: str, outer: str) -> bool:
    return inner.startswith((f"{outer}.", f"{outer}["))


class Scope:
    """The names that a launch's expressions can use: parameters, their members and the user's own.

    A path is a parameter or a part of one, such as `n`, `step.dt` or `table[2]`. `given` maps paths
    and the user's own names to their words, and `types` maps every path to its type.
    """

    def __init__(self, code: CodeObject, request: Request) -> None:
        self.code = code
        self.request = request
        self.names = [p.name or f"arg{n}" for n, p in enumerate(code.parameters, 1)]
        self.nameless = bool(code.parameters) and not any(p.name for p in code.parameters)
        self.given: dict[str, Word] = {}
        self._assign(request.comment_words)
        self._assign(request.words)
        self.types = {
            path: ctype
            for name, p in zip(self.names, code.parameters, strict=True)
            for path, ctype in _walk(name, p.type or DataType("opaque", "", p.size))
        }
        for name in self.given:
            self._add_entries(name)
        self.defaults = {  # the bytes of C++ default arguments, and of their members
            path: data
            for name, p in zip(self.names, code.parameters, strict=True)
            if p.default is not None
            for path, data in _walk_bytes(name, self.types[name], p.default)
        }
        self._numbers: dict[str, arithmetic.Number] = {}
        self._pending: list[str] = []
        self._check_names()

    def lookup(self, name: str) -> arithmetic.Number:
        """Returns the number that `name` stands for in an expression."""
        if name not in self._numbers:
            if name in self._pending:
                raise Error(f"{name} is defined by itself: {' -> '.join([*self._pending, name])}.")
            if len(self._pending) == MAX_DEPTH:
                raise Error(f"Names may be defined by other names at most {MAX_DEPTH} deep.")
            self._pending.append(name)
            try:
                self._numbers[name] = self._evaluate(name)
            finally:
                self._pending.pop()
        return self._numbers[name]

    def unknown_names(self) -> list[str]:
        """Lists the names that shapes and other expressions use but nothing defines."""
        # Triton's grid may name what its autotuner supplies.
        keys = ("grid", "block", "shared") if self.code.listing else ()
        options = (self.request.options.get(key, "") for key in keys)
        texts = [part for option in options for part in arithmetic.dimensions(option)]
        for path, word in self.given.items():
            text, ctype = split_type(word.text)[0], self.types.get(path)
            if ctype is None or word.make or text.startswith("@"):
                continue
            kind, _, operands = text.partition(":")
            if kind.strip().lower() in FORMS:
                texts.append(operands)
            elif ctype.kind == "scalar" and not operands and not may_be_enum(ctype):
                texts.append(text)
        known = {*self.given, *self.types, *self.request.defines}
        used = {name for text in texts for name in arithmetic.names_in(text)} - known
        built_in = {*arithmetic.CONSTANTS, "grid", "block", "null", "nullptr", "none"}
        return sorted(name for name in used if name.partition(".")[0].lower() not in built_in)

    def mentions(self, path: str) -> bool:
        """Whether a value is given for `path`, or for a part of it."""
        return any(name == path or is_inside(name, path) for name in self.given)

    def entries(self, path: str) -> list[str]:
        """Lists the paths `table[0]`, `table[1]` and so on, up to the last that has a word."""
        entry = re.compile(rf"{re.escape(path)}\[(\d+)\]")
        indices = (int(found[1]) for name in self.given if (found := entry.match(name)))
        return [f"{path}[{index}]" for index in range(max(indices, default=-1) + 1)]

    def alias_target(self, path: str) -> str:
        """Returns the name whose array `path` gets: `src` after `dst=src`, or else `path`."""
        chain = [path]
        while (word := self.given.get(chain[-1])) and self._may_be_array(word.text):
            if word.text in chain:
                raise Error(f"{path} is defined by itself: {' -> '.join([*chain, word.text])}.")
            chain.append(word.text)
        last = self.given.get(chain[-1])
        return chain[-1] if last is None or is_array(split_type(last.text)[0]) else path

    def _may_be_array(self, name: str) -> bool:
        return name in self.given or (name in self.types and self.types[name].kind == "pointer")

    def _add_entries(self, name: str) -> None:
        """Adds to `types` the entries of each table of pointers that `name` indexes."""
        for index in re.finditer(r"\[(\d{1,9})\]", name):
            table = name[: index.start()]
            if table in self.types and (entry := table_entry(self.types[table])):
                if int(index[1]) >= MAX_ENTRIES:
                    raise Error(f"{name}: a table has at most {MAX_ENTRIES:,} entries.")
                for path in (f"{table}[{number}]" for number in range(int(index[1]) + 1)):
                    if path not in self.types:
                        self.types.update(_walk(path, entry))

    def number(self, text: str, dtype: DType | None) -> arithmetic.Number:
        """Evaluates a scalar. Unless `dtype` is a float, `/` divides whole numbers as in C."""
        real = dtype is not None and is_float(dtype)
        return arithmetic.evaluate(text, self.lookup, "exact" if real else "down")

    def _extent(self, option: str, axis: int) -> int:
        """Evaluates one dimension of `--grid` or `--block`."""
        parts = arithmetic.dimensions(self.request.options[option])
        return arithmetic.evaluate_count(parts[axis], self.lookup) if axis < len(parts) else 1

    def _evaluate(self, name: str) -> arithmetic.Number:
        if name in self.given:
            text, dtype = split_type(self.given[name].text)
            if is_array(text):
                raise Error(f"{name} is an array, not a number.")
            ctype = self.types.get(name)
            if dtype is None and ctype is not None:
                dtype = scalar_dtype(ctype)
            return self.number(text, dtype)
        option, _, axis = name.partition(".")
        if option in ("grid", "block") and axis in ("x", "y", "z"):
            if option in self.request.options:
                return self._extent(option, "xyz".index(axis))
            raise Error(f"{name} needs --{option}.")
        if name in self.request.defines:
            return arithmetic.evaluate(self.request.defines[name], self.lookup, "down")
        if name in self.defaults and self.types[name].kind == "scalar":
            dtype = scalar_dtype(self.types[name])
            value = np.frombuffer(self.defaults[name], dtype)[0]
            return float(value) if is_float(dtype) else int(value)
        known = [path for path, word in self.given.items() if not is_array(word.text)]
        raise Error(f"{name} has no value: add {name}=NUMBER. {suggest(name, known)}".rstrip())

    def _assign(self, words: Sequence[Word]) -> None:
        """Assigns words to parameters by name or by position, replacing earlier values."""
        pairs = [_split_name(word) for word in words]
        named = {re.split(r"[.\[]", name)[0] for name, _ in pairs if name}
        free = [index for index, name in enumerate(self.names) if name not in named]
        positional = [name is None for name, _ in pairs]
        if self.nameless:
            # The parameters have no names, so a name is the user's own. `m=64:i32` also fills the
            # next parameter, and `m=64` does so only if every word is needed to fill them all.
            new = [name not in self.names and word.strict for name, word in pairs]
            positional = [
                bare or (is_new and (sum(new) == len(free) or is_array(word.text)))
                for bare, is_new, (_, word) in zip(positional, new, pairs, strict=True)
            ]
        if sum(positional) < len(free):
            # Only a full list replaces a comment's values: `--grid 32 32` must not set the first.
            free = [index for index in free if not self.mentions(self.names[index])]
        if sum(positional) > len(free):
            extra = [word for word, it in zip(words, positional, strict=True) if it][len(free)]
            raise Error(
                f"No parameter is left for {extra.text!r}. Arguments are NAME=VALUE, and sizes "
                "are X,Y, both with no spaces.\n"
                f"The kernel is {signature(self.code)}"
            )
        for (name, word), is_positional in zip(pairs, positional, strict=True):
            if is_positional:
                index = free.pop(0)
                name = self.names[index] = name or self.names[index]
            assert name is not None
            for other in [o for o in self.given if is_inside(o, name) or is_inside(name, o)]:
                del self.given[other]
            self.given[name] = word

    def _check_names(self) -> None:
        """Refuses a name that is neither a parameter's nor used in an expression."""
        texts = [word.text for word in (*self.given.values(), *self.request.symbols)]
        texts += [word.text.partition("=")[2] for word in self.request.comment_words]
        texts += [self.request.options.get(key, "") for key in ("grid", "block", "shared")]
        used = {name for text in texts if text[:1] != "@" for name in arithmetic.names_in(text)}
        for name, word in self.given.items():
            if word.strict and name not in self.types and name not in used:
                if self.nameless:
                    hint = "It has no names: give every argument, in order."
                else:
                    alike = [path for path in self.types if _ends_alike(path, name)]
                    hint = f"Did you mean {alike[0]}?" if alike else suggest(name, self.types)
                raise Error(
                    f"{self.code.name} has no parameter {name}. {hint}\n"
                    f"The kernel is {signature(self.code)}"
                )


def _split_name(word: Word) -> tuple[str | None, Word]:
    found = _ASSIGNMENT.fullmatch(word.text)
    if word.text.startswith("=") or (found and not found[2]):
        raise Error(f"{word.text!r} is not whole. Write NAME=VALUE with no spaces.")
    return (found[1], replace(word, text=found[2])) if found else (None, word)


def _walk(path: str, ctype: DataType) -> Iterator[tuple[str, DataType]]:
    for member in members(path, ctype):
        yield from _walk(*member)
    yield path, ctype


def _walk_bytes(path: str, ctype: DataType, data: bytes) -> Iterator[tuple[str, bytes]]:
    inner = members(path, ctype)
    for index, (name, member) in enumerate(inner):
        start = ctype.fields[index].offset if ctype.fields else index * member.size
        yield from _walk_bytes(name, member, data[start : start + member.size])
    yield path, data


def _ends_alike(path: str, name: str) -> bool:
    return path.rpartition(".")[2].lower() == name.rpartition(".")[2].lower()
