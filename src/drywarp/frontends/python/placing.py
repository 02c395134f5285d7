"""Puts a call's arrays and symbols on a device. Stores reach the user's arrays, with no copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from drywarp.device.device import Device
from drywarp.device.launch import Launch
from drywarp.device.memory import DeviceMemory, Label
from drywarp.device.module import Function, put
from drywarp.frontends.python.tensors import marked_storage
from drywarp.isa.instruction import Program
from drywarp.loader.code_object import Variable

POINTER_BYTES = 8


@dataclass(frozen=True)
class Unspecified:
    """Stands for an array that the user left out: `size` zero bytes that cost no memory."""

    size: int


@dataclass(frozen=True)
class Pointer:
    """An array whose device address goes at `offset` in the parameter bytes."""

    name: str  # for messages: "out", "step.table" or "argument 2"
    offset: int
    array: NDArray[Any] | Unspecified  # C-contiguous, or dense in another order; maybe read-only
    within: bytes = b""  # the address starts these bytes, and the parameter points to them
    entries: tuple[Pointer, ...] = ()  # if `array` is a table's bytes: the pointers that go in it


class Symbol(NamedTuple):
    """A value for the start of a `__device__` or `__constant__` variable."""

    variable: Variable
    array: NDArray[Any]
    data: bytes  # of the array before the launch, which may also get it as an argument


class Placed(NamedTuple):
    function: Function
    launch: Launch


@dataclass(frozen=True)
class Call:
    """A launch whose arguments are checked and packed, but are on no device yet."""

    launch: Launch  # with zeros where the `pointers` go
    pointers: tuple[Pointer, ...]
    symbols: Sequence[Symbol]

    def place(self, device: Device, program: Program) -> Placed:
        """Maps the arrays, loads the kernel and sets its variables."""
        parameters = _with_addresses(device.memory, self.launch.parameters, self.pointers)
        function = device.load(program)
        for variable, _, data in self.symbols:
            function.variable(variable)[: len(data)] = np.frombuffer(data, np.uint8)
        return Placed(function, replace(self.launch, parameters=parameters))

    def copy_symbols_back(self, function: Function) -> None:
        """Puts the `__device__` variables that have changed in the arrays that set them."""
        for variable, array, data in self.symbols:
            now = function.variable(variable)[: array.nbytes]
            if variable.bank is None and array.flags.writeable and now.tobytes() != data:
                array[...] = np.ndarray(array.shape, array.dtype, now)


def _with_addresses(memory: DeviceMemory, parameters: bytes, pointers: Sequence[Pointer]) -> bytes:
    leaves = list(_leaves(pointers))
    addresses = dict(zip(map(id, leaves), _map_arrays(memory, leaves), strict=True))

    def filled(data: bytes, entries: Sequence[Pointer]) -> NDArray[np.uint8]:
        copy = np.frombuffer(data, np.uint8).copy()
        for entry in entries:
            put(copy, entry.offset, address_of(entry), POINTER_BYTES)
        return copy

    def address_of(pointer: Pointer) -> int:
        if pointer.entries:
            table = np.asarray(pointer.array).tobytes()
            return memory.map(pointer.name, filled(table, pointer.entries)).address
        if pointer.within:
            tensor_map = np.frombuffer(pointer.within, np.uint8).copy()
            put(tensor_map, 0, addresses[id(pointer)], POINTER_BYTES)
            return memory.map(f"the tensor map of {pointer.name}", tensor_map).address
        return addresses[id(pointer)]

    return filled(parameters, pointers).tobytes()


def _map_arrays(memory: DeviceMemory, pointers: Sequence[Pointer]) -> list[int]:
    """The address of each pointer's array. Arrays that share host memory share it here too."""
    addresses = [0] * len(pointers)
    zeros: dict[int, int] = {}  # by the identity of an `Unspecified`, which may be given twice
    arrays = []
    for index, pointer in enumerate(pointers):
        if not isinstance(array := pointer.array, Unspecified):
            arrays.append((index, array))
            continue
        if id(array) not in zeros:
            allocation = memory.allocate(pointer.name, array.size)
            memory.placeholders.append(allocation)
            zeros[id(array)] = allocation.address
        addresses[index] = zeros[id(array)]
    for group in _overlapping([array for _, array in arrays]):
        members = [arrays[i] for i in group]
        span = _span([array for _, array in members])
        allocation = memory.map(pointers[members[0][0]].name, span)
        allocation.labels = []
        for index, array in members:
            addresses[index] = allocation.address + _start(array) - span.ctypes.data
            allocation.labels.append(Label(pointers[index].name, addresses[index], array.nbytes))
    return addresses


def _span(arrays: list[NDArray[Any]]) -> NDArray[np.uint8]:
    """The bytes of overlapping arrays as one array, which keeps them alive."""
    lows, highs = zip(*map(_bounds, arrays), strict=True)
    read_only = not any(array.flags.writeable for array in arrays)
    interface: dict[str, object] = {
        "data": (min(lows), read_only),
        "shape": (max(highs) - min(lows),),
    }
    interface |= {"typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, arrays=arrays))


def _start(array: NDArray[Any]) -> int:
    return byte_bounds(array)[0] if array.size else array.ctypes.data


def _leaves(pointers: Sequence[Pointer]) -> Iterator[Pointer]:
    """The pointers to the user's arrays, among them those inside tables."""
    for pointer in pointers:
        yield from _leaves(pointer.entries) if pointer.entries else [pointer]


def _bounds(array: NDArray[Any]) -> tuple[int, int]:
    """The host addresses that a kernel may reach through an array."""
    whole = storage.data if (storage := marked_storage(array)) else array
    return _start(whole), _start(whole) + whole.nbytes


def _overlapping(arrays: list[NDArray[Any]]) -> list[list[int]]:
    """The arrays' indices, grouped by the memory that they share, in the order of first use."""
    groups: list[list[int]] = []
    end = 0
    for i in sorted(range(len(arrays)), key=lambda i: _bounds(arrays[i])):
        low, high = _bounds(arrays[i])
        if groups and low < end:
            groups[-1].append(i)
        else:
            groups.append([i])
        end = max(end, high)
    return sorted(groups, key=min)
