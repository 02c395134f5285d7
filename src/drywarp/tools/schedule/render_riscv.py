"""Renders RISC-V schedules as cycle tables, ready lists and JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from drywarp.render.columns import columns
from drywarp.text import plural, printable
from drywarp.tools.schedule.render_graph import Drawing
from drywarp.tools.schedule.result import Schedule
from drywarp.tools.schedule.riscv import ScheduledBlock
from drywarp.tools.schedule.timeline import Stall, Timeline, ready_lists, stalls

_KINDS = {"raw": "read after write", "war": "write after read", "waw": "write after write"}
_MAX_CANDIDATES = 12  # shown in each ready list


def _place(block: ScheduledBlock) -> str:
    function, label, _ = block.block
    return " ".join(dict.fromkeys(filter(None, (function, label))))


def _title(number: int, block: ScheduledBlock) -> str:
    place = _place(block)
    return f"Block {number}, line {block.block.lines[0].number}" + (f" ({place})" if place else "")


def _texts(block: ScheduledBlock) -> list[str]:
    """Each operation's text. A pseudo-instruction is repeated for each of its parts."""
    return [
        line.text + (f" [{part}/{len(line.operations)}]" if len(line.operations) > 1 else "")
        for line in block.block.lines
        for part in range(1, len(line.operations) + 1)
    ]


def drawing(number: int, block: ScheduledBlock) -> Drawing:
    labels = [f"{index}. {text}" for index, text in enumerate(_texts(block), 1)]
    return Drawing(number, _title(number, block), labels, block.ordering.graph)


def verdict(written: int, cycles: int, bound: int, method: str) -> str:
    text = f"{plural(written, 'cycle')} as written"
    if method != "none":
        text += f", {cycles:,} scheduled"
    if cycles == bound:
        return f"{text}, which is optimal."
    return f"{text}. No order takes fewer than {bound:,}."


def summary(blocks: Mapping[int, ScheduledBlock]) -> Iterator[str]:
    """Yields a table with one row for each block."""
    rows: list[tuple[object, ...]] = [
        ("Block", "Line", "Place", "Instructions", "As written", "Scheduled", "Bound")
    ]
    for number, it in blocks.items():
        cycles = it.ordering.written.cycles, it.ordering.best.cycles, it.ordering.bound
        rows.append((number, it.block.lines[0].number, _place(it), len(it.line_indices), *cycles))
    return columns(rows, ">><>>>>")


def tables(number: int, block: ScheduledBlock, method: str, ready: bool) -> Iterator[str]:
    """Yields one block's cycle tables, and with `ready` its ready lists."""
    ordering = block.ordering
    written, best = ordering.written, ordering.best
    outcome = verdict(written.cycles, best.cycles, ordering.bound, method)
    yield printable(f"{_title(number, block)}: {outcome}")
    yield from ("", "As written", *_cycle_table(block, written))
    if best is not written:
        yield from ("", "Scheduled", *_cycle_table(block, best))
    if ready:
        yield from ("", "Ready lists: # (first cycle, height)", *_ready_table(block, best))


def _cycle_table(block: ScheduledBlock, timed: Timeline) -> Iterator[str]:
    graph, texts = block.ordering.graph, _texts(block)
    waits = stalls(graph, timed.order)
    rows: list[tuple[object, ...]] = [("#", "Issue", "Done", "Instruction", "Waits for")]
    for index in timed.order:
        cycle, why = timed.issued[index], _stall_text(waits[index]) if index in waits else ""
        rows.append((index + 1, cycle, cycle + graph.costs[index].latency - 1, texts[index], why))
    return columns(rows, ">>><<", "  ")


def _stall_text(stall: Stall) -> str:
    other = "" if stall.cause is None else f"#{stall.cause + 1}"
    match stall.reason:
        case "width":
            return "the next cycle: issue width"
        case "unit":
            return f"unit {stall.on}" + (f", busy with {other}" if other else "")
        case "write-back":
            return f"in-order write-back after {other}"
    return f"{stall.on} of {other}: {_KINDS[stall.kind]}"


def _ready_table(block: ScheduledBlock, timed: Timeline) -> Iterator[str]:
    rows: list[tuple[object, ...]] = [("Step", "Cycle", "Takes", "Ready")]
    steps = zip(timed.order, ready_lists(block.ordering.graph, timed), strict=True)
    for step, (index, candidates) in enumerate(steps, 1):
        shown = [
            f"{it.position + 1} ({it.cycle}, {it.height})" for it in candidates[:_MAX_CANDIDATES]
        ]
        more = f"and {len(candidates) - len(shown):,} more" if len(candidates) > len(shown) else ""
        rows.append((step, timed.issued[index], index + 1, "  ".join([*shown, more])))
    return columns(rows, ">>><", "  ")


def totals_json(schedule: Schedule) -> dict[str, Any]:
    keys = ("cycles", "written_cycles", "bound", "proven", "issue_cycles", "text", "notes")
    return {key: getattr(schedule, key) for key in keys}


def block_json(number: int, block: ScheduledBlock, ready: bool) -> dict[str, Any]:
    ordering, graph = block.ordering, block.ordering.graph

    def issues(timed: Timeline) -> list[dict[str, Any]]:
        waits = stalls(graph, timed.order)
        return [
            {
                "instruction": index,
                "cycle": timed.issued[index],
                "stall": waits[index]._asdict() if index in waits else None,
            }
            for index in timed.order
        ]

    found: dict[str, Any] = {
        "number": number,
        "function": block.block.function,
        "label": block.block.label,
        "cycles": ordering.best.cycles,
        "written_cycles": ordering.written.cycles,
        "bound": ordering.bound,
        "proven": ordering.proven,
        "instructions": [
            {
                "line": block.line(index).number,
                "text": block.line(index).text,
                "class": operation.timing_class,
                "latency": graph.costs[index].latency,
            }
            for index, operation in enumerate(graph.operations)
        ],
        "edges": [
            {"from": earlier, "to": later, **edge._asdict()}
            for later, edges in enumerate(graph.predecessors)
            for earlier, edge in sorted(edges.items())
        ],
        "written": issues(ordering.written),
        "scheduled": issues(ordering.best),
    }
    if ready:
        found["ready"] = [
            [{"instruction": it.position, "cycle": it.cycle, "height": it.height} for it in step]
            for step in ready_lists(graph, ordering.best)
        ]
    return found
