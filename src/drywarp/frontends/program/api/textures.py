"""Making, querying and destroying texture and surface objects."""

from __future__ import annotations

from typing import Any

import numpy as np

from drywarp.errors import Unsupported
from drywarp.frontends.program.api.arrays import driver_format, runtime_format
from drywarp.frontends.program.api.attributes import (
    PITCH_ALIGNMENT,
    TEXTURE_LIMITS,
    TEXTURE_PITCH_ALIGNMENT,
)
from drywarp.frontends.program.api.devices import check_device
from drywarp.frontends.program.api.registry import serves
from drywarp.frontends.program.gpu.arrays import (
    Array,
    ArrayFlags,
    ChannelKind,
    Format,
    MipmappedArray,
    Shape,
)
from drywarp.frontends.program.gpu.context import Thread
from drywarp.frontends.program.gpu.textures import BORDER, CLAMP, Resource, Sampler, TextureObject
from drywarp.frontends.program.link.channel import Ref
from drywarp.frontends.program.status import Status, require

_ARRAY, _MIPMAPPED, _LINEAR, _PITCHED = range(4)  # cudaResourceType and CUresourcetype
_POINT_OR_LINEAR = (0, 1)
_READ_AS_INTEGER, _NORMALIZED_COORDINATES, _SRGB, _SEAMLESS = 0x01, 0x02, 0x10, 0x40  # CU_TRSF_
_MOST_LINEAR_TEXELS = TEXTURE_LIMITS["Texture1DLinear"]["Width"]


def _is_runtime(thread: Thread) -> bool:
    return thread.call.startswith("cuda")


def _resource(thread: Thread, given: Any) -> Resource:
    """From a `cudaResourceDesc` or a `CUDA_RESOURCE_DESC`."""
    kind, union = int(given["resType"]), given["res"]
    require(_ARRAY <= kind <= _PITCHED)
    if kind == _ARRAY:
        arrays = [thread.context.lookup(union["array"].item()[0], Array)]
    elif kind == _MIPMAPPED:
        arrays = thread.context.lookup(union["mipmap"].item()[0], MipmappedArray).levels
    else:
        return _memory(thread, union["linear" if kind == _LINEAR else "pitch2D"], kind == _LINEAR)
    levels = tuple((it.address, it.pitch) for it in arrays)
    return Resource(arrays[0].format, arrays[0].shape, levels, is_mipmapped=kind == _MIPMAPPED)


def _memory(thread: Thread, given: Any, is_linear: bool) -> Resource:
    if _is_runtime(thread):
        texel = runtime_format(thread, given["desc"])
    else:
        texel = driver_format(thread, given["format"], given["numChannels"])
    address = int(given["devPtr"])
    require(thread.context.device.memory.at(address) and not address % PITCH_ALIGNMENT)
    if is_linear:
        shape, pitch = Shape(int(given["sizeInBytes"]) // texel.bytes), 0
        require(0 < shape.width <= _MOST_LINEAR_TEXELS)
    else:
        shape, pitch = Shape(int(given["width"]), int(given["height"])), int(given["pitchInBytes"])
        limits = TEXTURE_LIMITS["Texture2DLinear"]
        require(0 < shape.width <= limits["Width"] and 0 < shape.height <= limits["Height"])
        require(shape.width * texel.bytes <= pitch <= limits["Pitch"])
        require(not pitch % TEXTURE_PITCH_ALIGNMENT)
    return Resource(texel, shape, ((address, pitch),), is_linear)


def _sampler(thread: Thread, given: Any, resource: Resource) -> Sampler:
    """From a `cudaTextureDesc` or a `CUDA_TEXTURE_DESC`."""
    texel, is_runtime = resource.format, _is_runtime(thread)
    flags = _runtime_flags(given, texel) if is_runtime else int(given["flags"])
    is_integer = texel.kind != ChannelKind.FLOAT
    promotes = is_integer and texel.channel_bytes < 4 and not flags & _READ_AS_INTEGER
    if flags & _SRGB:
        raise Unsupported("drywarp does not model sRGB textures. Convert colours in the kernel.")
    if resource.is_linear:
        return Sampler(normalizes_reads=promotes)

    modes, filters = given["addressMode"].tolist(), given["filterMode"]
    filters_levels = given["mipmapFilterMode"] if resource.is_mipmapped else 0
    require(all(0 <= mode <= BORDER for mode in modes))
    require(filters in _POINT_OR_LINEAR and filters_levels in _POINT_OR_LINEAR)
    if is_integer and not promotes and (filters or filters_levels):
        require(False, Status.INVALID_FILTER_SETTING if is_runtime else Status.INVALID_VALUE)
    if resource.is_mipmapped and given["maxAnisotropy"] > 1:
        raise Unsupported("drywarp does not model anisotropic filtering. Set maxAnisotropy to 1.")
    is_cubemap = ArrayFlags.CUBEMAP in resource.shape.flags
    normalizes = bool(flags & _NORMALIZED_COORDINATES)
    require(normalizes or not resource.is_mipmapped)
    if flags & _SEAMLESS:
        require(is_cubemap)
        if filters:
            raise Unsupported(
                "drywarp does not model seamless filtering of cubemaps. Turn seamlessCubemap off."
            )
        modes = [CLAMP] * 3
    return Sampler(
        # Wrapping and mirroring are defined only for normalised coordinates.
        address_modes=tuple(mode if normalizes or mode == BORDER else CLAMP for mode in modes),
        border=tuple(given["borderColor"].view(np.uint32).tolist()),
        normalizes_coordinates=normalizes,
        normalizes_reads=promotes,
        filters=bool(filters),
        filters_levels=bool(filters_levels),
        level_bias=given["mipmapLevelBias"],
        min_level=given["minMipmapLevelClamp"],
        max_level=given["maxMipmapLevelClamp"],
    )


def _runtime_flags(given: Any, texel: Format) -> int:
    """The driver's flags, for the fields that the runtime has in their place."""
    require(given["readMode"] in (0, 1))
    can_normalize = texel.kind == ChannelKind.FLOAT or texel.channel_bytes < 4
    require(can_normalize or not given["readMode"], Status.INVALID_NORM_SETTING)
    flags = {
        _READ_AS_INTEGER: not given["readMode"],
        _NORMALIZED_COORDINATES: given["normalizedCoords"],
        _SRGB: given["sRGB"],
        _SEAMLESS: given["seamlessCubemap"],
    }
    return sum(flag for flag, is_set in flags.items() if is_set)


@serves("cudaCreateTextureObject", "cuTexObjectCreate")
def create_texture(thread: Thread, out: Ref, memory: Ref, sampling: Ref, view: Ref) -> None:
    require(out)
    if view:
        raise Unsupported("drywarp does not model resource views of textures. Pass a null view.")
    given = {it.dtype: it.get() for it in (memory, sampling)}
    resource = _resource(thread, given[memory.dtype])
    sampler = _sampler(thread, given[sampling.dtype], resource)
    out.set(thread.context.textures.add(TextureObject(False, given), resource, sampler))


@serves("cudaCreateSurfaceObject", "cuSurfObjectCreate")
def create_surface(thread: Thread, out: Ref, memory: Ref) -> None:
    given = memory.get()
    require(out and given["resType"] == _ARRAY)
    made = TextureObject(True, {memory.dtype: given})
    out.set(thread.context.textures.add(made, _resource(thread, given), Sampler()))


@serves("cudaDestroyTextureObject", "cuTexObjectDestroy")
@serves("cudaDestroySurfaceObject", "cuSurfObjectDestroy")
def destroy(thread: Thread, handle: int) -> None:
    if handle:
        thread.context.textures.remove(handle, "Surf" in thread.call)


@serves("cudaGetTextureObjectResourceDesc", "cuTexObjectGetResourceDesc")
@serves("cudaGetTextureObjectTextureDesc", "cuTexObjectGetTextureDesc")
@serves("cudaGetSurfaceObjectResourceDesc", "cuSurfObjectGetResourceDesc")
def get_description(thread: Thread, out: Ref, handle: int) -> None:
    given = thread.context.textures.find(handle, "Surf" in thread.call).given
    if out.dtype not in given:
        raise Unsupported(
            f"drywarp does not support {thread.call} on an object that the other of the runtime "
            "and driver APIs made. Query it with the API that made it."
        )
    out.memory.write(out.address, given[out.dtype].tobytes())


@serves("cudaDeviceGetTexture1DLinearMaxWidth")
def most_linear_texels(thread: Thread, out: Ref, channels: Ref, device: int) -> None:
    check_device(device)
    runtime_format(thread, channels.get())
    out.set(_MOST_LINEAR_TEXELS)


@serves("cuDeviceGetTexture1DLinearMaxWidth")
def driver_most_linear_texels(
    thread: Thread, out: Ref, code: int, channels: int, device: int
) -> None:
    check_device(device)
    driver_format(thread, code, channels)
    out.set(_MOST_LINEAR_TEXELS)
