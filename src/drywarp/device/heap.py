"""The heap of `malloc` and `free` in device code."""

from __future__ import annotations

HEAP_BYTES = 8 << 20  # the driver's default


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

    def release(self, address: int) -> bool:
        """Returns False if the address is not that of a live chunk."""
        if address not in self._sizes:
            return False
        self._free.setdefault(self._sizes.pop(address), []).append(address)
        return True
