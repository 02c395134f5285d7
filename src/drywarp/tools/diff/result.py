"""The result of a diff. Its attributes are the JSON keys in docs/reference/json.md."""

from __future__ import annotations

import json
import math
from typing import Literal

import msgspec
from msgspec import Struct

from drywarp.report.schema import Finding, SourceLine, Summary
from drywarp.text import duration

Verdict = Literal["faster", "slower", "same", "too close to call"]


class Change(Struct, frozen=True):
    """A figure before and after. A side is None if its report has no such figure."""

    before: int | float | None
    after: int | float | None

    @property
    def difference(self) -> float:
        return (self.after or 0) - (self.before or 0)

    @property
    def relative(self) -> float:
        if self.before:
            return self.difference / abs(self.before)
        return math.copysign(math.inf, self.difference) if self.difference else 0.0


class LineChange(Struct, frozen=True, kw_only=True):
    """The change on one source line. Code with no line is one entry, with no place on any side."""

    before: SourceLine | None  # None if it was added, or had no instructions
    after: SourceLine | None
    text: str  # the new text, or the old one if the line is gone
    edited: bool
    waited: Change  # the launch's seconds, shared out by the cycles that warps spent here
    caused: Change  # its seconds, shared out by the cycles that warps waited for this line
    stalls: dict[str, Change]  # `waited`, by reason
    counters: dict[str, Change]  # those that changed


class Gate(Struct, frozen=True, kw_only=True):
    """The outcome of one `--fail-if` condition."""

    condition: str
    failed: bool
    found: str  # the verdict or the values that were tested


class Diff(Struct, frozen=True, kw_only=True):
    """What changed from one launch to another."""

    format: int = 1
    verdict: Verdict
    change: float  # in time: after over before, less 1
    change_range: tuple[float, float]  # what the evidence supports
    evidence: list[str]  # sentences that explain that range
    seconds: Change
    before: Summary
    after: Summary
    figures: dict[str, Change]  # the cycles, and the summaries' numbers
    stalls: dict[str, Change]  # shares of warp cycles
    metrics: dict[str, Change]
    lines: list[LineChange]  # the largest change first
    findings_gone: list[Finding]
    findings_new: list[Finding]
    notes: list[str]
    gates: list[Gate] = []

    def to_json(self) -> str:
        return json.dumps(msgspec.to_builtins(self), indent=1)

    def __repr__(self) -> str:
        before, after = duration(self.seconds.before or 0), duration(self.seconds.after or 0)
        return f"<Diff from {before} to {after} ({self.change:+.1%}): {self.verdict}>"
