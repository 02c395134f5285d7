"""A check's findings as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from drywarp.defects import Defect
from drywarp.report.checks import CheckReport
from drywarp.report.kernel_names import short_names
from drywarp.text import plural, printable, source_location

_WIDTH, _INDENT = 100, "    "
_MOST_FINDINGS, _MOST_NOTES = 100, 3


def check_lines(report: CheckReport) -> Iterator[str]:
    for label, defects, most in (
        ("error", report.findings, _MOST_FINDINGS),
        ("note", report.notes, _MOST_NOTES),
    ):
        for defect in defects[:most]:
            yield from (*_defect(label, defect), "")
        if len(defects) > most:
            yield from (f"--json has {plural(len(defects) - most, f'more {label}')}.", "")
    counts = [plural(len(report.findings), "finding") if report.findings else "No findings"]
    counts += [plural(len(report.notes), "note")] * bool(report.notes)
    counts += [f"{len(report.suppressed):,} suppressed"] * bool(report.suppressed)
    yield f"{', '.join(counts)}. {report.checked}"


def _defect(label: str, defect: Defect) -> Iterator[str]:
    where = source_location(defect.file, defect.line)
    kernel = f" in {short_names([defect.kernel], 80)[defect.kernel]}" if defect.kernel else ""
    yield printable(f"{where}{': ' * bool(where)}{label}: {defect.kind}{kernel}")
    for paragraph in defect.message.splitlines():
        for line in textwrap.wrap(
            printable(paragraph),
            _WIDTH - len(_INDENT),
            break_long_words=False,
            break_on_hyphens=False,
        ):
            yield _INDENT + line
    quoted = {source_location(it.file, it.line): it.source for it in defect.places if it.file}
    for site, source in quoted.items():
        if source and not defect.is_fatal:
            yield printable(f"{_INDENT}{site} | {source}")
