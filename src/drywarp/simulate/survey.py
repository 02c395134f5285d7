"""What L2 makes of a launch. All resident blocks run against it, untimed, since one SM alone
would miss on everything that the others had already fetched."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drywarp.engine.records import L2_RATES, Table, read_counters
from drywarp.simulate.simulation import Simulation

Rates = NDArray[np.float64]

_STEPS, _STRIDE = 6_000_000, 250_000
_FILLS = 2  # a launch that has filled L2 this often has shown how much of its data stays there
_DOING = "Following L2"


@dataclass(frozen=True)
class Survey:
    rates: NDArray[Any]  # L2_RATES, one more than there are instructions
    counters: Table | None  # exact, if the survey got through the whole launch
    share: float  # of the launch's instructions


def dirty_sectors(simulation: Simulation) -> int:
    """How much written data L2 keeps before it starts to write back."""
    machine = simulation.machine
    return int(machine.l2.bytes * machine.l2.dirty_share) // machine.l1.sector_bytes


def warm_l2(simulation: Simulation) -> Any:
    """L2 as a launch just before this one would leave it."""
    l2 = simulation.empty_l2()
    _snapshots(simulation, l2, math.inf)
    l2.settle()
    return l2


def survey_l2(simulation: Simulation, totals: Table) -> Survey:
    l2 = simulation.empty_l2()
    snapshots, complete = _snapshots(simulation, l2, _STEPS)
    requested = _sectors(totals)
    accesses = np.array(
        [str(instruction.access) for instruction in simulation.program.instructions]
    )
    misses = _extrapolated("dram_reads", snapshots, requested) * (accesses != "store")
    dirtied = _extrapolated("l2_dirtied", snapshots, requested) * (accesses != "load")

    # What fits in L2 is fetched at most once, and not at all if the last launch left it there.
    sector_bytes = simulation.machine.l1.sector_bytes
    held = simulation.image.memory.touched_bytes() / sector_bytes
    fits = min(held, misses.sum() + dirtied.sum()) * sector_bytes <= simulation.machine.l2.bytes
    if fits and not totals["local_sectors"].any():
        misses *= min(1, held / max(misses.sum(), 1))
    stays = fits and simulation.options.cache == "warm"

    seen = snapshots[-1]
    rates = np.zeros(len(requested) + 1, L2_RATES)
    rates["misses"][:-1] = 0 if stays else _ratio(misses, requested)
    rates["late"][:-1] = _ratio(seen["l2_late_hits"], _sectors(seen) - seen["dram_reads"]) * (
        not stays
    )
    written_back = max(0, 1 - dirty_sectors(simulation) / max(dirtied.sum(), 1))
    rates["writebacks"][:-1] = _ratio(dirtied, requested) * written_back
    rates["contended"][:-1] = _ratio(seen["contended_lines"], seen["atomic_lines"])
    share = seen["executed"].sum() / totals["executed"].sum()
    return Survey(rates, seen if complete else None, min(1.0, float(share)))


def _snapshots(simulation: Simulation, l2: Any, steps: float) -> tuple[list[Table], bool]:
    """The counters at even intervals, and whether the last are those of the whole launch."""
    machine, blocks = simulation.machine, simulation.launch.blocks
    enough = _FILLS * machine.l2.bytes // machine.l1.sector_bytes if steps < math.inf else math.inf
    snapshots = []
    with simulation.execution() as execution:
        plan = simulation.plan(width=min(simulation.capacity, blocks))
        runner, tally = simulation.counting(execution, plan, l2)
        while True:
            complete = simulation.advance(runner, min(steps, _STRIDE), _DOING, blocks)
            counters = read_counters(tally.counters())
            snapshots = [*snapshots, counters] if steps < math.inf else [counters]
            filled = counters["dram_reads"].sum() + counters["l2_dirtied"].sum()
            if complete or runner.steps >= steps or filled >= enough:
                return snapshots, complete


def _sectors(counters: Table) -> Rates:
    return counters["global_sectors"] + counters["local_sectors"]


def _ratio(part: Rates, whole: Rates, otherwise: Rates | float = 0.0) -> Rates:
    return np.where(whole > 0, part / np.maximum(whole, 1e-9), otherwise)


def _extrapolated(name: str, snapshots: list[Table], requested: Rates) -> Rates:
    """The rest of the launch goes as the survey's later half did. What it never saw, misses."""
    last, middle = snapshots[-1], snapshots[(len(snapshots) - 1) // 2]
    overall = _ratio(last[name], _sectors(last), 1.0)
    later = _ratio(last[name] - middle[name], _sectors(last) - _sectors(middle), overall)
    return last[name] + later * np.maximum(requested - _sectors(last), 0)
