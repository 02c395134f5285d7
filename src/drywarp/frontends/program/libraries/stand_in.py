"""A launch that stands in for a closed library's kernel."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from drywarp.device.coverage import Footprint
from drywarp.errors import KernelFault
from drywarp.frontends.program.gpu.clock import Stream
from drywarp.frontends.program.gpu.launches import note_fault, place_launch
from drywarp.frontends.program.gpu.memory import ProcessMemory
from drywarp.frontends.program.gpu.migration import migrate_for_launch
from drywarp.frontends.program.gpu.operations import Operation
from drywarp.frontends.program.libraries.tensors import OutOfBounds, Tensor
from drywarp.report.program import ProgramLaunch
from drywarp.timing.matmul import MatmulTime, time_matmul

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Context, Shared, Thread

# In a warp instruction's time, the host's BLAS does so many multiply-adds, or converts these bytes.
_MULTIPLY_ADDS, _BYTES = 400, 8
_CACHED_STEPS = 4


class Shape(NamedTuple):
    """The GEMM whose time a stand-in takes: an m x k input by an n x k weight."""

    m: int
    n: int
    k: int
    batch: int
    dtype: str
    output_dtype: str
    reads_output: bool = False
    input_bytes: int | None = None


@lru_cache(maxsize=1)
def _timer(shared: Shared) -> Callable[[Shape, float], MatmulTime]:
    machine, clock_mhz = shared.settings.machine, shared.settings.options.clock_mhz

    @lru_cache(maxsize=4096)
    def time(shape: Shape, cached_share: float) -> MatmulTime:
        return time_matmul(
            machine, **shape._asdict(), cached_share=cached_share, clock_mhz=clock_mhz
        )

    return time


@dataclass(frozen=True)
class StandIn(Operation):
    """Equal ones compute the same from the same memory."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def operands(self) -> tuple[list[Tensor], list[Tensor]]:
        """What it reads, and what it writes."""

    @abstractmethod
    def compute(self, memory: ProcessMemory) -> None: ...

    def resolved(self, context: Context) -> StandIn:
        """Itself, with any addresses that lie in device memory read from there."""
        return self

    def run(self, thread: Thread, stream: Stream) -> None:
        context = thread.context
        context.memory.refresh_mirrors()
        try:
            work = self.resolved(context)
            reads, writes = work.operands()
            for it in (*reads, *writes):
                it.check(context.memory)
        except OutOfBounds as outside:
            text = f"An operand of {outside} does not lie in one allocation of the device."
            note_fault(thread, self.name, KernelFault(text, "out-of-bounds"))
            return
        footprint = self._footprint(reads, writes)
        if context.checks:
            context.checks.stand_in(thread, stream, self.name, footprint)
        self._place(thread, stream, footprint)

        def compute() -> None:
            with np.errstate(all="ignore"):
                work.compute(context.memory)

        if not (context.shared.selection.ends_program and footprint.is_costly):
            context.values.run_stand_in(self.name, work, footprint, compute)
        context.memory.flush_mirrors()

    def _footprint(self, reads: list[Tensor], writes: list[Tensor]) -> Footprint:
        read, written = (tuple(it.area for it in tensors) for tensors in (reads, writes))
        moved = sum(it.size for it in (*read, *written))
        return Footprint(
            reads=read,
            writes=written,
            instructions=math.prod(self.shape[:4]) / _MULTIPLY_ADDS + moved / _BYTES,
            overwrites=all(it.size == it.end - it.begin for it in written),
        )

    def _place(self, thread: Thread, stream: Stream, footprint: Footprint) -> None:
        context = thread.context
        start, time, seconds = context.ready(stream), None, None
        if context.shared.selection.takes(self.name):
            cached = round(_CACHED_STEPS * context.timer.cached_share(footprint.reads))
            time = _timer(context.shared)(self.shape, cached / _CACHED_STEPS)
            context.timer.note_launch(footprint)
            migrate_for_launch(thread, stream, footprint)
            machine, seconds = context.machine, time.seconds  # which is that in a graph
            if not thread.is_in_graph:
                seconds += machine.host.saved_in_graph(machine.launch_seconds(time.clock_mhz))
            start = place_launch(thread, stream, seconds, time.share)
        else:
            context.clock.untimed_launches += 1
        launch = ProgramLaunch(
            kernel=self.name,
            grid=(time.blocks if time else 0, 1, 1),
            block=(0, 0, 0),
            stream=stream.number,
            start=start,
            seconds=seconds,
            report=None,
            stand_in=True,
        )
        context.recorder.add_launch(launch, footprint, time.bound if time else None)
