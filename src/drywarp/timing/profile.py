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
from drywarp.timing.sampling.census import Census, census_in_order, take_census
from drywarp.timing.sampling.description import described
from drywarp.timing.sampling.from_start import estimate_from_start
from drywarp.timing.sampling.l2_estimate import starting_l2
from drywarp.timing.sampling.plan import whole_launch
from drywarp.timing.sampling.regular import estimate_regular, saves_nothing
from drywarp.timing.sampling.untimed import STEPS_A_SECOND
from drywarp.timing.whatif.live_bench import LiveBench
from drywarp.timing.whatif.trials import Bench

WHOLE_BUDGET = 2_000_000  # warp instructions; a launch of no more is timed whole
# A launch of unequal blocks is timed whole if its census and its `timing_cost` come to no more
# seconds than this. Otherwise what a sample leaves of them may go to timing its start.
WHOLE_IF_IRREGULAR = 4.2
MOST_EXACT_BLOCKS = 20_000_000
_LIGHT_USE = 0.05
_THROTTLED = "The power limit lowers the clock as the tensor cores get busier. --clock sets it."


class Profile(NamedTuple):
    counts: Counts
    bench: Bench  # on which what-ifs time the launch again


def profile(function: Function, launch: Launch, options: Options) -> Profile:
    if options.exact and launch.blocks > MOST_EXACT_BLOCKS:
        raise Error(f"--exact takes at most {MOST_EXACT_BLOCKS:,} blocks. Leave it out to sample.")
    return on_a_slice(function, launch, options, _profile)


def _profile(simulation: Simulation) -> Profile:
    bench = LiveBench(simulation, take_census(simulation))
    found = _estimate(simulation, bench)
    if use := _tensor_use(simulation, found):
        simulation.clock_mhz = round(simulation.machine.sustained_mhz(use))
        found = _estimate(simulation, bench)
        found = replace(found, assumptions=(_THROTTLED, *found.assumptions))
    bench.issued = found.timed.issued
    return Profile(replace(to_counts(simulation, found), tensor_use=use), bench)


def _estimate(simulation: Simulation, bench: LiveBench) -> Estimate:
    census = bench.census
    simulation.expected_instructions = census.instructions
    if simulation.options.exact:
        return _exact(simulation, census)
    try:
        if _is_quick(simulation, census) or census.interaction == "queue":
            return _whole(simulation, census, WHOLE_IF_IRREGULAR)
        if not bench.is_regular:
            found = bench.irregular_sample(
                irregular.BUDGET, _allowance(census) - irregular.BUDGET / 2
            ).estimate()
        else:
            found = estimate_regular(simulation, census, bench.l2)
    except Overrun as overrun:
        return described(simulation, census, None, estimate_from_start(simulation, census, overrun))
    return described(simulation, census, bench.l2, found)


def _allowance(census: Census) -> float:
    if census.interaction == "state":  # its blocks' work changes with their order, which is timed
        return WHOLE_IF_IRREGULAR
    return WHOLE_IF_IRREGULAR - census.steps / STEPS_A_SECOND


def _is_quick(simulation: Simulation, census: Census) -> bool:
    """Whether to time every block."""
    if not census.is_accounted_for or census.cost > _allowance(census):
        return False
    is_plain = census.regular and census.interaction != "waits"
    return not is_plain or census.instructions <= WHOLE_BUDGET or saves_nothing(simulation, census)


def _tensor_use(simulation: Simulation, estimate: Estimate) -> float:
    """The busy share of the tensor cores, where that is enough to hold the clock down."""
    machine, timed = simulation.machine, estimate.timed
    if not machine.loaded_clock_mhz or simulation.options.clock_mhz:
        return 0
    scale = estimate.counters["executed"].sum() / timed.counters["executed"].sum()
    cycles = estimate.cycles + machine.launch_cycles(simulation.clock_mhz)
    use = float(timed.busy["tensor"] * scale / (cycles * machine.sms * machine.issue.schedulers))
    return use if use >= _LIGHT_USE else 0


def _exact(simulation: Simulation, census: Census) -> Estimate:
    if census.is_accounted_for:
        return _whole(simulation, census, None)
    try:
        return _whole(simulation, census, 3 * census.cost + 1)
    except Overrun:
        # Some block that the census left out is long or endless. Only an untimed run tells which.
        return _whole(simulation, census_in_order(simulation, math.inf), None)


def _whole(simulation: Simulation, census: Census, most_cost: float | None) -> Estimate:
    plan = whole_launch(simulation.blocks, simulation.sms)
    l2 = starting_l2(simulation)
    timed = time_blocks(
        simulation, plan, census.instructions, setup_of(simulation), l2=l2, most_cost=most_cost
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
