"""Times a probe in the engine's issue loop, as an ideal chain or as the compiler's code."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from drywarp.engine.machine_tables import issue_tables
from drywarp.engine.native import default_costs
from drywarp.isa.encoding import encode_costs
from drywarp.isa.instruction import Instruction
from drywarp.machine.schema import Machine, Multiprocessor
from drywarp.timing.straight_line import PathTimes, run_paths
from drywarp.tools.probe.spec import Probe

_STEADY = 192  # instructions of a warp, after which start and end no longer differ between runs


class Loops(NamedTuple):
    """A probe as it was compiled."""

    bodies: Sequence[Sequence[Instruction]]  # for each stream
    passes: int  # in one trip


@dataclass(frozen=True)
class Timed:
    """A probe in its steady state."""

    cycles: float  # for one pass of every warp
    instructions_per_cycle: float  # of the SM
    use: dict[str, float]  # the share of cycles for which each unit or port is held, most first


class InstructionTimes(NamedTuple):
    """One instruction's way. Times count from the first issue."""

    warp: int
    timing_class: str
    issued: int
    dispatched: int
    started: int
    done: int


def time_probe(machine: Multiprocessor, probe: Probe, loops: Loops | None = None) -> Timed:
    """Runs it twice, the second time twice as long, and takes the difference."""
    if loops:
        assert isinstance(machine, Machine)
        passes = 3 * loops.passes
        short, long = (_run_compiled(machine, probe, loops, trips) for trips in (3, 6))
    else:
        # Twelve passes are a whole number of periods of most patterns.
        passes = 12 * math.ceil(_STEADY / 12 / max(map(len, probe.streams)))
        short, long = (_run_ideal(machine, probe, count) for count in (passes, 2 * passes))
    cycles = int(long.events["done"].max()) - int(short.events["done"].max())
    at_work = min(probe.warps, machine.issue.schedulers)
    use = {
        name: (after - before) / cycles / (at_work if unit.scope == "scheduler" else 1)
        for (name, unit), before, after in zip(
            machine.units.items(), short.unit_cycles, long.unit_cycles, strict=True
        )
        if after > before
    }
    ranked = dict(sorted(use.items(), key=lambda it: -it[1]))
    return Timed(cycles / passes, probe.instructions * passes / cycles, ranked)


def first_steps(machine: Multiprocessor, probe: Probe, count: int) -> list[InstructionTimes]:
    """What the first scheduler issues first."""
    names = [name for stream in probe.streams for name in stream]
    events = _run_ideal(machine, probe, count).events
    own = events[events["warp"] % machine.issue.schedulers == 0][:count]
    times = ("issued", "dispatched", "started", "done")
    return [
        InstructionTimes(int(it["warp"]), names[it["pc"]], *(int(it[t]) for t in times))
        for it in own
    ]


def _run_ideal(machine: Multiprocessor, probe: Probe, passes: int) -> PathTimes:
    """Nothing holds a warp but the tables: no stall counts, fetch, register banks or loop."""
    numbers = {name: number for number, name in enumerate(machine.classes)}
    classes = [numbers[name] for stream in probe.streams for name in stream]
    costs = default_costs(len(classes) + 1)
    costs["timing_class"][:-1], costs["stall"] = classes, 0
    if probe.dependent:
        costs["write_scoreboard"], costs["wait_mask"] = 0, 1
    paths = _paths(probe, [len(stream) for stream in probe.streams], passes)
    return run_paths(issue_tables(machine, every_port=True), costs, paths)


def _run_compiled(machine: Machine, probe: Probe, loops: Loops, trips: int) -> PathTimes:
    tables, issue = issue_tables(machine, every_port=True), machine.issue
    tables.read_window = issue.register_read_window
    tables.branch_resolve, tables.branch_fetch = issue.branch_resolve, issue.branch_fetch
    straight = [replace(it, flow="next") for body in loops.bodies for it in body]
    paths = _paths(probe, [len(body) for body in loops.bodies], trips)
    return run_paths(tables, encode_costs(straight, machine), paths)


def _paths(probe: Probe, lengths: list[int], repeats: int) -> list[list[tuple[int, int]]]:
    spans = list(itertools.pairwise(itertools.accumulate(lengths, initial=0)))
    return [[spans[probe.stream_of(warp)]] * repeats for warp in range(probe.warps)]
