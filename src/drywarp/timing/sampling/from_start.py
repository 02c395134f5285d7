"""Estimates a launch from as much of its start as could be timed.

It serves where no few blocks can stand for the rest: they share a queue of work, or they poll and
retry far more than they did one at a time.
"""

from __future__ import annotations

import numpy as np

from drywarp.counts import CACHE_COUNTERS
from drywarp.execute.simulation import Simulation
from drywarp.timing.estimate import RESIDENCY_PARTS, Estimate, Occupation
from drywarp.timing.issue_loop import Overrun
from drywarp.timing.sampling.launch_work import LaunchWork
from drywarp.timing.sampling.untimed import Floats

_LEAST_ERROR = 0.1
_CONTENDED = "Blocks poll or retry too much to be timed to the end. --exact does that."


def estimate_from_start(
    simulation: Simulation, launch_work: LaunchWork, overrun: Overrun
) -> Estimate:
    timed, whole = overrun.timed, launch_work.counters["executed"]
    cycles = np.array([it.cycles for it in overrun.progress])
    done = np.array([_share_done(it.executed, whole) for it in overrun.progress])

    def at_the_pace_from(start: int) -> float:
        pace = (done[-1] - done[start]) / max(cycles[-1] - cycles[start], 1)
        return float(cycles[-1] + max(0, 1 - done[-1]) / max(pace, done[-1] / cycles[-1] / 100))

    # The first cycles fill the caches and the queues, so the later pace counts.
    length, other = (at_the_pace_from(len(done) * part // 4) for part in (2, 1))
    times = length / cycles[-1]
    counters = {name: timed.counters[name] * times for name in timed.counters}
    is_queue = launch_work.interaction == "queue"
    if is_queue:
        counters = launch_work.counters | {name: counters[name] for name in CACHE_COUNTERS}
        dirtied = launch_work.counters["l2_dirtied"]
        counters["dram_writes"] = dirtied * max(
            0, 1 - simulation.dirty_room / max(dirtied.sum(), 1)
        )
    sms, resident = (
        min(simulation.sms, simulation.blocks),
        min(simulation.capacity, simulation.blocks),
    )
    return Estimate(
        timed,
        counters,
        length,
        Occupation(length * sms, [resident] * RESIDENCY_PARTS),
        dirty_sectors=min(timed.dirty_sectors * times, simulation.dirty_room),
        timed_blocks=int(np.count_nonzero(timed.blocks["start"] + timed.blocks["end"]) or resident),
        timed_sms=overrun.sms,
        assumptions=(f"The launch goes on at the pace of its first {done[-1]:.0%}.",),
        error=_LEAST_ERROR + abs(other / length - 1),
        unmodelled=() if is_queue else (_CONTENDED,),
    )


def _share_done(executed: Floats, whole: Floats) -> float:
    """The median over the launch's instructions, which the polls of a few do not move."""
    shares = executed[whole > 0] / whole[whole > 0]
    median = np.quantile(shares, 0.5, weights=whole[whole > 0], method="inverted_cdf")
    return max(float(median), 1e-9)
