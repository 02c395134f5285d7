"""The memory that a process allocates: on the device, pinned, managed or registered.

Pinned and managed memory is one file that both processes map, the program at the device address.
"""

from __future__ import annotations

import mmap
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Literal

import numpy as np
import xxhash
from numpy.typing import NDArray

from drywarp.device.coverage import Area
from drywarp.device.device import Device
from drywarp.device.memory import MAX_ALLOCATION_BYTES, Allocation, Bytes
from drywarp.frontends.program.gpu.virtual_memory import VirtualMemory
from drywarp.frontends.program.link.channel import HostMemory
from drywarp.frontends.program.status import CudaError, Status, require
from drywarp.machine.sm_resources import round_up

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Thread

Kind = Literal["device", "pinned", "managed"]
_SHARED_FILE_BYTES = 1 << 40
_GRANULE_BYTES = 512  # in which allocations use up the GPU's memory
_MOST_REUSED = 1024  # sizes whose freed addresses are remembered
_MOST_WRITES = 256  # with which a mirror's changes go back to the program
_MOST_DIGESTS = 256  # that are kept of the parts of one allocation
_SMALL_BYTES = 1 << 20  # digesting so many costs no more than a launch
_versions = count()


def digest_of(data: Bytes) -> int:
    """It is long enough that equal digests are taken for equal data."""
    return xxhash.xxh3_128_intdigest(data.data)


@dataclass(eq=False)
class Pool:
    """All pools draw on the device's memory directly, and keep nothing that was freed."""

    attributes: dict[int, int] = field(default_factory=dict)  # that the program has set
    used: int = 0
    most_used: int = 0
    is_shareable: bool = False
    original: Pool | None = None  # in the process that it was imported from

    def add(self, block: Block) -> None:
        block.pool = self
        self.used += block.allocation.data.nbytes
        self.most_used = max(self.most_used, self.used)


@dataclass(eq=False)
class Block:
    """An allocation that the program made."""

    allocation: Allocation
    kind: Kind
    flags: int = 0
    file_offset: int = 0  # of pinned and managed memory
    page_places: NDArray[np.uint8] | None = None  # of managed memory; see `migration`
    pool: Pool | None = None
    is_exported: bool = False  # another process may write to it
    original: Block | None = None  # in the process that it was opened from
    openings: int = 0
    version: int = field(default_factory=_versions.__next__)  # each write changes it
    digests: dict[tuple[int, int], int] = field(default_factory=dict)  # since then, by range


@dataclass(eq=False)
class Registered:
    """The program's own memory, pinned. Kernels see a mirror, which follows it at each launch."""

    address: int
    size: int
    flags: int = 0
    mirror: Allocation | None = None
    mirrored: Bytes | None = None  # what the mirror held when it last followed the program


class ProcessMemory:
    def __init__(self, device: Device, host: HostMemory) -> None:
        self._memory, self._host = device.memory, host
        self.capacity, self.used = device.machine.dram.bytes, 0
        self.managed_bytes = 0  # which may exceed the capacity
        self.blocks: dict[int, Block] = {}  # by address
        self.registered: dict[int, Registered] = {}
        self._made = self._file_end = 0
        # As on a GPU, a loop that frees and allocates gets the same addresses again.
        self._freed: dict[tuple[Kind, int], list[Block]] = defaultdict(list)

    @cached_property
    def virtual(self) -> VirtualMemory:
        return VirtualMemory(self._memory, self)

    def allocate(self, thread: Thread, kind: Kind, size: int, flags: int = 0) -> Block:
        room = self.capacity - self.used if kind == "device" else MAX_ALLOCATION_BYTES
        require(size <= min(room, MAX_ALLOCATION_BYTES), Status.OUT_OF_MEMORY)
        self._made += 1
        name = f"allocation {self._made} ({thread.call})"
        freed = self._freed.get((kind, size))
        before = freed.pop() if freed else None
        address = before.allocation.address if before and not self._memory.is_checked else None
        if kind == "device":
            block = Block(self._memory.allocate(name, size, address), kind, flags)
            self.used += round_up(size, _GRANULE_BYTES)
        else:
            offset = before.file_offset if before else self._file_range(size)
            allocation = self._memory.map(name, self._file[offset : offset + size], address)
            pages = round_up(size, mmap.PAGESIZE)
            if not thread.run(thread.services.map_shared, allocation.address, pages, offset):
                self._memory.free(allocation)
                require(False, Status.OUT_OF_MEMORY)
            block = Block(allocation, kind, flags, offset)
            self.managed_bytes += size * (kind == "managed")
        self.blocks[block.allocation.address] = block
        return block

    def free(self, thread: Thread, address: int, *kinds: Kind) -> None:
        require(address in self.blocks and self.blocks[address].kind in kinds)
        block = self.blocks.pop(address)
        size = block.allocation.data.nbytes
        if block.pool:
            block.pool.used -= size
        thread.context.values.forget(Area.whole(address, size))
        self._memory.free(block.allocation)
        block.allocation.data = np.empty(0, np.uint8)
        if block.original:
            return
        if block.kind == "device":
            self.used -= round_up(size, _GRANULE_BYTES)
        else:
            pages = round_up(size, mmap.PAGESIZE)
            self.managed_bytes -= size * (block.kind == "managed")
            thread.run(thread.services.munmap, address, pages)
            self._mapped_file.madvise(mmap.MADV_REMOVE, block.file_offset, pages)
        if len(self._freed) > _MOST_REUSED:
            self._freed.clear()
        self._freed[block.kind, size].append(block)

    def open(self, thread: Thread, original: Block) -> int:
        """Returns this process's address of another's allocation."""
        require(original.allocation.data.nbytes)  # or it has been freed
        if not (
            block := next((it for it in self.blocks.values() if it.original is original), None)
        ):
            self._made += 1
            name = f"allocation {self._made} ({thread.call})"
            allocation = self._memory.map(name, original.allocation.data)
            block = Block(allocation, "device", is_exported=True, original=original)
            self.blocks[allocation.address] = block
        block.openings += 1
        return block.allocation.address

    def block_at(self, address: int) -> Block | None:
        allocation = self._memory.at(address)
        return self.blocks.get(allocation.address) if allocation else None

    def registered_at(self, address: int) -> Registered | None:
        holding = (it for it in self.registered.values() if 0 <= address - it.address < it.size)
        return next(holding, None)

    def kind_at(self, address: int) -> Kind | None:
        """None for the program's ordinary, pageable memory."""
        if allocation := self._memory.at(address):
            if block := self.blocks.get(allocation.address):
                return block.kind
            return "pinned" if self._is_host_side(allocation) else "device"
        return "pinned" if self.registered_at(address) else None

    def view(self, address: int, size: int, writes: bool = True) -> Bytes | None:
        """The bytes there, which must lie in one allocation. None if only the program has them."""
        if not (allocation := self._memory.at(address)):
            return None
        offset = address - allocation.address
        require(offset + size <= allocation.data.nbytes)
        if writes:
            self.note_write(allocation.address)
            self._memory.mark_defined(allocation, offset, size)
        return allocation.data[offset : offset + size]

    def is_shared(self, address: int) -> bool:
        """Whether the host or another process reaches the memory there without a CUDA call."""
        block = self.block_at(address)
        return self.kind_at(address) != "device" or bool(block and block.is_exported)

    def _private_block(self, address: int) -> Block | None:
        """The block that starts there, if only kernels and `view` can change it."""
        block = self.blocks.get(address)
        return block if block and block.kind == "device" and not block.is_exported else None

    def note_write(self, address: int, digest: int | None = None) -> None:
        """Notes that the allocation that starts there has changed, and its digest if known."""
        if block := self.blocks.get(address):
            whole = address, address + block.allocation.data.nbytes
            block.version, block.digests = (
                next(_versions),
                {} if digest is None else {whole: digest},
            )

    def version(self, address: int) -> int | None:
        """A number that changes with the allocation that starts there, if that is cheap to know."""
        if block := self._private_block(address):
            return block.version
        it = self._memory.at(address)
        return (
            self.digest(it)
            if it and it.address == address and it.data.nbytes <= _SMALL_BYTES
            else None
        )

    def has_digest(self, it: Allocation) -> bool:
        block = self._private_block(it.address)
        return bool(block and (it.address, it.address + it.data.nbytes) in block.digests)

    def digest(self, it: Allocation, begin: int = 0, end: int = 0) -> int:
        """Of a range of an allocation, or of all of it."""
        begin, end = begin or it.address, end or it.address + it.data.nbytes
        block = self._private_block(it.address)
        known = block.digests if block else {}
        if (begin, end) not in known:
            if len(known) >= _MOST_DIGESTS:
                known.clear()
            known[begin, end] = digest_of(it.data[begin - it.address : end - it.address])
        return known[begin, end]

    def zero(self, address: int, data: Bytes) -> None:
        """Clears a `view`. Whole pages of device memory are given back, and so cost nothing."""
        block = self.block_at(address)
        pages = block.allocation.data.base if block else None
        first, end = -address % mmap.PAGESIZE, data.nbytes - (address + data.nbytes) % mmap.PAGESIZE
        if block and block.kind == "device" and isinstance(pages, mmap.mmap) and first < end:
            offset = address - block.allocation.address
            pages.madvise(mmap.MADV_DONTNEED, offset + first, end - first)
            data[:first] = data[end:] = 0
        else:
            data[:] = 0

    def mirror_address(self, address: int) -> int:
        """The device's address of registered memory."""
        found = self.registered_at(address)
        require(found)
        assert found
        found.mirror = found.mirror or self._memory.allocate("registered host memory", found.size)
        return found.mirror.address + address - found.address

    def unregister(self, address: int) -> None:
        require(address in self.registered, Status.HOST_MEMORY_NOT_REGISTERED)
        if mirror := self.registered.pop(address).mirror:
            self._memory.free(mirror)

    def refresh_mirrors(self) -> None:
        for it in self.registered.values():
            if it.mirror:
                with suppress(CudaError):  # the program has freed it without unregistering it
                    self._host.read_into(it.mirror.data, it.address)
                it.mirrored = it.mirror.data.copy()

    def flush_mirrors(self) -> None:
        """Writes back only what the GPU changed, since other threads may write to the rest."""
        for it in self.registered.values():
            if it.mirror and it.mirrored is not None:
                with suppress(CudaError):
                    self._write_changes(it.address, it.mirror.data, it.mirror.data != it.mirrored)
                it.mirrored = None

    def _write_changes(self, address: int, data: Bytes, changed: NDArray[np.bool_]) -> None:
        edges = np.diff(changed, prepend=False, append=False)
        if np.count_nonzero(edges) <= 2 * _MOST_WRITES:
            for first, end in np.flatnonzero(edges).reshape(-1, 2).tolist():
                self._host.write(address + first, data[first:end])
            return
        first, end = int(changed.argmax()), len(changed) - int(changed[::-1].argmax())
        now = np.empty(end - first, np.uint8)
        self._host.read_into(now, address + first)
        np.copyto(now, data[first:end], where=changed[first:end])
        self._host.write(address + first, now)

    def _is_host_side(self, allocation: Allocation) -> bool:
        """Whether kernels reach it over the host link."""
        if block := self.blocks.get(allocation.address):
            return block.kind == "pinned"
        return any(it.mirror is allocation for it in self.registered.values())

    def _file_range(self, size: int) -> int:
        offset = self._file_end
        require(offset + size <= _SHARED_FILE_BYTES, Status.OUT_OF_MEMORY)
        self._file_end += round_up(size, mmap.PAGESIZE)
        return offset

    @cached_property
    def _mapped_file(self) -> mmap.mmap:
        os.ftruncate(self._host.shared_file, _SHARED_FILE_BYTES)
        return mmap.mmap(self._host.shared_file, _SHARED_FILE_BYTES)

    @property
    def _file(self) -> Bytes:
        return np.frombuffer(self._mapped_file, np.uint8)
