"""Runs a grid and then the work that it launched, in an order that CDP2 allows.

A child starts only when its parent's threads have ended. Children execute in the order of their
launches, each with all its descendants, which satisfies every stream and event. On the clock,
those of different streams overlap. Tail launches come last, one after another.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from drywarp.device.heap import Heap
from drywarp.device.memory import Allocation
from drywarp.device.module import Module, RuntimeCalls
from drywarp.errors import Unsupported
from drywarp.frontends.program.gpu.clock import Stream
from drywarp.frontends.program.gpu.launches import KernelLaunch
from drywarp.frontends.program.gpu.operations import Operation
from drywarp.frontends.program.status import CudaError, Status
from drywarp.loader.cuda.device_runtime import described_kernel

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Thread
    from drywarp.frontends.program.gpu.modules import Binary, Kernel

MOST_GRIDS = 1 << 20  # that descend from one launch by the host
_BUFFER_BYTES = 64 << 20
_NON_BLOCKING = 1
_AFTER_THE_PARENT = (
    "A grid that is launched from the device is timed after its parent's threads have ended, with "
    "the gap of a launch from the host. A GPU may start it sooner."
)


@dataclass
class Launched:
    """The work that one grid's threads have put on streams."""

    work: list[tuple[object, Operation]] = field(default_factory=list)  # each with its stream's key
    tail: list[Operation] = field(default_factory=list)
    grids: int = 0  # among them all


class DeviceRuntime:
    """The state of one module's device runtime."""

    def __init__(self, binary: Binary, module: Module) -> None:
        self._binary, self._module = binary, module
        module.device_runtime = self._start_pass
        self.thread: Thread  # of the host, which launched the outermost grid
        self.depth = 1  # of the running grid
        self.pending = 0  # grids that earlier grids have launched, and that have not started
        self.serial = 0  # of the running grid
        self._last_serial = 0  # that the host's current launch may reach
        self._launched: Launched | None = None
        self._texts: dict[bytes, int] = {}

    @cached_property
    def buffers(self) -> Allocation:
        """Where threads write the parameters of their launches."""
        made = self._module.device.memory.allocate("the parameter buffers", _BUFFER_BYTES)
        made.is_drivers = True
        return made

    def text(self, data: bytes) -> int:
        """The device's address of a string that lasts."""
        if data not in self._texts:
            made = self._module.device.memory.allocate("an error's text", len(data) + 1)
            made.data[: len(data)] = list(data)
            self._texts[data] = made.address
        return self._texts[data]

    def kernel_at(self, address: int) -> Kernel:
        for symbol, known in self._module.function_addresses.items():
            if known == address and (name := described_kernel(symbol)):
                return self._binary.kernel(name)
        raise CudaError(
            Status.INVALID_DEVICE_FUNCTION, f"{address:#x} is not the address of a kernel."
        )

    def run(self, launch: KernelLaunch, thread: Thread, stream: Stream) -> None:
        """Runs a launch by the host. The stream is ready when all its descendants are complete."""
        self.thread, self.pending, self._last_serial = thread, 1, self.serial + MOST_GRIDS
        self._complete(launch, stream, 1)

    def _start_pass(self, commits: bool, heap: Heap) -> RuntimeCalls:
        from drywarp.frontends.program.cdp.calls import GridCalls

        calls = GridCalls(self, heap, commits)
        if commits:
            self._launched = calls.launched
        return calls

    def _complete(self, first: Operation, stream: Stream, depth: int) -> None:
        """A tail launch takes the place of a grid that is complete, so it is no deeper."""
        context, ahead = self.thread.context, [first]
        while ahead and not context.fault:
            operation = ahead.pop()
            if not isinstance(operation, KernelLaunch):
                operation.run(self.thread, stream)
            elif launched := self._run_grid(operation, stream, depth):
                self._run_children(launched, stream, depth + 1)
                ahead += reversed(launched.tail)

    def _run_grid(self, launch: KernelLaunch, stream: Stream, depth: int) -> Launched | None:
        if self.serial >= self._last_serial:
            raise Unsupported(
                f"One launch has led to over {MOST_GRIDS:,} launches from the device, the last of "
                f"them of {launch.kernel.code.name}. Give the program a smaller problem."
            )
        self.depth, self._launched = depth, None
        self.serial += 1
        self.pending -= 1
        launch.run_grid(self.thread, stream)
        return self._launched

    def _run_children(self, launched: Launched, parent: Stream, depth: int) -> None:
        context, streams = self.thread.context, dict[object, Stream]()
        self.pending += launched.grids
        if launched.grids and context.shared.settings.profiles:
            context.recorder.warn(_AFTER_THE_PARENT)
        start, after = context.ready(parent), context.after(parent)
        for key, operation in launched.work:
            if key not in streams:
                streams[key] = Stream(
                    parent.number, _NON_BLOCKING, parent.priority, start, after=after
                )
            self._complete(operation, streams[key], depth)
        parent.ready = max([parent.ready, *(it.ready for it in streams.values())])
        for it in streams.values():
            parent.after |= it.after
