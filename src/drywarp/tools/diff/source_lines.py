"""Matches the source lines of two reports, and works out what changed on each."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import PurePath

from drywarp.report.schema import LaunchReport, SourceLine
from drywarp.tools.diff.result import Change, LineChange

Place = tuple[str, int]  # a file and a line number

_MIN_SIMILARITY = 0.55  # lines with this share of tokens in common are one line, edited
_MAX_PAIRS = 40_000  # in a hunk with more pairs of lines, they are only compared in order
_MAX_EXACT = 2000  # above this many lines, difflib's faster heuristic is used


@dataclass
class _LineTotals:
    caused: float = 0.0
    stalls: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    counters: Counter[str] = field(default_factory=Counter)


def match_lines(before: LaunchReport, after: LaunchReport) -> dict[Place, Place]:
    """Pairs lines by their tokens, since numbers shift. Only lines with instructions take part."""
    places = _places(before), _places(after)
    shared = set.intersection(*({PurePath(file).name for file, _ in it} for it in places))

    def order(place: Place) -> tuple[str, str, int]:  # a renamed file sorts first on both sides
        name = PurePath(place[0]).name
        return name if name in shared else "", *place

    old, new = (sorted(it, key=order) for it in places)
    has_text = bool(before.sources and after.sources)

    def tokens(report: LaunchReport, place: Place) -> tuple[str, ...]:
        code = _text(report, place).partition("//")[0] if has_text else ""
        return tuple(re.findall(r"\w+|\S", code)) or (f"{order(place)[0]}:{place[1]}",)

    a, b = [tokens(before, it) for it in old], [tokens(after, it) for it in new]
    return {old[i]: new[j] for i, j in _align(a, b).items()}


def _align(a: Sequence[tuple[str, ...]], b: Sequence[tuple[str, ...]]) -> dict[int, int]:
    """Pairs equal lines in order, then equal lines that moved, and then lines that were edited."""
    hunks = SequenceMatcher(None, a, b, autojunk=len(b) > _MAX_EXACT).get_opcodes()
    pairs = {
        i + step: j + step
        for kind, i, end, j, _ in hunks
        if kind == "equal"
        for step in range(end - i)
    }
    unmatched = set(range(len(b))) - set(pairs.values())
    by_text = defaultdict(list)
    for j in sorted(unmatched, reverse=True):
        by_text[b[j]].append(j)
    for i in range(len(a)):
        if i not in pairs and by_text[a[i]]:
            pairs[i] = by_text[a[i]].pop()
            unmatched.remove(pairs[i])
    for _, start, end, first, last in hunks:
        olds = [i for i in range(start, end) if i not in pairs]
        news = [j for j in range(first, last) if j in unmatched]
        if len(olds) * len(news) > _MAX_PAIRS:
            candidates = list(zip(olds, news, strict=False))
        else:
            candidates = [(i, j) for i in olds for j in news]
        scored = ((-SequenceMatcher(None, a[i], b[j], False).ratio(), i, j) for i, j in candidates)
        for score, i, j in sorted(scored):
            if -score >= _MIN_SIMILARITY and i not in pairs and j in unmatched:
                pairs[i] = j
                unmatched.remove(j)
    return pairs


def line_changes(
    before: LaunchReport, after: LaunchReport, pairs: Mapping[Place, Place]
) -> list[LineChange]:
    """Compares each line with its match in `pairs`, and puts the largest change first."""
    old, new = _totals_by_line(before), _totals_by_line(after)

    def take(first: Place | None, second: Place | None) -> LineChange:
        a, b = old.pop(first, _LineTotals()), new.pop(second, _LineTotals())
        old_text, new_text = _text(before, first).strip(), _text(after, second).strip()
        counters = {
            name: Change(a.counters[name], b.counters[name]) for name in a.counters | b.counters
        }
        return LineChange(
            before=first and SourceLine(file=first[0], line=first[1]),
            after=second and SourceLine(file=second[0], line=second[1]),
            text=new_text or old_text,
            edited=bool(old_text and new_text) and old_text.split() != new_text.split(),
            waited=Change(sum(a.stalls.values()), sum(b.stalls.values())),
            caused=Change(a.caused, b.caused),
            stalls={name: Change(a.stalls[name], b.stalls[name]) for name in a.stalls | b.stalls},
            counters={name: it for name, it in counters.items() if it.difference},
        )

    # Code with no source line is taken first, since None later stands for a missing side.
    changes = [take(None, None)] if None in old or None in new else []
    changes += [take(place, pairs.get(place)) for place in list(old) if place]
    changes += [take(None, place) for place in list(new)]
    return sorted(
        changes, key=lambda it: -max(abs(it.caused.difference), abs(it.waited.difference))
    )


def _places(report: LaunchReport) -> set[Place]:
    found = ((it.file, it.line) for it in report.instructions)
    return {(file, line) for file, line in found if file is not None and line is not None}


def _text(report: LaunchReport, place: Place | None) -> str:
    return report.sources.get(place[0], {}).get(place[1], "") if place else ""


def _totals_by_line(report: LaunchReport) -> dict[Place | None, _LineTotals]:
    """Shares the launch's seconds among its lines in proportion to their stall cycles."""
    cycles = sum(sum(it.stalls.values()) for it in report.instructions)
    scale = report.seconds / cycles if cycles else 0.0
    found: dict[Place | None, _LineTotals] = {}
    for it in report.instructions:
        place = None if it.file is None or it.line is None else (it.file, it.line)
        totals = found.setdefault(place, _LineTotals())
        totals.caused += scale * sum(it.caused.values())
        totals.counters.update(it.counters, executed=it.executed)
        for reason, waited in it.stalls.items():
            totals.stalls[reason] += scale * waited
    return found
