"""Loads a kernel from a source or binary file. No other package runs the vendors' tools."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from drywarp.files import note_inputs
from drywarp.loader.code_object import CodeObject

__all__ = ["CodeObject", "load_code"]


def load_code(
    source: Path,
    arch: str,
    name: str | None = None,
    defines: Mapping[str, object] | None = None,
    include: Sequence[str | Path] = (),
    flags: Sequence[str] = (),
) -> CodeObject:
    """Loads the kernel `name` of `source`, as a GPU of architecture `arch` ("sm_90") would run it.

    `source` is CUDA C++, PTX, a cubin, a fatbin, or a program, object or library that holds one.
    For AMD it is HIP, assembly, a code object or an offload bundle.
    """
    from drywarp.loader import cache
    from drywarp.loader.options import parse_options
    from drywarp.loader.request import Request

    request = Request.checked(Path(source), arch, name, parse_options(defines, include, flags))
    key = cache.key(request)
    if code := cache.fetch(key):
        return code

    from drywarp.loader.build import build

    code, inputs = build(request)
    note_inputs(*inputs)
    if cache.key(request) == key:  # an editor may have saved the file meanwhile
        cache.store(key, code, inputs)
    return code
