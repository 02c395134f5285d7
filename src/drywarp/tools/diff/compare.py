"""Builds a `Diff` from two reports."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from drywarp.errors import Error
from drywarp.report.schema import Finding, LaunchReport
from drywarp.tools.diff.result import Change, Diff
from drywarp.tools.diff.source_lines import line_changes, match_lines
from drywarp.tools.diff.verdict import judge

_SETTING_NOTES = {
    "compiler": "The compilers differ",
    "cache": "The caches' states differ",
    "timing": "The times are known in different ways",
}


def compare(before: LaunchReport, after: LaunchReport) -> Diff:
    if not min(before.seconds, after.seconds) > 1e-15:
        raise Error("A report has no time. Profile its kernel again.")
    verdict, change_range, evidence = judge(before, after)
    line_map = match_lines(before, after)

    def key_after(finding: Finding) -> tuple[object, ...]:
        if finding.file is None or finding.line is None:
            return finding.kind, None, None
        return finding.kind, *line_map.get((finding.file, finding.line), ())

    old = {key_after(it) for it in before.findings}
    new = {(it.kind, it.file, it.line) for it in after.findings}
    # A stall reason that a report omits did not occur, unless it belongs to another vendor.
    absent = 0.0 if before.vendor is after.vendor else None
    return Diff(
        verdict=verdict,
        change=after.seconds / before.seconds - 1,
        change_range=change_range,
        evidence=evidence,
        seconds=Change(before.seconds, after.seconds),
        before=before.summary,
        after=after.summary,
        figures=_changes(_figures(before), _figures(after)),
        stalls=_changes(before.stalls, after.stalls, absent),
        metrics=_changes(before.metrics, after.metrics),
        lines=line_changes(before, after, line_map),
        findings_gone=[it for it in before.findings if key_after(it) not in new],
        findings_new=[it for it in after.findings if (it.kind, it.file, it.line) not in old],
        notes=list(_notes(before, after)),
    )


def _changes(
    before: Mapping[str, Any], after: Mapping[str, Any], absent: float | None = None
) -> dict[str, Change]:
    names = {**before, **after}
    return {name: Change(before.get(name, absent), after.get(name, absent)) for name in names}


def _figures(report: LaunchReport) -> dict[str, object]:
    numbers = {name: it for name, it in report.summary.items() if isinstance(it, int | float)}
    utilization = {f"utilization.{name}": it for name, it in report.summary["utilization"].items()}
    return {"cycles": report.cycles, **numbers, **utilization}


def _notes(before: LaunchReport, after: LaunchReport) -> Iterator[str]:
    old: Mapping[str, object] = before.method
    new: Mapping[str, object] = after.method
    settings = dict(_SETTING_NOTES)
    if old["machine"] == new["machine"]:
        settings["clock_mhz"] = "The clocks differ"
    for key, words in settings.items():
        if old[key] != new[key]:
            yield f"{words}: {old[key]}, and then {new[key]}."
    if before.vendor is not after.vendor:
        yield "The vendors' stall reasons and metrics differ, and so do their warps' widths."
    for side, report in (("Before", before), ("After", after)):
        yield from (f"{side}: {warning}" for warning in report.warnings)
