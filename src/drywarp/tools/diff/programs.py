"""Compares two programs kernel by kernel. The results' attributes are the keys of the JSON."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from drywarp.errors import Error
from drywarp.machine.accuracy import default_factors
from drywarp.report.kernel_names import base_name, short_names
from drywarp.report.program import KernelTotal, ProgramFinding, ProgramReport
from drywarp.tools.diff.compare import compare
from drywarp.tools.diff.gates import Condition, MissingFigure, Subject, figures_of
from drywarp.tools.diff.result import Change, Diff, Gate, Verdict
from drywarp.tools.diff.verdict import judge_ratio, same_work, verdict_of

_ROUNDING = 1e-9  # a smaller relative difference comes from the order in which times were added
_SIGNALLED = 128  # an exit status above this is that of a signal, such as Ctrl-C
_MOST_NAMED = 3  # kernels in a gate's message

_Pair = tuple[KernelTotal | None, KernelTotal | None]


class KernelChange(Struct, frozen=True, kw_only=True):
    """All the timed launches of one kernel. A side is None where that program has none."""

    kernel: str  # its name in the second program, unless it is gone
    verdict: str  # a `Verdict`, "new" or "gone"
    seconds: Change
    launches: Change
    difference_range: tuple[float, float]  # in seconds, as far as the evidence supports
    diff: Diff | None  # of the reports that stand for most of its time


class Side(Struct, frozen=True, kw_only=True):
    command: list[str]
    gpu: str


class ProgramDiff(Struct, frozen=True, kw_only=True):
    """What changed from one program to another."""

    format: int = 1
    verdict: Verdict
    change: float  # in GPU time: after over before, less 1
    change_range: tuple[float, float]
    seconds: Change
    before: Side
    after: Side
    figures: dict[str, Change]
    kernels: list[KernelChange]  # the largest change first
    findings_gone: list[ProgramFinding]
    findings_new: list[ProgramFinding]
    notes: list[str]
    gates: list[Gate] = []

    def to_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self), indent=1)


def only_kernels(program: ProgramReport, kernels: list[KernelTotal]) -> ProgramReport:
    """The program as if it ran nothing else."""
    seconds, names = sum(it.seconds for it in kernels), {it.kernel for it in kernels}
    findings = [it for it in program.findings if it.kernel in names]
    return replace(
        program, kernels=kernels, copy_totals=[], findings=findings, seconds=seconds, elapsed=0.0
    )


def compare_programs(
    before: ProgramReport, after: ProgramReport, conditions: Sequence[Condition] = ()
) -> ProgramDiff:
    if conditions:
        _require_whole_runs(before, after)
    for side, it in (("first", before), ("second", after)):
        if not it.seconds > 1e-15 or (it.kernels and not it.kernel_seconds):
            raise Error(
                f"The {side} program's report has no time. It must come from `drywarp profile`, "
                "with at least one launch that was chosen and did not fault."
            )
    pairs = list(_paired(before, after))
    kernels = [_kernel_change(before, after, pair) for pair in pairs]
    seconds = _change(before.seconds, after.seconds)
    rest = seconds.difference - sum(it.seconds.difference for it in kernels)  # copies and overlap
    rest = rest if abs(rest) > _ROUNDING * before.seconds else 0.0
    ranges = [*(it.difference_range for it in kernels), _uncertain(rest)]
    least, most = (sum(ends) / before.seconds for ends in zip(*ranges, strict=True))
    old, new = _figures(before), _figures(after)
    renamed = {first.kernel: second.kernel for first, second in pairs if first and second}
    old_findings = {
        (it.kind, renamed.get(it.kernel or "", it.kernel)): it for it in before.findings
    }
    new_findings = {(it.kind, it.kernel): it for it in after.findings}
    diff = ProgramDiff(
        verdict=verdict_of(least, most),
        change=seconds.relative,
        change_range=(least, most),
        seconds=seconds,
        before=Side(command=before.command, gpu=before.gpu),
        after=Side(command=after.command, gpu=after.gpu),
        figures={name: _change(old[name], new[name]) for name in old if name in new},
        kernels=sorted(kernels, key=lambda it: -abs(it.seconds.difference)),
        findings_gone=[it for key, it in old_findings.items() if key not in new_findings],
        findings_new=[it for key, it in new_findings.items() if key not in old_findings],
        notes=list(_notes(before, after)),
    )
    subjects = {it.kernel: _subject(it, after) for it in diff.kernels if it.verdict != "gone"}
    return replace(diff, gates=[_gate(it, diff, subjects) for it in conditions])


def _require_whole_runs(before: ProgramReport, after: ProgramReport) -> None:
    for side, it in (("first", before), ("second", after)):
        is_alone = it.exit_status and before.exit_status != after.exit_status
        if it.errors or is_alone or it.exit_status > _SIGNALLED:
            raise Error(f"The {side} program failed, so --fail-if has no whole run to test.")
    old = {it.kernel: it for it in before.kernels}
    for new in after.kernels:
        pair = old.get(new.kernel, new), new
        if pair[0].timed != new.timed and any(it.timed < it.launches for it in pair):
            counts = " and ".join(f"{it.timed:,} of {it.launches:,}" for it in pair)
            raise Error(
                f"The reports time {counts} launches of {short_names([new.kernel], 60)[new.kernel]}"
                ", so --fail-if cannot compare them. Choose the same launches in both."
            )


def _paired(before: ProgramReport, after: ProgramReport) -> Iterator[_Pair]:
    """Pairs kernels by name, and then a lone one of each side that differ in template arguments."""
    old, new = ({it.kernel: it for it in side.kernels if it.seconds} for side in (before, after))
    yield from ((it, new[name]) for name, it in old.items() if name in new)
    others: dict[str, tuple[list[KernelTotal], list[KernelTotal]]] = defaultdict(lambda: ([], []))
    for side, (own, other) in enumerate(((old, new), (new, old))):
        for name in (it for it in own if it not in other):
            others[base_name(name)][side].append(own[name])
    for gone, added in others.values():
        if len(gone) == len(added) == 1:
            yield gone[0], added[0]
        else:
            yield from ((it, None) for it in gone)
            yield from ((None, it) for it in added)


def _kernel_change(before: ProgramReport, after: ProgramReport, pair: _Pair) -> KernelChange:
    first, second = pair
    seconds = _change(*(it.seconds if it else None for it in pair))
    launches = Change(*(it.timed if it else None for it in pair))
    span, diff = _uncertain(seconds.difference), None
    if first and second and (old := before.report_of(first)) and (new := after.report_of(second)):
        diff, ratio = compare(old, new), second.seconds / first.seconds
        is_repeat = math.isclose(ratio, 1 + launches.relative, rel_tol=_ROUNDING)
        if not (is_repeat and same_work(old, new)):
            least, most = judge_ratio(old, new, ratio).change_range
            span = least * first.seconds, most * first.seconds
    elif first and second and seconds.difference:
        least, most = default_factors()
        span = (
            second.seconds * least / most - first.seconds,
            second.seconds * most / least - first.seconds,
        )
    return KernelChange(
        kernel=next(it.kernel for it in (second, first) if it),
        verdict=verdict_of(*span) if first and second else "gone" if first else "new",
        seconds=seconds,
        launches=launches,
        difference_range=span,
        diff=diff,
    )


def _change(before: float | None, after: float | None) -> Change:
    is_same = before and after and math.isclose(before, after, rel_tol=_ROUNDING)
    return Change(before, before if is_same and isinstance(after, float) else after)


def _uncertain(seconds: float) -> tuple[float, float]:
    """The range of a time that only one side has. Its sign is certain, and its size is not."""
    least, most = sorted(seconds * factor for factor in default_factors())
    return least, most


def _figures(program: ProgramReport) -> dict[str, float]:
    return ({"elapsed": program.elapsed} if program.elapsed else {}) | {
        "launches": sum(it.launches for it in program.kernels),
        "copies": sum(it.copies for it in program.copy_totals),
        "copied_bytes": sum(it.bytes for it in program.copy_totals),
        "copy_seconds": program.copy_seconds,
    }


def _notes(before: ProgramReport, after: ProgramReport) -> Iterator[str]:
    for side, it in (("Before", before), ("After", after)):
        if it.exit_status:
            yield f"{side}: The program ended with status {it.exit_status}."
        if it.untimed_launches:
            yield f"{side}: The times leave out untimed launches: {it.untimed_launches:,}."
        yield from (f"{side}: {text}" for text in (*it.errors, *it.warnings))


def _subject(kernel: KernelChange, after: ProgramReport) -> Subject:
    figures = figures_of(kernel.diff) if kernel.diff else {}
    total = next(it for it in after.kernels if it.kernel == kernel.kernel)
    if not kernel.diff and (own := after.report_of(total)):  # limits apply to a new kernel too
        figures = {
            name: Change(None, it.after) for name, it in figures_of(compare(own, own)).items()
        }
    figures |= {"time": kernel.seconds, "seconds": kernel.seconds, "launches": kernel.launches}
    return Subject(kernel.verdict, kernel.seconds.relative, figures)


def _gate(condition: Condition, diff: ProgramDiff, kernels: dict[str, Subject]) -> Gate:
    """Fails if the condition holds for the total, or for any kernel that has its figure."""
    figures = {"time": diff.seconds, "seconds": diff.seconds, **diff.figures}
    subjects = [("in total", Subject(diff.verdict, diff.change, figures))]
    if not condition.is_for_total_only:
        names = short_names(kernels, 60)
        subjects += [(names[name], it) for name, it in kernels.items()]
    gates, missing = [], []
    for name, subject in subjects:
        try:
            gate = condition.test(subject)
        except MissingFigure as error:
            missing.append(error)
        else:
            gates.append(replace(gate, found=f"{name} {gate.found}"))
    if not gates:
        raise missing[-1]
    shown = [it for it in gates if it.failed] or gates[:1]
    found = "; ".join(it.found for it in shown[:_MOST_NAMED])
    if len(shown) > _MOST_NAMED:
        found += f"; and {len(shown) - _MOST_NAMED:,} more"
    elif not shown[0].failed and len(gates) > 1:
        found += f"; {len(gates) - 1:,} more tested"
    return replace(shown[0], found=found)
