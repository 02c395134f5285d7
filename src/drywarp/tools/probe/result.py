"""What `drywarp probe` finds out about one machine, or about several hypotheses."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from drywarp.tools.probe.classes import ClassFigures, class_figures
from drywarp.tools.probe.hypotheses import (
    Measurement,
    Separation,
    Verdict,
    judge,
    separate,
    tolerance,
)
from drywarp.tools.probe.runner import Study
from drywarp.tools.probe.sass_check import Compiled
from drywarp.tools.probe.spec import Probe, single_class_probes, standard_probes
from drywarp.tools.probe.timing import Timed

_COMPILED_CANDIDATES = 24  # of the standard probes, since each takes the compiler half a second


@dataclass
class Findings:
    probes: dict[Probe, dict[str, Timed]] = field(default_factory=dict)  # on each machine
    classes: list[ClassFigures] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    tolerance: float | None = None  # of the verdicts
    separations: list[Separation] = field(default_factory=list)  # of the survivors, if judged
    tried: int = 0  # probes, for those
    checks: dict[Probe, Compiled] = field(default_factory=dict)

    def add(self, study: Study, probes: Sequence[Probe]) -> None:
        self.probes |= {
            it: {name: study.time(name, it) for name in study.machines} for it in probes
        }


def describe(study: Study, classes: Sequence[str], probes: Sequence[Probe]) -> Findings:
    """Each class alone and every two in turn, and the given probes."""
    ((name, machine),) = study.machines.items()
    found = Findings(
        classes=[class_figures(machine, it, partial(study.time, name)) for it in classes]
    )
    found.add(study, [probe for it in classes for probe in single_class_probes(it)])
    found.add(study, [Probe((pair,), 16) for pair in itertools.combinations(classes, 2)])
    found.add(study, probes)
    return found


def compare(
    study: Study,
    classes: Sequence[str],
    probes: Sequence[Probe],
    measured: Sequence[Measurement],
    noise: float,
) -> Findings:
    """Judges the machines by any measurements, and looks for probes that separate those left."""
    found, left = Findings(), list(study.machines)
    if measured:
        taken = list(dict.fromkeys(it.probe for it in measured))
        found.verdicts = judge(study.predictions(left, taken), measured, noise)
        found.tolerance = tolerance(noise, len(measured))
        left = [it.name for it in found.verdicts if it.survives]
    if len(left) > 1:
        candidates = list(dict.fromkeys([*probes, *_candidates(study, left, classes)]))
        found.separations = separate(study.predictions(left, candidates), noise)
        found.tried = len(candidates)
    found.add(study, [*probes, *(it.probe for it in found.separations if it.separates)])
    return found


def _candidates(study: Study, names: Sequence[str], classes: Sequence[str]) -> list[Probe]:
    probes = standard_probes(classes)
    if not study.as_compiled:
        return probes
    # Only those are compiled whose ideal chains differ most, for each pair in turn.
    ideal = Study(study.machines, as_compiled=False).predictions(names, probes)
    rankings = [
        sorted(probes, key=lambda it: -round(abs(a[it] - b[it]) / (a[it] + b[it]), 2))
        for a, b in itertools.combinations(ideal.values(), 2)
    ]
    best = dict.fromkeys(it for rank in zip(*rankings, strict=True) for it in rank)
    return list(best)[:_COMPILED_CANDIDATES]


def check_sass(study: Study, found: Findings) -> None:
    found.checks = {it: study.compiled(it, study.arch) for it in found.probes}
