"""The source lines that cause most waiting, which the terminal and the page both list."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from drywarp.report.schema import READY_REASONS, Finding, InstructionReport, LaunchReport

_MIN_SHARE = 0.02  # of all warp cycles


class HotSpot(NamedTuple):
    """A source line, or an instruction that has none, for which warps wait."""

    worst: InstructionReport  # the line's instruction that causes most waiting
    code: str
    share: float  # of all warp cycles
    reason: str  # the main stall reason


def hot_spots(report: LaunchReport, findings: Iterable[Finding]) -> list[HotSpot]:
    """Returns the hot spots that none of `findings` names, the largest first."""
    named = {offset for finding in findings for offset in finding.offsets}
    total = sum(sum(instruction.caused.values()) for instruction in report.instructions)
    groups: dict[object, list[InstructionReport]] = {}
    for it in report.instructions:
        groups.setdefault(it.offset if it.line is None else (it.file, it.line), []).append(it)
    spots = []
    for group in groups.values():
        waits = _waits(group)
        if waits.total() > _MIN_SHARE * total and named.isdisjoint(it.offset for it in group):
            worst = max(group, key=lambda instruction: _waits([instruction]).total())
            code = source_line(report, worst, worst.text)
            spots.append(HotSpot(worst, code, waits.total() / total, waits.most_common(1)[0][0]))
    return sorted(spots, key=lambda spot: -spot.share)


def source_line(report: LaunchReport, at: Finding | InstructionReport, default: str) -> str:
    """Returns the text of the source line, or `default` if the report does not hold it."""
    if at.file is None or at.line is None:
        return default
    return report.sources.get(at.file, {}).get(at.line, default)


def _waits(instructions: list[InstructionReport]) -> Counter[str]:
    waits: Counter[str] = Counter()
    for instruction in instructions:
        waits.update({r: n for r, n in instruction.caused.items() if r not in READY_REASONS})
    return waits
