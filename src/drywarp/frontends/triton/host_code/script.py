"""Runs a Triton file and its helper modules as Python would, stepping over host code that cannot.

Host code may need a package that is not installed, or a GPU. A top-level statement that fails is
left, and all that it would have set becomes `Missing`. Only a kernel that reaches such a value is
refused.
"""

from __future__ import annotations
import __future__

import ast
import linecache
import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from triton import knobs

from drywarp.frontends.triton.host_code.missing import HostCode, Missing, Origin, origin_of
from drywarp.frontends.triton.host_code.reach import Namespace, Reach
from drywarp.frontends.triton.host_code.unfinished import Function, Position, Unfinished
from drywarp.frontends.triton.tensors import Tensor

# These take seconds to import, and their code makes the large inputs of benchmarks.
_FRAMEWORKS = ("torch", "jax", "tensorflow", "cupy")
# Code that names one of these may change what a kernel reads without naming that.
_INDIRECT = {"environ", "putenv", "knobs", "globals", "vars", "locals", "exec", "eval", "modules"}
_IMPORTS = (ast.Import, ast.ImportFrom)


class _Statement(NamedTuple):
    tree: ast.stmt
    code: CodeType


class Script:
    """One run of a file."""

    def __init__(self, imports_frameworks: bool) -> None:
        self._imports_frameworks = imports_frameworks
        self._namespaces: list[Namespace] = []
        self._functions: dict[Position, list[Function]] = defaultdict(list)
        self._uses: list[str] = []  # the cause of each missing value that was used
        self._steps_over = False  # whether a helper that is imported now may have host code
        self._has_triton = False
        self._obstacle: str | None = None  # a failure that could have changed anything
        self.left_out_framework = False  # one that is installed

    def run(self, module: ModuleType, path: Path, tree: ast.Module, kernel: str) -> None:
        """The host code after the last statement that could matter to `kernel` is not run."""
        namespace = vars(module)
        statements = self._prepare(namespace, path, tree)
        done = 0
        end = max(count for count, it in enumerate(statements, 1) if _defines(it.tree, kernel))
        while done < end:
            for statement in statements[done:end]:
                self._step(statement, namespace)
            done, needs = end, self._reach_of(namespace, kernel)
            rest = enumerate(statements[done:], done + 1)
            end = next((n for n, it in rest if self._may_affect(it, namespace, needs)), done)

    def run_helper(self, module: ModuleType, path: Path) -> None:
        """Only a plain top-level import steps over failures. A `try` around one must see them."""
        namespace, steps_over = vars(module), self._steps_over
        for statement in self._prepare(namespace, path, ast.parse(path.read_bytes(), str(path))):
            if steps_over:
                self._step(statement, namespace)
            else:
                exec(statement.code, namespace)

    def obstacle(self, module: ModuleType, kernel: str) -> str | None:
        """The failure that `kernel` depends on, if there is one."""
        missing = self._reach_of(vars(module), kernel).missing
        return origin_of(missing[0]).cause if missing else self._obstacle

    def forget_missing(self) -> None:
        """Triton's compiler looks at every global of a kernel's module."""
        for namespace in self._namespaces:
            for name in [name for name, value in namespace.items() if type(value) is Missing]:
                del namespace[name]

    def _prepare(self, namespace: Namespace, path: Path, tree: ast.Module) -> list[_Statement]:
        file = str(path)
        linecache.cache.pop(file, None)  # from which Triton takes a kernel's text
        self._namespaces.append(namespace)
        for node in ast.walk(tree):
            if isinstance(node, Function):
                first = (*getattr(node, "decorator_list", ()), node)[0]
                self._functions[file, first.lineno].append(node)
        whole = compile(tree, file, "exec", dont_inherit=True)
        flags = whole.co_flags & __future__.annotations.compiler_flag
        return [
            _Statement(it, compile(ast.Module([it], []), file, "exec", flags, dont_inherit=True))
            for statement in tree.body
            for it in _one_import_each(statement)
        ]

    def _reach_of(self, namespace: Namespace, name: str) -> Reach:
        return Reach(self._namespaces).add_code(compile(name, "", "eval"), namespace)

    def _may_affect(self, statement: _Statement, namespace: Namespace, needs: Reach) -> bool:
        if any(isinstance(node, _IMPORTS) for node in ast.walk(statement.tree)):
            return True
        reach = Reach(self._namespaces).add_code(statement.code, namespace)
        is_indirect = reach.names & _INDIRECT or {"sys", "path"} <= reach.names
        return bool(is_indirect) or reach.meets(needs)

    def _step(self, statement: _Statement, namespace: Namespace) -> None:
        """Runs a statement, and marks what it has left undone."""
        tree, outer, uses = statement.tree, self._steps_over, len(self._uses)
        self._steps_over = isinstance(tree, _IMPORTS)
        try:
            match tree:
                case ast.ImportFrom(_, [ast.alias("*")]):
                    pass  # its names are unknown, so they cannot be left missing
                case ast.Import([ast.alias(name)]) | ast.ImportFrom(str(name), _, 0):
                    self._before_import(name.partition(".")[0])
                case ast.If(expression) | ast.Assign(_, expression):
                    _check_identity_tests(expression, namespace)
            exec(statement.code, namespace)
            if self._uses[uses:]:  # a bare `except` has hidden it
                raise HostCode(self._uses[uses])
        except (Exception, SystemExit, HostCode) as error:
            self._leave(statement, namespace, error)
        finally:
            self._steps_over = outer
            del self._uses[uses:]

    def _before_import(self, package: str) -> None:
        if package == "triton" and not self._has_triton:
            self._has_triton = True
            if "TRITON_DEBUG" in os.environ:  # which Triton reads only as it is imported
                knobs.refresh_knobs()
        if package in _FRAMEWORKS and not self._imports_frameworks:
            self.left_out_framework |= _is_installed(package)
            raise ModuleNotFoundError(f"No module named {package!r}")

    def _leave(self, statement: _Statement, namespace: Namespace, error: BaseException) -> None:
        """Makes missing all that the rest of a failed statement would have changed."""
        file = statement.code.co_filename
        stopped_at = {
            (code.co_filename, 0 if code.co_name == "<module>" else code.co_firstlineno): line
            for frame, line in traceback.walk_tb(error.__traceback__)
            for code in [frame.f_code]
        }
        cause = f"{file}:{stopped_at.get((file, 0), statement.tree.lineno)}"
        if not isinstance(error, HostCode):
            cause += f" fails with {type(error).__name__}: {error}"
        else:
            cause = error.cause or f"{cause} launches a kernel, which is not done on loading"
        rest = Unfinished(self._functions, stopped_at)
        rest.add(statement.tree, file, namespace)
        is_star = any(slot.key == "*" and slot.owner is self._namespaces[0] for slot in rest.slots)
        if rest.changes_anything or is_star:
            self._obstacle = self._obstacle or cause

        missing = Missing(Origin(cause, self._uses, _bare_function(statement, namespace)))
        changed = [*rest.objects, *_arrays(getattr(error, "unwritten", ()))]
        for slot in rest.slots:
            try:
                (setattr if slot.is_attribute else dict.__setitem__)(slot.owner, slot.key, missing)
            except (AttributeError, TypeError):
                changed.append(slot.owner)
        self._forget(set(map(id, changed)), missing)

    def _forget(self, changed: set[int], missing: Missing) -> None:
        """Makes every variable missing that holds one of the objects with these ids."""
        for namespace in self._namespaces if changed else ():
            for name, value in list(namespace.items()):
                held = () if name.startswith("__") else Reach(()).add(value).objects
                if not changed.isdisjoint(held):
                    namespace[name] = missing


def _defines(statement: ast.stmt, name: str) -> bool:
    return any(isinstance(it, ast.FunctionDef) and it.name == name for it in ast.walk(statement))


def _check_identity_tests(expression: ast.expr, namespace: Namespace) -> None:
    """`is` is the one use that a missing value cannot notice, so it is looked for beforehand."""
    for node in ast.walk(expression):
        match node:
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot()]):
                if type(value := namespace.get(name)) is Missing:
                    raise HostCode(origin_of(value).cause)


def _bare_function(statement: _Statement, namespace: Namespace) -> FunctionType | None:
    """What a `def` would make without its decorators, defaults and annotations."""
    if not isinstance(statement.tree, ast.FunctionDef):
        return None
    codes = (it for it in statement.code.co_consts if isinstance(it, CodeType))
    return FunctionType(next(it for it in codes if it.co_name == statement.tree.name), namespace)


def _is_installed(package: str) -> bool:
    with suppress(ImportError, ValueError):
        return find_spec(package) is not None
    return sys.modules.get(package) is not None


def _arrays(values: Any) -> Iterator[object]:
    """The arrays among a launch's arguments, and those that they are views of."""
    for value in values:
        if type(value) is Tensor:
            yield value.given
            yield from [value.storage.owner] * isinstance(value.storage.owner, np.ndarray)


def _one_import_each(statement: ast.stmt) -> list[ast.stmt]:
    """So that a name which cannot be imported takes no other with it."""
    parts: list[ast.stmt]
    if isinstance(statement, ast.Import):
        parts = [ast.Import([name]) for name in statement.names]
    elif isinstance(statement, ast.ImportFrom):
        parts = [ast.ImportFrom(statement.module, [it], statement.level) for it in statement.names]
    else:
        return [statement]
    return [ast.copy_location(part, statement) for part in parts]
