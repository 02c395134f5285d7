"""A timed run that stands for a whole launch, and the counts that follow from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.counts import COUNTERS, Counts, Issue, Outcome, Wait
from drywarp.engine.counters import Table
from drywarp.engine.machine_tables import (
    dram_sector_cycles,
    last_level_sector_cycles,
    stall_reasons,
)
from drywarp.execute.simulation import Simulation
from drywarp.isa.encoding import unit_demands
from drywarp.isa.instruction import Program
from drywarp.machine.occupancy import Occupancy
from drywarp.machine.schema import Machine
from drywarp.timing.issue_loop import Timed

RESIDENCY_PARTS = 40
_NOTABLE_SCATTERING = 0.2  # of the time that DRAM's bytes take


class Occupation(NamedTuple):
    """How long the SMs had work. With clusters, it counts those, and groups of SMs."""

    active_cycles: float  # summed over the SMs
    resident: Sequence[float]  # blocks in the whole GPU, in equal parts of the time


@dataclass(frozen=True)
class Estimate:
    timed: Timed
    counters: Table
    cycles: float
    occupation: Occupation
    dirty_sectors: float = 0
    all_counted: bool = False
    guards_counted: bool = True
    all_timed: bool = False
    timed_blocks: int = 0
    timed_sms: int = 0
    sampling: str = ""
    assumptions: tuple[str, ...] = ()
    error: float = 0  # of sampling, as a share of `cycles`
    unseen: str | None = None  # see `Counts`, as for the next
    unmodelled: tuple[str, ...] = ()
    l1_scale: float | None = None  # the launch's use of L1 over the sample's, if it is known
    atomics_busy: float | None = None  # cycles, if they are known apart from the sample
    cluster: int = 1  # the blocks that each timed one is


def occupation(
    blocks: NDArray[Any], ends: NDArray[np.float64], per_sm: int, sms: int
) -> Occupation:
    """From timed blocks, and when each would end in the launch."""
    timed_sm = (blocks["block_slot"] // per_sm).astype(np.int64)
    last, weights = np.zeros(timed_sm.max() + 1), np.full(timed_sm.max() + 1, np.inf)
    np.maximum.at(last, timed_sm, ends)
    # A timed SM that got a block of a partial wave stands for as few SMs as that block does.
    np.minimum.at(weights, timed_sm, blocks["weight"])
    usual = weights >= weights.max() * 0.99
    weights[usual] = (sms - weights[~usual].sum()) / usual.sum()

    # A timed block holds its place for the blocks that were left out before it, too.
    order = np.lexsort((blocks["start"], blocks["block_slot"]))
    added = (ends - blocks["end"])[order]
    follows = np.append(False, np.diff(blocks["block_slot"][order]) == 0)
    starts = blocks["start"][order] + np.where(follows, np.roll(added, 1), 0)
    return Occupation(
        float(last @ weights), residency(starts, ends[order], blocks["weight"][order])
    )


def residency(starts: NDArray[Any], ends: NDArray[Any], weights: NDArray[Any]) -> list[float]:
    """The mean of the resident blocks in each of equal parts of the time."""
    times = np.append(starts, ends)
    by_time = np.argsort(times)
    resident = np.cumsum(np.append(weights, -weights)[by_time])
    held = np.append(0, np.cumsum(resident[:-1] * np.diff(times[by_time])))
    edges, step = np.linspace(0, ends.max(), RESIDENCY_PARTS + 1, retstep=True)
    return list(np.diff(np.interp(edges, times[by_time], held)) / step)


def to_counts(simulation: Simulation, estimate: Estimate) -> Counts:
    if simulation.called:
        names = ", ".join(sorted(name.strip("_").removeprefix("v") for name in simulation.called))
        free = f"Calls into the driver ({names}) are taken to cost nothing."
        estimate = replace(
            estimate,
            assumptions=(*estimate.assumptions, free),
            unmodelled=(*estimate.unmodelled, free),
        )
    if (size := simulation.launch.cluster_size) > 1:
        estimate = replace(
            estimate,
            cluster=size,
            assumptions=(*estimate.assumptions, _placement(simulation)),
        )
    if not estimate.counters["local_sectors"].any():
        written = simulation.memory.bytes_written_to() / simulation.machine.l1.sector_bytes
        estimate = replace(estimate, dirty_sectors=min(estimate.dirty_sectors, math.ceil(written)))
    outcome = simulation.outcome(round(estimate.counters["executed"].sum()))
    return scaled_counts(
        simulation.program,
        simulation.machine,
        simulation.clock_mhz,
        simulation.occupancy,
        estimate,
        outcome,
        simulation.machine.l2.merged_share,
    )


def _placement(simulation: Simulation) -> str:
    size, sms = simulation.launch.cluster_size, simulation.machine.sms
    idle = sms - simulation.sms * size
    text = f"A cluster takes {size} SMs of one GPC, and the GPCs are as equal as can be"
    return text + f", which leaves {idle} of {sms} SMs idle" * bool(idle) + "."


def scaled_counts(
    program: Program,
    machine: Machine,
    clock_mhz: float,
    occupancy: Occupancy,
    estimate: Estimate,
    outcome: Outcome,
    merged_share: float = 0,
) -> Counts:
    timed, counters = estimate.timed, estimate.counters
    executed = counters["executed"].sum()
    by_share = executed * machine.issue.rotation / timed.stalls["selected"].sum()
    busy = _sm_busy(program, machine, estimate)
    if timed.atomics_share:
        busy["atomics"] = estimate.atomics_busy or timed.atomics_share * estimate.cycles
    bulk = counters["l2_reads"][[it.is_bulk for it in program.instructions]].sum()
    busy["l2"] = _l2_busy(machine, counters, merged_share * bulk) / machine.l2_clock_ratio(
        clock_mhz
    )
    excess = timed.dram_excess * (counters["dram_reads"] + counters["dram_writes"])
    reads, writes, scattering = (
        sectors.sum() * dram_sector_cycles(machine, clock_mhz)
        for sectors in (counters["dram_reads"], counters["dram_writes"], excess)
    )
    busy["dram"] = reads + writes
    if machine.last_level:
        sectors = counters["l2_misses"].sum()
        busy["last_level"] = sectors * last_level_sector_cycles(machine, clock_mhz)
    if scattering > _NOTABLE_SCATTERING * busy["dram"]:
        busy["dram_scattered"] = busy["dram"] + scattering
    cycles, active = estimate.cycles, estimate.occupation.active_cycles * estimate.cluster
    stalls, causes = (
        {name: by_share * it for name, it in table.items()}
        for table in (timed.stalls, timed.causes)
    )
    fitting = 1.0
    if not estimate.all_timed:  # a short sample can hide in its queues what a long launch cannot
        dram = machine.dram
        cycles = max(cycles, reads / dram.read_efficiency + writes / dram.write_efficiency)
        active = min(active, cycles * machine.sms)
        fitting = _fit_waits(stalls, causes, active * occupancy.warps)

    ran = (i for i, count in zip(program.instructions, counters["executed"], strict=True) if count)
    assumptions = [*estimate.assumptions, *(i.assumption for i in ran if i.assumption)]
    return Counts(
        cycles=float(cycles + machine.launch_cycles(clock_mhz)),
        clock_mhz=clock_mhz,
        active_cycles=float(active),
        counters={name: counters[name] for name in COUNTERS} | {"dram_excess": excess},
        stalls=stalls,
        causes=causes,
        busy=busy,
        blocks_per_sm=occupancy.blocks,
        carveout=occupancy.carveout,
        all_counted=estimate.all_counted,
        guards_counted=estimate.guards_counted,
        all_timed=estimate.all_timed,
        sampling=estimate.sampling,
        assumptions=tuple(dict.fromkeys(assumptions)),
        outcome=outcome,
        waits=_waits(machine, timed, by_share * fitting),
        residency=[
            round(min(max(blocks * estimate.cluster / machine.sms, 0), occupancy.blocks), 3)
            for blocks in map(float, estimate.occupation.resident)
        ],
        dirty_sectors=float(estimate.dirty_sectors),
        sampling_error=estimate.error,
        unseen=estimate.unseen,
        unmodelled=estimate.unmodelled,
        timeline=_timeline(machine, timed),
    )


def _sm_busy(program: Program, machine: Machine, estimate: Estimate) -> dict[str, float]:
    """The timed use of each part of an SM, times the launch's demand for it over the sample's."""
    timed = estimate.timed
    demands = unit_demands(program.instructions, machine)

    def scale(name: str) -> float:
        if estimate.l1_scale and name in ("l1", "lds"):
            return estimate.l1_scale
        each = demands.get(name, np.ones(len(program.instructions)))
        sample = each @ timed.counters["executed"]
        return float(each @ estimate.counters["executed"] / sample) if sample else 0

    return {name: taken * scale(name) for name, taken in timed.busy.items()}


def _fit_waits(stalls: Table, causes: Table, room: float) -> float:
    """Shortens a sample's waits to fit the warps that the SMs can hold. Gives the factor."""
    issuing, all_cycles = stalls["selected"].sum(), sum(it.sum() for it in stalls.values())
    if all_cycles <= max(room, issuing):
        return 1
    factor = max(0, room - issuing) / (all_cycles - issuing)
    for table in (stalls, causes):
        table |= {name: factor * it for name, it in table.items() if name != "selected"}
    return float(factor)


def _waits(machine: Machine, timed: Timed, scale: float) -> list[Wait]:
    """Each stall is shared out among its causes as it was while they were told apart."""
    reasons, last = stall_reasons(machine), len(timed.counters["executed"]) - 1
    charges = timed.charges[np.argsort(-timed.charges["cycles"], kind="stable")]
    waiting, cause = (np.minimum(charges[name], last) for name in ("waiting", "cause"))
    stalls = np.array([timed.stalls[reason] for reason in reasons])
    seen, place = np.zeros_like(stalls), (charges["reason"], waiting)
    np.add.at(seen, place, charges["cycles"])
    cycles = scale * charges["cycles"] * stalls[place] / seen[place]
    names = (reasons[number] for number in charges["reason"].tolist())
    return list(map(Wait, waiting.tolist(), cause.tolist(), names, cycles.tolist()))


def _timeline(machine: Machine, timed: Timed) -> list[Issue]:
    reasons, last = stall_reasons(machine), len(timed.counters["executed"]) - 1
    fields = ["block", "warp", "scheduler", "pc", "reason", "cause", "waiting", "issued", "done"]
    return [
        Issue(block, warp, scheduler, pc, reasons[reason], min(cause, last), *times)
        for block, warp, scheduler, pc, reason, cause, *times in timed.events[fields].tolist()
    ]


def _l2_busy(machine: Machine, counters: Table, merged: float) -> float:
    l2 = machine.l2
    cycles = (counters["l2_reads"].sum() - merged) * l2.read_sector_cycles
    cycles += counters["l2_writes"].sum() * l2.write_sector_cycles
    cycles += counters["l2_write_requests"].sum() * l2.write_request_cycles
    return float(cycles / l2.slices)
