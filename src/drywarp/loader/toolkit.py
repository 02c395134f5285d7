"""Where NVIDIA's tools are: in their wheels, or in a toolkit that the user names."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from drywarp.errors import Error

TOOLKIT_VARIABLE = "DRYWARP_CUDA_HOME"
NVRTC = "lib/libnvrtc.so.13"

_WHEEL_OF = {
    NVRTC: "nvidia-cuda-nvrtc",
    "bin/nvcc": "nvidia-cuda-nvcc",
    "bin/ptxas": "nvidia-cuda-nvcc",
    "bin/nvlink": "nvidia-cuda-nvcc",
    "bin/nvdisasm": "nvidia-cuda-nvdisasm",
    "bin/cuobjdump": "nvidia-cuda-cuobjdump",
}


def named_toolkit() -> Path | None:
    home = os.environ.get(TOOLKIT_VARIABLE)
    return Path(home).absolute() if home else None


def roots() -> list[Path]:
    """The folders that hold `bin`, `lib` and `include`. Wheels may lie in several."""
    if home := named_toolkit():
        return [home]
    folders = (Path(entry, "nvidia", "cu13").absolute() for entry in sys.path)
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def find(part: str) -> Path:
    """A file of the toolkit, such as "bin/nvcc"."""
    for root in roots():
        if (root / part).is_file():
            return root / part
    if home := named_toolkit():
        raise Error(f"{TOOLKIT_VARIABLE} names {home}, which has no {part}. Correct or unset it.")
    raise Error(f"NVIDIA's {Path(part).name} is missing. Run: pip install {_WHEEL_OF[part]}")


def include_folders() -> list[Path]:
    return [root / part for root in roots() for part in ("include", "include/cccl")]


def is_library_header(path: str) -> bool:
    """Whether a file belongs to a CUDA toolkit or the system, here or where a binary was built."""
    path = os.path.normpath(path)
    return (
        path.startswith(("/usr/include/", "/usr/lib/gcc/", "/usr/local/cuda"))
        or any(part in path for part in ("/nvidia/cu13/", "-linux/include/", "/include/c++/"))
        or any(path.startswith(f"{folder}/") for folder in include_folders())
    )


def fingerprint() -> list[str]:
    """Text that changes when a tool or a wheel of headers does, found without running any."""
    if home := named_toolkit():
        tools = [home / part for part in _WHEEL_OF if (home / part).exists()]
        return [f"{tool} {tool.stat().st_size} {tool.stat().st_mtime_ns}" for tool in tools]
    return sorted(str(wheel) for root in roots() for wheel in root.parents[1].glob("nvidia_*-info"))
