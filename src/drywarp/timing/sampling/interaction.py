"""Tests how blocks affect one another, where their paths depend on memory that the launch writes.

`launch_work` uses these small trial runs to tell work queues, polling and plain shared state apart.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from drywarp.engine import native
from drywarp.engine.counters import Table
from drywarp.execute.simulation import Simulation
from drywarp.timing.issue_loop import time_start
from drywarp.timing.sampling.untimed import Counted, count_blocks, count_on

_TRIAL_BLOCKS, _TRIAL_STEPS = 48, 1_000_000  # the most blocks and steps of a trial for contention
_NOTABLY_MORE = 1.25  # times the work that blocks do when they run apart
_MIN_POLLS = 8  # a block that takes its work from a queue reads it more often than this
_FIRST_WAVE_COST = 0.4  # the most `timing_cost` to spend on the order of the first wave


class FirstBlock(NamedTuple):
    """What the launch's first block does when it runs alone."""

    counted: Counted
    drains_queue: bool  # it keeps taking work from a queue, and leaves the second block little


def run_first_block(simulation: Simulation) -> FirstBlock:
    with simulation.execution() as execution:
        first = count_on(simulation, execution, simulation.plan([0]))
        if not polls_repeatedly(simulation, first.counters, 1):
            return FirstBlock(first, False)
        second = count_on(simulation, execution, simulation.plan([1]))
    lengths = first.work["longest_warp"][0], second.work["longest_warp"][0]
    return FirstBlock(first, bool(simulation.state_buffers and lengths[1] < lengths[0] / 4))


def polls_repeatedly(simulation: Simulation, counters: Table, blocks: int) -> bool:
    """Whether the `blocks` behind these counters each keep reading what other blocks write."""
    warps = simulation.occupancy.warps / simulation.occupancy.blocks
    requests = counters["global_requests"][simulation.polling_reads].max(initial=0)
    return bool(requests > blocks * max(_MIN_POLLS, 2 * warps))


def blocks_contend(simulation: Simulation) -> bool:
    """Whether the first blocks do more when they run together: they poll, retry or repeat work."""
    first = range(min(_TRIAL_BLOCKS, simulation.blocks, simulation.capacity))
    apart = count_blocks(simulation, first, _TRIAL_STEPS)
    if len(apart.work) < 2:
        apart = count_blocks(simulation, first[:2])
    count = len(apart.work)
    with simulation.execution() as execution:
        plan = simulation.plan(first[:count], width=count).replace(staggered=True)
        together = count_on(simulation, execution, plan)

    def is_notably_more(name: str, where: list[int] | slice, margin: float = 0) -> bool:
        before, after = apart.counters[name][where].sum(), together.counters[name][where].sum()
        return bool(after > _NOTABLY_MORE * before + margin)

    polls_more = is_notably_more("global_requests", simulation.polling_reads, count / 4)
    return polls_more or is_notably_more("executed", slice(None))


def first_wave_order(simulation: Simulation) -> list[int]:
    """Returns the first wave's blocks, in the order in which they would reach their first atomics.

    They all start at once, so the grid's order does not say which of them win a race for a few
    slots, nor whether the winners share SMs. So the launch's first cycles are timed on all SMs.
    """
    wave = min(simulation.capacity, simulation.blocks)

    def all_have_read(_: native.Gpu, execution: native.Execution) -> bool:
        return len(execution.first_readers) == wave

    l2 = simulation.device.copy_of_l2()
    readers = time_start(simulation, wave, l2, _FIRST_WAVE_COST, all_have_read).first_readers
    return [*readers, *np.setdiff1d(np.arange(wave), readers).tolist()]
