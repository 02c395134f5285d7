"""The names by which device code calls CUDA's device runtime, and refers to kernels."""

from __future__ import annotations

import re

# `cuda_device_runtime_api.h` declares the first form, and PTX may use the second.
_FUNCTION = re.compile(
    r"(?:__cudaCDP2|cuda(?=GetParameterBuffer|LaunchDevice))(?P<name>\w+?)(?:_ptsz)?"
)
_DESCRIPTOR = re.compile(r"fun@fdesc\((.+)\)")  # as nvdisasm prints a kernel's address


def runtime_call(symbol: str) -> str | None:
    """The documented name of a function of the device runtime, such as `cudaMalloc`."""
    match = _FUNCTION.fullmatch(symbol)
    return f"cuda{match['name']}" if match else None


def descriptor_of(kernel: str) -> str:
    """The symbol that stands for a kernel's address in device code."""
    return f"fun@fdesc({kernel})"


def described_kernel(symbol: str) -> str | None:
    match = _DESCRIPTOR.fullmatch(symbol)
    return match[1] if match else None
