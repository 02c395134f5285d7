"""Texture and surface objects. A handle is an index into a table of descriptors on the device."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from drywarp.device.memory import Allocation, DeviceMemory
from drywarp.engine import native
from drywarp.frontends.program.gpu.arrays import ArrayFlags, Format, Shape
from drywarp.frontends.program.status import Status, require

WRAP, CLAMP, MIRROR, BORDER = range(4)  # cudaTextureAddressMode
_FIRST_ENTRIES, _MOST_ENTRIES = 16, 1 << 20


class Resource(NamedTuple):
    """The memory behind an object."""

    format: Format
    shape: Shape
    levels: tuple[tuple[int, int], ...]  # each as its address and pitch
    is_linear: bool = False
    is_mipmapped: bool = False


class Sampler(NamedTuple):
    """How a texture is read. The defaults are those of a surface, which is not sampled."""

    address_modes: tuple[int, ...] = (CLAMP,) * 3
    border: tuple[int, ...] = (0,) * 4  # the bits of each channel
    normalizes_coordinates: bool = False
    normalizes_reads: bool = False
    filters: bool = False
    filters_levels: bool = False
    level_bias: float = 0.0
    min_level: float = 0.0
    max_level: float = 0.0


@dataclass(frozen=True)
class TextureObject:
    is_surface: bool
    given: dict[np.dtype[Any], Any]  # the structs that it was made from, by their types


class TextureTable:
    def __init__(self, memory: DeviceMemory) -> None:
        self._memory = memory
        self._allocation: Allocation | None = None
        self._descriptors = np.zeros(0, native.TEXTURE_DESCRIPTOR)
        self._objects: dict[int, TextureObject] = {}
        self._free: list[int] = []  # a heap, so that a loop gets the same handles again

    def add(self, made: TextureObject, resource: Resource, sampler: Sampler) -> int:
        if not self._free:
            self._grow()
        handle = heapq.heappop(self._free)
        self._objects[handle] = made
        self._descriptors[handle] = _descriptor(resource, sampler, made.is_surface)
        return handle

    def find(self, handle: int, is_surface: bool) -> TextureObject:
        require(handle in self._objects and self._objects[handle].is_surface == is_surface)
        return self._objects[handle]

    def remove(self, handle: int, is_surface: bool) -> None:
        self.find(handle, is_surface)
        del self._objects[handle]
        self._descriptors[handle] = np.zeros((), native.TEXTURE_DESCRIPTOR)
        heapq.heappush(self._free, handle)

    def _grow(self) -> None:
        """The table stays small, since a launch is timed again when its digest changes."""
        old = self._descriptors
        require(len(old) < _MOST_ENTRIES, Status.OUT_OF_MEMORY)
        self._descriptors = np.zeros(2 * len(old) or _FIRST_ENTRIES, old.dtype)
        self._descriptors[: len(old)] = old
        self._free = list(range(len(old) or 1, len(self._descriptors)))  # 0 is no object
        if self._allocation:
            self._memory.free(self._allocation)
        data = self._descriptors.view(np.uint8)
        self._allocation = self._memory.map("the texture objects", data, native.TEXTURE_TABLE)


def _descriptor(resource: Resource, sampler: Sampler, is_surface: bool) -> Any:
    descriptor = np.zeros(1, native.TEXTURE_DESCRIPTOR)[0]
    shape, levels = resource.shape, len(resource.levels)
    is_cubemap = ArrayFlags.CUBEMAP in shape.flags
    fields = {
        **resource.format._asdict(),
        **sampler._asdict(),
        "normalizes_coordinates": sampler.normalizes_coordinates or is_cubemap,
        "extent": (*shape.axes, 1, 1)[:3],
        "layers": shape.depth if shape.has_layers else 1,
        "levels": levels,
        "dimensions": 0 if resource.is_linear else len(shape.axes),
        "is_layered": ArrayFlags.LAYERED in shape.flags,
        "is_cubemap": is_cubemap,
        "is_surface": is_surface,
    }
    for name, value in fields.items():
        descriptor[name] = value
    descriptor["addresses"][:levels], descriptor["pitches"][:levels] = zip(
        *resource.levels, strict=True
    )
    return descriptor
