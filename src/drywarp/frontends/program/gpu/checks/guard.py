"""Protects the pinned and managed pages that unfinished work uses, so the host faults there."""

from __future__ import annotations

import mmap
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from drywarp.device.memory import Bytes
from drywarp.frontends.program.gpu.checks.streams import UnfinishedWork, Use

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Context, Thread

_PAGE = mmap.PAGESIZE
_OPEN, _READ_ONLY, _CLOSED = mmap.PROT_READ | mmap.PROT_WRITE, mmap.PROT_READ, 0
# A system call fails on a protected page. So a page that the work uses only in part is protected
# only in an allocation this small, which a program would hardly read a file into meanwhile.
_SMALL_BYTES = 64 << 10
_MOST_RANGES = 256  # that one use protects


class HostGuard:
    def __init__(self, context: Context, work: UnfinishedWork) -> None:
        self._context, self._work = context, work
        self._protections: dict[int, NDArray[np.uint8]] = {}  # by allocation, one for each page
        self._changed: set[int] = set()
        self._host_after = 0
        context.host.guarded_view = self._view

    def note_use(self, address: int) -> None:
        """New work uses the pinned or managed allocation that starts there."""
        self._changed.add(address)

    def update(self, thread: Thread) -> None:
        context = self._context
        if self._host_after != context.host_after:
            self._host_after = context.host_after
            self._changed.update(self._protections)
        while self._changed:
            if block := context.memory.blocks.get(address := self._changed.pop()):
                self._protect(thread, address, self._wanted(address, block.allocation.data.nbytes))
            else:
                self._protections.pop(address, None)

    def unfinished_use(self, allocation: int, address: int, writes: bool) -> Use | None:
        """Finds work that races with the host's access to a byte."""
        for use in self._work.uses_of(allocation, self._context.host_after):
            holds = (use.runs["begin"] <= address) & (address < use.runs["end"])
            if not use.is_strong and (writes or use.writes) and holds.any():
                return use._replace(runs=use.runs[holds])
        return None

    def open_page(self, thread: Thread, allocation: int, address: int) -> None:
        """Lets the host go on. The next work on the allocation protects the page again."""
        if (known := self._protections.get(allocation)) is not None:
            known[(address - allocation) // _PAGE] = _OPEN
        thread.run(thread.services.guard, address - address % _PAGE, _PAGE, _OPEN)

    def _wanted(self, address: int, size: int) -> NDArray[np.uint8]:
        wanted = np.full(-(-size // _PAGE), _OPEN, np.uint8)
        for use in self._work.uses_of(address, self._context.host_after):
            runs = use.runs[: 0 if use.is_strong else _MOST_RANGES]
            for begin, end in zip(
                *((runs[it] - address).tolist() for it in ("begin", "end")), strict=True
            ):
                is_small = size <= _SMALL_BYTES
                first = begin // _PAGE if is_small else -(-begin // _PAGE)
                last = -(-end // _PAGE) if is_small or end == size else end // _PAGE
                wanted[first:last] &= _CLOSED if use.writes else _READ_ONLY
        return wanted

    def _protect(self, thread: Thread, address: int, wanted: NDArray[np.uint8]) -> None:
        known = self._protections.pop(address, np.full_like(wanted, _OPEN))
        if (wanted != _OPEN).any():
            self._protections[address] = wanted
        edges = [0, *(np.flatnonzero(np.diff(wanted)) + 1).tolist(), len(wanted)]
        for first, end in pairwise(edges):
            if (known[first:end] != wanted[first]).any():
                span = address + first * _PAGE, (end - first) * _PAGE
                thread.run(thread.services.guard, *span, int(wanted[first]))

    def _view(self, address: int, size: int) -> Bytes | None:
        block = self._context.memory.block_at(address) if self._protections else None
        is_guarded = block and block.allocation.address in self._protections
        return self._context.memory.view(address, size) if is_guarded else None
