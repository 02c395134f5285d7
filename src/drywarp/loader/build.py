"""Building a code object that the cache does not hold."""

from __future__ import annotations

from drywarp.errors import Error
from drywarp.loader.cache import Inputs
from drywarp.loader.code_object import CodeObject
from drywarp.loader.request import Request
from drywarp.loader.tools import Damaged, ToolFailure, workshop


def build(request: Request) -> tuple[CodeObject, Inputs]:
    try:
        with workshop() as shop:
            if request.gfx:
                from drywarp.loader.amd.loading import load_amd

                return load_amd(shop, request)
            if request.kind == "cuda":
                from drywarp.loader.cuda.from_source import load_source

                return load_source(shop, request)
            from drywarp.loader.cuda.from_binary import load_binary

            return load_binary(shop, request)
    except (Damaged, ToolFailure, OSError) as error:
        raise Error(f"Cannot load {request.path.name}: {error}") from None
