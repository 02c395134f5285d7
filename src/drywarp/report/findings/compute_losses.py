"""Losses in what a kernel computes: divergence, and double precision on a chip that lacks it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from drywarp.counts import PerInstruction
from drywarp.isa.instruction import Instruction
from drywarp.report.evidence import Evidence, Selection, ratio, share
from drywarp.report.findings.loss import Loss, gain, line_by_line, others, unit_relief
from drywarp.text import percent
from drywarp.what_if import Change

_WORD = re.compile(r"[\w.$]+")
_CONTROL = re.compile(r"\b(if|else|for|while|do|switch|case|break|continue|goto)\b|\?|&&|\|\|")
_MATH_CALL = re.compile(
    r"\b((?:a?(?:sin|cos|tan)(?:h|pi|2)?|sincos(?:pi)?|(?:exp|log)(?:2|10|m1|1p)?|pow|r?sqrt|r?cbrt"
    r"|r?hypot|erfc?(?:inv|x)?|normcdf(?:inv)?|[lt]gamma|fmod|remainder)f?)\s*\("
)
_CAS = re.compile(r"cmpswap|cmpst|\.CAS")  # with which compilers make some atomics of floats
_SLOW_FP64 = 16  # times slower than the schedulers can issue

Region = tuple[slice, PerInstruction]  # instructions, and the share of lanes that idle in each


def find(evidence: Evidence) -> Iterator[Loss]:
    splitting = evidence.counters["divergent"] > 0
    if splitting.any():
        regions = _idle_regions(evidence, np.flatnonzero(splitting).tolist())
        yield from line_by_line(evidence, splitting, partial(_divergence, evidence, regions))
    yield from _slow_fp64(evidence)


def _divergence(evidence: Evidence, regions: dict[int, Region], where: Selection) -> Loss:
    total, executed = evidence.total, evidence.counters["executed"]
    idle, blame = np.zeros(len(where)), np.zeros(len(where))
    for branch in np.flatnonzero(where).tolist():
        span, lanes = regions[branch]
        idle[span] += lanes
        blame[branch] = executed[span] @ lanes
    # A warp that waits at a barrier or has ended waits as long with all of its lanes.
    reasons = [reason for reason in evidence.causes if reason not in ("barrier", "drain")]
    relief = unit_relief(evidence, idle)
    affected = idle > 0
    lanes_left = ratio(total("threads", affected), total("executed", affected))
    subject = "A branch"
    advice = (
        "Give the threads of a warp the same path and trip count: sort the work, or share an item "
        "among them."
    )
    kind, atomics = "divergence", evidence.accesses["atomic"] & affected
    if any(_CAS.search(evidence.instructions[i].text) for i in np.flatnonzero(atomics).tolist()):
        if total("shared_wavefronts", atomics) > total("shared_ideal_wavefronts", atomics):
            return Loss("atomics", "", 0)  # which the loss of its colliding lanes covers
        kind, subject = "atomics", "A loop that retries a compare-and-swap"
        advice = "Combine equal addresses within the warp first, or use a type with native atomics."
    elif library := _library(evidence, evidence.instructions[int(np.argmax(blame + where))]):
        subject = f"A branch {library}"
        advice = (
            "Give the threads of a warp similar arguments, call it less often, or use a variant "
            "without branches, such as an intrinsic."
        )
    return Loss(
        kind,
        f"{subject}{others(evidence, where)} splits its warp, and "
        f"{percent(ratio(total('executed', affected), total('executed')))} of the instructions "
        f"then run with {lanes_left:.3g} of {evidence.machine.issue.lanes} lanes. {advice}",
        gain(evidence, float(evidence.caused(*reasons) @ idle), relief),
        blame,
        relief,
        blame.sum() >= total("executed") / 4,
        change=Change(thinned=idle, keeps_traffic=True, converged=where),
    )


def _library(evidence: Evidence, branch: Instruction) -> str | None:
    """Words for where a branch is, if the user did not write it."""
    code = evidence.code
    if not branch.locations or not code.user_files:
        return None
    innermost = branch.locations[0]
    if innermost.file not in code.user_files:
        return "in library code"
    # The compiler gives the math library's code the line of its caller.
    text = "".join(code.sources.get(innermost.file, "").split("\n")[innermost.line - 1 :][:1])
    statement = text.partition("//")[0]
    if (call := _MATH_CALL.search(statement)) and not _CONTROL.search(statement):
        return f"that is probably in library code, such as {call[1]},"
    return None


def _idle_regions(evidence: Evidence, branches: list[int]) -> dict[int, Region]:
    """The lanes that each branch leaves idle, from the mean number of lanes in each instruction.

    A branch that repeats or leaves a loop answers for that loop; any other, for what follows until
    the lanes are back. Where regions nest, the inner branch answers for the lanes that reached it.
    """
    executed = evidence.counters["executed"]
    ran = executed > 0
    lanes = evidence.counters["threads"] / np.maximum(executed, 1)
    targets = _targets(evidence)
    loops = [(start, end) for end, start in targets.items() if start <= end and ran[end]]

    spans: dict[int, tuple[int, int, float]] = {}
    for branch in branches:
        target = targets.get(branch, branch + 1)
        leaves_kernel = evidence.instructions[branch].flow == "exit"
        left = [(a, b) for a, b in loops if a <= branch <= b and (leaves_kernel or target > b)]
        if target <= branch or left:
            start, last = (target, branch) if target <= branch else min(left)
            before = np.flatnonzero(ran[:start])
            spans[branch] = start, last + 1, lanes[before[-1]] if before.size else lanes.max()
        else:
            back = np.flatnonzero(lanes[target:] >= 0.99 * lanes[branch])
            spans[branch] = branch + 1, target + back[0] if back.size else len(ran), lanes[branch]

    regions: dict[int, Region] = {}
    explained = np.where(ran, lanes, np.inf)
    splits = evidence.counters["divergent"]
    for branch in sorted(spans, key=lambda b: (spans[b][1] - spans[b][0], -splits[b])):
        start, end, entering = spans[branch]
        span = slice(start, end)
        regions[branch] = span, np.maximum(entering - explained[span], 0) / lanes.max()
        explained[span] = np.maximum(explained[span], entering)
    return regions


def _targets(evidence: Evidence) -> dict[int, int]:
    """Each direct branch's index to its target's. On AMD, the mask narrows just before it."""
    index_at = {instruction.offset: i for i, instruction in enumerate(evidence.instructions)}
    labels = {name: index_at[at] for name, at in evidence.code.labels.items() if at in index_at}
    targets, narrowing = {}, None
    for index, instruction in enumerate(evidence.instructions):
        narrowing = index if evidence.counters["divergent"][index] else narrowing
        if instruction.flow != "branch":
            continue
        for target in (labels[word] for word in _WORD.findall(instruction.text) if word in labels):
            targets[index] = target
            if narrowing is not None and instruction.opcode.startswith("s_cbranch_exec"):
                targets[narrowing] = target
        narrowing = None
    return targets


def _slow_fp64(evidence: Evidence) -> Iterator[Loss]:
    machine = evidence.machine
    if "fp64" not in machine.units or not evidence.unit_cycles["fp64"].any():
        return
    lanes = machine.units["fp64"].lanes * evidence.copies("fp64") // machine.sms
    if lanes * _SLOW_FP64 > machine.issue.lanes * machine.issue.schedulers:
        return
    cycles = evidence.unit_cycles["fp64"]
    where = cycles > 0
    converts = evidence.select(lambda instruction: instruction.opcode.startswith("F2F"))
    relief = {"fp64": float(cycles.sum())}
    reasons = [reason for reason in evidence.causes if reason != "selected"]
    part = share(evidence.total("executed", where), evidence.total("executed"))
    yield Loss(
        "fp64",
        f"Double precision{others(evidence, where)} is {percent(part)} of the instructions, and "
        f"keeps this GPU's {lanes} FP64 lanes an SM {percent(evidence.use_active('fp64'))} busy. "
        "Use float where it will do: a literal such as 0.5 is a double, 0.5f is not.",
        gain(evidence, evidence.caused(*reasons)[where].sum(), relief),
        cycles,
        relief,
        cycles.sum() >= evidence.total("executed"),
        change=Change(single=where & ~converts, removed=where & converts),
    )
