"""The file that the compiler is given. It includes the user's source, which stays untouched."""

from __future__ import annotations

import os
import re

from drywarp.errors import Error
from drywarp.loader.request import Request
from drywarp.loader.tools import ToolFailure

WRAPPER = "unit.cu"
# This variable points to the requested template instance. It makes the compiler emit that
# instance, and its relocation gives the symbol, however the arguments were spelled.
INSTANCE_POINTER = "drywarp_wanted_kernel"


def wrapper_text(request: Request, instance: str | None) -> bytes:
    """Includes the source, and takes the address of the template `instance` if there is one."""
    path = str(request.path)
    if re.search(r'["\n\r]', path):
        raise Error(f"The compiler cannot open {path!r}. Remove quotes and line breaks from it.")
    text = f'#include "{path}"\n'
    if instance:
        text += f'#line 1 "--kernel"\n__device__ void* {INSTANCE_POINTER} = (void*)&{instance};\n'
    return os.fsencode(text)


def without_wrapper_lines(failure: ToolFailure) -> str:
    """A compiler's message without the lines that refer to the wrapper."""
    pattern = rf"(In file included| +) from {WRAPPER}:.*\n|.*compilation of .{WRAPPER}.*"
    return re.sub(pattern, "", str(failure)).strip()
