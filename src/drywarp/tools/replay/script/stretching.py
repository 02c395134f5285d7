"""Weighs what a script's instructions did by how many of the launch's each one stands for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from drywarp.counts import PerInstruction
from drywarp.engine.counters import Table
from drywarp.isa.instruction import Program
from drywarp.machine.schema import Machine
from drywarp.timing.issue_loop import Timed
from drywarp.tools.replay.script.script import Scripted


def stretched(timed: Timed, scripted: Scripted, program: Program, machine: Machine) -> Timed:
    def weighed(table: Table) -> Table:
        return {reason: cycles * scripted.stretch for reason, cycles in table.items()}

    stalls, causes = weighed(timed.stalls), weighed(timed.causes)
    # These fall on the address after their cause, which may be outside its loop or never run.
    for reason in ("wait", "drain"):
        stalls[reason] = np.concatenate([[0], causes[reason][:-1]])
        stalls[reason][-1] += causes[reason][-1]

    recorded, simulated = scripted.counters["executed"], timed.counters["executed"]
    busy = {}
    for name, cycles in timed.busy.items():
        uses = _uses(name, timed, program, machine)
        busy[name] = cycles * float(recorded @ uses) / max(float(simulated @ uses), 1e-9)
    return replace(timed, counters=scripted.counters, stalls=stalls, causes=causes, busy=busy)


def _uses(resource: str, timed: Timed, program: Program, machine: Machine) -> PerInstruction:
    """About how much of a unit, or of L1, each instruction takes."""
    if resource == "l1":
        counters = timed.counters
        work = np.maximum(counters["global_lines"], counters["shared_wavefronts"])
        return work / np.maximum(counters["executed"], 1)
    users = {
        name
        for name, timing in machine.classes.items()
        if resource in (timing.port, *"|".join(timing.units).split("|"))
    }
    return np.array([each.work * (each.timing_class in users) for each in program.instructions])
