"""The page's text: what the template shows with no script."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from drywarp.render import terminal
from drywarp.render.trace import NO_TIMELINE
from drywarp.report.schema import Finding, LaunchReport
from drywarp.text import duration, percent, place, printable, size

LEVELS = {
    "l1": "L1",
    "shared": "shared memory",
    "l2": "L2",
    "last_level": "last-level cache",
    "dram": "DRAM",
}


class Card(NamedTuple):
    finding: Finding
    offset: int | None
    where: str
    caller: str
    code: str
    gain: str


class Level(NamedTuple):
    title: str
    read: str
    written: str
    rate: str
    use: float | None
    note: str


def own_words(report: LaunchReport) -> Callable[[str], str]:
    return report.vendor.translate


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def context(report: LaunchReport) -> dict[str, Any]:
    own = own_words(report)
    _, launch, *_ = terminal.headline(report)
    figures = (*terminal.figures(report, True), *terminal.feeding(report))
    return {
        "report": report,
        "summary": report.summary,
        "own": own,
        "text": printable,
        "percent": percent,
        "launch": launch.plain,
        "time": duration(report.seconds),
        "bound": own(terminal.bound_in_words(report.summary)),
        "caveat": " ".join(it.plain for it in terminal.caveat(report)),
        "figures": [(own(label), own(it)) for label, it in figures if label != "Resident"],
        "cards": list(_cards(report)),
        "levels": _levels(report),
        "notes": list(_notes(report)),
        "metrics": [
            (name, _number(value), _provenance(report, name))
            for name, value in report.metrics.items()
        ],
        "no_timeline": NO_TIMELINE.split("`"),
    }


def _cards(report: LaunchReport) -> Iterator[Card]:
    by_offset = {it.offset: it for it in report.instructions}
    for finding in report.findings:
        where = place(finding.file, finding.line)
        code = report.sources.get(finding.file or "", {}).get(finding.line or 0, "")
        offset, caller = None, ""
        if first := next((by_offset[it] for it in finding.offsets if it in by_offset), None):
            offset, where, code = first.offset, where or f"{first.offset:#06x}", code or first.text
            caller = "".join(place(at.file, at.line) for at in first.inlined_at[-1:])
        gain = "" if finding.gain is None else percent(min(finding.gain, 0.99))
        yield Card(finding, offset, where, caller, code.strip(), gain)


def _levels(report: LaunchReport) -> dict[str, Level]:
    summary, use = report.summary, report.summary["utilization"]
    hits = {"l1": summary["l1_hit_rate"], "l2": summary["l2_hit_rate"]}
    levels = {}
    for name, it in report.traffic.items():
        note = "" if (hit := hits.get(name)) is None else f"{percent(hit)} of loads hit"
        busy = use.get("lds" if name == "shared" else name)
        if name == "shared" and busy is None:
            path = summary.get("data_path")  # which also counts what the tensor cores read
            note, busy = "one pipeline with L1", path["shared"]["use"] if path else use.get("l1")
        rate = f"{size((it.read + it.written) / report.seconds)}/s" if report.seconds else ""
        levels[name] = Level(
            title=capital(own_words(report)(LEVELS.get(name, name))),
            read=size(it.read) if it.read else "",
            written=size(it.written) if it.written else "",
            rate=rate + (f" of {size(it.peak)}/s" if it.peak else ""),
            use=busy,
            note=note,
        )
    return levels


def _notes(report: LaunchReport) -> Iterator[tuple[str, list[str]]]:
    method = report.method
    notes: dict[str, Sequence[str | None]] = {
        "Simulated": [own_words(report)(method["sampling"])],
        "Compiled": [f"{method['compiler']}, {method['arch']}."],
        "Tuned": [method.get("tuned")],
        "Evidence": [method.get("accuracy")],
        "Recorded": [method.get("recorded")],
        "Gains": [method["gains"]],
        "Assumed": method["assumptions"],
    }
    for label, lines in notes.items():
        if said := list(filter(None, lines)):
            yield label, said


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{0 if value >= 1e4 else 2}f}"


def _provenance(report: LaunchReport, metric: str) -> str:
    return "recorded" if metric in report.recorded else report.provenance.get(metric, "")
