"""Device memory: the launch's arrays and the kernel's variables, each at its address."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from drywarp.device.launch import Pointer, Unspecified
from drywarp.engine.native import native
from drywarp.errors import Error
from drywarp.frontends.python.tensors import marked_storage
from drywarp.text import size as size_text


@dataclass(frozen=True)
class Buffer:
    """A named stretch of device memory. Those of views of one array overlap."""

    name: str
    address: int
    size: int
    unspecified: bool = False

    @property
    def title(self) -> str:
        """Names from the source are quoted; descriptions such as "the parameters" are not."""
        return self.name if " " in self.name else f"`{self.name}`"


class DeviceMemory:
    """With `in_place`, stores reach the user's arrays. Otherwise they can be rolled back."""

    def __init__(self, in_place: bool) -> None:
        self.native = native.Memory()
        self.buffers: list[Buffer] = []
        self._in_place = in_place
        self._read_only: list[Buffer] = []
        self._arrays: list[NDArray[Any]] = []  # the engine only has their addresses

    def add_zeros(self, name: str, size: int, unspecified: bool = False) -> int:
        _check_size(name, size)
        # The engine can tell that a buffer was written to only if that was not done in place.
        address: int = self.native.add_zeros(size, self._in_place and not unspecified)
        self.buffers.append(Buffer(name, address, size, unspecified))
        return address

    def add_private(self, name: str, data: NDArray[np.uint8]) -> int:
        """Memory whose first contents are `data`, which may still be filled in afterwards."""
        return self._add_overlapping([(name, data)], in_place=False)[0]

    def add_variable(self, name: str, data: NDArray[np.uint8]) -> int:
        """Like `add_private`, but stores reach `data` if they reach the user's arrays."""
        return self._add_overlapping([(name, data)], self._in_place)[0]

    def add_pointers(self, pointers: Sequence[Pointer]) -> dict[int, int]:
        """The device address of each pointer, by its offset among the parameters."""
        leaves = list(_leaves(pointers))
        placed = dict(zip(map(id, leaves), self._add_arrays(leaves), strict=True))

        def address_of(pointer: Pointer) -> int:
            if pointer.entries:
                table = np.array(pointer.array, np.uint8)
                for entry in pointer.entries:
                    address = np.array([address_of(entry)], "<u8")
                    table[entry.offset : entry.offset + address.nbytes] = address.view(np.uint8)
                return self.add_private(pointer.name, table)
            if pointer.within:
                data = placed[id(pointer)].to_bytes(8, "little") + pointer.within[8:]
                name = f"the tensor map of {pointer.name}"
                return self.add_private(name, np.frombuffer(data, np.uint8))
            return placed[id(pointer)]

        return {pointer.offset: address_of(pointer) for pointer in pointers}

    def _add_arrays(self, pointers: Sequence[Pointer]) -> list[int]:
        """The address of each pointer's array. Arrays that share host memory share it here too."""
        addresses = [0] * len(pointers)
        zeros: dict[int, int] = {}  # by the identity of an `Unspecified`, which may be given twice
        arrays = []
        for index, pointer in enumerate(pointers):
            if not isinstance(array := pointer.array, Unspecified):
                arrays.append((index, array))
                continue
            if id(array) not in zeros:
                zeros[id(array)] = self.add_zeros(pointer.name, array.size, True)
            addresses[index] = zeros[id(array)]
        for group in _overlapping([array for _, array in arrays]):
            members = [arrays[i] for i in group]
            writable = any(array.flags.writeable for _, array in members)
            named = [(pointers[index].name, array) for index, array in members]
            placed = self._add_overlapping(named, self._in_place and writable)
            if self._in_place and not writable:
                self._read_only.append(self.buffers[-1])
            for (index, _), address in zip(members, placed, strict=True):
                addresses[index] = address
        return addresses

    def _add_overlapping(self, arrays: list[tuple[str, NDArray[Any]]], in_place: bool) -> list[int]:
        bounds = [_bounds(array) for _, array in arrays]
        start, end = min(low for low, _ in bounds), max(high for _, high in bounds)
        _check_size(arrays[0][0], end - start)
        base: int = self.native.add(start, end - start, in_place)
        addresses = [base + _start(array) - start for _, array in arrays]
        for (name, array), address in zip(arrays, addresses, strict=True):
            self._arrays.append(array)
            self.buffers.append(Buffer(name, address, array.nbytes))
        return addresses

    def nearest(self, address: int) -> Buffer | None:
        """The buffer that a stray access was most likely meant for."""

        def distance(buffer: Buffer) -> int:
            return max(buffer.address - address, address - buffer.address - buffer.size, 0)

        nearest = min(self.buffers, key=distance, default=None)
        return nearest if nearest and distance(nearest) < 1 << 35 else None

    def readable_bytes(self) -> int:
        """The size of the buffers that the kernel has read from."""
        return sum(b.size for b in self.buffers if self.native.uses(b.address)[0])

    def writable_bytes(self) -> int:
        """The size of the buffers that the kernel has written to."""
        return sum(b.size for b in self.buffers if self.native.uses(b.address)[3])

    def dropped_writes(self) -> list[str]:
        """The read-only arrays that the kernel wrote to."""
        return [b.name for b in self._read_only if self.native.uses(b.address)[2]]

    def written_zeros(self) -> list[str]:
        """The arrays that were left out although the kernel wrote to them."""
        return [b.name for b in self.buffers if b.unspecified and self.native.uses(b.address)[2]]

    def steering_zeros(self) -> list[str]:
        """The arrays that were left out although their values reached an address or a branch."""
        return [b.name for b in self.buffers if b.unspecified and self.native.uses(b.address)[1]]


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


def _check_size(name: str, size: int) -> None:
    if size > native.MAX_BUFFER_BYTES:
        limit = size_text(native.MAX_BUFFER_BYTES)
        raise Error(f"`{name}` takes {size_text(size)}; the limit for one array is {limit}.")
