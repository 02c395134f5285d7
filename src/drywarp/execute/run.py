"""Executes every block of a launch, and commits its writes to device memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from drywarp.counts import Outcome
from drywarp.device.launch import Launch, Options
from drywarp.device.memory import DeviceMemory
from drywarp.device.module import Function
from drywarp.execute.parallel import run_blocks
from drywarp.execute.simulation import Simulation


def run(function: Function, launch: Launch, options: Options) -> Outcome:
    """Runs the launch untimed: the device's clock stands still, and its L2 is cold afterwards."""
    function.device.l2 = None
    simulation = Simulation(function, launch, options, commits=True)
    with simulation.execution(checks_races=True) as execution:
        instructions = run_blocks(simulation, execution)
    outcome = simulation.outcome(instructions)
    races = (f"A race: {race.message}" for race in outcome.races)
    lost = _lost_writes(function.device.memory)
    return replace(outcome, warnings=(*outcome.warnings, *lost, *races))


def _lost_writes(memory: DeviceMemory) -> Iterator[str]:
    for allocation in memory:
        name, is_written = allocation.labels[-1].name, memory.use_of(allocation).written
        lost = "so what the kernel wrote to it is lost"
        if is_written and allocation.is_placeholder:
            yield f"`{name}` was left out, {lost}. Pass an array for it."
        elif is_written and not allocation.data.flags.writeable:
            yield f"`{name}` is read-only, {lost}. Pass a copy."
