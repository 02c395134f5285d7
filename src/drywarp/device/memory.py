"""Device memory: allocations at stable addresses, each with exact bounds."""

from __future__ import annotations

import mmap
from bisect import bisect, insort
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.device.coverage import Coverage
from drywarp.engine import native
from drywarp.errors import Error
from drywarp.text import size as size_text

Bytes = NDArray[np.uint8]

# Allocations take the engine's regions in turn. So they lie far apart, a stray access lands in
# none, and a freed address is not soon used again. Where they share a region, a gap lies between.
_LEAD_BYTES = native.REGION_BYTES // 8  # left empty at each end of a region
_GAP_BYTES = 4 << 20
_LAST_REGION = (
    319  # Linux puts programs and their mappings higher, so the two never share an address
)
RESERVED_REGIONS = range(_LAST_REGION + 1, 340)  # for ranges that a program reserves itself
MAX_ALLOCATION_BYTES = native.REGION_BYTES - 2 * _LEAD_BYTES
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names it from 3.13 on
_MOST_FREED = 1 << 16  # allocations whose names are remembered
_address = attrgetter("address")


class Label(NamedTuple):
    """The name of a range of addresses, for messages. Those of views of one array overlap."""

    name: str
    address: int
    size: int

    @property
    def title(self) -> str:
        """Names from the source are quoted; descriptions such as "the parameters" are not."""
        return self.name if " " in self.name else f"`{self.name}`"


@dataclass(eq=False)
class Allocation:
    address: int
    data: Bytes  # the host memory behind it
    labels: list[Label]
    defined: Bytes | None = None  # in a full check, 1 for each byte that has been written
    is_drivers: bool = False  # the driver orders its uses, so they never race


class DeviceMemory:
    def __init__(self, is_checked: bool = False) -> None:
        """With `is_checked`, it picks no freed address again until it has used all others."""
        self.native, self.is_checked = native.Memory(), is_checked
        self._ends: dict[int, int] = {}  # of the last allocation that each region has had
        self._freed: deque[Label] = deque(maxlen=_MOST_FREED)
        self._regions: dict[int, list[Allocation]] = defaultdict(list)  # each by address
        self._last_region = 0
        self.placeholders: list[Allocation] = []  # zeros, for arrays that the user left out
        self.read_only: list[Allocation] = []
        self.coverage: Coverage | None = None  # while a program's launch is studied

    def allocate(self, name: str, size: int, address: int | None = None) -> Allocation:
        """Allocates zeros, which take no host memory until they are written."""
        _check_size(name, size)
        return self.map(name, zero_pages(size), address)

    def map(self, name: str, data: Bytes, address: int | None = None) -> Allocation:
        """Gives host memory a device address. If it is read-only, kernels' writes are dropped.

        An `address` must be one that an allocation no smaller has had. It is taken if it is free.
        """
        _check_size(name, data.nbytes)
        if not data.flags.c_contiguous:
            raise Error(f"`{name}` is not contiguous, and a kernel gets only its address.")
        if address is None or not self._is_free(address, data.nbytes):
            address = self._next_address(name, data.nbytes)
        return self.place(name, data, address)

    def place(self, name: str, data: Bytes, address: int) -> Allocation:
        """Maps host memory at exactly this address, which must lie apart from all allocations."""
        self.native.map(address, data.ctypes.data, data.nbytes, not data.flags.writeable)
        allocation = Allocation(address, data, [Label(name, address, data.nbytes)])
        if not data.flags.writeable:
            self.read_only.append(allocation)
        insort(self._regions[address // native.REGION_BYTES], allocation, key=_address)
        return allocation

    def follow_writes(self, allocation: Allocation, are_written: bool = False) -> None:
        """In a full check, follows which of its bytes have been written: so far none, or all."""
        if self.is_checked:
            size = allocation.data.nbytes
            allocation.defined = zero_pages(size) if size >> 20 else np.zeros(size, np.uint8)
            if are_written:
                allocation.defined[:] = 1
            self.native.track_defined(allocation.address, allocation.defined.ctypes.data)

    def mark_defined(self, allocation: Allocation, offset: int, size: int) -> None:
        if allocation.defined is not None and size == allocation.data.nbytes:
            self.native.track_defined(allocation.address, 0)
            allocation.defined = None
        elif allocation.defined is not None:
            allocation.defined[offset : offset + size] = 1

    def freed_at(self, address: int) -> Label | None:
        """The allocation that held this address, if no other has taken its place."""
        found = (it for it in reversed(self._freed) if 0 <= address - it.address < it.size)
        freed = next(found, None)
        return freed if freed and not self.at(address) and not self.at(freed.address) else None

    def at(self, address: int) -> Allocation | None:
        """The allocation that holds this address."""
        region = self._regions.get(address // native.REGION_BYTES, [])
        before = bisect(region, address, key=_address)
        found = region[before - 1] if before else None
        return found if found and address < found.address + found.data.nbytes else None

    def free(self, allocation: Allocation) -> None:
        region = self._regions[allocation.address // native.REGION_BYTES]
        if allocation not in region:
            raise Error(f"{allocation.labels[0].title} was already freed.")
        self.native.unmap(allocation.address)
        self._freed += allocation.labels
        allocation.defined = None
        for listed in (region, self.placeholders, self.read_only):
            if allocation in listed:
                listed.remove(allocation)

    def __iter__(self) -> Iterator[Allocation]:
        return (allocation for region in self._regions.values() for allocation in region)

    def use_of(self, allocation: Allocation) -> native.BufferUse:
        """What the current launch has done with it so far."""
        return self.native.use_of(allocation.address)

    def bytes_read_from(self) -> int:
        """The size of the arrays of which the current launch has read anything."""
        if self.coverage:
            return self.coverage.spanned_bytes(native.Use.READS)
        return sum(label.size for it in self if self.use_of(it).read for label in it.labels)

    def bytes_written_to(self) -> int:
        if self.coverage:
            return self.coverage.spanned_bytes(native.Use.WRITES)
        return sum(label.size for it in self if self.use_of(it).written for label in it.labels)

    def nearest(self, address: int) -> Label | None:
        """The array that a stray access was most likely meant for."""

        def distance(label: Label) -> int:
            return max(label.address - address, address - label.address - label.size, 0)

        nearest = min((label for it in self for label in it.labels), key=distance, default=None)
        return nearest if nearest and distance(nearest) < _LEAD_BYTES else None

    def _is_free(self, address: int, size: int) -> bool:
        return not any(
            it.address - size - _GAP_BYTES < address < it.address + it.data.nbytes + _GAP_BYTES
            for it in self._regions[address // native.REGION_BYTES]
        )

    def _next_address(self, name: str, size: int) -> int:
        for _ in range(_LAST_REGION):
            number = self._last_region = self._last_region % _LAST_REGION + 1
            address = number * native.REGION_BYTES + _LEAD_BYTES
            region = self._regions[number]
            end = region[-1].address + region[-1].data.nbytes if region else 0
            if end := max(end, self._ends.pop(number, 0)):
                address = end + _GAP_BYTES + -end % _GAP_BYTES
            if address + size + _LEAD_BYTES <= (number + 1) * native.REGION_BYTES:
                if self.is_checked:
                    self._ends[number] = address + size
                return address
        raise Error(f"The device has no addresses left for `{name}`. Pass fewer large arrays.")


def zero_pages(size: int) -> Bytes:
    """Linux refuses `numpy.zeros` more memory than it has, though no page would be used."""
    try:
        pages = mmap.mmap(-1, size or 1, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    except OSError:
        raise MemoryError from None
    return np.ndarray(size, np.uint8, pages)


def _check_size(name: str, size: int) -> None:
    if size > MAX_ALLOCATION_BYTES:
        limit = size_text(MAX_ALLOCATION_BYTES)
        raise Error(f"`{name}` takes {size_text(size)}; the limit for one array is {limit}.")
