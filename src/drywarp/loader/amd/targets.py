"""The GPUs that code for a target runs on, as LLVM's AMDGPUUsage lists them."""

from __future__ import annotations

from collections.abc import Iterable

# No generic target covers gfx908 or gfx90a. gfx9-generic is for the Vega GPUs.
_GENERIC = {"gfx9-4-generic": "gfx942"}


def modelled_as(target: str) -> str:
    """The architecture that a generic target's code runs on here. Any other target is its own."""
    return _GENERIC.get(target, target)


def best_for(arch: str, targets: Iterable[str]) -> str | None:
    """The target whose code a GPU of `arch` runs: its own, or else a generic one."""
    fitting = [target for target in targets if modelled_as(target) == arch]
    return arch if arch in fitting else next(iter(fitting), None)
