"""Picks the build of the extension module that suits this processor."""

from __future__ import annotations

import importlib
import os
from typing import Any


def _import() -> Any:
    portable = importlib.import_module("drywarp.engine._portable")
    if portable.has_avx2() and not os.environ.get("DRYWARP_PORTABLE"):
        return importlib.import_module("drywarp.engine._avx2")
    return portable


native = _import()
