"""Does the work of the driver's compiler and linker, with ptxas and nvlink."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from drywarp.frontends.program.gpu.modules import Image
from drywarp.frontends.program.status import CudaError, Status
from drywarp.loader.cuda import toolkit
from drywarp.loader.tools import ToolFailure, Workspace, open_workspace

_ELF_TYPE, _EXECUTABLE = slice(16, 18), b"\2\0"


def assemble(ptx: bytes, arch: str, flags: Sequence[str]) -> Image:
    """The code is for `arch`, with that GPU's own features if the PTX asks for them."""
    special = re.search(rb"^\s*\.target\s+sm_\d+([af])\b", ptx, re.MULTILINE)
    target = arch + (special[1].decode() if special else "")
    text = re.sub(rb"[\x80-\xff]", b" ", ptx.partition(b"\0")[0])  # ptxas refuses those in comments
    with open_workspace() as workspace:
        (workspace.folder / "input.ptx").write_bytes(text)
        words = f"-arch={target}", *flags, "input.ptx"
        return _run(workspace, Status.INVALID_PTX, "ptxas", *words)


def link(images: Sequence[Image], arch: str) -> Image:
    first = images[0]
    if len(images) == 1 and first.suffix == ".cubin" and first.data[_ELF_TYPE] == _EXECUTABLE:
        return first  # it is linked already
    is_special = any(f"-arch {arch}a ".encode() in it.data for it in images)
    names = [f"input{number}{it.suffix}" for number, it in enumerate(images)]
    libraries = [f"-L{root / folder}" for root in toolkit.roots() for folder in ("lib", "lib64")]
    with open_workspace() as workspace:
        for name, image in zip(names, images, strict=True):
            (workspace.folder / name).write_bytes(image.data)
        words = f"-arch={arch}{'a' * is_special}", *names, *libraries, "-lcudadevrt"
        return _run(workspace, Status.INVALID_IMAGE, "nvlink", *words)


def _run(workspace: Workspace, failure: Status, tool: str, *words: str | Path) -> Image:
    output = workspace.folder / "output.cubin"
    try:
        toolkit.start(workspace, tool, *words, "-o", output.name).output()
    except ToolFailure as error:
        raise CudaError(failure, str(error)) from None
    return Image(output.read_bytes(), ".cubin")
