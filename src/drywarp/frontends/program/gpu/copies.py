"""Copies and fills of up to three dimensions, and how long they take."""

from __future__ import annotations

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from drywarp.device.coverage import Area
from drywarp.device.memory import Bytes
from drywarp.frontends.program.gpu.clock import Stream
from drywarp.frontends.program.gpu.memory import ProcessMemory
from drywarp.frontends.program.gpu.operations import Operation
from drywarp.frontends.program.status import Status, require
from drywarp.machine.schema import Machine
from drywarp.report.program import CopyKind, ProgramCopy

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Context, Thread

_KINDS: dict[tuple[bool, bool], CopyKind] = {  # by whether each side is on the device
    (False, False): "host-to-host",
    (False, True): "host-to-device",
    (True, False): "device-to-host",
    (True, True): "device-to-device",
}
_LARGE_FILL_BYTES = 1 << 20
_ENGINES = {"host-to-device": "to-device", "migration": "to-device", "device-to-host": "to-host"}


class Extent(NamedTuple):
    width: int  # bytes
    height: int = 1
    depth: int = 1

    @property
    def bytes(self) -> int:
        return math.prod(self)


class Pitched(NamedTuple):
    """One side of a copy. The pitches are in bytes."""

    address: int
    pitch: int = 0
    slice_pitch: int = 0

    def span(self, extent: Extent) -> int:
        """From its first byte to its last."""
        require(extent.height == 1 or self.pitch >= extent.width, Status.INVALID_PITCH_VALUE)
        rows = (extent.height - 1) * self.pitch + extent.width
        require(extent.depth == 1 or self.slice_pitch >= rows)
        return (extent.depth - 1) * self.slice_pitch + rows

    def area(self, context: Context, extent: Extent) -> Area | None:
        """None if only the program has this memory. Otherwise it must lie in one allocation."""
        if context.memory.view(self.address, self.span(extent), writes=False) is None:
            return None
        return Area(self.address, self.address + self.span(extent), extent.bytes)

    def shaped(self, data: Bytes, extent: Extent) -> Bytes:
        strides = self.slice_pitch * (extent.depth > 1), self.pitch * (extent.height > 1), 1
        return as_strided(data, extent[::-1], strides)


@dataclass(frozen=True)
class Copy(Operation):
    """Its direction follows from its addresses, as with `cudaMemcpyDefault`."""

    to: Pitched
    source: Pitched
    extent: Extent

    def run(self, thread: Thread, stream: Stream) -> None:
        context, extent = thread.context, self.extent
        if not extent.bytes:
            return
        with context.checks.copying(thread, stream, self) if context.checks else nullcontext():
            source, to = (it.area(context, extent) for it in (self.source, self.to))
            context.memory.refresh_mirrors()
            context.values.copy(source, to, lambda: self._move(context))
        context.memory.flush_mirrors()
        kinds = [context.memory.kind_at(side.address) for side in (self.source, self.to)]
        from_device, to_device = (kind in ("device", "managed") for kind in kinds)
        is_pageable = None in kinds
        if to_device and to:
            _note_write(context, to)
        place_copy(context, stream, _KINDS[from_device, to_device], extent.bytes, is_pageable)
        if is_pageable:  # the driver stages it, and the call lasts until that is done
            thread.wait(stream.ready, stream.after)

    def _move(self, context: Context) -> None:
        to, source, extent, host = self.to, self.source, self.extent, context.host
        target = context.memory.view(to.address, to.span(extent))
        data = context.memory.view(source.address, source.span(extent), writes=False)
        is_dense = to.span(extent) == source.span(extent) == extent.bytes
        for side, view in ((to, target), (source, data)):
            if view is None and extent.bytes > 1:
                host.check(side.address, side.span(extent))
        if data is None:
            data = (
                target if target is not None and is_dense else np.empty(source.span(extent), "u1")
            )
            host.read_into(data, source.address)
        if target is not None:
            if target is not data:
                to.shaped(target, extent)[...] = source.shaped(data, extent)
        elif is_dense:
            host.write(to.address, data)
        else:
            for z, y in np.ndindex(extent.depth, extent.height):
                row = source.shaped(data, extent)[z, y]
                host.write(to.address + z * to.slice_pitch + y * to.pitch, row)


@dataclass(frozen=True)
class Fill(Operation):
    to: Pitched
    pattern: bytes  # of one element
    extent: Extent

    def run(self, thread: Thread, stream: Stream) -> None:
        context, extent = thread.context, self.extent
        if not extent.bytes:
            return
        memory, address = context.memory, self.to.address
        require(not (address | self.to.pitch * (extent.height > 1)) % len(self.pattern))
        if memory.registered_at(address):
            address = memory.mirror_address(address)
        if context.checks:
            context.checks.fill(thread, stream, self.to, extent)
        data = memory.view(address, self.to.span(extent))
        require(data is not None)
        assert data is not None
        memory.refresh_mirrors()
        area = Area(address, address + data.nbytes, extent.bytes)
        context.values.fill(area, lambda: self._write(memory, address, data))
        memory.flush_mirrors()
        _note_write(context, area)
        place_copy(context, stream, "memset", extent.bytes)

    def _write(self, memory: ProcessMemory, address: int, data: Bytes) -> None:
        element = np.frombuffer(self.pattern, f"u{len(self.pattern)}")
        if data.nbytes == self.extent.bytes >= _LARGE_FILL_BYTES and not element[0]:
            memory.zero(address, data)
        else:
            self.to.shaped(data, self.extent).view(element.dtype)[...] = element[0]


def place_copy(
    context: Context, stream: Stream, kind: CopyKind, size: int, is_pageable: bool = False
) -> None:
    """Puts a copy on the clock and in the report, unless the profiler is stopped."""
    if context.shared.selection.is_stopped:
        return
    seconds = copy_seconds(context.machine, kind, size, is_pageable)
    start = context.ready(stream)
    if kind != "host-to-host":
        start = context.clock.place(start, seconds, _ENGINES.get(kind, "sms"))
    stream.ready = start + seconds
    context.recorder.add_copy(
        ProgramCopy(
            kind=kind,
            bytes=size,
            stream=stream.number,
            start=start,
            seconds=seconds,
            pageable=is_pageable,
        )
    )


def copy_seconds(machine: Machine, kind: CopyKind, size: int, is_pageable: bool) -> float:
    host, dram = machine.host, machine.dram
    if kind == "memset":
        rate = dram.write_bytes_per_second
    elif kind == "device-to-device":
        rate = 1 / (1 / dram.read_bytes_per_second + 1 / dram.write_bytes_per_second)
    elif is_pageable or kind in ("host-to-host", "migration"):
        rate = min(host.pageable_bytes_per_second, host.copy_bytes_per_second)
    else:
        rate = host.copy_bytes_per_second
    return host.copy_ns * 1e-9 + size / rate


def _note_write(context: Context, area: Area) -> None:
    if context.shared.selection.is_on:
        context.timer.note_write(area)
