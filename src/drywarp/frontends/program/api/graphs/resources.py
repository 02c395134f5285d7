"""What graphs own: their memory, and user objects."""

from __future__ import annotations

from drywarp.frontends.program.api.devices import check_device
from drywarp.frontends.program.api.graphs.handles import graph_of, serves_both
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.graphs.graph import Counted, forget
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import Status, require

_CURRENT = 0, 2  # of cudaGraphMemAttributeType
_HIGH_WATERMARKS = {1: "used", 3: "reserved"}
_NO_DESTRUCTOR_SYNC = _MOVE = 1  # flags
_MOST_REFERENCES = 2**31 - 1  # in one call


@serves_both("DeviceGetGraphMemAttribute")
def get_memory_attribute(thread: Thread, ordinal: int, which: int, out: int) -> None:
    check_device(ordinal)
    require(which in _CURRENT or which in _HIGH_WATERMARKS)
    memory = thread.context.graphs.memory
    size = (
        memory.footprint if which in _CURRENT else memory.high_watermarks[_HIGH_WATERMARKS[which]]
    )
    thread.context.host.write(out, size.to_bytes(8, "little"))


@serves_both("DeviceSetGraphMemAttribute")
def reset_watermark(thread: Thread, ordinal: int, which: int, value: int) -> None:
    check_device(ordinal)
    require(which in _HIGH_WATERMARKS and not any(thread.context.host.read(value, 8)))
    memory = thread.context.graphs.memory
    memory.high_watermarks[_HIGH_WATERMARKS[which]] = memory.footprint


@serves_both("DeviceGraphMemTrim")
def trim(thread: Thread, ordinal: int) -> None:
    check_device(ordinal)
    thread.context.graphs.memory.trim()


class _UserObject(Counted):
    def __init__(self, pointer: int, destructor: int, count: int) -> None:
        self._pointer, self._destructor = pointer, destructor
        self.references = self.held_by_program = count

    def dispose(self, thread: Thread) -> None:
        forget(thread, self)
        thread.run(self._destructor, self._pointer)


def _user_object(thread: Thread, handle: int, count: int) -> _UserObject:
    require(0 < count <= _MOST_REFERENCES)
    return thread.context.lookup(handle, _UserObject, Status.INVALID_VALUE)


@serves_both("UserObjectCreate")
def create(thread: Thread, out: Ref, pointer: int, destructor: int, count: int, flags: int) -> None:
    require(out and destructor and 0 < count <= _MOST_REFERENCES and flags == _NO_DESTRUCTOR_SYNC)
    out.set(thread.context.handle_of(_UserObject(pointer, destructor, count)))


@serves_both("UserObjectRetain")
def retain(thread: Thread, handle: int, count: int) -> None:
    found = _user_object(thread, handle, count)
    found.references += count
    found.held_by_program += count


@serves_both("UserObjectRelease")
def release(thread: Thread, handle: int, count: int) -> None:
    found = _user_object(thread, handle, count)
    require(count <= found.held_by_program)
    found.held_by_program -= count
    found.release(thread, count)


@serves_both("GraphRetainUserObject")
def retain_in_graph(thread: Thread, graph: int, handle: int, count: int, flags: int) -> None:
    found = _user_object(thread, handle, count)
    require(not flags or (flags == _MOVE and count <= found.held_by_program))
    graph_of(thread, graph).references.retain(found, count)
    if flags:
        release(thread, handle, count)


@serves_both("GraphReleaseUserObject")
def release_in_graph(thread: Thread, graph: int, handle: int, count: int) -> None:
    graph_of(thread, graph).references.release(thread, _user_object(thread, handle, count), count)
