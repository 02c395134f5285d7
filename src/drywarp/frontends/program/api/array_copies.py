"""Copies to and from CUDA arrays, other than those that take a struct of parameters."""

from __future__ import annotations

from drywarp.frontends.program.api.copies import (
    DEFAULT,
    DEVICE_TO_DEVICE,
    DEVICE_TO_HOST,
    HOST_TO_DEVICE,
    submit_copy,
)
from drywarp.frontends.program.api.registry import serves
from drywarp.frontends.program.gpu.arrays import Array
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.copies import Copy, Extent, Pitched
from drywarp.frontends.program.status import Status, require


def _box(thread: Thread, handle: int, x: int, y: int, extent: Extent) -> Pitched:
    return thread.context.lookup(handle, Array).side((x, y, 0), extent)


def _check_direction(kind: int, *allowed: int) -> None:
    require(kind in (*allowed, DEVICE_TO_DEVICE, DEFAULT), Status.INVALID_MEMCPY_DIRECTION)


@serves("cudaMemcpy2DToArray", "cudaMemcpy2DToArrayAsync")
def copy_2d_to(
    thread: Thread,
    to: int,
    x: int,
    y: int,
    source: int,
    pitch: int,
    width: int,
    height: int,
    kind: int,
    stream: int | None = None,
) -> None:
    _check_direction(kind, HOST_TO_DEVICE)
    extent = Extent(width, height)
    copy = Copy(_box(thread, to, x, y, extent), Pitched(source, pitch), extent)
    submit_copy(thread, copy, kind, stream)


@serves("cudaMemcpy2DFromArray", "cudaMemcpy2DFromArrayAsync")
def copy_2d_from(
    thread: Thread,
    to: int,
    pitch: int,
    source: int,
    x: int,
    y: int,
    width: int,
    height: int,
    kind: int,
    stream: int | None = None,
) -> None:
    _check_direction(kind, DEVICE_TO_HOST)
    extent = Extent(width, height)
    copy = Copy(Pitched(to, pitch), _box(thread, source, x, y, extent), extent)
    submit_copy(thread, copy, kind, stream)


@serves("cudaMemcpy2DArrayToArray")
def copy_2d_between(
    thread: Thread,
    to: int,
    to_x: int,
    to_y: int,
    source: int,
    x: int,
    y: int,
    width: int,
    height: int,
    kind: int,
) -> None:
    _check_direction(kind)
    extent = Extent(width, height)
    sides = _box(thread, to, to_x, to_y, extent), _box(thread, source, x, y, extent)
    submit_copy(thread, Copy(*sides, extent), kind, None)


class _Run:
    """Bytes that follow one another in memory, or in an array's rows taken end to end."""

    def __init__(self, address: int, first: int = 0, row_bytes: int = 0, pitch: int = 0) -> None:
        self._address, self._first, self.row_bytes, self._pitch = address, first, row_bytes, pitch

    @classmethod
    def in_array(cls, thread: Thread, handle: int, x: int, y: int, size: int) -> _Run:
        array = thread.context.lookup(handle, Array)
        width, height, _ = array.extent
        require(x <= width and y * width + x + size <= width * height)
        if array.pitch == width:
            return cls(array.address, y * width + x)
        return cls(array.address, y * width + x, width, array.pitch)

    def rest_of_row(self, done: int) -> int:
        return self.row_bytes - (self._first + done) % self.row_bytes

    def side(self, done: int, width: int) -> Pitched:
        if not self.row_bytes:
            return Pitched(self._address + self._first + done, width)
        y, x = divmod(self._first + done, self.row_bytes)
        return Pitched(self._address + y * self._pitch + x, self._pitch)


def _copy_run(
    thread: Thread, to: _Run, source: _Run, size: int, kind: int, stream: int | None = None
) -> None:
    """Copies whole rows at once where the two sides' rows line up, and otherwise their parts."""
    padded, done = [it for it in (to, source) if it.row_bytes], 0
    while left := size - done:
        width = min([left, *(it.rest_of_row(done) for it in padded)])
        is_whole = all(it.row_bytes == width for it in padded)
        extent = Extent(width, left // width if is_whole else 1)
        submit_copy(
            thread, Copy(to.side(done, width), source.side(done, width), extent), kind, stream
        )
        done += extent.bytes


@serves("cudaMemcpyToArray", "cudaMemcpyToArrayAsync")
def copy_to(
    thread: Thread, to: int, x: int, y: int, source: int, size: int, kind: int, *stream: int
) -> None:
    _check_direction(kind, HOST_TO_DEVICE)
    _copy_run(thread, _Run.in_array(thread, to, x, y, size), _Run(source), size, kind, *stream)


@serves("cudaMemcpyFromArray", "cudaMemcpyFromArrayAsync")
def copy_from(
    thread: Thread, to: int, source: int, x: int, y: int, size: int, kind: int, *stream: int
) -> None:
    _check_direction(kind, DEVICE_TO_HOST)
    _copy_run(thread, _Run(to), _Run.in_array(thread, source, x, y, size), size, kind, *stream)


@serves("cudaMemcpyArrayToArray")
def copy_between(
    thread: Thread, to: int, to_x: int, to_y: int, source: int, x: int, y: int, size: int, kind: int
) -> None:
    _check_direction(kind)
    target = _Run.in_array(thread, to, to_x, to_y, size)
    _copy_run(thread, target, _Run.in_array(thread, source, x, y, size), size, kind)


@serves("cuMemcpyHtoA", "cuMemcpyHtoAAsync", "cuMemcpyDtoA")
def driver_copy_to(thread: Thread, to: int, x: int, source: int, size: int, *stream: int) -> None:
    kind = DEVICE_TO_DEVICE if thread.call == "cuMemcpyDtoA" else HOST_TO_DEVICE
    copy_to(thread, to, x, 0, source, size, kind, *stream)


@serves("cuMemcpyAtoH", "cuMemcpyAtoHAsync", "cuMemcpyAtoD")
def driver_copy_from(thread: Thread, to: int, source: int, x: int, size: int, *stream: int) -> None:
    kind = DEVICE_TO_DEVICE if thread.call == "cuMemcpyAtoD" else DEVICE_TO_HOST
    copy_from(thread, to, source, x, 0, size, kind, *stream)


@serves("cuMemcpyAtoA")
def driver_copy_between(thread: Thread, to: int, to_x: int, source: int, x: int, size: int) -> None:
    copy_between(thread, to, to_x, 0, source, x, 0, size, DEVICE_TO_DEVICE)
