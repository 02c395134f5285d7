"""Which line of one report is which of the other, and what changed on each."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import PurePath

from drywarp.report.schema import LaunchReport, SourceLine
from drywarp.tools.diff.result import Change, LineChange

Place = tuple[str, int]

ALIKE = 0.55  # the share of tokens from which a line counts as edited, and not as replaced
_MAX_PAIRS = 40_000  # of lines in one changed stretch that are compared each with each
_MAX_EXACT = 2000  # lines, past which the quicker alignment is used


@dataclass
class _Totals:
    caused: float = 0.0
    stalls: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    counters: Counter[str] = field(default_factory=Counter)


def match_lines(before: LaunchReport, after: LaunchReport) -> dict[Place, Place]:
    """By their text, since lines move. A report holds only those that have instructions."""
    places = _places(before), _places(after)
    shared = set.intersection(*({PurePath(file).name for file, _ in it} for it in places))

    def order(place: Place) -> tuple[str, str, int]:  # files that were renamed come together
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
    """Equal lines in order, then equal lines that moved, and then lines that were edited."""
    stretches = SequenceMatcher(None, a, b, autojunk=len(b) > _MAX_EXACT).get_opcodes()
    pairs = {
        i + step: j + step
        for kind, i, end, j, _ in stretches
        if kind == "equal"
        for step in range(end - i)
    }
    free = set(range(len(b))) - set(pairs.values())
    by_text = defaultdict(list)
    for j in sorted(free, reverse=True):
        by_text[b[j]].append(j)
    for i in range(len(a)):
        if i not in pairs and by_text[a[i]]:
            pairs[i] = by_text[a[i]].pop()
            free.remove(pairs[i])
    for _, start, end, first, last in stretches:
        olds = [i for i in range(start, end) if i not in pairs]
        news = [j for j in range(first, last) if j in free]
        if len(olds) * len(news) > _MAX_PAIRS:
            candidates = list(zip(olds, news, strict=False))
        else:
            candidates = [(i, j) for i in olds for j in news]
        scored = ((-SequenceMatcher(None, a[i], b[j], False).ratio(), i, j) for i, j in candidates)
        for score, i, j in sorted(scored):
            if -score >= ALIKE and i not in pairs and j in free:
                pairs[i] = j
                free.remove(j)
    return pairs


def line_changes(
    before: LaunchReport, after: LaunchReport, pairs: Mapping[Place, Place]
) -> list[LineChange]:
    old, new = _totals(before), _totals(after)

    def sides() -> Iterator[tuple[Place | None, Place | None, _Totals, _Totals]]:
        if None in old or None in new:
            yield None, None, old.pop(None, _Totals()), new.pop(None, _Totals())
        for place, totals in old.items():
            other = pairs.get(place) if place else None
            yield place, other, totals, new.pop(other, _Totals())
        yield from ((None, place, _Totals(), totals) for place, totals in new.items())

    changes = []
    for first, second, a, b in sides():
        texts = _text(before, first).strip(), _text(after, second).strip()
        counters = {
            name: Change(a.counters[name], b.counters[name]) for name in a.counters | b.counters
        }
        changes.append(
            LineChange(
                before=first and SourceLine(file=first[0], line=first[1]),
                after=second and SourceLine(file=second[0], line=second[1]),
                text=texts[1] or texts[0],
                edited=all(texts) and texts[0].split() != texts[1].split(),
                waited=Change(sum(a.stalls.values()), sum(b.stalls.values())),
                caused=Change(a.caused, b.caused),
                stalls={
                    name: Change(a.stalls[name], b.stalls[name]) for name in a.stalls | b.stalls
                },
                counters={name: it for name, it in counters.items() if it.difference},
            )
        )
    return sorted(
        changes, key=lambda it: -max(abs(it.caused.difference), abs(it.waited.difference))
    )


def _places(report: LaunchReport) -> set[Place]:
    found = ((it.file, it.line) for it in report.instructions)
    return {(file, line) for file, line in found if file is not None and line is not None}


def _text(report: LaunchReport, place: Place | None) -> str:
    return report.sources.get(place[0], {}).get(place[1], "") if place else ""


def _totals(report: LaunchReport) -> dict[Place | None, _Totals]:
    cycles = sum(sum(it.stalls.values()) for it in report.instructions)
    scale = report.seconds / cycles if cycles else 0.0
    found: dict[Place | None, _Totals] = {}
    for it in report.instructions:
        place = None if it.file is None or it.line is None else (it.file, it.line)
        totals = found.setdefault(place, _Totals())
        totals.caused += scale * sum(it.caused.values())
        totals.counters.update(it.counters, executed=it.executed)
        for reason, waited in it.stalls.items():
            totals.stalls[reason] += scale * waited
    return found
