"""Loads a Triton kernel from a Python file."""

from __future__ import annotations

import ast
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Never
from unittest.mock import patch

from triton import knobs
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from drywarp.errors import Error, suggest
from drywarp.frontends.triton.host_code.imports import FileState, is_user_module
from drywarp.frontends.triton.host_code.missing import HostCodeFailure
from drywarp.frontends.triton.host_code.script import Script

MAX_BYTES = 16 << 20

_loading: set[Path] = set()


class Loaded(NamedTuple):
    function: Any
    state: FileState  # must be active while the function is compiled


def read_function(path: Path, name: str | None) -> Loaded:
    """Runs the file as far as needed to get the kernel `name`, or its only kernel."""
    if any("\udc80" <= letter <= "\udcff" for letter in str(path.absolute())):
        raise Error(f"Triton takes only paths in UTF-8, and {path} is not. Rename or move it.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Error(f"{path} is over the limit of {MAX_BYTES >> 20} MiB.")
        tree = ast.parse(path.read_bytes(), str(path.absolute()))
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Error(f"{path} is not valid Python: {error}") from None
    try:
        with _intercepting_launches(path.absolute()):
            return _load(path.absolute(), tree, _choose_kernel(tree, name, path))
    except SyntaxError as error:
        raise Error(f"{path} is not valid Python: {error}") from None
    except RecursionError:
        raise Error(f"{path} has an expression that is nested too deeply. Split it.") from None


def _load(path: Path, tree: ast.Module, name: str, imports_frameworks: bool = False) -> Loaded:
    """Runs the file without frameworks such as PyTorch, and again if the kernel needs one."""
    script, packages = Script(imports_frameworks), _packages(path, tree)
    folders = [path.parent, *(package.parent for package in packages[:1])]
    if packages and path.with_name(f"{packages[0].name}.py").exists():
        folders.reverse()  # so that `attention/attention.py` does not hide its package
    state = FileState(path, folders, script.run_import)
    with state.loading(), _new_module(path, packages) as module:
        script.run(module, path, tree, name)
        failure = script.blocking_failure(module, name)
        script.delete_missing()
    if (failure or name not in vars(module)) and script.skipped_framework:
        return _load(path, tree, name, imports_frameworks=True)
    if failure:
        raise Error(f"{failure}\n{name} depends on that statement. Correct it, or do without it.")
    if name not in vars(module):
        raise Error(f"{path} does not define {name} when it is imported. Move it to the top level.")
    return Loaded(vars(module)[name], state)


def _packages(path: Path, tree: ast.Module) -> list[Path]:
    """Lists the folders of the packages that a file is in, the outermost first."""
    marked = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    levels = [node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return list(path.parents[: max([len(marked), *levels])])[::-1]


@contextmanager
def _new_module(path: Path, packages: list[Path]) -> Iterator[ModuleType]:
    name = ".".join([*(folder.name for folder in packages), path.stem.replace(".", "_")])
    if name in sys.modules or name in sys.stdlib_module_names:  # as for `triton.py`
        name += "_file"
    spec = ModuleSpec(name, None, origin=str(path))
    spec.has_location = True
    module = sys.modules[name] = module_from_spec(spec)
    try:
        yield module
    finally:
        if not is_user_module(module):  # `FileState` removes only the user's modules
            sys.modules.pop(name, None)


@contextmanager
def _intercepting_launches(path: Path) -> Iterator[None]:
    """Makes a launch abort its statement, empties stdin, and sends prints to stderr."""

    def launch(_: object, *args: object, **keywords: object) -> Never:
        raise HostCodeFailure("", [*args, *keywords.values()])

    if path in _loading:
        raise Error(f'{path} loads itself. Put that under `if __name__ == "__main__":`.')
    _loading.add(path)
    try:
        with (
            patch.object(JITFunction, "run", launch),
            patch.object(Autotuner, "run", launch),
            patch.dict(vars(knobs.runtime), interpret=False),
            patch.object(sys, "stdin", io.StringIO()),
            redirect_stdout(sys.stderr),
        ):
            yield
    finally:
        _loading.remove(path)


def _choose_kernel(tree: ast.Module, name: str | None, path: Path) -> str:
    functions = {
        it.name: it
        for it in _top_level_functions(tree)
        if any("jit" in ast.unparse(decorator) for decorator in it.decorator_list)
    }
    if not functions:
        raise Error(f"{path} has no @triton.jit function at its top level.")
    callees = {used for it in functions.values() for used in _globals_of(it) if used != it.name}
    kernels = [it for it in functions if it not in callees] or list(functions)
    if name is None and len(kernels) > 1:
        raise Error(f"{path} has several kernels. Name one with --kernel: {', '.join(kernels)}.")
    if name is not None and name not in functions:
        raise Error(f"{path} has no kernel {name!r:.80}. {suggest(name, functions)}")
    return name or kernels[0]


def _top_level_functions(node: ast.AST) -> Iterator[ast.FunctionDef]:
    """Yields top-level functions, also under `if`, `try` or `with`, but not in the main block."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef):
            yield child
        elif isinstance(child, ast.Try | ast.ExceptHandler | ast.With) or (
            isinstance(child, ast.If) and "__main__" not in ast.unparse(child.test)
        ):
            yield from _top_level_functions(child)


def _globals_of(function: ast.FunctionDef) -> set[str]:
    nodes = list(ast.walk(function))
    names = [it for it in nodes if isinstance(it, ast.Name)]
    local = {it.arg for it in nodes if isinstance(it, ast.arg)}
    local |= {it.id for it in names if isinstance(it.ctx, ast.Store)}
    return {it.id for it in names} - local
