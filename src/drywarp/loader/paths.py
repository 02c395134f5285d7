"""File paths in compiler output: how they are escaped, and which are not the user's."""

from __future__ import annotations

import os
import re
from pathlib import Path

from drywarp.loader.cuda import toolkit

_SYSTEM_FOLDER = re.compile(
    r"^/usr/(include|lib/gcc|lib/llvm[^/]*)/|^/(usr/local|opt)/cuda[^/]*/include/"
    r"|/nvidia/cu\w+/include/|/targets/\w+-linux/include/|/include/c\+\+/"
    r"|-packages/(triton|ziglang)/|/drywarp/loader/amd/include/|^/opt/rocm|/include/hip/"
    r"|/lib/clang/|/toolkit-[0-9a-f]{16}/include/"  # the last is the toolkit that programs see
)


def is_system_header(path: str) -> bool:
    """Whether a file belongs to CUDA, ROCm or the system, here or where a binary was built."""
    path = os.path.normpath(path)
    home = toolkit.named_toolkit()
    return bool(_SYSTEM_FOLDER.search(path) or (home and path.startswith(f"{home}/include/")))


def system_include_folders() -> list[Path]:
    """The toolkit folders in which a header counts as installed. Only CUDA's are listed."""
    return toolkit.include_folders()


def unescape_path(path: str) -> str:
    """Decodes the octal escapes with which compilers print the bytes of a path outside ASCII."""
    escape = re.compile(rb"\\([0-3][0-7]{2})")
    return os.fsdecode(escape.sub(lambda match: bytes([int(match[1], 8)]), os.fsencode(path)))
