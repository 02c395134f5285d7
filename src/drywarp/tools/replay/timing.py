"""Times a script, and scales what it shows to the whole launch."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from drywarp.counts import Counts, Outcome
from drywarp.device.launch import Launch, Options
from drywarp.engine import native
from drywarp.engine.machine_tables import machine_tables
from drywarp.engine.native import SHARED_REQUEST
from drywarp.errors import Error
from drywarp.isa.encoding import encode_costs
from drywarp.isa.instruction import Program
from drywarp.loader.nsight import Recording
from drywarp.machine.occupancy import Occupancy, occupancy
from drywarp.machine.schema import Machine
from drywarp.text import amount, plural
from drywarp.timing.estimate import Estimate, SmActivity, scaled_counts, sm_activity
from drywarp.timing.issue_loop import Setup, Timed, Totals
from drywarp.timing.sampling.plan import SamplePlan, launch_times
from drywarp.timing.whatif.trials import Inconclusive, Workload
from drywarp.tools.replay.script.script import Scripted, write_script
from drywarp.tools.replay.script.stretching import stretched


def launch_of(recording: Recording) -> tuple[Launch, Options]:
    launch = Launch(recording.grid, recording.block, recording.dynamic_shared)
    is_warm = recording.cache_flushed is False
    return launch, Options(cache="warm" if is_warm else "cold", carveout=recording.carveout or None)


def residency(recording: Recording, machine: Machine) -> Occupancy:
    launch, options = launch_of(recording)
    found = occupancy(
        machine,
        threads=launch.threads_per_block,
        registers=recording.registers,
        shared=recording.static_shared + recording.dynamic_shared,
        barriers=recording.code.barriers,
        carveout=options.carveout,
    )
    if not found.blocks:
        raise Error(f"The launch does not fit on the {machine.title}: {found.reason}")
    return found


def replay(
    program: Program, machine: Machine, recording: Recording, timeline: int = 0
) -> tuple[Counts, Workload]:
    resident = residency(recording, machine)
    launch, _ = launch_of(recording)
    scripted = write_script(program, recording, launch, machine, resident.blocks)
    workload = ScriptWorkload(program, machine, scripted)
    return workload.counts(resident, timeline), workload


class ScriptWorkload:
    def __init__(self, program: Program, machine: Machine, scripted: Scripted) -> None:
        self.program, self.machine, self._scripted = program, machine, scripted
        self.size, self.rates, self.issued = scripted.size, scripted.rates[None], 0
        self.is_regular = True  # a recording has only the sums over its blocks
        self.costs = encode_costs(program.instructions, machine)
        self.shared_requests = np.zeros(0, SHARED_REQUEST)  # a recording has no addresses

    def counts(self, resident: Occupancy, timeline: int = 0) -> Counts:
        program, machine, scripted = self.program, self.machine, self._scripted
        tables = machine_tables(machine, machine.clock_mhz, resident.carveout)
        setup = Setup(tables, self.costs, resident.blocks, self.rates)
        timed, ends, cycles, longer = self._time(scripted.plan, setup, timeline)
        self.issued = timed.issued
        sms = min(machine.sms, self.size.blocks)
        active, blocks = sm_activity(timed.blocks, ends, resident.blocks, sms)
        estimate = Estimate(
            stretched(timed, scripted, program, machine),
            scripted.counters,
            cycles=cycles * longer,
            activity=SmActivity(active * longer, blocks),
            all_counted=True,
            all_timed=False,
            sampling=_description(scripted, timed, self.size.blocks),
            assumptions=scripted.assumptions,
        )
        outcome = Outcome("", (), round(scripted.counters["executed"].sum()))
        return scaled_counts(program, machine, machine.clock_mhz, resident, estimate, outcome)

    def cycles(self, sample: SamplePlan, setup: Setup, budget: float) -> float:
        paths = len(self._scripted.plan.blocks)
        sample.blocks["index"] = np.arange(len(sample.blocks)) % paths
        _, _, cycles, longer = self._time(sample, setup)
        return cycles * longer

    def irregular_cycles(self, setup: Setup, budget: float, balanced: bool) -> float:
        raise Inconclusive

    def _time(
        self, sample: SamplePlan, setup: Setup, timeline: int = 0
    ) -> tuple[Timed, NDArray[np.float64], float, float]:
        """With `launch_times`, and how many times as long the real paths take."""
        script = self._scripted.script
        feed = native.ScriptFeed(script)
        gpu = setup.gpu(feed, sample, script.warps, 0, timeline)
        totals = Totals(self.machine, gpu)
        while not gpu.advance(1 << 20):
            pass
        timed = totals.timed()
        times = launch_times(sample, timed.blocks, timed.cycles, setup.blocks_per_sm)
        longer = (feed.stretched / feed.lived if feed.lived else 1) / self._scripted.covered
        return timed, *times, longer


def _description(scripted: Scripted, timed: Timed, blocks: int) -> str:
    text = f"Timed {len(timed.blocks):,} of {plural(blocks, 'block')}"
    text += f" on {plural(scripted.plan.sms, 'SM')} ({amount(timed.issued)} warp instructions)"
    text += ", on paths made up to match the recorded counts"
    if math.isfinite(scripted.most_trips):
        text += f", with loops cut to {plural(int(scripted.most_trips), 'trip')}"
    return f"{text}."
