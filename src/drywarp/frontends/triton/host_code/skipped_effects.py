"""Finds, without running it, what the rest of a failed statement would have changed."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from drywarp.frontends.triton.host_code.imports import is_user_module, is_user_path
from drywarp.frontends.triton.host_code.missing import Missing, origin_of
from drywarp.frontends.triton.host_code.reach import Namespace

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Position = tuple[str, int]  # a file, and the first line of a function or 0 for the module

_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MUTATING_FUNCTIONS = ("setitem", "delitem", "copyto", "shuffle", "heappush", "insort")
_MUTATING_METHODS = re.compile(
    r"append|extend|insert|remove|pop|popitem|clear|sort|reverse|update|setdefault|add|discard"
    r"|fill|put|__(set|del)(item|attr)__"
)
# Changes to the process that any later statement, or Triton's compiler, might see.
_GLOBAL_STATE = re.compile(r"exec$|(\w+\.)*(environ|putenv|knobs)\b")
# Environment variables that cannot affect how a kernel is compiled here.
_HOST_ENVIRONMENT = re.compile(r"'(TRITON_INTERPRET|(CUDA|HIP|NCCL|MASTER|OMP|(PY)?TORCH)\w+)'")


class Slot(NamedTuple):
    """A variable, an attribute, or an item of a dict or a list."""

    owner: Any  # a namespace, for a variable
    key: Any
    is_attribute: bool = False


class _Scope(NamedTuple):
    file: str
    namespace: Namespace
    locals: dict[str, list[Any]]  # what each local variable may refer to, as far as that is known
    is_module: bool
    stopped_at: int  # the statements that end before this line have run
    in_loop: bool = False


class SkippedEffects:
    """The changes in the rest of a statement, and in the user's functions that it calls."""

    def __init__(
        self, functions: Mapping[Position, list[Function]], stopped_at: Mapping[Position, int]
    ) -> None:
        """Starts empty. `stopped_at` has the line reached by each function in the traceback."""
        self._functions, self._stopped_at = functions, stopped_at
        self._calls: set[tuple[int, ...]] = set()
        self.slots: list[Slot] = []
        self.objects: list[object] = []  # changed in some other way
        self.may_change_anything = False

    def add(self, statement: ast.stmt, file: str, namespace: Namespace) -> None:
        self._visit(
            statement, _Scope(file, namespace, {}, True, self._stopped_at.get((file, 0), 0))
        )

    def _visit(self, node: ast.AST, scope: _Scope) -> None:
        self._follow_aliases(node, scope)
        if isinstance(node, ast.stmt) and (node.end_lineno or 0) < scope.stopped_at:
            return None
        if isinstance(node, _LOOPS):
            scope = scope._replace(stopped_at=0, in_loop=True)
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                return self._bind(name, scope)
            case ast.Lambda():
                return None
            case ast.comprehension(_, source, conditions):  # its target is not a variable
                for child in (source, *conditions):
                    self._visit(child, scope)
                return None
            case ast.alias(name, alias):
                package = name.partition(".")[0]
                if alias or package == name or package not in scope.namespace:
                    self._bind(alias or package, scope)
            case ast.Name(name, ast.Store() | ast.Del()):
                self._bind(name, scope)
            case ast.Attribute(owner, name, ast.Store() | ast.Del()):
                self._change(node, owner, scope, ast.Constant(name), is_attribute=True)
            case ast.Subscript(owner, key, ast.Store() | ast.Del()):
                self._change(node, owner, scope, key)
            case ast.AugAssign(target):
                self.objects += [
                    it for it in _values_of(target, scope) if type(it) in (list, dict, set)
                ]
            case ast.Call():
                self._call(node, scope)
        for part in ast.iter_child_nodes(node):
            self._visit(part, scope)
        return None

    def _follow_aliases(self, node: ast.AST, scope: _Scope) -> None:
        values: list[tuple[str, list[Any]]] = []
        match node:
            case ast.Assign([ast.Name(name)], value):
                values = [(name, _values_of(value, scope))]
            case ast.For(target, source):
                members = [it for value in _values_of(source, scope) for it in _members(value)]
                values = [(it.id, members) for it in ast.walk(target) if isinstance(it, ast.Name)]
        for name, found in values:
            if scope.is_module or name in scope.locals:
                scope.locals[name] = [*scope.locals.get(name, ()), *found]

    def _bind(self, name: str, scope: _Scope) -> None:
        if scope.is_module or name not in scope.locals:
            self.slots.append(Slot(scope.namespace, name))

    def _change(
        self,
        node: ast.expr,
        owner: ast.expr,
        scope: _Scope,
        key: ast.expr | None = None,
        is_attribute: bool = False,
    ) -> None:
        """Records that `node` changes the item or attribute `key` of `owner`, or any part of it."""
        if _GLOBAL_STATE.match(ast.unparse(owner)):
            self.may_change_anything |= not _HOST_ENVIRONMENT.search(ast.unparse(node))
            return
        for value in _values_of(owner, scope):
            if issubclass(type(value), ModuleType) and not is_user_module(value):
                continue
            if isinstance(key, ast.Constant) and (is_attribute or issubclass(type(value), dict)):
                self.slots.append(Slot(value, key.value, is_attribute))
            elif value is scope.namespace:
                self.may_change_anything = True
            else:
                self.objects.append(value)

    def _call(self, call: ast.Call, scope: _Scope) -> None:
        match call:
            case ast.Call(ast.Name("setattr" | "delattr"), [owner, key, *_]):
                self._change(call, owner, scope, key, is_attribute=True)
            case ast.Call(ast.Name("exec") | ast.Attribute(_, "putenv") as function):
                self._change(call, function, scope)
            case ast.Call(ast.Attribute(_, name) | ast.Name(name), [first, *_]) if (
                name in _MUTATING_FUNCTIONS
            ):
                self._change(call, first, scope)
            case ast.Call(ast.Attribute(owner, name)) if _MUTATING_METHODS.fullmatch(name):
                if not any(map(is_user_module, _values_of(owner, scope))):
                    self._change(call, owner, scope)
        arguments = [_values_of(it, scope) for it in call.args]
        keywords = {it.arg: _values_of(it.value, scope) for it in call.keywords if it.arg}
        for callee in _values_of(call.func, scope):
            if type(callee) is MethodType:
                self._enter(callee.__func__, [[callee.__self__], *arguments], keywords, scope)
            elif issubclass(type(callee), type):
                self._enter(vars(callee).get("__init__"), [[], *arguments], keywords, scope)
            else:
                self._enter(callee, arguments, keywords, scope)

    def _enter(
        self,
        callee: Any,
        arguments: list[list[Any]],
        keywords: dict[str, list[Any]],
        caller: _Scope,
    ) -> None:
        """Visits the body of a called function, given the possible values of its arguments."""
        function = inspect.unwrap(callee) if type(callee) is FunctionType else None
        if type(function) is not FunctionType:
            return
        code = function.__code__
        key = (id(code), *map(id, chain(*arguments, *keywords.values())))
        if key in self._calls:
            return
        self._calls.add(key)
        names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        given = dict(zip(names[: code.co_argcount], arguments, strict=False)) | keywords
        position = code.co_filename, code.co_firstlineno
        stopped_at = 0 if caller.in_loop else self._stopped_at.get(position, 0)
        variables = {name: given.get(name, []) for name in names}
        scope = _Scope(
            position[0], function.__globals__, variables, False, stopped_at, caller.in_loop
        )
        for node in self._functions.get(position, ()):
            if any(isinstance(it, ast.Nonlocal) for it in ast.walk(node)):
                self.objects += function.__closure__ or ()
            for part in [node.body] if isinstance(node, ast.Lambda) else node.body:
                self._visit(part, scope)


def _values_of(node: ast.expr, scope: _Scope) -> list[Any]:
    """Lists the existing objects that an expression may stand for, without running it."""
    found: list[Any] = []
    match node:
        case ast.Name(name):
            found = scope.locals.get(name, [])
            if scope.is_module or name not in scope.locals:
                found = [*found, scope.namespace.get(name)]
        case ast.Attribute(owner, name):
            found = [_attribute(it, name) for it in _values_of(owner, scope)]
        case ast.Subscript(owner, key):
            for value in _values_of(owner, scope):
                is_known = isinstance(key, ast.Constant) and issubclass(type(value), dict)
                found += [value.get(ast.literal_eval(key))] if is_known else _members(value)
        case ast.Call(ast.Name("globals" | "vars" | "locals"), []):
            found = [scope.namespace]
        case ast.Call(ast.Attribute(owner, "values" | "items")):
            found = _values_of(owner, scope)
        case ast.Call(ast.Name("enumerate" | "zip" | "reversed" | "sorted"), sources):
            found = [it for source in sources for it in _values_of(source, scope)]
        case ast.Call(function):
            found = [it for callee in _values_of(function, scope) for it in _returnable(callee)]
    found = [origin_of(it).function if type(it) is Missing else it for it in found]
    return [it for it in found if it is not None]


def _returnable(callee: Any) -> Iterator[object]:
    """Yields the global objects that a user's function names, one of which it may return."""
    if type(callee) is FunctionType and is_user_path(callee.__code__.co_filename):
        for value in map(callee.__globals__.get, callee.__code__.co_names):
            if not callable(value) and not issubclass(type(value), ModuleType):
                yield value


def _attribute(owner: object, name: str) -> object:
    value = inspect.getattr_static(owner, name, None)
    if type(value) in (staticmethod, classmethod):
        return value.__get__(None, owner if isinstance(owner, type) else type(owner))
    if type(value) is FunctionType and not issubclass(type(owner), ModuleType | type):
        return MethodType(value, owner)
    return value


def _members(value: Any) -> Iterator[object]:
    if issubclass(type(value), dict | list | tuple):
        yield from value.values() if isinstance(value, dict) else value
