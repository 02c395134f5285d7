"""Finds out how blocks affect one another, where they steer by memory that the launch writes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from drywarp.engine import native
from drywarp.engine.counters import Table
from drywarp.execute.simulation import Simulation
from drywarp.timing.issue_loop import time_start
from drywarp.timing.sampling.untimed import Counted, count_blocks, count_on

_RIVALS, _RIVAL_STEPS = 48, 1_000_000  # the most blocks that are run together, and their steps
_NOTABLY_MORE = 1.25
_LEAST_TICKETS = 8  # that a block takes from a queue when it is alone
_OPENING_COST = 0.4  # a `timing_cost`


class FirstBlock(NamedTuple):
    counted: Counted
    empties_a_queue: bool  # it takes ticket after ticket, and leaves the second block nothing


def run_first_block(simulation: Simulation) -> FirstBlock:
    with simulation.execution(checks_races=True) as execution:
        first = count_on(simulation, execution, simulation.plan([0]))
        if not reads_again_and_again(simulation, first.counters, 1):
            return FirstBlock(first, False)
        second = count_on(simulation, execution, simulation.plan([1]))
    lengths = first.work["longest_warp"][0], second.work["longest_warp"][0]
    return FirstBlock(first, bool(simulation.state and lengths[1] < lengths[0] / 4))


def reads_again_and_again(simulation: Simulation, counters: Table, blocks: int) -> bool:
    """Whether each of so many blocks looks at what the others do all through its life."""
    warps = simulation.occupancy.warps / simulation.occupancy.blocks
    requests = counters["global_requests"][simulation.polling_reads].max(initial=0)
    return bool(requests > blocks * max(_LEAST_TICKETS, 2 * warps))


def get_in_each_others_way(simulation: Simulation) -> bool:
    """Whether the first blocks do more when they run together: they poll, retry or repeat work."""
    first = range(min(_RIVALS, simulation.blocks, simulation.capacity))
    apart = count_blocks(simulation, first, _RIVAL_STEPS)
    if len(apart.work) < 2:
        apart = count_blocks(simulation, first[:2])
    count = len(apart.work)
    with simulation.execution() as execution:
        plan = simulation.plan(first[:count], width=count).replace(staggered=True)
        together = count_on(simulation, execution, plan)
    reads, instructions = (
        [it.counters[name][where].sum() for it in (apart, together)]
        for name, where in (
            ("global_requests", simulation.polling_reads),
            ("executed", slice(None)),
        )
    )
    polls = reads[1] > _NOTABLY_MORE * reads[0] + count / 4
    return bool(polls or instructions[1] > _NOTABLY_MORE * instructions[0])


def opening_order(simulation: Simulation) -> list[int]:
    """The first wave's blocks, in the order in which they would get to their first atomics.

    They start at once, so their order in the grid does not say which of them win a few slots. That
    decides whether the winners share SMs. So the launch's first cycles are timed, on all SMs.
    """
    wave = min(simulation.capacity, simulation.blocks)

    def all_have_read(_: Any, execution: native.Execution) -> bool:
        return len(execution.first_readers) == wave

    readers = time_start(
        simulation, wave, simulation.device.copy_of_l2(), _OPENING_COST, all_have_read
    ).first_readers
    return [*readers, *np.setdiff1d(np.arange(wave), readers).tolist()]
