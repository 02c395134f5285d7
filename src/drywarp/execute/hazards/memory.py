"""The defects that faults and the device heap amount to."""

from __future__ import annotations

from collections.abc import Container, Iterator

import numpy as np
from msgspec.structs import replace

from drywarp.defects import Defect, Place
from drywarp.device.device import Device
from drywarp.device.heap import CheckedHeap, Chunk
from drywarp.device.host_functions import BAD_FREE
from drywarp.errors import KernelFault
from drywarp.execute.faults import USE_AFTER_FREE
from drywarp.text import plural, source_location

_KINDS = {USE_AFTER_FREE: "use-after-free", BAD_FREE: "double-free", "Stack": "stack-overflow"}


def defects_of_fault(fault: KernelFault, kernel: str) -> list[Defect]:
    """What was found before the fault, and then the fault itself."""
    text, kind = str(fault), fault.kind if fault.kind == "out-of-bounds" else "fault"
    kind = next((it for start, it in _KINDS.items() if text.startswith(start)), kind)
    place = Place(
        file=fault.file, line=fault.line, kernel=kernel, block=fault.block, thread=fault.thread
    )
    return [*fault.defects, replace(Defect.at(kind, text, place), is_fatal=True)]


def live_chunks(device: Device) -> dict[int, Chunk]:
    """Those that `malloc` in device code has given out under a full check, by address."""
    heap = vars(device).get("heap")
    return heap.chunks if isinstance(heap, CheckedHeap) else {}


def reachable_chunks(device: Device) -> set[int]:
    """The chunks that arrays and variables lead to, and that a later kernel could so free."""
    chunks, memory = live_chunks(device), device.memory
    starts = np.array(sorted(chunks), np.uint64)
    ends = starts + np.array(
        [chunks[it].allocation.data.nbytes for it in sorted(chunks)], np.uint64
    )
    pending = [
        it
        for it in (memory if chunks else ())
        if it.address not in chunks and it not in memory.placeholders and memory.use_of(it).written
    ]
    found: set[int] = set()
    while pending:
        data = pending.pop().data
        words = data[: data.nbytes & ~7].view(np.uint64)
        words = words[(words >= starts[0]) & (words <= ends[-1])]
        nearest = np.searchsorted(starts, words, "right") - 1
        new = {*starts[nearest[words <= ends[nearest]]].tolist()} - found
        found |= new
        pending += [chunks[it].allocation for it in new]
    return found


def heap_leaks(device: Device, handed_on: Container[int] = ()) -> Iterator[Defect]:
    by_line: dict[object, list[Chunk]] = {}
    for address, chunk in live_chunks(device).items():
        if chunk.place and address not in handed_on:
            by_line.setdefault((chunk.place.file, chunk.place.line), []).append(chunk)
    for chunks in by_line.values():
        place, size = chunks[0].place or Place(), sum(it.allocation.data.nbytes for it in chunks)
        text = (
            f"{plural(size, 'byte')} in {plural(len(chunks), 'chunk')} from the malloc at "
            f"{source_location(place.file, place.line) or place.source} are never freed. Call "
            f"free() in device code. One case: thread {place.thread} of block {place.block}."
        )
        yield replace(Defect.at("leak", text, place), count=len(chunks))
