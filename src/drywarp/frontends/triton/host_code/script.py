"""Runs a Triton file and the user's modules that it imports, skipping statements that fail.

Host code may need a GPU, or a package that is not installed. When a top-level statement fails, all
that it would have set becomes `Missing`. Only a kernel that reaches such a value is refused.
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

from drywarp.frontends.triton.host_code.missing import HostCodeFailure, Missing, Origin, origin_of
from drywarp.frontends.triton.host_code.reach import Namespace, Reach
from drywarp.frontends.triton.host_code.skipped_effects import Function, Position, SkippedEffects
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
    """One run of a file, statement by statement."""

    def __init__(self, imports_frameworks: bool) -> None:
        self._imports_frameworks = imports_frameworks
        self._namespaces: list[Namespace] = []
        self._functions: dict[Position, list[Function]] = defaultdict(list)
        self._uses: list[str] = []  # the cause of each missing value that was used
        self._skips_failures = False  # in a user module that is imported now
        self._has_triton = False
        self._global_failure: str | None = None  # a failure that could have changed anything
        self.skipped_framework = False  # an installed framework was not imported

    def run(self, module: ModuleType, path: Path, tree: ast.Module, kernel: str) -> None:
        """Runs the file up to the last statement that could affect `kernel`."""
        namespace = vars(module)
        statements = self._prepare(namespace, path, tree)
        done = 0
        end = max(count for count, it in enumerate(statements, 1) if _defines(it.tree, kernel))
        while done < end:
            for statement in statements[done:end]:
                self._run_statement(statement, namespace)
            done, needs = end, self._reach_of(namespace, kernel)
            rest = enumerate(statements[done:], done + 1)
            end = next((n for n, it in rest if self._may_affect(it, namespace, needs)), done)

    def run_import(self, module: ModuleType, path: Path) -> None:
        """Runs a user module. Only a top-level import skips failures: a `try` must see them."""
        namespace, skips_failures = vars(module), self._skips_failures
        for statement in self._prepare(namespace, path, ast.parse(path.read_bytes(), str(path))):
            if skips_failures:
                self._run_statement(statement, namespace)
            else:
                exec(statement.code, namespace)

    def blocking_failure(self, module: ModuleType, kernel: str) -> str | None:
        """Describes the failure that `kernel` depends on, if there is one."""
        missing = self._reach_of(vars(module), kernel).missing
        return origin_of(missing[0]).cause if missing else self._global_failure

    def delete_missing(self) -> None:
        """Deletes the missing globals, since Triton's compiler looks at every global."""
        for namespace in self._namespaces:
            for name in [name for name, value in namespace.items() if type(value) is Missing]:
                del namespace[name]

    def _prepare(self, namespace: Namespace, path: Path, tree: ast.Module) -> list[_Statement]:
        file = str(path)
        linecache.cache.pop(file, None)  # Triton reads a kernel's text through this cache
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
        return bool(is_indirect) or reach.overlaps(needs)

    def _run_statement(self, statement: _Statement, namespace: Namespace) -> None:
        """Runs a statement, and if it fails marks what it would have set as missing."""
        tree, outer, uses = statement.tree, self._skips_failures, len(self._uses)
        self._skips_failures = isinstance(tree, _IMPORTS)
        try:
            match tree:
                case ast.ImportFrom(_, [ast.alias("*")]):
                    pass  # its names are unknown, so they could not be marked as missing
                case ast.Import([ast.alias(name)]) | ast.ImportFrom(str(name), _, 0):
                    self._before_import(name.partition(".")[0])
                case ast.If(expression) | ast.Assign(_, expression):
                    _check_identity_tests(expression, namespace)
            exec(statement.code, namespace)
            if self._uses[uses:]:  # a bare `except` has hidden the use of a missing value
                raise HostCodeFailure(self._uses[uses])
        except (Exception, SystemExit, HostCodeFailure) as error:
            self._skip_rest(statement, namespace, error)
        finally:
            self._skips_failures = outer
            del self._uses[uses:]

    def _before_import(self, package: str) -> None:
        if package == "triton" and not self._has_triton:
            self._has_triton = True
            if "TRITON_DEBUG" in os.environ:  # Triton reads it only when first imported
                knobs.refresh_knobs()
        if package in _FRAMEWORKS and not self._imports_frameworks:
            self.skipped_framework |= _is_installed(package)
            raise ModuleNotFoundError(f"No module named {package!r}")

    def _skip_rest(self, statement: _Statement, namespace: Namespace, error: BaseException) -> None:
        """Marks as missing all that the rest of a failed statement would have changed."""
        file = statement.code.co_filename
        stopped_at = {
            (code.co_filename, 0 if code.co_name == "<module>" else code.co_firstlineno): line
            for frame, line in traceback.walk_tb(error.__traceback__)
            for code in [frame.f_code]
        }
        cause = f"{file}:{stopped_at.get((file, 0), statement.tree.lineno)}"
        if not isinstance(error, HostCodeFailure):
            cause += f" fails with {type(error).__name__}: {error}"
        else:
            cause = error.cause or f"{cause} launches a kernel, which is not done on loading"
        rest = SkippedEffects(self._functions, stopped_at)
        rest.add(statement.tree, file, namespace)
        is_star = any(slot.key == "*" and slot.owner is self._namespaces[0] for slot in rest.slots)
        if rest.may_change_anything or is_star:
            self._global_failure = self._global_failure or cause

        missing = Missing(Origin(cause, self._uses, _undecorated_function(statement, namespace)))
        changed = [*rest.objects, *_arrays(getattr(error, "unwritten", ()))]
        for slot in rest.slots:
            try:
                (setattr if slot.is_attribute else dict.__setitem__)(slot.owner, slot.key, missing)
            except (AttributeError, TypeError):
                changed.append(slot.owner)
        self._mark_holders(set(map(id, changed)), missing)

    def _mark_holders(self, changed: set[int], missing: Missing) -> None:
        """Marks as missing every variable that holds one of the objects with these ids."""
        for namespace in self._namespaces if changed else ():
            for name, value in list(namespace.items()):
                held = () if name.startswith("__") else Reach(()).add(value).objects
                if not changed.isdisjoint(held):
                    namespace[name] = missing


def _defines(statement: ast.stmt, name: str) -> bool:
    return any(isinstance(it, ast.FunctionDef) and it.name == name for it in ast.walk(statement))


def _check_identity_tests(expression: ast.expr, namespace: Namespace) -> None:
    """Raises if a missing value is an operand of `is`, the one use that it cannot intercept."""
    for node in ast.walk(expression):
        match node:
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot()]):
                if type(value := namespace.get(name)) is Missing:
                    raise HostCodeFailure(origin_of(value).cause)


def _undecorated_function(statement: _Statement, namespace: Namespace) -> FunctionType | None:
    """Returns what a `def` would make without its decorators, defaults and annotations."""
    if not isinstance(statement.tree, ast.FunctionDef):
        return None
    codes = (it for it in statement.code.co_consts if isinstance(it, CodeType))
    return FunctionType(next(it for it in codes if it.co_name == statement.tree.name), namespace)


def _is_installed(package: str) -> bool:
    with suppress(ImportError, ValueError):
        return find_spec(package) is not None
    return sys.modules.get(package) is not None


def _arrays(values: Any) -> Iterator[object]:
    """Yields the arrays among a launch's arguments, and those that they are views of."""
    for value in values:
        if type(value) is Tensor:
            yield value.given
            if isinstance(value.storage.owner, np.ndarray):
                yield value.storage.owner


def _one_import_each(statement: ast.stmt) -> list[ast.stmt]:
    """Splits an import into one for each name, so that one failing name spares the others."""
    parts: list[ast.stmt]
    if isinstance(statement, ast.Import):
        parts = [ast.Import([name]) for name in statement.names]
    elif isinstance(statement, ast.ImportFrom):
        parts = [ast.ImportFrom(statement.module, [it], statement.level) for it in statement.names]
    else:
        return [statement]
    return [ast.copy_location(part, statement) for part in parts]
