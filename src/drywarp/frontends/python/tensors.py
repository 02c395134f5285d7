"""NumPy views of other libraries' tensors, through DLPack.

`numpy.from_dlpack` refuses bfloat16 and fp8, and makes the tensors of producers older than
DLPack 1.0 read-only. Kernels need both, so the descriptor is read here.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from drywarp.errors import Error
from drywarp.frontends.python.datatypes import DType, named_dtype

_HOST_DEVICES = (1, 3, 11)  # kDLCPU, kDLCUDAHost, kDLROCMHost
_READ_ONLY, _SUBBYTE_PADDED = 1, 4  # DLPACK_FLAG_BITMASK_*
_TYPE_NAMES = {  # by DLDataTypeCode
    0: "int{bits}",
    1: "uint{bits}",
    2: "float{bits}",
    4: "bfloat{bits}",
    5: "complex{bits}",
    6: "bool",
    7: "float{bits}_e3m4",
    8: "float{bits}_e4m3",
    9: "float{bits}_e4m3b11fnuz",
    10: "float{bits}_e4m3fn",
    11: "float{bits}_e4m3fnuz",
    12: "float{bits}_e5m2",
    13: "float{bits}_e5m2fnuz",
    14: "float{bits}_e8m0fnu",
    15: "float{bits}_e2m3fn",
    16: "float{bits}_e3m2fn",
    17: "float{bits}_e2m1fn",
}


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    """DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Storage(NamedTuple):
    """The allocation that a view is part of. On a GPU, a kernel given the view can reach it all."""

    data: NDArray[np.uint8]
    owner: object  # the array, PyTorch storage or other object that frees it
    version: int | None = None  # PyTorch's count of the changes made to it in place


class _Memory:
    """The base of a view, which keeps `owner` alive.

    A DLPack capsule as the owner is never consumed, so it frees the tensor when it goes.
    """

    def __init__(self, owner: object, interface: dict[str, object]) -> None:
        self.owner = owner
        self.__array_interface__ = interface


def _view(
    owner: object,
    address: int,
    read_only: bool,
    dtype: DType,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
) -> NDArray[Any]:
    interface = {
        "version": 3,
        "data": (address, read_only),
        "typestr": f"|V{dtype.itemsize}",
        "shape": shape,
        "strides": strides,
    }
    return np.asarray(_Memory(owner, interface)).view(dtype)


def view_tensor(name: str, source: Any) -> NDArray[Any]:
    """Returns an array that shares the memory of `source`, which messages call `name`.

    Packed fp4 and fp6, which NumPy has no type for, are viewed as their bytes.
    """
    capsule = _capsule(name, source)
    kind = _capsule_name(capsule)
    address = _capsule_pointer(capsule, kind)
    if kind == b"dltensor_versioned":
        managed = _VersionedTensor.from_address(address)
        tensor, flags = managed.tensor, managed.flags
    else:
        tensor, flags = _Tensor.from_address(address), 0

    dtype = _dtype(name, tensor)
    shape = tuple(tensor.shape[: tensor.ndim])
    steps = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else ()
    if tensor.bits < 8 and not (flags & _SUBBYTE_PADDED and tensor.lanes == 1):
        dtype, element_bits = np.dtype(np.uint8), tensor.bits * tensor.lanes
        if element_bits != 8:
            shape, steps = (-(-_dense_size(name, shape, steps) * element_bits // 8),), ()
    if 0 in shape:
        return np.empty(shape, dtype)
    if not tensor.data:
        raise Error(f"{name} has a shape but no data. Pass a real CPU tensor.")
    strides = tuple(step * dtype.itemsize for step in steps) or None
    start = tensor.data + tensor.byte_offset
    return _view(capsule, start, bool(flags & _READ_ONLY), dtype, shape, strides)


def _capsule(name: str, source: Any) -> object:
    if getattr(source, "is_meta", False):
        raise Error(
            f"{name} is on PyTorch's meta device, so it has no data. Pass a CPU tensor, such as "
            'torch.zeros_like(tensor, device="cpu").'
        )
    if getattr(source, "requires_grad", False):
        source = source.detach()  # which shares its memory
    try:
        if source.__dlpack_device__()[0] not in _HOST_DEVICES:
            raise Error(f"{name} is not in CPU memory. Copy it there first, as with .cpu().")
        try:
            return source.__dlpack__(max_version=(1, 1))
        except TypeError:  # the protocol's way to tell that a producer is older
            return source.__dlpack__()
    except (BufferError, RuntimeError, ValueError) as error:
        raise Error(
            f"{name} cannot be shared through DLPack: {error}\nPass a plain, dense CPU tensor."
        ) from None


def _dtype(name: str, tensor: _Tensor) -> DType:
    if tensor.code in _TYPE_NAMES and (tensor.lanes == 1 or tensor.bits < 8):
        with suppress(AttributeError):
            return named_dtype(_TYPE_NAMES[tensor.code].format(bits=tensor.bits))
    raise Error(
        f"{name} has a DLPack type that NumPy cannot hold (code {tensor.code}, {tensor.bits} bits, "
        f"{tensor.lanes} lanes). Pass a view of it as integers."
    )


def _dense_size(name: str, shape: tuple[int, ...], steps: tuple[int, ...]) -> int:
    """Counts a tensor's elements, and checks that they are in row-major order with no gaps."""
    size = 1
    for axis in reversed(range(len(shape))):
        if steps and shape[axis] > 1 and steps[axis] != size:
            raise Error(f"{name} packs elements of under a byte, so it has to be contiguous.")
        size *= shape[axis]
    return size


def span_of(array: NDArray[Any]) -> NDArray[Any]:
    """Returns all memory from a view's first element to its last, for a kernel that has strides."""
    if array.flags.c_contiguous or not array.size:
        return array
    last = sum((extent - 1) * step for extent, step in zip(array.shape, array.strides, strict=True))
    size = array.itemsize
    raw = as_strided(array.view(f"V{size}"), (last // size + 1,), (size,))
    return raw.view(array.dtype)


def find_storage(source: Any, view: NDArray[Any]) -> Storage:
    """Finds the allocation behind `source`, an array or a tensor whose elements `view` shows."""
    start, end = byte_bounds(view)
    owner, version = source, None
    for base in _bases(source):
        if hasattr(base, "untyped_storage"):
            whole = base.untyped_storage()
            low, high = whole.data_ptr(), whole.data_ptr() + whole.nbytes()
            # Changes made through a NumPy view of a tensor are not counted.
            version = base._version if base is source and not base.is_inference() else None
        elif isinstance(base, np.ndarray):
            whole, (low, high) = base, byte_bounds(base)
        else:
            continue
        if view.size and low <= start and end <= high:
            owner, start, end = whole, low, high
    size = end - start if view.size else 0
    data = _view((source, view), start, not view.flags.writeable, np.dtype(np.uint8), (size,))
    return Storage(data, owner, version)


def in_storage(view: NDArray[Any], storage: Storage) -> NDArray[Any]:
    """Returns the view, marked so that a kernel which is given it may reach all of `storage`."""
    read_only = not view.flags.writeable
    return _view(storage, view.ctypes.data, read_only, view.dtype, view.shape, view.strides)


def marked_storage(array: NDArray[Any]) -> Storage | None:
    """Returns the storage that `in_storage` marked on an array, or on one that it is a view of."""
    owners = (base.owner for base in _bases(array) if isinstance(base, _Memory))
    return next((owner for owner in owners if isinstance(owner, Storage)), None)


def _bases(source: Any) -> Iterator[Any]:
    """Yields an array, and then each object that NumPy says its memory comes from."""
    while source is not None:
        yield source
        source = getattr(source, "base", None)
