"""Exports a report's warp timeline as a Perfetto trace."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from drywarp.errors import Error
from drywarp.report.schema import InstructionReport, LaunchReport, WarpTimeline
from drywarp.text import printable, source_location
from drywarp.trace_events import Slice, trace_json

NO_TIMELINE = (
    "This report has no timeline. `drywarp profile` and `replay` record one with `--html` or "
    "`--trace`, and so does `profile(..., timeline=20_000)` in Python."
)


def warp_trace(report: LaunchReport) -> str:
    """Returns JSON with a process for each warp slot. A cycle is 1 ns, Perfetto's resolution."""
    if not (slots := warp_slots(report)):
        raise Error(NO_TIMELINE)
    translate = report.vendor.translate
    code = {it.offset: it for it in report.instructions}
    titles: dict[int, str] = {}
    slices = []
    for scheduler, rows in slots.items():
        for number, row in enumerate(rows):
            pid = len(titles) + 1
            titles[pid] = translate(f"scheduler {scheduler}, slot {number:02} (1 ns is a cycle)")
            for warp in row:
                name = translate(f"block {warp.block}, warp {warp.warp}")
                slices.append(Slice(pid, translate("warp"), name, "warp", *_lifetime(warp), {}))
            slices += _slices(pid, row, code)
    return trace_json(titles, slices)


def warp_slots(report: LaunchReport) -> dict[int, list[list[WarpTimeline]]]:
    """Packs each scheduler's warps into as few slots as possible, each in order of time."""
    found: dict[int, list[list[WarpTimeline]]] = {}
    warps = (it for it in report.timeline if it.waiting and it.issued)
    for warp in sorted(warps, key=lambda it: (it.scheduler, it.waiting[0], it.block, it.warp)):
        rows = found.setdefault(warp.scheduler, [])
        if row := next((it for it in rows if _lifetime(it[-1])[1] <= warp.waiting[0]), None):
            row.append(warp)
        else:
            rows.append([warp])
    return found


def _lifetime(warp: WarpTimeline) -> tuple[int, int]:
    return warp.waiting[0], warp.issued[-1] + 1


def _slices(
    pid: int, row: list[WarpTimeline], code: Mapping[int, InstructionReport]
) -> Iterator[Slice]:
    """Yields one slot's slices. Waits and issues share a track; results take the first free one."""

    def text(offset: int) -> str:
        return printable(code[offset].text) if offset in code else f"{offset:#06x}"

    free_at: list[int] = []
    for warp in row:
        latest: dict[int, Slice] = {}
        columns = warp.offsets, warp.waiting, warp.issued, warp.done, warp.reasons, warp.causes
        for offset, waiting, issued, done, reason, cause in zip(*columns, strict=False):
            args = {"offset": f"{offset:#06x}"}
            if offset in code and (line := source_location(code[offset].file, code[offset].line)):
                args["line"] = printable(line)
            if issued > waiting:
                why = args | {"instruction": text(offset), "waits_for": text(cause)}
                yield Slice(pid, "issue", reason, "wait", waiting, issued, why, latest.get(cause))
            name = text(offset)
            yield Slice(pid, "issue", name, "issue", issued, issued + 1, args)
            if done > issued:
                free = next((n for n, end in enumerate(free_at) if end <= issued), len(free_at))
                free_at[free : free + 1] = [done]
                track = f"in flight {free + 1:02}"
                latest[offset] = Slice(pid, track, name, "result", issued, done, args)
                yield latest[offset]
