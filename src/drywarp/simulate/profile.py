"""Times a launch: whole if it is small or the user asks, and otherwise from a sample."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drywarp.engine.records import Table
from drywarp.engine.tables import dram_sector_cycles
from drywarp.errors import Error
from drywarp.isa.instruction import Program
from drywarp.machine.schema import Machine
from drywarp.simulate.census import Census, count_work, full_census, take_census
from drywarp.simulate.counts import Counts
from drywarp.simulate.launch import Launch, Options
from drywarp.simulate.miniature import Effort, Miniature, launch_times, plan_miniature, whole_launch
from drywarp.simulate.simulation import NeedsAllValues, Simulation
from drywarp.simulate.survey import Survey, survey_l2, warm_l2
from drywarp.simulate.timing import Overrun, Timed, time_blocks
from drywarp.text import amount, percent, plural

# Warp instructions.
WHOLE_BUDGET = 2_000_000  # a launch of no more is timed whole
UNIFORM_BUDGET, VARYING_BUDGET = 3_000_000, 10_000_000
MOST_EXACT_BLOCKS = 20_000_000

_CACHE_COUNTERS = (
    "l1_hits",
    "l2_reads",
    "l2_writes",
    "l2_write_requests",
    "dram_reads",
    "dram_writes",
)


@dataclass(frozen=True)
class _Estimate:
    """A timed run, and what makes it stand for the launch."""

    timed: Timed
    counters: Table
    cycles: float
    active_cycles: float
    all_counted: bool
    all_timed: bool
    sampling: str
    assumptions: tuple[str, ...] = ()


def profile(program: Program, machine: Machine, launch: Launch, options: Options) -> Counts:
    if options.exact and launch.blocks > MOST_EXACT_BLOCKS:
        raise Error(f"--exact takes at most {MOST_EXACT_BLOCKS:,} blocks. Leave it out to sample.")
    try:
        return _profile(Simulation(program, machine, launch, options, sliced=True))
    except NeedsAllValues:
        return _profile(Simulation(program, machine, launch, options))


def _profile(simulation: Simulation) -> Counts:
    census = take_census(simulation)
    if simulation.options.exact or census.shares_work or census.instructions <= WHOLE_BUDGET:
        return _counts(simulation, _whole(simulation, census))
    return _counts(simulation, _sampled(simulation, census))


def _whole(simulation: Simulation, census: Census) -> _Estimate:
    blocks = simulation.launch.blocks
    miniature = whole_launch(blocks, simulation.machine.sms)
    l2 = warm_l2(simulation) if simulation.options.cache == "warm" else simulation.empty_l2()
    try:
        timed = time_blocks(
            simulation, miniature, census.instructions, l2=l2, wary=not census.complete
        )
    except Overrun:
        # Some block that the census left out is long or endless. Only an untimed run tells which.
        return _whole(simulation, full_census(simulation))
    active = _active_cycles(
        timed.blocks, timed.blocks["end"], simulation.occupancy.blocks, miniature.sms
    )
    sampling = "Every block was executed and timed."
    return _Estimate(timed, timed.counters, timed.cycles, active, True, True, sampling)


def _sampled(simulation: Simulation, census: Census) -> _Estimate:
    blocks, sms, per_sm = (
        simulation.launch.blocks,
        simulation.machine.sms,
        simulation.occupancy.blocks,
    )
    budget = UNIFORM_BUDGET if census.uniform else VARYING_BUDGET
    miniature = plan_miniature(census, blocks, sms, per_sm, budget)
    survey = survey_l2(simulation, census.counters, miniature.sms)
    if survey.census and not census.complete and not census.communicates:
        census = survey.census
        budget = UNIFORM_BUDGET if census.uniform else VARYING_BUDGET
        miniature = plan_miniature(census, blocks, sms, per_sm, budget)
    efforts = _measure(simulation, census, miniature)
    planned = miniature.blocks["instructions"].sum() or census.instructions / blocks * len(efforts)
    timed = time_blocks(
        simulation,
        miniature,
        planned,
        rates=survey.rates,
        skip_ratio=2 * planned / budget if planned > budget and not census.communicates else 0,
        helped=census.waits_for_later,
    )

    ends, added = launch_times(miniature, timed.blocks, efforts, per_sm)
    cycles = max(ends.max(), timed.cycles + added * (timed.cycles > timed.blocks["end"].max()))
    active = _active_cycles(timed.blocks, ends, per_sm, min(sms, blocks))

    counters = dict(census.counters)
    asked = counters["global_sectors"] + counters["local_sectors"]
    seen = timed.counters["global_sectors"] + timed.counters["local_sectors"]
    counters |= {
        name: timed.counters[name] * asked / np.maximum(seen, 1) for name in _CACHE_COUNTERS
    }
    all_counted = census.complete and not census.communicates
    sampling = _sampling(simulation, census, survey, miniature, timed)
    assumptions = _sampling_assumptions(simulation, census, all_counted)
    return _Estimate(timed, counters, cycles, active, all_counted, False, sampling, assumptions)


def _measure(simulation: Simulation, census: Census, miniature: Miniature) -> NDArray[np.float64]:
    """Fills in each timed block's length, where that can be known, and gives their efforts."""
    indices, effort = miniature.blocks["index"], Effort(census)
    if census.communicates:
        return np.full(len(indices), miniature.middle_effort)
    if census.complete or census.uniform:
        lengths = np.interp(indices, census.work["index"], census.work["instructions"])
        if not census.complete:  # the first and the last block say nothing of their neighbours
            lengths[~np.isin(indices, census.work["index"])] = census.work["instructions"][
                1:-1
            ].min()
        miniature.blocks["instructions"] = lengths
        if census.uniform:
            return np.full(len(indices), miniature.middle_effort)
        return effort.of(indices.astype(np.int64))
    work = count_work(simulation, indices.tolist())
    miniature.blocks["instructions"] = work["instructions"]
    return effort.of_work(work)


def _active_cycles(blocks: NDArray[Any], ends: NDArray[np.float64], per_sm: int, sms: int) -> float:
    """A timed SM that got a rare block stands for as few SMs as that block does."""
    timed_sm = (blocks["seat"] // per_sm).astype(np.int64)
    last, weights = np.zeros(timed_sm.max() + 1), np.full(timed_sm.max() + 1, np.inf)
    np.maximum.at(last, timed_sm, ends)
    np.minimum.at(weights, timed_sm, blocks["weight"])
    usual = weights >= weights.max() * 0.99
    weights[usual] = (sms - weights[~usual].sum()) / usual.sum()
    return float(last @ weights)


def _sampling(
    simulation: Simulation, census: Census, survey: Survey, miniature: Miniature, timed: Timed
) -> str:
    blocks = simulation.launch.blocks
    text = (
        f"Timed {len(timed.blocks):,} of {plural(blocks, 'block')} on {plural(miniature.sms, 'SM')}"
    )
    if timed.skipped:
        covered = timed.issued / (timed.issued + timed.skipped)
        text += f", in windows that cover {percent(covered)} of them"
    text += f" ({amount(timed.issued)} warp instructions). "
    text += f"Counted the work of {'all' if census.complete else f'{len(census.work):,}'}. "
    followed = "the whole launch" if survey.census else f"its first {percent(survey.share)}"
    return text + f"Followed L2 through {followed}."


def _sampling_assumptions(
    simulation: Simulation, census: Census, all_counted: bool
) -> tuple[str, ...]:
    notes = ["L2 hit rates assume that the resident warps advance in step."]
    if census.communicates:
        notes.append("Blocks wait for one another. That wait is estimated; --exact times it.")
    elif not all_counted:
        notes.append("Blocks that were not executed are taken to work alike, and not to fault.")
        if simulation.steering:
            notes.append("The work depends on the data, so a rare long block may have been missed.")
    return tuple(notes)


def _counts(simulation: Simulation, estimate: _Estimate) -> Counts:
    machine, timed, counters = simulation.machine, estimate.timed, estimate.counters
    executed = counters["executed"].sum()
    by_share = executed / timed.stalls["selected"].sum()
    by_count = executed / timed.counters["executed"].sum()
    busy = {name: cycles * by_count for name, cycles in timed.busy.items()}
    busy["l2"] = _l2_busy(machine, counters)
    sectors = counters["dram_reads"].sum() + counters["dram_writes"].sum()
    busy["dram"] = sectors * dram_sector_cycles(machine, simulation.clock_mhz)

    program = simulation.program
    ran = (i for i, count in zip(program.instructions, counters["executed"], strict=True) if count)
    assumptions = [*estimate.assumptions, *(i.assumption for i in ran if i.assumption)]
    if simulation.called:
        names = ", ".join(sorted(name.strip("_").removeprefix("v") for name in simulation.called))
        assumptions.append(f"Calls into the driver ({names}) are taken to cost nothing.")
    return Counts(
        cycles=float(estimate.cycles + machine.dispatch.launch_cycles),
        clock_mhz=simulation.clock_mhz,
        active_cycles=float(estimate.active_cycles),
        counters=counters,
        stalls={reason: cycles * by_share for reason, cycles in timed.stalls.items()},
        causes={reason: cycles * by_share for reason, cycles in timed.causes.items()},
        busy=busy,
        blocks_per_sm=simulation.occupancy.blocks,
        carveout=simulation.occupancy.carveout,
        all_counted=estimate.all_counted,
        all_timed=estimate.all_timed,
        sampling=estimate.sampling,
        assumptions=tuple(dict.fromkeys(assumptions)),
        outcome=simulation.outcome(round(executed)),
    )


def _l2_busy(machine: Machine, counters: Table) -> float:
    l2 = machine.l2
    cycles = counters["l2_reads"].sum() * l2.read_sector_cycles
    cycles += counters["l2_writes"].sum() * l2.write_sector_cycles
    cycles += counters["l2_write_requests"].sum() * l2.write_request_cycles
    return float(cycles / l2.slices)
