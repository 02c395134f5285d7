"""Turns the arguments of a Triton launch into those of its compiled kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided
from triton.backends.driver import decompose_descriptor

from drywarp.errors import Error, Unsupported
from drywarp.frontends.python.tensor_map import SWIZZLES, TensorMap
from drywarp.frontends.python.tensors import marked_storage
from drywarp.frontends.triton.tensors import Tensor

_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}


@dataclass(frozen=True)
class KernelLaunch:
    """A compiled kernel's parameter names and arguments, and the keywords of its launch."""

    names: list[str]
    args: list[object]
    keywords: dict[str, Any]


def to_kernel_launch(
    source: Any, metadata: Any, grid: Sequence[int], args: Sequence[Any]
) -> KernelLaunch:
    """Converts a launch. `source` and `metadata` are those of Triton's `CompiledKernel`."""
    if metadata.profile_scratch_size:
        raise Unsupported("Triton's instrumentation is not modelled. Turn it off.")
    maps = iter(getattr(metadata, "tensordesc_meta", None) or ())
    pairs = [
        pair
        for (name, kind), value in zip(source.signature.items(), args, strict=True)
        for pair in _parameters(name, kind, value, maps)
    ]
    blocks = (grid[0] * metadata.num_ctas, *grid[1:])
    scratch = np.zeros(metadata.global_scratch_size * math.prod(blocks), np.uint8)
    pairs += [("Triton's scratch space", scratch), ("Triton's profile space", None)]
    keywords = {
        "grid": blocks,
        "block": metadata.num_warps * metadata.warp_size,
        "shared": metadata.shared,
        "cluster": metadata.num_ctas,
    }
    return KernelLaunch([name for name, _ in pairs], [value for _, value in pairs], keywords)


def _parameters(
    name: str, kind: Any, value: Any, maps: Iterator[Any]
) -> Iterator[tuple[str, object]]:
    """Yields the name and value of each compiled parameter that one Triton argument becomes."""
    if isinstance(kind, tuple):
        for number, member in enumerate(zip(kind, value, strict=True)):
            yield from _parameters(f"{name}[{number}]", *member, maps)
    elif kind.startswith("tensordesc"):
        layout = next(maps, None)
        parts = (
            [_tensor_map(name, value, layout), *value.shape, *value.strides]
            if layout
            else decompose_descriptor(value)
        )
        yield from ((name, _kernel_argument(it)) for it in parts)
    elif kind in _FLOATS:
        yield name, _FLOATS[kind](value)
    elif kind != "constexpr":
        yield name, _kernel_argument(value)


def _kernel_argument(value: Any) -> object:
    if hasattr(value, "data_ptr") and not isinstance(value, Tensor):
        value = Tensor(getattr(value, "base", value))  # PyTorch's, or one that is reinterpreted
    return value.kernel_array() if isinstance(value, Tensor) else value


def _tensor_map(name: str, descriptor: Any, layout: dict[str, Any]) -> TensorMap:
    if layout.get("is_im2col") or layout["fp4_padded"]:
        raise Unsupported(f"{name}: im2col and FP4 are not modelled.")
    array = _kernel_argument(descriptor.base)
    assert isinstance(array, np.ndarray)
    shape, strides = descriptor.shape, descriptor.strides
    last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    whole = storage.data if (storage := marked_storage(array)) else array
    room = (whole.ctypes.data + whole.nbytes - array.ctypes.data) // array.itemsize
    if min(strides) < 0 or last >= room:
        raise Error(f"The descriptor {name} reaches past the {room:,} elements of its array.")
    view = as_strided(array, shape, [stride * array.itemsize for stride in strides])
    found = TensorMap(view, layout["block_size"], SWIZZLES[layout["swizzle"]])
    return found.with_options(descriptor.padding == "nan", descriptor.round_f32_to_tf32)
