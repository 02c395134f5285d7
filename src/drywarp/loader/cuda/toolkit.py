"""Where NVIDIA's tools are: in their wheels, or in a toolkit that the user names."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from drywarp.errors import Error

if TYPE_CHECKING:  # a cache hit imports this module, and should not pay for importing `tools`
    from drywarp.loader.tools import Job, Workspace

TOOLKIT_VARIABLE = "DRYWARP_CUDA_HOME"
NVRTC = "lib/libnvrtc.so.13"

_TOOLS = (NVRTC, "bin/nvcc", "bin/ptxas", "bin/nvlink", "bin/nvdisasm")
_REQUIREMENT = "cuda-toolkit[cccl,cudart,nvcc,nvrtc,nvtx,profiler]"
# These wheels must come from one CUDA release. The pattern matches their dist-info folders.
_COMPILER_WHEEL = re.compile(r"(nvidia_(?:nvvm|cuda_(?:crt|nvcc|nvrtc|runtime)))-(\d+\.\d+)\.")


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
        for path in (root / part, root / part.replace("lib/", "lib64/")):
            if path.is_file():
                return path
    if home := named_toolkit():
        raise Error(f"{TOOLKIT_VARIABLE} names {home}, which has no {part}. Correct or unset it.")
    command = "pip install nvidia-cuda-nvdisasm" if part == "bin/nvdisasm" else _install_command()
    raise Error(f"NVIDIA's {Path(part).name} is missing. Run: {command}")


def start(workspace: Workspace, tool: str, *arguments: str | Path) -> Job:
    """Starts a program of the toolkit, such as "ptxas"."""
    return workspace.spawn(tool, [find(f"bin/{tool}"), *arguments])


def nvrtc_matches_nvcc() -> bool:
    """Whether the two give the same code. CUDA 13.0's NVRTC has 64-bit shared addresses."""
    folders = (root / folder for root in roots() for folder in ("lib", "lib64"))
    return not any((folder / "libnvrtc-builtins.so.13.0").exists() for folder in folders)


def wheel_releases() -> dict[str, str]:
    """The CUDA release, such as "13.0", of each wheel of the compilers."""
    found = (_COMPILER_WHEEL.match(wheel.name) for wheel in _wheels("nvidia_*"))
    return {it[1].replace("_", "-"): it[2] for it in reversed(list(found)) if it}


def is_mixed() -> bool:
    """Whether the wheels are of several releases, as when installing PyTorch replaced some."""
    return len(set(wheel_releases().values())) > 1


def mixed_advice() -> str:
    wheels = ", ".join(f"{name} {release}" for name, release in sorted(wheel_releases().items()))
    return f"CUDA's wheels are of several releases ({wheels}). To match them: {_install_command()}"


def _install_command() -> str:
    """The pip command for the toolkit, at the installed version, which PyTorch may have pinned."""
    installed = (it.stem.partition("-")[2] for it in _wheels("cuda_toolkit-13.*"))
    return f'pip install "{_REQUIREMENT}=={next(installed, "13.*")}"'


def _wheels(pattern: str) -> list[Path]:
    if named_toolkit():
        return []
    return [wheel for root in roots() for wheel in root.parents[1].glob(f"{pattern}.dist-info")]


def include_folders() -> list[Path]:
    return [root / part for root in roots() for part in ("include", "include/cccl")]


def fingerprint() -> list[str]:
    """Strings that change whenever a tool or a header wheel does. No tool is run."""
    if home := named_toolkit():
        tools = [home / part for part in _TOOLS if (home / part).exists()]
        return [f"{tool} {tool.stat().st_size} {tool.stat().st_mtime_ns}" for tool in tools]
    return sorted(str(wheel) for root in roots() for wheel in root.parents[1].glob("nvidia_*-info"))
