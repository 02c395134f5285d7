"""The Triton front end. Triton's own JIT specialises and compiles kernels for a modelled GPU."""

from __future__ import annotations

from importlib.util import find_spec

from drywarp.errors import Error
from drywarp.loader.triton_release import check_triton

if find_spec("triton") is None:
    raise Error('Triton is not installed. In drywarp\'s folder, run: pip install ".[triton]"')

import triton

check_triton(getattr(triton, "__version__", "of an unknown version"))
