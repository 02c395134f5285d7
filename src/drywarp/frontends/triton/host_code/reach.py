"""Finds the variables and mutable objects that code can reach through the user's functions."""

from __future__ import annotations

import ast
import dis
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from triton.runtime.jit import JITCallable

from drywarp.frontends.triton.host_code.imports import is_user_module
from drywarp.frontends.triton.host_code.missing import Missing

Namespace = dict[str, Any]

_IMMUTABLE = (type(None), int, float, complex, str, bytes, range)
_VARIABLE_ACCESSES = frozenset(
    f"{action}_{scope}" for action in ("LOAD", "STORE", "DELETE") for scope in ("GLOBAL", "NAME")
)


class Reach:
    """A reachable set, found from bytecode and current values without running anything."""

    def __init__(self, namespaces: Iterable[Namespace]) -> None:
        """Starts an empty set, which follows only functions whose globals are in `namespaces`."""
        self._namespace_ids = set(map(id, namespaces))
        self.variables: set[tuple[int, str]] = set()  # the id of a namespace, and a name in it
        self.objects: dict[int, object] = {}  # by id
        self.names: set[str] = set()  # of variables and attributes, in any of the code
        self.missing: list[Missing] = []

    def overlaps(self, other: Reach) -> bool:
        return bool(self.variables & other.variables or self.objects.keys() & other.objects.keys())

    def add_code(self, code: CodeType, namespace: Namespace) -> Reach:
        return self.add(*self._used_by(code, namespace))

    def add(self, *values: object) -> Reach:
        pending = list(values)
        while pending:
            value = pending.pop()
            if type(value) is Missing:
                self.missing.append(value)
            elif not issubclass(type(value), _IMMUTABLE) and id(value) not in self.objects:
                self.objects[id(value)] = value
                pending += self._referents(value)
        return self

    def _used_by(self, code: CodeType, namespace: Namespace) -> Iterator[object]:
        """Yields the values of the globals that `code` names, also those of the user's modules."""
        codes = [code]
        for each in codes:  # the list grows during the loop
            codes += (it for it in each.co_consts if isinstance(it, CodeType))
        names = {name for each in codes for name in each.co_names}
        self.names |= names
        steps = (step for each in codes for step in dis.get_instructions(each))
        pending = [(namespace, it.argval) for it in steps if it.opname in _VARIABLE_ACCESSES]
        modules = set()
        for variables, name in pending:  # the list grows during the loop
            self.variables.add((id(variables), name))
            yield (value := variables.get(name))
            if is_user_module(value) and id(value) not in modules:
                modules.add(id(value))
                pending += ((vars(value), it) for it in names)

    def _referents(self, value: Any) -> Iterator[object]:
        kind = type(value)
        if issubclass(kind, dict):
            yield from dict.values(value)
        elif issubclass(kind, list | tuple | set | frozenset):
            yield from value
        elif kind is FunctionType:
            yield from self._of_function(value)
        elif kind is CellType:
            with suppress(ValueError):  # it is empty
                yield value.cell_contents
        elif kind is MethodType:
            yield from (value.__func__, value.__self__)
        elif issubclass(kind, partial):
            yield from (value.func, value.args, value.keywords)
        elif issubclass(kind, JITCallable) and hasattr(value, "_src"):
            yield value.fn
            # Triton evaluates the defaults of parameters again, each time that it compiles.
            defaults = (it for it in ast.walk(value.parse().body[0].args) if type(it) is ast.Name)
            self.variables |= {(id(value.__globals__), it.id) for it in defaults}
        elif issubclass(kind, staticmethod | classmethod | property):
            yield value.fget if kind is property else value.__func__
        elif issubclass(kind, type):
            if is_user_module(inspect.getmodule(value)):
                yield from (*vars(value).values(), *value.__bases__)
        elif not issubclass(kind, ModuleType):
            if is_user_module(inspect.getmodule(kind)):
                yield kind
            with suppress(AttributeError):
                yield object.__getattribute__(value, "__dict__")

    def _of_function(self, function: FunctionType) -> Iterator[object]:
        yield from function.__closure__ or ()  # a library's wrapper holds the user's function
        if id(function.__globals__) in self._namespace_ids:
            yield from (function.__defaults__, function.__kwdefaults__)
            yield from self._used_by(function.__code__, function.__globals__)
