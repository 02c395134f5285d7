"""Parses and checks the conditions of `--fail-if`."""

from __future__ import annotations

import math
import operator
import re
from typing import NamedTuple

from drywarp.errors import Error, suggest
from drywarp.text import duration
from drywarp.tools.diff.result import Change, Diff, Gate

_FAILING_VERDICTS = {"slower": {"slower"}, "not-faster": {"slower", "same", "too close to call"}}
_COMPARISONS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9}
_SCALES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_CONDITION = re.compile(
    r"([^<>=!]+?) *([<>]=?|[=!]=) *"
    r"(?:before|([-+]?)([0-9]+\.?[0-9]*(?:e[-+]?[0-9]+)?|\.[0-9]+) *(%|[^\W\d]*))",
    re.IGNORECASE,
)
_FRACTION_NAME = re.compile(r"^stalls?\.|^utilization\.|occupancy$|_(rate|share|throughput)$")


class Subject(NamedTuple):
    """What a condition is tested on: two launches, or two programs, or one kernel of each."""

    verdict: str
    change: float
    figures: dict[str, Change]


class MissingFigure(Error):
    """A report does not have the figure that a condition names."""


def figures_of(diff: Diff) -> dict[str, Change]:
    stalls = {f"stalls.{name}": it for name, it in diff.stalls.items()}
    return {"time": diff.seconds, "seconds": diff.seconds, **diff.figures, **stalls, **diff.metrics}


class Condition:
    """One condition. It is parsed before any profiling, so that a typo fails at once."""

    def __init__(self, text: str) -> None:
        self._text = text = " ".join(text.split())
        self._verdicts = _FAILING_VERDICTS.get(text.lower().replace(" ", "-"))
        if self._verdicts:
            return
        if not (found := _CONDITION.fullmatch(text[:300])):
            raise Error(
                f"Cannot read --fail-if {text!r:.80}. Write slower, not-faster, or a comparison in "
                "quotes: 'time>5%', 'time>80us', 'registers>64' or 'dram_bytes>before'."
            )
        self._name, self._operator, self._sign, number, unit = found.groups()
        self._unit = (unit or "").lower()
        self._number = None if number is None else float(self._sign + number)
        self._is_time = self._name.lower() in ("time", "seconds", "elapsed")
        self._scales: dict[str, float] = {**(_SECONDS if self._is_time else _SCALES), "%": 0.01}
        if self._name.lower() == "seconds":
            self._scales[""] = 1.0
        if self._number is not None and self._unit not in self._scales:
            units = "%, s, ms, us or ns" if self._is_time else "%, K, M, G or nothing"
            raise Error(f"--fail-if {text}: the number takes {units} after it.")

    @property
    def is_for_total_only(self) -> bool:
        """Whether it asks for a gain or sets a limit in seconds, as for a whole program."""
        if self._verdicts:
            return "same" in self._verdicts
        is_rise = self._number is None or self._sign == "+" or self._unit == "%"
        asks_for_gain = self._sign == "-" or (self._operator == ">=" and not self._number)
        return self._is_time and (self._operator[0] != ">" or asks_for_gain or not is_rise)

    def check(self, diff: Diff) -> Gate:
        return self.test(Subject(diff.verdict, diff.change, figures_of(diff)))

    def test(self, subject: Subject) -> Gate:
        if self._verdicts:
            found = f"{subject.verdict} ({subject.change:+.1%})"
            return Gate(condition=self._text, failed=subject.verdict in self._verdicts, found=found)
        name, change = self._find(subject.figures)
        is_absolute = self._number is not None and not self._sign and self._unit != "%"
        if change.after is None or (change.before is None and not is_absolute):
            side = "second" if change.after is None else "first"
            raise MissingFigure(f"--fail-if {self._text}: the {side} report has no {name}.")
        limit = (self._number or 0) * self._scales.get(self._unit, 1)
        value: float = change.after if is_absolute else change.difference
        if self._unit == "%":
            value = change.relative
            self._check_percentage(name)
        elif _FRACTION_NAME.search(name) and abs(limit) > 1:
            raise Error(f"--fail-if {self._text}: {name} is a share, from 0 to 1.")
        value = limit if math.isclose(value, limit, rel_tol=1e-12) else value
        show = duration if self._is_time else "{:,.10g}".format
        found = show(change.after)
        if change.before is not None:
            found = f"{show(change.before)} to {found} ({change.relative:+.1%})"
        failed = _COMPARISONS[self._operator](value, limit)
        return Gate(condition=self._text, failed=failed, found=found)

    def _check_percentage(self, name: str) -> None:
        is_fraction = _FRACTION_NAME.search(name) or ".pct" in name
        if not self._sign and (self._operator[0] != ">" or is_fraction):
            raise Error(
                f"--fail-if {self._text} is ambiguous. Give a change its sign, as in +5% or -5%, "
                "and a value no %: a share is from 0 to 1, and a .pct metric from 0 to 100."
            )

    def _find(self, known: dict[str, Change]) -> tuple[str, Change]:
        """Looks up the condition's figure, preferring a name that matches in case too."""
        for wanted in (self._name, f"stalls.{self._name}"):
            for name in sorted(known, key=lambda it: it != wanted):
                if name.lower() == wanted.lower():
                    return name, known[name]
        raise MissingFigure(
            f"--fail-if {self._text}: neither report has {self._name}. {suggest(self._name, known)}"
        )
