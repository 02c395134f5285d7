"""Executes every block of a launch, for its outputs."""

from __future__ import annotations

import math

from drywarp.engine.native import native
from drywarp.isa.instruction import Program
from drywarp.machine.schema import Machine
from drywarp.simulate.counts import Outcome
from drywarp.simulate.launch import Launch, Options
from drywarp.simulate.simulation import Simulation


def run(program: Program, machine: Machine, launch: Launch, options: Options) -> Outcome:
    simulation = Simulation(program, machine, launch, options, in_place=True)
    with simulation.execution() as execution:
        runner = native.Runner(execution, simulation.plan(), None)
        simulation.advance(runner, math.inf, "Running", launch.blocks)
    return simulation.outcome(runner.instructions)
