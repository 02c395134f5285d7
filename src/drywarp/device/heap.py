"""The heap of `malloc` and `free` in device code."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drywarp.defects import Place
from drywarp.device.memory import Allocation, DeviceMemory
from drywarp.engine.native import Stop

HEAP_BYTES = 8 << 20  # the driver's default
_ANY_ALIGNMENT = 1 << 32


class Heap:
    """Small chunks come in powers of two. A freed chunk serves the next request of its size."""

    def __init__(self, address: int, size: int) -> None:
        self._next, self._end = address, address + size
        self._sizes: dict[int, int] = {}
        self._free: dict[int, list[int]] = {}

    def allocate(self, request: int, alignment: int = 16) -> int:
        """Returns the address of a chunk, or 0 if the heap is full."""
        rounded = 1 << (request - 1).bit_length() if request < 4096 else -(-request // 16) * 16
        size = max(16, rounded)
        fresh = self._next + -self._next % alignment
        if self._free.get(size) and self._free[size][-1] % alignment == 0:
            address = self._free[size].pop()
        elif fresh + size <= self._end:
            address, self._next = fresh, fresh + size
        else:
            return 0
        self._sizes[address] = size
        return address

    def note_caller(self, address: int, caller: Stop) -> None:
        """Says which thread a chunk went to."""

    def for_trial(self) -> Heap:
        """A copy for a pass whose effects are dropped."""
        return copy.deepcopy(self)

    def release(self, address: int) -> bool:
        """Returns False if the address is not that of a live chunk."""
        if address not in self._sizes:
            return False
        self._free.setdefault(self._sizes.pop(address), []).append(address)
        return True


@dataclass
class Chunk:
    allocation: Allocation
    reserved: int  # its address in the accounts of `Heap`
    caller: Stop | None = None  # until its launch has ended, and `place` is known
    place: Place | None = None


class CheckedHeap(Heap):
    """Makes each chunk an allocation of its own, with exact bounds and undefined bytes."""

    def __init__(self, memory: DeviceMemory, size: int) -> None:
        super().__init__(_ANY_ALIGNMENT, size)
        self._memory, self._size = memory, size
        self.chunks: dict[int, Chunk] = {}  # by address

    def allocate(self, request: int, alignment: int = 16) -> int:
        if not (reserved := super().allocate(request, alignment)):
            return 0
        # A page of its own for each chunk would soon use up the mappings that a process may have.
        made = self._memory.map("a chunk from malloc", np.zeros(request, np.uint8))
        self._memory.follow_writes(made)
        self.chunks[made.address] = Chunk(made, reserved)
        return made.address

    def note_caller(self, address: int, caller: Stop) -> None:
        self.chunks[address].caller = caller

    def for_trial(self) -> Heap:
        return Heap(self._trial_memory.address, self._size)

    @cached_property
    def _trial_memory(self) -> Allocation:
        return self._memory.allocate("the device heap", self._size)

    def release(self, address: int) -> bool:
        if chunk := self.chunks.pop(address, None):
            self._memory.free(chunk.allocation)
        return bool(chunk and super().release(chunk.reserved))
