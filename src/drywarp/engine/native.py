"""Replaces itself with the engine's build for this processor. `native.pyi` has the types."""

import importlib
import os
import sys

_build = importlib.import_module("drywarp.engine._portable")
if _build.has_avx2() and not os.environ.get("DRYWARP_PORTABLE"):
    _build = importlib.import_module("drywarp.engine._avx2")
sys.modules[__name__] = _build
