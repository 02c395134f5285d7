"""Channel formats, and making and freeing CUDA arrays and mipmapped arrays."""

from __future__ import annotations

from typing import Any

from drywarp.errors import Unsupported
from drywarp.frontends.program.api.attributes import TEXTURE_LIMITS
from drywarp.frontends.program.api.registry import serves
from drywarp.frontends.program.gpu.arrays import (
    FACES,
    Array,
    ArrayFlags,
    ChannelKind,
    Format,
    MipmappedArray,
    Shape,
)
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import CudaError, Status, require

_DRIVER_FORMATS = {  # CUarray_format, to a channel's kind and bytes
    0x01: (ChannelKind.UNSIGNED, 1),
    0x02: (ChannelKind.UNSIGNED, 2),
    0x03: (ChannelKind.UNSIGNED, 4),
    0x08: (ChannelKind.SIGNED, 1),
    0x09: (ChannelKind.SIGNED, 2),
    0x0A: (ChannelKind.SIGNED, 4),
    0x10: (ChannelKind.FLOAT, 2),
    0x20: (ChannelKind.FLOAT, 4),
}
_DRIVER_CODES = {channel: code for code, channel in _DRIVER_FORMATS.items()}
_CHANNEL_COUNTS = (1, 2, 4)
_KIND_NONE = 3  # cudaChannelFormatKindNone
_UNMODELLED_FLAGS = {
    0x10: "depth textures",
    0x20: "colour attachments",
    0x40: "sparse arrays",
    0x80: "arrays with deferred mapping",
    0x100: "arrays for video",
}


def _no_plain_format(thread: Thread, enum: str, value: int, status: Status) -> Exception:
    if name := thread.context.declarations.name_of(enum, value):
        return Unsupported(
            f"drywarp does not model the format {name}. Use channels of integers or floats."
        )
    return CudaError(status)


def runtime_format(thread: Thread, given: Any) -> Format:
    """From a `cudaChannelFormatDesc`."""
    *bits, kind = given.item()
    invalid = Status.INVALID_CHANNEL_DESCRIPTOR
    require(kind != _KIND_NONE, invalid)
    if kind not in list(ChannelKind):
        raise _no_plain_format(thread, "cudaChannelFormatKind", kind, invalid)
    found = Format(ChannelKind(kind), bits[0] // 8, sum(map(bool, bits)))
    require(found[:2] in _DRIVER_CODES and found.channels in _CHANNEL_COUNTS, invalid)
    require(_channel_descriptor(found) == given.item(), invalid)
    return found


def driver_format(thread: Thread, code: int, channels: int) -> Format:
    if code not in _DRIVER_FORMATS:
        raise _no_plain_format(thread, "CUarray_format_enum", code, Status.INVALID_VALUE)
    require(channels in _CHANNEL_COUNTS)
    return Format(*_DRIVER_FORMATS[code], int(channels))


def _channel_descriptor(of: Format) -> tuple[int, ...]:
    return *(8 * of.channel_bytes * (channel < of.channels) for channel in range(4)), of.kind


@serves("cudaCreateChannelDesc", survives_faults=True)
def create_channel_descriptor(thread: Thread, out: Ref, *fields: int) -> int:
    out.set(fields)
    return out.address


def _checked_shape(width: int, height: int, depth: int, bits: int, is_mipmapped: bool) -> Shape:
    for bit, feature in _UNMODELLED_FLAGS.items():
        if bits & bit:
            raise Unsupported(f"drywarp does not model {feature}. Use a plain CUDA array.")
    require(bits < 2 * max(ArrayFlags))
    shape = Shape(width, height, depth, flags := ArrayFlags(bits))
    require(width and (depth if shape.has_layers else height or not depth))
    kind, layers = f"{len(shape.axes)}D", depth
    if ArrayFlags.CUBEMAP in flags:
        kind, layers = "Cubemap", depth // FACES
        require(width == height and not depth % FACES)
        require(ArrayFlags.LAYERED in flags or layers == 1)
    if ArrayFlags.LAYERED in flags:
        kind += "Layered"
    names = [f"Texture{kind}"]
    names += [f"Surface{kind}"] * (ArrayFlags.SURFACE in flags)
    names += [f"Texture{kind}Mipmapped"] * is_mipmapped
    if ArrayFlags.GATHER in flags:
        require(kind == "2D")
        names.append("Texture2DGather")
    sizes = {"Width": width, "Height": height, "Depth": depth, "Layers": layers}
    limits = (it for name in names for it in TEXTURE_LIMITS.get(name, {}).items())
    require(all(sizes[axis] <= most for axis, most in limits))
    return shape


def _create(
    thread: Thread, out: Ref, texel: Format, extent: tuple[int, ...], flags: int, *levels: int
) -> None:
    """With a number of `levels`, it makes a mipmapped array."""
    context, (width, height, depth) = thread.context, extent
    shape = _checked_shape(width, height, depth, flags, bool(levels))
    count = min(max(*levels, 1), max(shape.axes).bit_length()) if levels else 1
    arrays = [Array(texel, shape.at_level(n), is_level=bool(levels)) for n in range(count)]
    out.set(0)
    room = context.memory.capacity - context.memory.used
    require(sum(it.bytes for it in arrays) <= room, Status.OUT_OF_MEMORY)
    for array in arrays:
        array.address = context.memory.allocate(thread, "device", array.bytes).allocation.address
    out.set(context.handle_of(MipmappedArray(arrays) if levels else arrays[0]))


@serves("cudaMallocArray")
def create(thread: Thread, out: Ref, channels: Ref, width: int, height: int, flags: int) -> None:
    _create(thread, out, runtime_format(thread, channels.get()), (width, height, 0), flags)


@serves("cudaMalloc3DArray", "cudaMallocMipmappedArray")
def create_3d(thread: Thread, out: Ref, channels: Ref, extent: Any, *levels_and_flags: int) -> None:
    *levels, flags = levels_and_flags
    _create(thread, out, runtime_format(thread, channels.get()), extent.item(), flags, *levels)


@serves("cuArrayCreate", "cuArray3DCreate", "cuMipmappedArrayCreate")
def driver_create(thread: Thread, out: Ref, description: Ref, *levels: int) -> None:
    given = dict(zip(description.dtype.names or (), description.get().item(), strict=True))
    texel = driver_format(thread, given["Format"], given["NumChannels"])
    extent = given["Width"], given["Height"], given.get("Depth", 0)
    _create(thread, out, texel, extent, given.get("Flags", 0), *levels)


def _free(thread: Thread, arrays: list[Array]) -> None:
    context = thread.context
    for array in arrays:
        context.destroy(context.handle_of(array), Array)
        context.memory.free(thread, array.address, "device")


@serves("cudaFreeArray", "cuArrayDestroy")
def free(thread: Thread, handle: int) -> None:
    if handle or thread.call != "cudaFreeArray":
        thread.wait_for_device()
        array = thread.context.lookup(handle, Array)
        require(not array.is_level)
        _free(thread, [array])


@serves("cudaFreeMipmappedArray", "cuMipmappedArrayDestroy")
def free_mipmapped(thread: Thread, handle: int) -> None:
    if handle or thread.call != "cudaFreeMipmappedArray":
        thread.wait_for_device()
        _free(thread, thread.context.destroy(handle, MipmappedArray).levels)


@serves("cudaGetMipmappedArrayLevel", "cuMipmappedArrayGetLevel")
def get_level(thread: Thread, out: Ref, handle: int, level: int) -> None:
    levels = thread.context.lookup(handle, MipmappedArray).levels
    require(level < len(levels))
    out.set(thread.context.handle_of(levels[level]))


@serves("cudaGetChannelDesc")
def get_channel_descriptor(thread: Thread, out: Ref, handle: int) -> None:
    out.set(_channel_descriptor(thread.context.lookup(handle, Array).format))


@serves("cudaArrayGetInfo")
def get_info(thread: Thread, channels: Ref, extent: Ref, flags: Ref, handle: int) -> None:
    array = thread.context.lookup(handle, Array)
    channels.set_if_wanted(_channel_descriptor(array.format))
    extent.set_if_wanted(array.shape[:3])
    flags.set_if_wanted(array.shape.flags)


@serves("cuArrayGetDescriptor", "cuArray3DGetDescriptor")
def get_descriptor(thread: Thread, out: Ref, handle: int) -> None:
    array = thread.context.lookup(handle, Array)
    fields = dict(zip(("Width", "Height", "Depth", "Flags"), array.shape, strict=True))
    fields |= {"Format": _DRIVER_CODES[array.format[:2]], "NumChannels": array.format.channels}
    require("Depth" in (names := out.dtype.names or ()) or not array.shape.depth)
    out.set(tuple(fields[name] for name in names))
