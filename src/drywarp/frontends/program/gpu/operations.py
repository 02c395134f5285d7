"""What can be put on a stream or in a graph. `copies.py` and `launches.py` have more."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from drywarp.frontends.program.gpu.clock import Event, Stream
from drywarp.machine.schema import Machine

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Thread


class Operation(ABC):
    @abstractmethod
    def run(self, thread: Thread, stream: Stream) -> None:
        """Has its effect at once, and moves `stream.ready` on to when it would be done."""

    def call_seconds(self, machine: Machine) -> float:
        """How long the host takes to put it on a stream."""
        return machine.host.call_ns * 1e-9


@dataclass(frozen=True)
class HostCall(Operation):
    function: int
    arguments: tuple[int, ...]

    def run(self, thread: Thread, stream: Stream) -> None:
        context = thread.context
        stream.ready = context.ready(stream) + context.machine.host.wake_ns * 1e-9
        # The function is host code that has waited for its stream.
        before, stream.after = context.host_after, context.after(stream)
        context.host_after = stream.after
        if context.checks:
            context.checks.guard.update(thread)
        try:
            with thread.channel.in_callback():
                thread.run(self.function, *self.arguments)
        finally:
            context.host_after = before


@dataclass(frozen=True)
class RecordEvent(Operation):
    event: Event
    is_external: bool = False  # a capture makes it a node, and not a mark for other streams

    def run(self, thread: Thread, stream: Stream) -> None:
        context, event = thread.context, self.event
        event.time = context.ready(stream)
        event.after = stream.after = context.after(stream)
        stream.ready = event.time + event.has_timing * context.machine.host.event_ns * 1e-9
        event.untimed_before, event.captured = context.clock.untimed_launches, None
        if event.has_timing:
            context.shared.selection.timing_events.add(event)

    def call_seconds(self, machine: Machine) -> float:
        return 0.0


@dataclass(frozen=True)
class WaitEvent(Operation):
    event: Event
    is_external: bool = False  # a capture makes it a node, and not an edge

    def run(self, thread: Thread, stream: Stream) -> None:
        stream.ready = max(stream.ready, self.event.time or 0.0)
        stream.after |= self.event.after

    def call_seconds(self, machine: Machine) -> float:
        return 0.0
