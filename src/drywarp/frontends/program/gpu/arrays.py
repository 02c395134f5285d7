"""CUDA arrays. Each is a pitched allocation, in which layers and faces lie like slices."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import NamedTuple

from drywarp.frontends.program.gpu.copies import Extent, Pitched
from drywarp.frontends.program.status import require

FACES = 6  # of a cubemap
_ROW_ALIGNMENT = 32  # a sector


class ChannelKind(IntEnum):
    """The first members of `cudaChannelFormatKind`."""

    SIGNED = 0
    UNSIGNED = 1
    FLOAT = 2


class ArrayFlags(IntFlag):
    """The runtime and the driver give these the same bits."""

    LAYERED = 1
    SURFACE = 2
    CUBEMAP = 4
    GATHER = 8


class Format(NamedTuple):
    kind: ChannelKind
    channel_bytes: int
    channels: int

    @property
    def bytes(self) -> int:
        return self.channel_bytes * self.channels


class Shape(NamedTuple):
    """An extent as CUDA gives it: in texels, with 0 for an axis that is absent."""

    width: int
    height: int = 0
    depth: int = 0  # or the number of layers and faces
    flags: ArrayFlags = ArrayFlags(0)

    @property
    def has_layers(self) -> bool:
        return bool(self.flags & (ArrayFlags.LAYERED | ArrayFlags.CUBEMAP))

    @property
    def axes(self) -> tuple[int, ...]:
        """The sizes along which a texture is filtered."""
        sizes = self.width, self.height, 0 if self.has_layers else self.depth
        return tuple(size for size in sizes if size)

    def at_level(self, level: int) -> Shape:
        width, height, depth = (size and max(size >> level, 1) for size in self[:3])
        return Shape(width, height, self.depth if self.has_layers else depth, self.flags)


@dataclass(eq=False)
class Array:
    format: Format
    shape: Shape
    address: int = 0
    is_level: bool = False  # of a mipmapped array, which alone can free it

    @property
    def extent(self) -> Extent:
        width, height, depth, _ = self.shape
        return Extent(width * self.format.bytes, height or 1, depth or 1)

    @property
    def pitch(self) -> int:
        return self.extent.width + -self.extent.width % _ROW_ALIGNMENT

    @property
    def bytes(self) -> int:
        return self.extent._replace(width=self.pitch).bytes

    def side(self, position: tuple[int, ...], extent: Extent) -> Pitched:
        """A box that lies inside it, as one side of a copy. The position's x is in bytes."""
        require(all(a + b <= c for a, b, c in zip(position, extent, self.extent, strict=True)))
        x, y, z = position
        slice_pitch = self.pitch * self.extent.height
        return Pitched(self.address + x + y * self.pitch + z * slice_pitch, self.pitch, slice_pitch)


@dataclass(eq=False)
class MipmappedArray:
    levels: list[Array]
