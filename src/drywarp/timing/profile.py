"""Times a launch: whole if that is quick or the user asks, and otherwise from a sample."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from drywarp.counts import Counts
from drywarp.device.launch import Launch, Options
from drywarp.device.module import Function
from drywarp.errors import Error
from drywarp.execute.simulation import Simulation, on_a_slice
from drywarp.timing.estimate import Estimate, occupation, to_counts
from drywarp.timing.issue_loop import Overrun, setup_of, time_blocks
from drywarp.timing.sampling import irregular
from drywarp.timing.sampling.description import described
from drywarp.timing.sampling.from_start import estimate_from_start
from drywarp.timing.sampling.l2_estimate import starting_l2
from drywarp.timing.sampling.launch_work import LaunchWork, measure_in_order, measure_work
from drywarp.timing.sampling.plan import whole_launch
from drywarp.timing.sampling.regular import estimate_regular, saves_nothing
from drywarp.timing.sampling.untimed import STEPS_A_SECOND
from drywarp.timing.whatif.live_workload import LiveWorkload
from drywarp.timing.whatif.trials import Workload

WHOLE_BUDGET = 2_000_000  # warp instructions; a launch of no more is timed whole
# A launch of unequal blocks is timed whole if its census and its `timing_cost` come to no more
# seconds than this. Otherwise what a sample leaves of them may go to timing its start.
WHOLE_IF_IRREGULAR = 4.2
MOST_EXACT_BLOCKS = 20_000_000
_LIGHT_USE = 0.05
_THROTTLED = "The power limit lowers the clock as the tensor cores get busier. --clock sets it."


class Profile(NamedTuple):
    counts: Counts
    workload: Workload  # on which what-ifs time the launch again


def profile(function: Function, launch: Launch, options: Options) -> Profile:
    if options.exact and launch.blocks > MOST_EXACT_BLOCKS:
        raise Error(f"--exact takes at most {MOST_EXACT_BLOCKS:,} blocks. Leave it out to sample.")
    return on_a_slice(function, launch, options, _profile)


def _profile(simulation: Simulation) -> Profile:
    workload = LiveWorkload(simulation, measure_work(simulation))
    found = _estimate(simulation, workload)
    if use := _tensor_use(simulation, found):
        simulation.clock_mhz = round(simulation.machine.sustained_mhz(use))
        found = _estimate(simulation, workload)
        found = replace(found, assumptions=(_THROTTLED, *found.assumptions))
    workload.issued = found.timed.issued
    return Profile(replace(to_counts(simulation, found), tensor_use=use), workload)


def _estimate(simulation: Simulation, workload: LiveWorkload) -> Estimate:
    launch_work = workload.launch_work
    simulation.expected_instructions = launch_work.instructions
    if simulation.options.exact:
        return _exact(simulation, launch_work)
    try:
        if _is_quick(simulation, launch_work) or launch_work.interaction == "queue":
            return _whole(simulation, launch_work, WHOLE_IF_IRREGULAR)
        if not workload.is_regular:
            found = workload.irregular_sample(
                irregular.BUDGET, _allowance(launch_work) - irregular.BUDGET / 2
            ).estimate()
        else:
            found = estimate_regular(simulation, launch_work, workload.l2)
    except Overrun as overrun:
        return described(
            simulation, launch_work, None, estimate_from_start(simulation, launch_work, overrun)
        )
    return described(simulation, launch_work, workload.l2, found)


def _allowance(launch_work: LaunchWork) -> float:
    if (
        launch_work.interaction == "state"
    ):  # its blocks' work changes with their order, which is timed
        return WHOLE_IF_IRREGULAR
    return WHOLE_IF_IRREGULAR - launch_work.steps / STEPS_A_SECOND


def _is_quick(simulation: Simulation, launch_work: LaunchWork) -> bool:
    """Whether to time every block."""
    if not launch_work.is_accounted_for or launch_work.cost > _allowance(launch_work):
        return False
    is_plain = launch_work.regular and launch_work.interaction != "waits"
    return (
        not is_plain
        or launch_work.instructions <= WHOLE_BUDGET
        or saves_nothing(simulation, launch_work)
    )


def _tensor_use(simulation: Simulation, estimate: Estimate) -> float:
    """The busy share of the tensor cores, where that is enough to hold the clock down."""
    machine, timed = simulation.machine, estimate.timed
    if not machine.loaded_clock_mhz or simulation.options.clock_mhz:
        return 0
    scale = estimate.counters["executed"].sum() / timed.counters["executed"].sum()
    cycles = estimate.cycles + machine.launch_cycles(simulation.clock_mhz)
    use = float(timed.busy["tensor"] * scale / (cycles * machine.sms * machine.issue.schedulers))
    return use if use >= _LIGHT_USE else 0


def _exact(simulation: Simulation, launch_work: LaunchWork) -> Estimate:
    if launch_work.is_accounted_for:
        return _whole(simulation, launch_work, None)
    try:
        return _whole(simulation, launch_work, 3 * launch_work.cost + 1)
    except Overrun:
        # Some block that the census left out is long or endless. Only an untimed run tells which.
        return _whole(simulation, measure_in_order(simulation, math.inf), None)


def _whole(simulation: Simulation, launch_work: LaunchWork, most_cost: float | None) -> Estimate:
    plan = whole_launch(simulation.blocks, simulation.sms)
    l2 = starting_l2(simulation)
    timed = time_blocks(
        simulation, plan, launch_work.instructions, setup_of(simulation), l2=l2, most_cost=most_cost
    )
    return Estimate(
        timed,
        timed.counters,
        timed.cycles,
        occupation(timed.blocks, timed.blocks["end"], simulation.occupancy.blocks, plan.sms),
        dirty_sectors=timed.dirty_sectors,
        all_counted=True,
        all_timed=True,
        sampling="Every block was executed and timed.",
    )
