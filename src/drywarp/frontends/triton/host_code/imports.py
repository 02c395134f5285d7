"""Gives each Triton file the interpreter's state that it would have in a process of its own."""

from __future__ import annotations

import importlib
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack, chdir, contextmanager
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from unittest.mock import patch

from triton import knobs

from drywarp.files import note_inputs

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LIBRARIES = (_STANDARD_LIBRARY, *site.getsitepackages(), site.getusersitepackages())
# These never count as the user's modules, even if they are imported from a checkout.
_NEVER_RELOADED = frozenset(("__main__", "__mp_main__", "drywarp", "numpy", "torch", "triton"))
_KNOBS = [vars(group) for group in vars(knobs).values() if isinstance(group, knobs.base_knobs)]
_ABSENT = object()

_recorders: list[list[str]] = []  # the paths read in each active `_noting_files_read`


@cache
def is_user_path(path: str) -> bool:
    """Whether a file or folder is outside Python's own library and the installed packages."""
    it = Path(path)
    is_installed = any(map(it.is_relative_to, _LIBRARIES)) or "site-packages" in it.parts
    return it.is_absolute() and not is_installed


def is_user_module(module: object) -> bool:
    """Whether this is a module of the user's own source, or a namespace package of such."""
    if not issubclass(type(module), ModuleType):
        return False
    names = object.__getattribute__(module, "__dict__")  # this does not load a lazy module
    if str(names.get("__name__")).partition(".")[0] in _NEVER_RELOADED:
        return False
    if isinstance(file := names.get("__file__"), str):
        return file.endswith(".py") and is_user_path(file)
    return any(map(is_user_path, getattr(names.get("__path__"), "_path", ())))


class FileState:
    """A file's own modules, its `sys.path`, and its changes to the environment and Triton's knobs.

    They are in force while the file runs and while its kernel is compiled, and at no other time.
    """

    def __init__(
        self, path: Path, folders: Sequence[Path], run_import: Callable[[ModuleType, Path], None]
    ) -> None:
        self._script, self._run_import = str(path), run_import
        self._path = [*map(str, folders), *sys.path]
        self._modules: dict[str, ModuleType] = {}
        self._changes: list[dict[str, Any]] = [{} for _ in (os.environ, *_KNOBS)]

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Activates the state to run the file, and restores the working directory afterwards."""
        importlib.invalidate_caches()
        with self._active(self._path), chdir("."), patch.object(sys, "argv", [self._script]):
            yield

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Activates the state, but so that a user's `profile.py` cannot hide the standard one."""
        with self._active([_STANDARD_LIBRARY, *self._path]):
            yield

    @contextmanager
    def _active(self, path: list[str]) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(_noting_files_read())
            stack.enter_context(patch.object(sys, "path", path))
            stack.enter_context(self._importing_from_source())
            for values, changes in zip((os.environ, *_KNOBS), self._changes, strict=True):
                stack.enter_context(_overlaid(values, changes))
            others = _swap_user_modules(self._modules)
            try:
                yield
            finally:
                self._modules = _swap_user_modules(others)
                path[:] = sys.path

    @contextmanager
    def _importing_from_source(self) -> Iterator[None]:
        """Ignores the user's .pyc files, which miss an edit of the same size in the same second."""
        exec_module, get_code = SourceFileLoader.exec_module, SourceFileLoader.get_code

        def is_user_source(loader: SourceFileLoader) -> bool:
            is_shared = loader.name.partition(".")[0] in _NEVER_RELOADED
            return not is_shared and is_user_path(str(Path(loader.path).absolute()))

        def run(loader: SourceFileLoader, module: ModuleType) -> None:
            if is_user_source(loader):
                self._run_import(module, Path(loader.path).absolute())
            else:
                exec_module(loader, module)

        def code(loader: SourceFileLoader, name: str) -> CodeType | None:
            if is_user_source(loader):
                return loader.source_to_code(loader.get_data(loader.path), loader.path)
            return get_code(loader, name)

        with patch.multiple(SourceFileLoader, exec_module=run, get_code=code):
            yield


def _swap_user_modules(modules: Mapping[str, ModuleType]) -> dict[str, ModuleType]:
    """Replaces the user's modules in `sys.modules` by `modules`, and returns the old ones."""
    imported = {name: it for name, it in sys.modules.copy().items() if is_user_module(it)}
    for name in imported:
        del sys.modules[name]
    sys.modules.update(modules)
    return imported


@contextmanager
def _overlaid(values: MutableMapping[str, Any], changes: dict[str, Any]) -> Iterator[None]:
    """Applies `changes` for the block, and adds to them those that the block makes."""

    def apply(wanted: Mapping[str, Any]) -> None:
        for key, value in wanted.items():
            if value is _ABSENT:
                values.pop(key, None)
            else:
                values[key] = value

    before = dict(values)
    apply(changes)
    try:
        yield
    finally:
        after = dict(values)
        for key in before.keys() | after.keys() | changes.keys():
            if key in changes or after.get(key, _ABSENT) != before.get(key, _ABSENT):
                changes[key] = after.get(key, _ABSENT)
        apply({key: before.get(key, _ABSENT) for key in changes})


@contextmanager
def _noting_files_read() -> Iterator[None]:
    """Records the files that the block reads as inputs, which no output may overwrite."""
    _watch_open()
    paths: list[str] = []
    _recorders.append(paths)
    try:
        yield
    finally:
        _recorders.pop()
        note_inputs(*paths)


@cache
def _watch_open() -> None:
    def record(event: str, args: tuple[Any, ...]) -> None:
        if _recorders and event == "open":
            path, _, flags = args
            if not isinstance(path, int) and flags & os.O_ACCMODE == os.O_RDONLY:
                _recorders[-1].append(str(Path(os.fsdecode(path)).absolute()))

    sys.addaudithook(record)  # a hook cannot be removed, so it is added only once
