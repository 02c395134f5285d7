"""`--values all`: every launch and copy has its effect at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from drywarp.counts import Outcome
from drywarp.device.coverage import Area, Footprint
from drywarp.device.launch import Launch
from drywarp.errors import KernelFault
from drywarp.execute.run import Kept, run
from drywarp.frontends.program.gpu.memory import digest_of
from drywarp.frontends.program.gpu.modules import Kernel
from drywarp.frontends.program.gpu.values.repeats import Executed, Repeats

if TYPE_CHECKING:
    from drywarp.frontends.program.gpu.context import Context


class AllValues:
    def __init__(self, context: Context) -> None:
        self._context, self._memory = context, context.device.memory
        self._repeats = Repeats(self._memory, context.memory)
        self._kept: Kept = {}

    def prepare(self, kernel: Kernel, launch: Launch) -> None:
        """Computes the data that steers a launch, before that is timed or run."""

    def run_kernel(self, kernel: Kernel, launch: Launch, footprint: Footprint | None) -> Outcome:
        """`footprint` is None if the launch was not timed."""
        function, options = kernel.function, self._context.shared.settings.options

        if checks := self._context.checks:
            options = checks.options()

        def execute() -> Executed:
            outcome = run(function, launch, options, self._kept)
            uses = [it for it in self._memory.native.uses() if it[0] != function.parameters.address]
            reads = [address for address, use in uses if use.read]
            if checks:  # a launch that is skipped as a repeat would not be checked
                outcome = replace(outcome, is_pure=False)
            return Executed(outcome, reads, [address for address, use in uses if use.written])

        return self._repeats.run((function, launch, digest_of(function.user_constants)), execute)

    def explain(self, fault: KernelFault, kernel: Kernel) -> None:
        """Raises if a fault may be due to data that was not computed."""

    def run_stand_in(
        self, name: str, key: object, footprint: Footprint, compute: Callable[[], None]
    ) -> None:
        """`compute` does the work of a library's kernel, which depends only on `key` and memory."""

        def execute() -> Executed:
            compute()
            outcome = Outcome(
                "", (), round(footprint.instructions), is_pure=not self._context.checks
            )
            return Executed(outcome, *map(self._owners, (footprint.reads, footprint.writes)))

        self._repeats.run(key, execute)

    def copy(self, source: Area | None, to: Area | None, move: Callable[[], None]) -> None:
        """A side is None where only the host has it."""
        move()

    def fill(self, area: Area, write: Callable[[], None]) -> None:
        write()

    def require(self, user: str, areas: Sequence[Area]) -> None:
        """Computes addresses that a stand-in is about to read."""

    def forget(self, area: Area) -> None:
        """Notes that memory is freed."""

    def lacks(self, areas: Iterable[Area]) -> bool:
        """Whether any of this data has not been computed."""
        return False

    def digest(self, area: Area) -> int | None:
        """None if the area lies in no one allocation."""
        allocation = self._memory.at(area.begin)
        if not allocation or area.end > allocation.address + allocation.data.nbytes:
            return None
        return self._context.memory.digest(allocation, area.begin, area.end)

    def _owners(self, areas: Iterable[Area]) -> list[int]:
        return [it.address for area in areas if (it := self._memory.at(area.begin))]
