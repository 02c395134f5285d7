"""The releases of Triton that drywarp works with.

drywarp replaces Triton's driver, whose interface changes between releases. It also links HIP with
Triton's copy of AMD's device libraries, whose bitcode must suit our LLVM.
"""

from __future__ import annotations

from drywarp.errors import Error

RELEASES = ("3.8", "3.9")


def check_triton(version: str) -> None:
    if ".".join(version.split(".")[:2]) not in RELEASES:
        raise Error(
            f"Triton {version} is installed, but drywarp needs {' or '.join(RELEASES)}. Run: "
            'pip install "triton>=3.8,<3.10"\nPyTorch pins its own Triton, so beside it, install a '
            "PyTorch that has one of these, such as 2.14."
        )
