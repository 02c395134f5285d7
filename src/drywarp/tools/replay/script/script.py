"""A recording as a script for the engine: a sample of the launch, and each warp's path."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drywarp.counts import PerInstruction
from drywarp.device.launch import Launch
from drywarp.engine.counters import Table
from drywarp.engine.native import SPAN, Script
from drywarp.isa.instruction import Program
from drywarp.isa.sass.outline import outline
from drywarp.loader.nsight import Recording
from drywarp.machine.schema import Machine
from drywarp.timing.sampling.plan import LaunchSize, SamplePlan, plan_sample
from drywarp.tools.replay.script.assumptions import assumptions
from drywarp.tools.replay.script.graph import build_graph
from drywarp.tools.replay.script.instruction_profiles import instruction_profiles, l2_rates
from drywarp.tools.replay.script.misses import share_misses
from drywarp.tools.replay.script.nest import nest
from drywarp.tools.replay.script.paths import length, make_paths
from drywarp.tools.replay.script.pipelines import pipeline_needs
from drywarp.tools.replay.script.spins import find_spins, is_retry
from drywarp.tools.replay.script.traffic import Traffic, per
from drywarp.tools.replay.script.variation import trace_variation

BUDGET = 1_500_000  # warp instructions to time


@dataclass(frozen=True)
class Scripted:
    script: Script
    size: LaunchSize
    plan: SamplePlan
    rates: NDArray[Any]  # L2_RATES
    counters: Table  # of the whole launch
    stretch: PerInstruction  # see `habits`
    covered: float  # the share of the launch's instructions that are on some path
    most_trips: float
    assumptions: tuple[str, ...]


def write_script(
    program: Program,
    recording: Recording,
    launch: Launch,
    machine: Machine,
    per_sm: int,
    budget: float = BUDGET,
) -> Scripted:
    instructions, executed = program.instructions, recording.counts["executed"]
    outlines = {i: outline(instructions[i].text) for i in np.flatnonzero(executed).tolist()}
    traffic = Traffic(recording, instructions, outlines)
    nodes = build_graph(instructions, outlines, traffic.counters)
    variation = trace_variation(program, outlines, nodes, launch)
    assert machine.replay, "only NVIDIA's GPUs are replayed"
    resident_blocks = min(machine.sms * per_sm, launch.blocks)
    misses = share_misses(traffic, variation, resident_blocks, machine.replay)
    profiles = instruction_profiles(traffic, variation, misses, machine.replay)

    warps = -(-launch.threads_per_block // machine.issue.lanes)
    kernel = nest(nodes, min(launch.blocks * warps, nodes[0].count))
    calls = [node.end - 1 for node in nodes if node.calls and not node.callees]
    calls = [index for index in calls if not outlines[index].guard]
    profiles["pause"][calls] = machine.dispatch.driver_call_cycles
    wanted = executed.copy()
    for loop in find_spins(kernel, outlines, variation):
        for node in loop.nodes:
            wanted[node.first : node.end] /= loop.trips
            if is_retry(loop, variation):
                profiles["sync"][node.first : node.end] = 0
        loop.trips = 1

    size = LaunchSize(launch.blocks, machine.sms, length(kernel) * warps)
    plan = plan_sample(size, per_sm, budget)
    blocks = len(plan.blocks)
    plan.blocks["index"] = np.arange(blocks)
    paths = make_paths(kernel, outlines, variation, blocks, warps, budget)
    shares = plan.blocks["share"][paths.warps // warps]
    edges = np.bincount(paths.steps["first"], shares, len(profiles))
    edges -= np.bincount(paths.steps["end"], shares, len(profiles))
    profiles["stretch"][:-1] = stretch = per(wanted, np.cumsum(edges, dtype=float)[:-1].round(3))
    profiles["early"][:-1] = per(profiles["early"][:-1], stretch * launch.blocks)

    needs, need_counts = pipeline_needs(traffic, profiles, paths, blocks, warps)
    steps = np.bincount(paths.warps, minlength=blocks * warps)
    arrays = (profiles, paths.steps, needs, _spans(steps), _spans(need_counts))
    counters = traffic.counters | misses.counters
    return Scripted(
        Script(warps, *arrays),
        size,
        plan,
        l2_rates(counters, misses, variation),
        counters,
        stretch,
        float(wanted[stretch > 0].sum() / wanted.sum()),
        paths.most_trips,
        tuple(assumptions(recording, traffic, profiles, spins=bool((wanted < executed).any()))),
    )


def _spans(lengths: NDArray[np.int64]) -> NDArray[Any]:
    spans = np.zeros(len(lengths), SPAN)
    spans["end"] = np.cumsum(lengths)
    spans["first"] = spans["end"] - lengths
    return spans
