"""Times a program's launches, each only once for as long as nothing that affects its time changes.

That is its geometry, the parameters and data that reach an address or a branch, and what it finds
in L2. Values that only feed arithmetic may change freely.
"""

from __future__ import annotations

import zlib
from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from drywarp.counts import Counts, Outcome
from drywarp.device.launch import Launch, Options
from drywarp.device.memory import Allocation
from drywarp.device.module import Function
from drywarp.execute.run import run
from drywarp.execute.simulation import simulate_sliced
from drywarp.frontends.program.gpu.clock import Stream
from drywarp.frontends.program.gpu.copies import place_copy
from drywarp.frontends.program.gpu.memory import Block, Contents
from drywarp.frontends.program.gpu.modules import Kernel
from drywarp.frontends.program.gpu.residency import Residency
from drywarp.isa.dataflow import slicing
from drywarp.isa.instruction import Constant
from drywarp.report.build import build_report
from drywarp.timing.profile import Profile
from drywarp.timing.sampling.l2_estimate import l2_after
from drywarp.timing.timed_run import timed_run
from drywarp.timing.whatif.trials import Trials

if TYPE_CHECKING:
    from drywarp.engine.native import L2Cache
    from drywarp.frontends.program.gpu.context import Context

K = TypeVar("K")
V = TypeVar("V")
_MOST_REMEMBERED, _MOST_CACHES = 20_000, 16
_REPORTS_WITH_WHAT_IFS = 4  # of one kernel; later ones have estimated gains
_OVER_THE_LINK = (
    "The kernel reaches host memory. Its time is at least that of moving its share of the traffic "
    "over the host link, and the stalls do not show that."
)


class Timing(NamedTuple):
    seconds: float
    share: float  # of the GPU, which other streams' kernels cannot use meanwhile
    report: int | None


class Timed(NamedTuple):
    timing: Timing
    outcome: Outcome


@dataclass(frozen=True)
class _Footprint:
    """The allocations that a launch uses, by address."""

    touched: dict[int, int]  # to about how many of their bytes
    steering: tuple[int, ...]


class Timer:
    def __init__(self, context: Context) -> None:
        self._context, self._device = context, context.device
        self._settings = context.shared.settings
        self._residency = Residency(context.machine)
        self._words: dict[Function, tuple[int, ...] | None] = {}  # see `_steering_words`
        self._footprints: OrderedDict[object, _Footprint] = OrderedDict()
        self._timings: OrderedDict[object, Timing] = OrderedDict()
        self._caches: OrderedDict[object, L2Cache] = OrderedDict()  # after launches that fill L2

    def run(self, kernel: Kernel, launch: Launch, stream: Stream) -> Timed:
        """Executes a launch, and says how long it takes."""
        device, function = self._device, kernel.function
        options = self._settings.options
        if kernel.carveout is not None:
            options = replace(options, carveout=kernel.carveout)
        if self._settings.flushes_caches or device.l2 is None:
            device.l2 = None
            self._residency.clear()
        managed = self._managed_contents()
        key = self._key(kernel, launch)
        footprint = self._footprints.get(key)
        timing = footprint and self._timings.get(self._state(key, footprint))
        if footprint and timing:
            l2 = self._l2_after(key, footprint, function, launch, options)
            outcome = run(function, launch, options, self._context.kept_runs)
            device.l2 = l2
            self._residency.note(key, footprint.touched)
        else:
            timing, outcome = self._time(kernel, launch, options)
        self._migrate(managed, stream)
        return Timed(timing, outcome)

    def note_write(self, address: int, size: int) -> None:
        """Copies and fills go through L2, and leave their data there."""
        device, allocation = self._device, self._device.memory.at(address)
        key = "write", address, size
        if self._settings.flushes_caches or not allocation or self._residency.repeats(key):
            return
        device.l2 = device.l2 or device.copy_of_l2()
        kept, line = min(size, 2 * device.machine.l2.bytes), device.machine.l1.line_bytes
        first, end = (address + size - kept) // line, -(-(address + size) // line)
        device.l2.fill(first, end, (1 << line // device.machine.l1.sector_bytes) - 1)
        self._residency.note(key, {allocation.address: size})

    def _time(self, kernel: Kernel, launch: Launch, options: Options) -> Timed:
        function, memory = kernel.function, self._device.memory
        timing, traffic = Timing(0.0, 1.0, None), 0
        digests: dict[int, int] = {}

        def study(found: Profile) -> None:
            nonlocal timing, traffic
            if found.needs_all_values or memory.use_of(function.parameters).read:
                self._words[function] = None
            digests.update((it.address, it.digest()) for it in self._steering(function))
            counts = self._with_host_link(found.counts)
            sectors = counts.counters["l2_reads"].sum() + counts.counters["l2_writes"].sum()
            traffic = round(sectors) * self._device.machine.l1.sector_bytes
            timing = self._timing(kernel, launch, options, found._replace(counts=counts))

        outcome = timed_run(function, launch, options, study).outcome
        key, steering = self._key(kernel, launch), [it.address for it in self._steering(function)]
        touched = {it.address: min(it.data.nbytes, traffic) for it in self._touched()}
        if digests.keys() >= set(steering):  # or else a block that timing left out steers by more
            footprint = _Footprint(touched, tuple(steering))
            _remember(self._footprints, key, footprint, _MOST_REMEMBERED)
            state = key, self._residency.state(key, touched), *map(digests.get, steering)
            _remember(self._timings, state, timing, _MOST_REMEMBERED)
        if self._residency.fills_l2(touched) and self._device.l2:
            _remember(self._caches, key, self._device.l2.copy(), _MOST_CACHES)
        self._residency.note(key, touched)
        return Timed(timing, outcome)

    def _timing(self, kernel: Kernel, launch: Launch, options: Options, found: Profile) -> Timing:
        recorder, machine, name = self._context.recorder, self._device.machine, kernel.code.name
        counts, number = found.counts, None
        if self._settings.profiles and recorder.takes_report(name):
            what_if = self._settings.what_if
            trials = Trials(found.workload, counts, is_short=what_if == "top")
            is_tried = recorder.reports_of(name) < _REPORTS_WITH_WHAT_IFS and not counts.unmodelled
            program = kernel.function.program
            report = build_report(
                program, machine, launch, options, counts, what_if, trials if is_tried else None
            )
            if self._device.l2:
                report.method["cache"] = "carried over"
            number = recorder.add_report(name, report)
        slots = launch.blocks / (counts.blocks_per_sm * machine.sms)
        copies = {"l2": 1, "dram": 1, "l1": machine.sms}
        everywhere = machine.sms * machine.issue.schedulers
        uses = (busy / copies.get(unit, everywhere) for unit, busy in counts.busy.items())
        share = max(slots, max(uses) / counts.cycles)
        return Timing(counts.cycles / (counts.clock_mhz * 1e6), min(share, 1.0), number)

    def _key(self, kernel: Kernel, launch: Launch) -> object:
        function = kernel.function
        if function not in self._words:
            self._words[function] = _steering_words(function)
        words, parameters = self._words[function], launch.parameters
        if words is not None:
            parameters = b"".join(parameters[at : at + 4] for at in words)
        constants = zlib.crc32(function.user_constants.data)
        shape = launch.grid, launch.block, launch.shared, launch.cluster
        return function, shape, kernel.carveout, parameters, constants

    def _state(self, key: object, footprint: _Footprint) -> object:
        allocations = map(self._device.memory.at, footprint.steering)
        digests = (it and it.digest() for it in allocations)
        return key, self._residency.state(key, footprint.touched), *digests

    def _l2_after(
        self,
        key: object,
        footprint: _Footprint,
        function: Function,
        launch: Launch,
        options: Options,
    ) -> L2Cache | None:
        if self._settings.flushes_caches or self._residency.repeats(key):
            return self._device.l2
        if key in self._caches:
            return self._caches[key].copy()
        return simulate_sliced(function, launch, options, l2_after)

    def _touched(self) -> list[Allocation]:
        memory = self._device.memory
        return [it for it in memory if (use := memory.use_of(it)).read or use.written]

    def _steering(self, function: Function) -> list[Allocation]:
        memory, takes_all = self._device.memory, self._words[function] is None
        return [
            it
            for it in memory
            if it is not function.parameters
            and ((use := memory.use_of(it)).steers or (takes_all and use.read))
        ]

    def _with_host_link(self, counts: Counts) -> Counts:
        """Shares out L2's traffic by the allocations' sizes, and bounds the time by the link's."""
        machine, memory = self._device.machine, self._device.memory
        is_host_side, touched = self._context.memory.is_host_side, self._touched()
        if not any(map(is_host_side, touched)):
            return counts
        moved = []
        for counter, use in (("l2_reads", "read"), ("l2_writes", "written")):
            used = [it for it in touched if getattr(memory.use_of(it), use)]
            far = sum(it.data.nbytes for it in used if is_host_side(it))
            traffic = counts.counters[counter].sum() * machine.l1.sector_bytes
            moved.append(min(far, traffic * far / max(1, sum(it.data.nbytes for it in used))))
        seconds = machine.host.copy_ns * 1e-9 + max(moved) / machine.host.copy_bytes_per_second
        cycles = seconds * counts.clock_mhz * 1e6 + machine.launch_cycles(counts.clock_mhz)
        return replace(
            counts,
            cycles=max(counts.cycles, cycles),
            unmodelled=(*counts.unmodelled, _OVER_THE_LINK),
        )

    def _managed_contents(self) -> dict[Block, Contents]:
        memory = self._context.memory
        return {it: memory.contents(it) for it in memory.blocks.values() if it.kind == "managed"}

    def _migrate(self, before: dict[Block, Contents], stream: Stream) -> None:
        """Managed memory that the host has changed since the GPU had it moves over first."""
        for block, (digest, touched_bytes) in before.items():
            use = self._device.memory.use_of(block.allocation)
            if use.read and touched_bytes and block.digest_on_gpu != digest:
                place_copy(self._context, stream, "migration", touched_bytes)
            if use.written:
                block.digest_on_gpu = self._context.memory.contents(block).digest
            elif use.read:
                block.digest_on_gpu = digest


def _steering_words(function: Function) -> tuple[int, ...] | None:
    """The offsets of the parameters' words that reach an address or a branch. None for all."""
    base, words = function.program.code.parameter_base, set()
    for instruction in slicing.sliced(function.program, True):
        for op in instruction.ops:
            if op.name == "load_constant" and not _is_user_bank(op.sources[1]):
                return tuple(range(0, function.parameter_bytes, 4))
            words |= {
                it.offset - base for it in op.sources if isinstance(it, Constant) and not it.bank
            }
    return tuple(sorted(at for at in words if at >= 0))


def _is_user_bank(number: object) -> bool:
    return bool(getattr(number, "bits", 0))


def _remember(entries: OrderedDict[K, V], key: K, value: V, most: int) -> None:
    entries[key] = value
    if len(entries) > most:
        entries.popitem(last=False)
