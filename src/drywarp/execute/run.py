"""Executes every block of a launch, and commits its writes to device memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from drywarp.counts import Outcome
from drywarp.device.launch import Launch, Options
from drywarp.device.memory import DeviceMemory
from drywarp.device.module import Function
from drywarp.errors import KernelFault
from drywarp.execute.checking import LaunchChecks
from drywarp.execute.parallel import run_blocks
from drywarp.execute.simulation import Simulation

_MOST_KEPT = 64  # simulations, each with the registers and shared memory of a few blocks
Kept = dict[object, Simulation]


def run(function: Function, launch: Launch, options: Options, kept: Kept | None = None) -> Outcome:
    """Runs the launch untimed.

    With `kept`, the set-up of a launch serves later ones of its geometry, which must have the same
    limits in their `options`. Only the first of them gets the cheap checks.
    """
    key = function, launch.grid, launch.block, launch.shared, launch.cluster
    if simulation := kept.pop(key, None) if kept else None:
        simulation.repeat(launch, options)
    is_checked = simulation is None or options.full_check
    simulation = simulation or Simulation(function, launch, options, commits=True)
    checks = LaunchChecks(simulation) if is_checked else None
    try:
        instructions, touched = _execute(simulation, checks)
    except KernelFault as fault:
        fault.defects = checks.defects() if checks else ()
        raise
    if kept is not None:
        kept[key] = simulation
        if len(kept) > _MOST_KEPT:
            del kept[next(iter(kept))]
    outcome = simulation.outcome(instructions)
    further = [*_lost_writes(function.device.memory)]
    if checks:
        outcome = replace(checks.added_to(outcome), touched=touched)
        further += [] if options.full_check else [it.as_warning() for it in outcome.defects]
    return replace(outcome, warnings=(*outcome.warnings, *further)) if further else outcome


def _execute(
    simulation: Simulation, checks: LaunchChecks | None
) -> tuple[int, NDArray[Any] | None]:
    """Returns the warp instructions, and the memory that they touched if the options ask."""
    full = simulation.options.full_check
    with simulation.execution() as execution:
        execution.set_seed(simulation.options.seed)
        check = checks.start(execution) if checks else None
        try:
            instructions = run_blocks(simulation, execution, checks, check)
        finally:
            execution.end_check()
            if checks:
                checks.collect(check)
    return instructions, check.touched() if check and full and full.lists_touched else None


def _lost_writes(memory: DeviceMemory) -> Iterator[str]:
    lost = "so what the kernel wrote to it is lost"
    for allocation in memory.placeholders:
        if memory.use_of(allocation).written:
            yield f"`{allocation.labels[0].name}` was left out, {lost}. Pass an array for it."
    for allocation in memory.read_only:
        if memory.use_of(allocation).written:
            yield f"`{allocation.labels[-1].name}` is read-only, {lost}. Pass a copy."
