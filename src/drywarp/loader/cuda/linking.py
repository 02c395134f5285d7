"""Linking relocatable device code, which settles its shared and constant addresses."""

from __future__ import annotations

from collections.abc import Sequence

from drywarp.errors import Error
from drywarp.loader.cuda import toolkit
from drywarp.loader.cuda.cubin import Cubin
from drywarp.loader.tools import ToolFailure, Workspace


def link_if_needed(workspace: Workspace, cubin: Cubin, others: Sequence[Cubin], file: str) -> Cubin:
    """Links a cubin with `others` and the device runtime, if it is relocatable."""
    if not cubin.is_relocatable:
        return cubin
    output = workspace.folder / "linked.cubin"
    libraries = [f"-L{root / folder}" for root in toolkit.roots() for folder in ("lib", "lib64")]
    objects = [each.path for each in (cubin, *others)]
    flags = [*libraries, "-lcudadevrt", "-o", str(output)]
    try:
        toolkit.start(workspace, "nvlink", f"-arch={cubin.target}", *objects, *flags).output()
    except ToolFailure as failure:
        message = str(failure).replace(f"{workspace.folder}/", "")
        raise Error(
            f"The device code of {file} does not link:\n{message}\n"
            "Load the linked program, or include the files that define what is missing."
        ) from None
    return Cubin(output)
