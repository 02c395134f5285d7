"""The result of `drywarp probe`, for one machine or for several hypotheses."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from drywarp.tools.probe.hypotheses import (
    Measurement,
    Separation,
    Verdict,
    judge,
    separate,
    tolerance,
)
from drywarp.tools.probe.runner import Runner
from drywarp.tools.probe.sass_check import SassCheck
from drywarp.tools.probe.spec import Probe, single_class_probes, standard_probes
from drywarp.tools.probe.timing import Timed

_MAX_COMPILED = 24  # standard probes, since each takes half a second to compile


class ClassFigures(NamedTuple):
    """An instruction class's latency, initiation interval, throughput and port occupancy."""

    name: str
    latency: float  # cycles between dependent instructions
    interval: float  # cycles between independent instructions of one warp
    throughput: float  # warp instructions per cycle in one SM, with 16 warps
    port: str | None
    port_cycles: float  # cycles for which one instruction holds the port


@dataclass
class ProbeResult:
    """Everything that one run of the command found. Parts that it did not need stay empty."""

    probes: dict[Probe, dict[str, Timed]] = field(default_factory=dict)  # by machine name
    classes: list[ClassFigures] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    tolerance: float | None = None  # the relative error that rules a hypothesis out
    separations: list[Separation] = field(default_factory=list)  # one for each surviving pair
    tried: int = 0  # how many probes were tried for `separations`
    checks: dict[Probe, SassCheck] = field(default_factory=dict)

    def add(self, runner: Runner, probes: Sequence[Probe]) -> None:
        self.probes |= {
            it: {name: runner.time(name, it) for name in runner.machines} for it in probes
        }


def describe(runner: Runner, classes: Sequence[str], probes: Sequence[Probe]) -> ProbeResult:
    """Times, on one machine, each class alone, each pair interleaved, and the given probes."""
    ((gpu, machine),) = runner.machines.items()
    result = ProbeResult()
    for name in classes:
        chain, alone, full = (runner.time(gpu, it) for it in single_class_probes(name))
        port, rate = machine.classes[name].port, full.instructions_per_cycle
        held = alone.use.get(port, 0) * alone.cycles if port else 0
        result.classes.append(ClassFigures(name, chain.cycles, alone.cycles, rate, port, held))
        result.add(runner, single_class_probes(name))
    result.add(runner, [Probe((pair,), 16) for pair in itertools.combinations(classes, 2)])
    result.add(runner, probes)
    return result


def compare(
    runner: Runner,
    classes: Sequence[str],
    probes: Sequence[Probe],
    measured: Sequence[Measurement],
    noise: float,
) -> ProbeResult:
    """Tests the machines against any measurements, and seeks probes that separate survivors."""
    result, survivors = ProbeResult(), list(runner.machines)
    if measured:
        measured_probes = list(dict.fromkeys(it.probe for it in measured))
        result.verdicts = judge(runner.predictions(survivors, measured_probes), measured, noise)
        result.tolerance = tolerance(noise, len(measured))
        survivors = [it.name for it in result.verdicts if it.survives]
    if len(survivors) > 1:
        candidates = list(dict.fromkeys([*probes, *_candidates(runner, survivors, classes)]))
        result.separations = separate(runner.predictions(survivors, candidates), noise)
        result.tried = len(candidates)
    result.add(runner, [*probes, *(it.probe for it in result.separations if it.separates)])
    return result


def _candidates(runner: Runner, names: Sequence[str], classes: Sequence[str]) -> list[Probe]:
    probes = standard_probes(classes)
    if not runner.as_compiled:
        return probes
    # Compiling is slow, so each pair in turn picks the probe whose ideal chains differ most.
    ideal = Runner(runner.machines, as_compiled=False).predictions(names, probes)
    rankings = [
        sorted(probes, key=lambda it: -round(abs(a[it] - b[it]) / (a[it] + b[it]), 2))
        for a, b in itertools.combinations(ideal.values(), 2)
    ]
    best = dict.fromkeys(it for rank in zip(*rankings, strict=True) for it in rank)
    return list(best)[:_MAX_COMPILED]
