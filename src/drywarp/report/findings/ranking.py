"""Which losses a report names, in what order, and at which line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from drywarp.counts import Race
from drywarp.loader.code_object import Location
from drywarp.report.evidence import Evidence
from drywarp.report.findings import compute_losses, launch_losses, memory_losses, symptoms
from drywarp.report.findings.layouts import better_layout
from drywarp.report.findings.loss import NOISE, Loss
from drywarp.report.schema import Finding, WhatIf
from drywarp.report.summary import bound
from drywarp.text import percent
from drywarp.what_if import WhatIfs

_TOP, _MOST_TRIALS = 3, 4  # a trial may let a fourth loss into the top
_WORTH_TRYING = 0.25  # of the least gain that is shown, since an estimate may be too low
_MAX_OFFSETS = 16  # instructions that a finding names
_EXPLAINING = 0.2  # the share of a resource's work from which defects explain its being the bound


def find(evidence: Evidence, trials: WhatIfs | None, what_if: WhatIf) -> tuple[str, list[Finding]]:
    """What bounds the launch, and the findings: races, and then losses, largest first."""
    verdict = bound(evidence)
    least = NOISE * (_WORTH_TRYING if what_if == "all" else 1)
    candidates = [
        it for it in _losses(evidence, verdict) if it.gain >= least or it.glaring or it.gross
    ]
    for _ in range({"none": 0, "top": _MOST_TRIALS, "all": len(candidates)}[what_if]):
        ranked = _ranked(candidates)[: None if what_if == "all" else _TOP]
        if (index := next((i for i, it in ranked if it.change), None)) is not None:
            candidates[index] = _tried(candidates[index], trials)
    losses = [loss for _, loss in _ranked(candidates)]
    findings = [_race(evidence, race) for race in evidence.counts.outcome.races]
    with_gains = what_if != "none"
    findings += [_finding(evidence, it, trials, with_gains) for it in losses if it.gain >= NOISE]
    findings += [_finding(evidence, it, None, False) for it in _dormant(evidence, verdict, losses)]
    if verdict == "launch" and all(it.kind == "race" for it in findings):
        findings.append(_finding(evidence, launch_losses.overhead(evidence), None, with_gains))
    return verdict, findings


def _ranked(losses: list[Loss]) -> list[tuple[int, Loss]]:
    """With their indices. Waits count for the time that the largest other loss leaves."""
    left = 1 - max([0, *(loss.gain for loss in losses if not loss.is_wait)])
    scaled = (replace(it, gain=it.gain * left) if it.is_wait else it for it in losses)
    return sorted(enumerate(scaled), key=lambda pair: -pair[1].gain)


def _tried(loss: Loss, trials: WhatIfs | None) -> Loss:
    gain = trials.gain(loss.change) if trials and loss.change else None
    loss = replace(loss, change=None)
    return loss if gain is None else replace(loss, gain=min(gain, loss.most), simulated=True)


def _dormant(evidence: Evidence, verdict: str, losses: list[Loss]) -> Iterator[Loss]:
    """Bad defects that cost nothing now. They are named without their advice."""
    # A small launch is often a trial of a large one, in which its defects would cost more.
    small = verdict == "launch" or (evidence.waves < 1 and verdict not in evidence.utilization)
    why = "a larger launch may feel it" if small else "another limit hides it"
    for loss in losses:
        if loss.gain < NOISE and (loss.gross or (small and loss.glaring)):
            fact = loss.message.partition(". ")[0]
            yield replace(loss, message=f"{fact}. It costs under {percent(NOISE)} for now: {why}.")


def _race(evidence: Evidence, race: Race) -> Finding:
    both = [evidence.instructions[index] for index in race.instructions]
    location = both[0].location
    return Finding(
        kind="race",
        file=location.file if location else None,
        line=location.line if location else None,
        message=race.message,
        gain=None,
        offsets=[instruction.offset for instruction in both],
    )


def _gain_of(losses: list[Loss], kind: str) -> float:
    return max((loss.gain for loss in losses if loss.kind == kind), default=0)


def _losses(evidence: Evidence, verdict: str) -> list[Loss]:
    found = [*memory_losses.find(evidence), *compute_losses.find(evidence)]
    if verdict == "launch":  # which the summary says; advice on hiding latency would be idle
        return found
    defects = [loss for loss in found if loss.gain >= NOISE or loss.gross]
    explained = np.zeros(len(evidence.instructions), dtype=bool)
    for defect in defects:
        if defect.blame is not None:
            explained |= defect.blame > 0
    # SMs that wait for atomics in L2 look like SMs that have no work.
    atomics = _gain_of(defects, "atomics")
    others = [loss for loss in launch_losses.find(evidence) if atomics < loss.gain / 2]
    if verdict in evidence.utilization:
        relieved = sum(defect.relief.get(verdict, 0) for defect in defects)
        if relieved < evidence.busy[verdict] * _EXPLAINING:
            others.append(symptoms.peak(evidence, verdict))
    return [*found, *others, *symptoms.latencies(evidence, explained)]


def _finding(evidence: Evidence, loss: Loss, trials: WhatIfs | None, with_gain: bool) -> Finding:
    location, offsets = None, []
    if loss.blame is not None:
        blamed = np.argsort(-loss.blame, kind="stable")[: np.count_nonzero(loss.blame)].tolist()
        lines: Counter[Location] = Counter()
        for index in blamed:
            if (line := evidence.instructions[index].location) is not None:
                lines[line] += round(loss.blame[index])
        location = max(lines, key=lines.__getitem__, default=None)
        at_line = [evidence.instructions[index] for index in blamed]
        offsets = [i.offset for i in at_line if i.location == location][:_MAX_OFFSETS]
    fix = None
    if trials and loss.simulated and loss.kind == "bank-conflict" and loss.blame is not None:
        fix = better_layout(evidence, trials.shared_requests, loss.blame > 0)
    return Finding(
        kind=loss.kind,
        file=location.file if location else None,
        line=location.line if location else None,
        message=evidence.machine.vendor.translate(loss.message),
        gain=float(loss.gain) if with_gain else None,
        offsets=offsets,
        simulated=loss.simulated and with_gain,
        fix=fix and evidence.machine.vendor.translate(fix),
    )
