"""Times a launch: every block if that is quick or the user asks, and otherwise a sample."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from drywarp.counts import Counts
from drywarp.device.launch import Launch, Options
from drywarp.device.module import Function
from drywarp.engine.machine_tables import dram_sector_cycles
from drywarp.errors import Error
from drywarp.execute.checking import check_ends
from drywarp.execute.simulation import NeedsLiveFeed, Simulation, simulate_sliced
from drywarp.timing.estimate import Estimate, sm_activity, to_counts
from drywarp.timing.issue_loop import Overrun, setup_of, time_blocks
from drywarp.timing.sampling import irregular
from drywarp.timing.sampling.description import described
from drywarp.timing.sampling.from_start import estimate_from_start
from drywarp.timing.sampling.l2_estimate import starting_l2, wave_fits
from drywarp.timing.sampling.launch_work import LaunchWork, guess_work, measure_in_order
from drywarp.timing.sampling.plan import whole_launch
from drywarp.timing.sampling.regular import estimate_regular, saves_nothing
from drywarp.timing.sampling.untimed import STEPS_PER_SECOND
from drywarp.timing.sampling.write_back import write_back_of
from drywarp.timing.whatif.live_workload import LiveWorkload

_MAX_WHOLE_INSTRUCTIONS = 2_000_000  # a regular launch of more warp instructions is sampled
# A launch is timed whole only if measuring its work and timing it cost no more seconds than this.
# For an irregular launch, what its sample leaves of them may be spent on timing its start.
_MAX_COST = 4.2
_MIN_TRACED_INSTRUCTIONS = 2_000_000  # a smaller launch is quick without traces and threads
_MAX_EXACT_BLOCKS = 20_000_000
_FEW_WRITES = 0.05  # of what L2 keeps dirty; whether so little stays there does not matter
_MIN_TENSOR_USE = 0.05  # a lower utilisation does not slow the clock
_SAME_CYCLES = 0.9  # down to this share of the clock, cycles change only if DRAM is the limit
_THROTTLED = "The power limit lowers the clock as the tensor cores get busier. --clock sets it."


class Profile(NamedTuple):
    """A launch's counts, and the workload on which what-ifs time it again."""

    counts: Counts
    workload: LiveWorkload
    simulation: Simulation


def profile(function: Function, launch: Launch, options: Options) -> Profile:
    """Predicts how a launch would run. Device memory stays as it was."""
    if options.exact and launch.blocks > _MAX_EXACT_BLOCKS:
        raise Error(f"--exact takes at most {_MAX_EXACT_BLOCKS:,} blocks. Leave it out to sample.")
    return simulate_sliced(function, launch, options, _profile)


def _profile(simulation: Simulation) -> Profile:
    workload = LiveWorkload(simulation)
    estimate = _estimate(simulation, workload)
    if use := _tensor_use(simulation, estimate):
        boost = simulation.clock_mhz
        simulation.clock_mhz = min(boost, round(simulation.machine.sustained_mhz(use)))
        if simulation.clock_mhz < _SAME_CYCLES * boost or _dram_use(simulation, estimate) > 0.5:
            estimate = _estimate(simulation, workload)
        estimate = replace(estimate, assumptions=(_THROTTLED, *estimate.assumptions))
    workload.issued = estimate.timed.issued
    counts = to_counts(simulation, estimate)
    outcome = counts.outcome
    if not simulation.options.full_check:  # which the run that follows makes
        outcome = check_ends(simulation).added_to(outcome)
    counts = replace(counts, tensor_use=use, outcome=outcome)
    return Profile(counts, workload, simulation)


def _estimate(simulation: Simulation, workload: LiveWorkload) -> Estimate:
    is_exact = simulation.options.exact
    launch_work = (guess_work(simulation) if is_exact else None) or workload.launch_work
    simulation.expected_instructions = launch_work.instructions
    is_whole = is_exact or _is_quick(simulation, launch_work) or launch_work.interaction == "queue"
    if is_whole:
        _set_write_back(simulation, workload, launch_work)
    if is_exact:
        return _exact(simulation, launch_work)
    try:
        if is_whole:
            return _time_whole(simulation, launch_work, _MAX_COST)
        if workload.is_regular:
            estimate = estimate_regular(simulation, launch_work, workload.l2)
        else:
            start_budget = _remaining_cost(launch_work) - irregular.BUDGET / 2
            estimate = workload.irregular_sample(irregular.BUDGET, start_budget).estimate()
    except Overrun as overrun:
        estimate = estimate_from_start(simulation, launch_work, overrun)
        return described(simulation, launch_work, None, estimate)
    return described(simulation, launch_work, workload.l2, estimate)


def _set_write_back(
    simulation: Simulation, workload: LiveWorkload, launch_work: LaunchWork
) -> None:
    """Blocks that ran one by one show it, unless they push one another out of L2."""
    counters, is_executed = launch_work.counters, launch_work.coverage == "executed"
    writes_much = counters["l2_dirtied"].sum() > _FEW_WRITES * simulation.write_back.dirty_capacity
    if writes_much and (
        not is_executed
        or (launch_work.interaction == "none" and not wave_fits(simulation, counters))
    ):
        _ = workload.l2  # following L2 sets `simulation.write_back`
    elif is_executed:
        simulation.write_back = write_back_of(simulation, counters)


def _remaining_cost(launch_work: LaunchWork) -> float:
    # Such blocks' work depends on their order, which only timing shows, so they get the most.
    if launch_work.interaction == "state":
        return _MAX_COST
    return _MAX_COST - launch_work.steps / STEPS_PER_SECOND


def _is_quick(simulation: Simulation, launch_work: LaunchWork) -> bool:
    """Whether to time every block."""
    if not launch_work.is_accounted_for or launch_work.cost > _remaining_cost(launch_work):
        return False
    if not launch_work.regular or launch_work.interaction == "waits":
        return True
    is_small = launch_work.instructions <= _MAX_WHOLE_INSTRUCTIONS
    return is_small or saves_nothing(simulation, launch_work)


def _tensor_use(simulation: Simulation, estimate: Estimate) -> float:
    """Returns the tensor cores' utilisation if it lowers the clock, and otherwise 0."""
    machine, timed = simulation.machine, estimate.timed
    if machine.sustained_mhz(1) == machine.boost_mhz() or simulation.options.clock_mhz:
        return 0
    scale = estimate.counters["executed"].sum() / timed.counters["executed"].sum()
    cycles = estimate.cycles + machine.launch_cycles(simulation.clock_mhz)
    use = float(
        machine.tensor_cycles(timed.busy)
        * scale
        / (cycles * machine.sms * machine.issue.schedulers)
    )
    classes = {it.timing_class for it in simulation.program.instructions}
    use *= max(map(machine.power_share, classes & {"tensor", "tensor_fp32"}), default=1)
    return use if use >= _MIN_TENSOR_USE else 0


def _dram_use(simulation: Simulation, estimate: Estimate) -> float:
    sectors = sum(estimate.counters[it].sum() for it in ("dram_reads", "dram_writes"))
    cycles = dram_sector_cycles(simulation.machine, simulation.clock_mhz)
    return float(sectors * cycles / estimate.cycles)


def _exact(simulation: Simulation, launch_work: LaunchWork) -> Estimate:
    if launch_work.is_accounted_for:
        return _time_whole(simulation, launch_work, None)
    try:
        return _time_whole(simulation, launch_work, 3 * launch_work.cost + 1)
    except Overrun:
        # A block that was not measured is long or endless. Only an untimed run can tell which.
        return _time_whole(simulation, measure_in_order(simulation, math.inf), None)


def _time_whole(
    simulation: Simulation, launch_work: LaunchWork, max_cost: float | None
) -> Estimate:
    plan = whole_launch(simulation.blocks, simulation.sms)
    setup = setup_of(simulation, l2=starting_l2(simulation))
    is_large = launch_work.instructions >= _MIN_TRACED_INSTRUCTIONS and simulation.blocks > 1
    setup = setup._replace(is_traced=is_large and simulation.is_timeless)
    try:
        timed = time_blocks(simulation, plan, launch_work.instructions, setup, max_cost=max_cost)
    except NeedsLiveFeed:
        return _time_whole(simulation, launch_work, max_cost)
    return Estimate(
        timed,
        timed.counters,
        timed.cycles,
        sm_activity(timed.blocks, timed.blocks["end"], simulation.occupancy.blocks, plan.sms),
        dirty_sectors=timed.dirty_sectors,
        all_counted=True,
        all_timed=True,
        sampling="Every block was executed and timed.",
    )
