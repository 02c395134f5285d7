"""Allocating and freeing: linear, pitched, pinned, managed and stream-ordered memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from drywarp.frontends.program.api.attributes import PITCH_ALIGNMENT
from drywarp.frontends.program.api.devices import check_device
from drywarp.frontends.program.api.registry import ignored, serves
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.copies import place_copy
from drywarp.frontends.program.gpu.memory import Kind, Registered
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import Status, require

_MEMORY_TYPES: dict[Kind | None, int] = {None: 0, "pinned": 1, "device": 2, "managed": 3}
_LOCATION_DEVICE = 1
_RESERVED_NOW, _USED_HIGH = 5, 8  # the first and last of a pool's attributes that count bytes

ignored("cudaMemAdvise", "cuMemAdvise", "cudaStreamAttachMemAsync", "cuStreamAttachMemAsync")
ignored("cudaMemPoolTrimTo", "cuMemPoolTrimTo", "cudaMemPoolSetAccess", "cuMemPoolSetAccess")
ignored("cudaDeviceSetMemPool", "cuDeviceSetMemPool")


def _allocate(thread: Thread, out: Ref, kind: Kind, size: int, flags: int = 0) -> None:
    require(out and (size or (thread.call.startswith("cuda") and kind != "managed")))
    out.set(0)
    if size:
        out.set(thread.context.memory.allocate(thread, kind, size, flags).allocation.address)


@serves("cudaMalloc", "cuMemAlloc")
def allocate(thread: Thread, out: Ref, size: int) -> None:
    _allocate(thread, out, "device", size)


@serves("cudaMallocAsync", "cuMemAllocAsync")
@serves("cudaMallocFromPoolAsync", "cuMemAllocFromPoolAsync")
def allocate_in_stream(thread: Thread, out: Ref, size: int, *pool_and_stream: int) -> None:
    stream = thread.stream(pool_and_stream[-1])
    if stream.capture and size:
        require(out)
        out.set(stream.capture.allocate(stream, size))
    else:
        _allocate(thread, out, "device", size)


@serves("cudaMallocHost", "cudaHostAlloc", "cuMemAllocHost", "cuMemHostAlloc")
def allocate_pinned(thread: Thread, out: Ref, size: int, flags: int = 0) -> None:
    _allocate(thread, out, "pinned", size, flags)


@serves("cudaMallocManaged", "cuMemAllocManaged")
def allocate_managed(thread: Thread, out: Ref, size: int, flags: int) -> None:
    require(flags in (1, 2))
    _allocate(thread, out, "managed", size, flags)


@serves("cudaMallocPitch", "cuMemAllocPitch")
def allocate_pitched(thread: Thread, out: Ref, pitch: Ref, width: int, rows: int, *_: int) -> None:
    pitch.set(padded := width + -width % PITCH_ALIGNMENT)
    _allocate(thread, out, "device", padded * rows)


@serves("cudaMalloc3D")
def allocate_3d(thread: Thread, out: Ref, extent: Any) -> None:
    width, height, depth = extent.item()
    pitch = width + -width % PITCH_ALIGNMENT
    size = pitch * height * depth
    address = size and thread.context.memory.allocate(thread, "device", size).allocation.address
    out.set((address, pitch, width, height))


@serves("cudaFree", "cuMemFree", "cudaFreeHost", "cuMemFreeHost")
def free(thread: Thread, address: int) -> None:
    if address:
        thread.wait_for_device()
        kinds: tuple[Kind, ...] = ("pinned",) if "Host" in thread.call else ("device", "managed")
        if "Host" in thread.call or not thread.context.graphs.memory.free(thread, address):
            thread.context.memory.free(thread, address, *kinds)


@serves("cudaFreeAsync", "cuMemFreeAsync")
def free_in_stream(thread: Thread, address: int, stream: int) -> None:
    found = thread.stream(stream)
    if address and found.capture:
        found.capture.free(found, address)
    elif address and not thread.context.graphs.memory.free(thread, address):
        thread.context.memory.free(thread, address, "device", "managed")


@serves("cudaMemGetInfo", "cuMemGetInfo")
def get_info(thread: Thread, available: Ref, total: Ref) -> None:
    memory = thread.context.memory
    available.set_if_wanted(memory.capacity - memory.used)
    total.set_if_wanted(memory.capacity)


@serves("cudaHostRegister", "cuMemHostRegister")
def register(thread: Thread, address: int, size: int, flags: int) -> None:
    memory = thread.context.memory
    require(size and thread.context.host.read(address, 1))
    thread.context.host.read(address + size - 1, 1)
    others = memory.registered.values()
    overlaps = any(address - it.size < it.address < address + size for it in others)
    require(not overlaps and not memory.kind_at(address), Status.HOST_MEMORY_ALREADY_REGISTERED)
    memory.registered[address] = Registered(address, size)


@serves("cudaHostUnregister", "cuMemHostUnregister")
def unregister(thread: Thread, address: int) -> None:
    thread.context.memory.unregister(address)


@serves("cudaHostGetDevicePointer", "cuMemHostGetDevicePointer")
def device_pointer(thread: Thread, out: Ref, address: int, flags: int) -> None:
    require(thread.context.memory.kind_at(address) in ("pinned", "managed"))
    out.set(_device_address(thread, address))


def _device_address(thread: Thread, address: int) -> int:
    memory = thread.context.memory
    return memory.mirror_address(address) if memory.registered_at(address) else address


@serves("cudaHostGetFlags", "cuMemHostGetFlags")
def host_flags(thread: Thread, out: Ref, address: int) -> None:
    block = thread.context.memory.block_at(address)
    require(thread.context.memory.kind_at(address) == "pinned")
    out.set(block.flags if block else 0)


@serves("cudaPointerGetAttributes")
def pointer_attributes(thread: Thread, out: Ref, address: int) -> None:
    kind, record = thread.context.memory.kind_at(address), out.blank()
    record["type"], record["device"] = _MEMORY_TYPES[kind], 0 if kind else -2
    record["devicePointer"] = _device_address(thread, address) if kind else 0
    record["hostPointer"] = 0 if kind == "device" else address
    out.set(record)


@serves("cuPointerGetAttribute")
def pointer_attribute(thread: Thread, out: int, which: int, address: int) -> None:
    require(thread.context.memory.kind_at(address))
    context, kind = thread.context, thread.context.memory.kind_at(address)
    allocation = context.device.memory.at(address)
    words = {
        "CONTEXT": 0xC01,
        "DEVICE_POINTER": _device_address(thread, address),
        "HOST_POINTER": 0 if kind == "device" else address,
        "BUFFER_ID": allocation.address if allocation else address,
        "RANGE_START_ADDR": allocation.address if allocation else address,
        "RANGE_SIZE": allocation.data.nbytes if allocation else 0,
    }
    numbers = {"MEMORY_TYPE": min(_MEMORY_TYPES[kind], 2), "IS_MANAGED": kind == "managed"}
    numbers |= {"DEVICE_ORDINAL": 0, "MAPPED": 1}
    name = str(context.declarations.name_of("CUpointer_attribute_enum", which))
    name = name.removeprefix("CU_POINTER_ATTRIBUTE_")
    require(name in words | numbers)
    context.host.write(out, (words | numbers)[name].to_bytes(8 if name in words else 4, "little"))


@serves("cuMemGetAddressRange")
def address_range(thread: Thread, base: Ref, size: Ref, address: int) -> None:
    allocation = thread.context.device.memory.at(address)
    require(allocation, Status.NOT_FOUND)
    assert allocation
    base.set_if_wanted(allocation.address)
    size.set_if_wanted(allocation.data.nbytes)


@serves("cudaMemPrefetchAsync", "cuMemPrefetchAsync")
def prefetch(thread: Thread, address: int, size: int, to: Any, flags: int, handle: int) -> None:
    context, stream = thread.context, thread.stream(handle)
    block = context.memory.block_at(address)
    require(block and block.kind == "managed")
    assert block
    is_to_device = to["type"] == _LOCATION_DEVICE
    check_device(to["id"] if is_to_device else 0)
    if context.shared.selection.is_on and not stream.capture:
        before = block.digest_on_gpu
        block.digest_on_gpu = block.allocation.digest() if is_to_device else None
        if block.digest_on_gpu != before:
            place_copy(
                context, stream, "host-to-device" if is_to_device else "device-to-host", size
            )


@dataclass(eq=False)
class _Pool:
    """All pools draw on the device's memory directly, so only their settings are kept."""

    attributes: dict[int, bytes] = field(default_factory=dict)


@serves("cudaDeviceGetDefaultMemPool", "cuDeviceGetDefaultMemPool")
@serves("cudaDeviceGetMemPool", "cuDeviceGetMemPool")
def default_pool(thread: Thread, out: Ref, ordinal: int) -> None:
    check_device(ordinal)
    context = thread.context
    if "pool" not in context.settings:
        context.settings["pool"] = context.handle_of(_Pool())
    out.set(context.settings["pool"])


@serves("cudaMemPoolCreate", "cuMemPoolCreate")
def create_pool(thread: Thread, out: Ref, properties: Ref) -> None:
    require(properties.get()["location"]["type"] == _LOCATION_DEVICE, Status.NOT_SUPPORTED)
    out.set(thread.context.handle_of(_Pool()))


@serves("cudaMemPoolDestroy", "cuMemPoolDestroy")
def destroy_pool(thread: Thread, handle: int) -> None:
    thread.context.destroy(handle, _Pool, Status.INVALID_VALUE)


def _attribute_bytes(which: int) -> int:
    return 8 if which >= _RESERVED_NOW - 1 else 4


@serves("cudaMemPoolSetAttribute", "cuMemPoolSetAttribute")
def set_pool_attribute(thread: Thread, handle: int, which: int, value: int) -> None:
    pool = thread.context.lookup(handle, _Pool, Status.INVALID_VALUE)
    pool.attributes[which] = thread.context.host.read(value, _attribute_bytes(which))


@serves("cudaMemPoolGetAttribute", "cuMemPoolGetAttribute")
def get_pool_attribute(thread: Thread, handle: int, which: int, out: int) -> None:
    context = thread.context
    pool = context.lookup(handle, _Pool, Status.INVALID_VALUE)
    value = pool.attributes.get(which, bytes(_attribute_bytes(which)))
    if _RESERVED_NOW <= which <= _USED_HIGH:
        value = context.memory.used.to_bytes(8, "little")
    context.host.write(out, value)
