"""Wraps CPU arrays as the tensors that Triton's JIT expects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from triton.tools.tensor_descriptor import TensorDescriptor

from drywarp.errors import Error
from drywarp.frontends.python.tensor_map import TensorMap
from drywarp.frontends.python.tensors import find_storage, in_storage, span_of, view_tensor

Clear = Callable[["Tensor"], None]  # is called instead when the autotuner zeroes an array


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    keywords: dict[str, Any]


class _NamedType(str):
    """An fp8 dtype by name. Triton compares dtypes by hash, and most of NumPy's fp8s collide."""

    itemsize = 1


class Tensor:
    """A wrapper of an array or another library's tensor, to which it forwards other attributes."""

    def __init__(self, given: Any, clear: Clear | None = None) -> None:
        self.given, self._clear = given, clear
        self.array: NDArray[Any] = (
            given if isinstance(given, np.ndarray) else view_tensor("A tensor", given)
        )
        if min(self.array.strides, default=0) < 0 and self.array.size > 1:
            raise Error("An array has a negative stride. Pass numpy.ascontiguousarray() of it.")
        self.dtype = given.dtype if hasattr(given, "data_ptr") else self.array.dtype
        if isinstance(self.dtype, np.dtype) and self.dtype.name.startswith("float8"):
            self.dtype = _NamedType(self.dtype.name)
        self.shape = self.array.shape
        self.storage = find_storage(given, self.array)
        # A storage counts as aligned, as on a GPU, so a view's alignment follows from this offset.
        self.offset = self.array.ctypes.data - self.storage.data.ctypes.data

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "given":
            raise AttributeError(name)
        return getattr(self.given, name)

    def kernel_array(self) -> NDArray[Any]:
        """Returns the span that a kernel gets, marked so that it may reach the whole storage."""
        span = span_of(self.array)
        return in_storage(span, find_storage(self.given, self.array)) if span.size else span

    def data_ptr(self) -> int:
        """Returns a made-up address with the alignment that the array would have on the GPU."""
        return 256 + int(self.offset) % 256

    def ptr_range(self) -> int:
        """Returns the storage's bytes. On AMD, Triton uses buffer instructions below 2 GiB."""
        return self.storage.data.size

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(step // self.array.itemsize for step in self.array.strides)
        return strides if axis is None else strides[axis]

    # The autotuner calls these three around its trials.
    def zero_(self) -> None:
        if self._clear:
            self._clear(self)
        else:
            self.array[...] = 0

    def clone(self) -> Tensor:
        return self

    def copy_(self, saved: Tensor) -> None:
        """Does nothing: a trial changes no array, so there is nothing to restore."""


def wrap_arguments(
    args: Sequence[Any], keywords: Mapping[str, Any], clear: Clear | None
) -> Arguments:
    """Converts a launch's arrays, scalars and tensor maps to the types that Triton takes."""
    given = tuple(_wrap(it, clear) for it in args)
    named = {name: _wrap(it, clear) for name, it in keywords.items()}
    _match_device_alignment(list(_tensors((*given, *named.values()))))
    return Arguments(given, named)


def _wrap(value: Any, clear: Clear | None) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, TensorMap):
        return TensorDescriptor.from_tensor(Tensor(value.array, clear), list(value.box))
    if isinstance(value, np.ndarray) or hasattr(value, "__dlpack__"):
        return Tensor(value, clear)
    if isinstance(value, tuple):
        items = [_wrap(it, clear) for it in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors(value)
        elif isinstance(value, Tensor):
            yield value


def _match_device_alignment(tensors: list[Tensor]) -> None:
    """Lowers alignments for overlapping storages, of which the device aligns only the first."""
    first = end = 0
    for tensor in sorted(tensors, key=lambda it: it.storage.data.ctypes.data):
        start = tensor.storage.data.ctypes.data
        first = start if start >= end else first
        end = max(end, start + tensor.storage.data.size)
        tensor.offset |= tensor.array.ctypes.data - first
