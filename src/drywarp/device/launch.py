"""A launch, checked against its kernel and machine, and the options of a simulation."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

Dim3 = tuple[int, int, int]
Progress = Callable[[str, float], None]  # what is being done, and the share of it that is done


@dataclass(frozen=True)
class Unspecified:
    """Stands for an array that the user left out: `size` zero bytes that cost no memory."""

    size: int


@dataclass(frozen=True)
class Pointer:
    """An array whose device address goes at `offset` in the parameter bytes."""

    name: str  # for messages: "out", "step.table" or "argument 2"
    offset: int
    array: NDArray[Any] | Unspecified  # C-contiguous, or dense in another order; maybe read-only
    within: bytes = b""  # the address starts these bytes, and the parameter points to them
    entries: tuple[Pointer, ...] = ()  # if `array` is a table's bytes: the pointers that go in it


@dataclass(frozen=True)
class Launch:
    grid: Dim3
    block: Dim3
    shared: int  # dynamic bytes a block
    parameters: bytes  # with zeros where `pointers` go
    pointers: tuple[Pointer, ...]
    symbols: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # by `Variable.symbol`
    cluster: Dim3 = (1, 1, 1)

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    @property
    def threads_per_block(self) -> int:
        return math.prod(self.block)


@dataclass(frozen=True)
class Options:
    max_instructions: int | None = None  # warp instructions
    allow_overread: bool = False  # reads just past a buffer give zeros and a warning
    progress: Progress | None = None
    exact: bool = False
    cache: Literal["cold", "warm"] = "cold"
    clock_mhz: float | None = None
    carveout: int | None = None  # bytes of shared memory an SM
    timeline: int = 0  # the instructions of one SM whose times are kept
