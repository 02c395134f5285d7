"""CUDA's runtime and driver APIs. Where two calls mean the same, one function serves both."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from drywarp.frontends.program.api.registry import HANDLERS, Handler


@cache
def load_handlers() -> dict[str, Handler]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return HANDLERS
