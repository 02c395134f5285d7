"""CPU arrays, as the tensors that Triton's JIT expects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from triton.tools.tensor_descriptor import TensorDescriptor

from drywarp.errors import Error
from drywarp.frontends.python.tensor_map import TensorMap
from drywarp.frontends.python.tensors import find_storage, in_storage, span_of, view_tensor

Clear = Callable[["Tensor"], None]  # what the autotuner's reset of an array does


class _NamedType(str):
    """Triton tells dtypes apart by their hashes, and NumPy's are the same for most kinds of fp8."""

    itemsize = 1


class Tensor:
    """An array, or another library's tensor, whose other attributes it passes on."""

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
        # A whole array is aligned, as it would be on a GPU, and a view of it lies where it does.
        self.offset = self.array.ctypes.data - self.storage.data.ctypes.data

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "given":
            raise AttributeError(name)
        return getattr(self.given, name)

    def pointed(self) -> NDArray[Any]:
        """What a kernel is given. It is told a view's strides, and may reach all of the storage."""
        span = span_of(self.array)
        return in_storage(span, find_storage(self.given, self.array)) if span.size else span

    def data_ptr(self) -> int:
        """Only its alignment means anything."""
        return 256 + int(self.offset) % 256

    def ptr_range(self) -> int:
        """For AMD, Triton uses buffer instructions on a storage of under 2 GiB."""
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
        """A trial changes no array, so there is nothing to restore."""


def for_triton(
    args: Sequence[Any], keywords: Mapping[str, Any], clear: Clear | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """With `clear`, the autotuner calls that instead of resetting an array."""
    given = tuple(_converted(it, clear) for it in args)
    named = {name: _converted(it, clear) for name, it in keywords.items()}
    _agree_with_device(list(_tensors((*given, *named.values()))))
    return given, named


def _converted(value: Any, clear: Clear | None) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, TensorMap):
        return TensorDescriptor.from_tensor(Tensor(value.array, clear), list(value.box))
    if isinstance(value, np.ndarray) or hasattr(value, "__dlpack__"):
        return Tensor(value, clear)
    if isinstance(value, tuple):
        items = [_converted(it, clear) for it in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors(value)
        elif isinstance(value, Tensor):
            yield value


def _agree_with_device(tensors: list[Tensor]) -> None:
    """Storages that overlap are placed together, with the first of them aligned."""
    first = end = 0
    for tensor in sorted(tensors, key=lambda it: it.storage.data.ctypes.data):
        start = tensor.storage.data.ctypes.data
        first = start if start >= end else first
        end = max(end, start + tensor.storage.data.size)
        tensor.offset |= tensor.array.ctypes.data - first
