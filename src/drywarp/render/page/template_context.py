"""The values that `page.html` is filled in with: all that shows without JavaScript."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from drywarp.render import terminal
from drywarp.render.hot_spots import hot_spots
from drywarp.render.trace import NO_TIMELINE
from drywarp.report.schema import Finding, LaunchReport
from drywarp.text import duration, percent, printable, size, source_location

LEVELS = {
    "l1": "L1",
    "shared": "shared memory",
    "l2": "L2",
    "last_level": "last-level cache",
    "dram": "DRAM",
}
_MAX_HOT_SPOTS = 3
_VISIBLE_SHARE = 0.005  # a smaller difference between two shares is lost in rounding


class FindingCard(NamedTuple):
    """A finding, with its place, code and gain as text. `offset` is its first instruction's."""

    finding: Finding
    offset: int | None
    where: str
    caller: str
    code: str
    gain: str


class MemoryLevel(NamedTuple):
    """A box in the diagram of the memory path. `use` is its busy share of the launch."""

    title: str
    read: str
    written: str
    rate: str
    use: float | None
    notes: list[str]


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def context(report: LaunchReport) -> dict[str, Any]:
    translate = report.vendor.translate
    _, launch, *_ = terminal.headline(report)
    rows = (*terminal.summary_rows(report, ascii_only=True), *terminal.data_path_rows(report))
    return {
        "report": report,
        "summary": report.summary,
        "translate": translate,
        "printable": printable,
        "percent": percent,
        "source_location": source_location,
        "launch": launch.plain,
        "time": duration(report.seconds),
        "bound": translate(terminal.bound_in_words(report.summary)),
        "caveat": " ".join(it.plain for it in terminal.caveat(report)),
        "figures": [(translate(label), translate(it)) for label, it in rows if label != "Resident"],
        "cards": list(_cards(report)),
        "hot_spots": hot_spots(report, report.findings)[:_MAX_HOT_SPOTS],
        "levels": _levels(report),
        "notes": list(_notes(report)),
        "metrics": [
            (name, _number(value), _provenance(report, name))
            for name, value in report.metrics.items()
        ],
        "no_timeline": NO_TIMELINE.split("`"),  # every second part is set as code
    }


def _cards(report: LaunchReport) -> Iterator[FindingCard]:
    by_offset = {it.offset: it for it in report.instructions}
    for finding in report.findings:
        where = source_location(finding.file, finding.line)
        code = report.sources.get(finding.file or "", {}).get(finding.line or 0, "")
        offset, caller = None, ""
        if first := next((by_offset[it] for it in finding.offsets if it in by_offset), None):
            offset, where, code = first.offset, where or f"{first.offset:#06x}", code or first.text
            caller = "".join(source_location(at.file, at.line) for at in first.inlined_at[-1:])
        gain = "" if finding.gain is None else percent(min(finding.gain, 0.99))
        yield FindingCard(finding, offset, where, caller, code.strip(), gain)


def tensor_operand_use(report: LaunchReport) -> float:
    """The share of the launch in which tensor cores read operands from shared memory.

    The summary's `utilization` leaves these reads out, and its `data_path` includes them.
    """
    use, path = report.summary["utilization"], report.summary.get("data_path")
    extra = path["shared"]["use"] - use.get("lds", use.get("l1", 0)) if path else 0
    return extra if extra >= _VISIBLE_SHARE else 0


def _levels(report: LaunchReport) -> dict[str, MemoryLevel]:
    summary, use = report.summary, report.summary["utilization"]
    hits = {"l1": summary["l1_hit_rate"], "l2": summary["l2_hit_rate"]}
    levels = {}
    for name, it in report.traffic.items():
        notes = [] if (hit := hits.get(name)) is None else [f"{percent(hit)} of loads hit"]
        busy = use.get("lds" if name == "shared" else name)
        if name in ("l1", "shared") and "lds" not in use:
            busy = use.get("l1", 0)
            if name == "l1":
                notes.append(report.vendor.translate("busy time includes shared memory accesses"))
            elif operands := tensor_operand_use(report):
                notes.append(
                    f"busy time is {percent(operands)} for tensor operands plus "
                    f"{percent(busy)} in its pipeline with L1"
                )
                busy += operands
            else:
                notes.append("busy time includes L1 accesses")
        per_second = (it.read + it.written) / report.seconds if report.seconds else 0
        rate = f"{size(per_second)}/s" if per_second else ""
        if per_second and it.peak:
            rate += f", {percent(per_second / it.peak)} of {size(it.peak)}/s"
            is_under_bytes = per_second / it.peak - (busy or 0) >= _VISIBLE_SHARE
            if name == "l2" and "bulk" in report.traffic and is_under_bytes:
                notes.append("TMA reads that L2 merges count as bytes, but not as busy time")
        levels[name] = MemoryLevel(
            title=capital(report.vendor.translate(LEVELS.get(name, name))),
            read=size(it.read) if it.read else "",
            written=size(it.written) if it.written else "",
            rate=rate,
            use=busy,
            notes=notes,
        )
    return levels


def _notes(report: LaunchReport) -> Iterator[tuple[str, list[str]]]:
    method = report.method
    notes: dict[str, Sequence[str | None]] = {
        "Simulated": [report.vendor.translate(method["sampling"])],
        "Compiled": [f"{method['compiler']}, {method['arch']}."],
        "Checks": [method.get("checked")],
        "Tuned": [method.get("tuned")],
        "Evidence": [method.get("accuracy")],
        "Recorded": [method.get("recorded")],
        "Gains": [method["gains"]],
        "Assumed": method["assumptions"],
    }
    for label, lines in notes.items():
        if present := list(filter(None, lines)):
            yield label, present


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{0 if value >= 1e4 else 2}f}"


def _provenance(report: LaunchReport, metric: str) -> str:
    return "recorded" if metric in report.recorded else report.provenance.get(metric, "")
