"""Memory and events that one process hands to another of the same command."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from drywarp.errors import Unsupported
from drywarp.frontends.program.api.registry import serves
from drywarp.frontends.program.gpu.clock import Event
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.memory import Block, Pool
from drywarp.frontends.program.gpu.virtual_memory import Physical
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import CudaError, Status, require

T = TypeVar("T")
FILE_DESCRIPTOR = 1  # the one kind of shareable handle that the device has
_LAZY_PEER_ACCESS, _CLOSE_ON_EXEC = 1, 1
_TOKEN = struct.Struct("2Q")  # the start of an opaque handle: the process, and the object there


class _Export(NamedTuple):
    pid: int
    thing: object


def _export(thread: Thread, key: object, thing: object) -> None:
    shared = thread.context.shared
    if shared.settings.values == "needed" and not isinstance(thing, Event):
        raise Unsupported(
            f"--values needed cannot follow memory into another process ({thread.call}). "
            "Use --values all."
        )
    shared.exports[key] = _Export(thread.context.host.pid, thing)


def _write_handle(thread: Thread, out: Ref, thing: object) -> None:
    token = _TOKEN.pack(thread.context.host.pid, id(thing))
    out.memory.write(out.address, token.ljust(out.dtype.itemsize, b"\0"))
    _export(thread, token, thing)


def _exported(thread: Thread, key: object, kind: type[T], by_another: bool = False) -> T:
    found = thread.context.shared.exports.get(key)
    if not isinstance(found, _Export) or not isinstance(found.thing, kind):
        raise CudaError(Status.INVALID_VALUE)
    require(not by_another or found.pid != thread.context.host.pid, Status.INVALID_CONTEXT)
    return found.thing


def _token(handle: Any) -> bytes:
    return bytes(handle.tobytes()[: _TOKEN.size])


@serves("cudaIpcGetMemHandle", "cuIpcGetMemHandle")
@serves("cudaMemPoolExportPointer", "cuMemPoolExportPointer")
def export_memory(thread: Thread, out: Ref, address: int) -> None:
    block = thread.context.memory.block_at(address)
    require(block and block.kind == "device" and not block.original)
    assert block
    require(
        bool(block.pool and block.pool.is_shareable) if "Pool" in thread.call else not block.pool
    )
    _write_handle(thread, out, block)
    block.is_exported = True
    thread.context.device.memory.mark_defined(block.allocation, 0, block.allocation.data.nbytes)


@serves("cudaIpcOpenMemHandle", "cuIpcOpenMemHandle")
def open_memory(thread: Thread, out: Ref, handle: Any, flags: int) -> None:
    require(out and flags <= _LAZY_PEER_ACCESS)
    block = _exported(thread, _token(handle), Block, by_another=True)
    out.set(thread.context.memory.open(thread, block))


@serves("cudaMemPoolImportPointer", "cuMemPoolImportPointer")
def import_pointer(thread: Thread, out: Ref, pool: int, data: Ref) -> None:
    block = _exported(thread, _token(data.get()), Block)
    require(out and block.pool is thread.context.lookup(pool, Pool, Status.INVALID_VALUE).original)
    out.set(thread.context.memory.open(thread, block))


@serves("cudaIpcCloseMemHandle", "cuIpcCloseMemHandle")
def close_memory(thread: Thread, address: int) -> None:
    block = thread.context.memory.blocks.get(address)
    require(block and block.original)
    assert block
    block.openings -= 1
    if not block.openings:
        thread.wait_for_device()
        thread.context.memory.free(thread, address, "device")


@serves("cudaIpcGetEventHandle", "cuIpcGetEventHandle")
def export_event(thread: Thread, out: Ref, handle: int) -> None:
    event = thread.context.lookup(handle, Event)
    require(event.is_interprocess, Status.INVALID_HANDLE)
    _write_handle(thread, out, event)


@serves("cudaIpcOpenEventHandle", "cuIpcOpenEventHandle")
def open_event(thread: Thread, out: Ref, handle: Any) -> None:
    out.set(thread.context.new_handle(_exported(thread, _token(handle), Event, by_another=True)))


def _file_key(thread: Thread, descriptor: int) -> object:
    """What a descriptor of the program's refers to, which is the same in any process."""
    try:
        found = Path(f"/proc/{thread.context.host.pid}/fd/{descriptor}").stat()
    except OSError:
        raise CudaError(Status.INVALID_VALUE) from None
    return found.st_dev, found.st_ino


@serves("cuMemExportToShareableHandle")
@serves("cudaMemPoolExportToShareableHandle", "cuMemPoolExportToShareableHandle")
def export_as_file(thread: Thread, out: int, handle: int, kind: int, flags: int) -> None:
    """The file is empty, and only stands for the memory."""
    context = thread.context
    thing: Pool | Physical = (
        context.lookup(handle, Pool, Status.INVALID_VALUE)
        if "Pool" in thread.call
        else context.lookup(handle, Physical, Status.INVALID_VALUE)
    )
    require(kind == FILE_DESCRIPTOR and not flags and thing.is_shareable)
    context.host.check(out, 4)
    create = thread.run(thread.services.find_symbol, 0, thread.lend(b"memfd_create"))
    descriptor = thread.run(create, thread.lend(b"drywarp"), _CLOSE_ON_EXEC) & 0xFFFFFFFF
    _export(thread, _file_key(thread, descriptor), thing)
    context.host.write(out, descriptor.to_bytes(4, "little"))
    if isinstance(thing, Physical):
        thing.is_exported = True


@serves("cuMemImportFromShareableHandle")
@serves("cudaMemPoolImportFromShareableHandle", "cuMemPoolImportFromShareableHandle")
def import_from_file(thread: Thread, out: Ref, descriptor: int, kind: int, flags: int = 0) -> None:
    require(out and kind == FILE_DESCRIPTOR and not flags)
    key, context = _file_key(thread, descriptor), thread.context
    if "Pool" in thread.call:
        out.set(context.handle_of(Pool(original=_exported(thread, key, Pool))))
    else:
        out.set(context.handle_of(_exported(thread, key, Physical).imported()))
