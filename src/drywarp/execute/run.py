"""Executes every block of a launch, for its outputs."""

from __future__ import annotations

from dataclasses import replace

from drywarp.counts import Outcome
from drywarp.device.launch import Launch, Options
from drywarp.execute.parallel import run_blocks
from drywarp.execute.simulation import Simulation
from drywarp.isa.instruction import Program
from drywarp.machine.schema import Machine


def run(program: Program, machine: Machine, launch: Launch, options: Options) -> Outcome:
    simulation = Simulation(program, machine, launch, options, in_place=True)
    try:
        with simulation.execution(checks_races=True) as execution:
            instructions = run_blocks(simulation, execution)
    finally:  # after a fault they show how far the kernel came, as the other arrays do
        simulation.image.copy_variables_back(launch)
    outcome = simulation.outcome(instructions)
    lost = (
        f"`{name}` was left out, so what the kernel wrote to it is lost. Pass an array for it."
        for name in simulation.image.memory.written_zeros()
    )
    races = (f"A race: {race.message}" for race in outcome.races)
    return replace(outcome, warnings=(*outcome.warnings, *lost, *races))
