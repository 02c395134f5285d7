"""Keeps Triton's results in drywarp's cache, which tolerates damage and an unwritable disk."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from triton import knobs
from triton.runtime.cache import get_cache_manager

from drywarp.files import scratch_folder
from drywarp.loader import cache


class _CacheManager:
    """Stands in for Triton's `CacheManager`. Its callers want paths, so files go to scratch."""

    def __init__(self, cleanup: ExitStack, key: str, **_: bool) -> None:
        self._key = cache.key_of("triton", key)
        self._folder = cleanup.enter_context(scratch_folder())
        self._group: dict[str, str] | None = None

    def get_file(self, filename: str) -> str | None:
        return str(path) if (path := self._folder / filename).exists() else None

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        path = self._folder / filename
        path.write_bytes(data if isinstance(data, bytes) else str(data).encode())
        return str(path)

    def get_group(self, filename: str) -> dict[str, str] | None:
        if not self._group:
            files = cache.read(cache.folder() / self._key, dict[str, bytes]) or {}
            self._group = {name: self.put(data, name) for name, data in files.items()}
        return self._group or None

    def put_group(self, filename: str, group: dict[str, str]) -> None:
        self._group = group
        cache.write(self._key, {name: Path(path).read_bytes() for name, path in group.items()})


@contextmanager
def redirected_cache() -> Iterator[None]:
    """Redirects Triton's cache, unless Triton is asked to dump or override its stages."""
    with ExitStack() as cleanup:
        if not (knobs.compilation.dump_ir or knobs.compilation.override):
            manager = functools.cache(functools.partial(_CacheManager, cleanup))
            cleanup.enter_context(patch.dict(vars(knobs.cache), manager_class=manager))
        yield


def ttir_path(source: Any, metadata: Any) -> str | None:
    """Returns the path of a compiled kernel's Triton IR, if that was kept."""
    name = source.name[:150]  # Triton truncates it to this length
    group: dict[str, str] = get_cache_manager(metadata.hash).get_group(f"{name}.json") or {}
    return group.get(f"{name}.ttir")
