"""Renders the analysis of SASS basic blocks as tables and JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from drywarp.render.columns import columns
from drywarp.text import percent, plural, printable, source_location
from drywarp.tools.schedule.render_graph import Drawing
from drywarp.tools.schedule.sass import SassBlock


def _lines(block: SassBlock) -> str:
    places = [it.location for it in block.instructions if it.location]
    if not places:
        return ""
    numbers = [it.line for it in places if it.file == places[0].file]
    first, last = min(numbers), max(numbers)
    return source_location(places[0].file, first) + (f"-{last}" if last > first else "")


def _title(number: int, block: SassBlock) -> str:
    where = filter(None, (f"{block.instructions[0].offset:#06x}", _lines(block)))
    return f"Block {number}, {', '.join(where)}" + (", a loop" if block.is_loop else "")


def _busiest(block: SassBlock) -> str:
    """The name of the busiest pipe. It is "issue" only if that is busier than every pipe."""
    return next(iter(block.pipes))


def drawing(number: int, block: SassBlock) -> Drawing:
    labels = [f"{it.offset:04x} {it.text}" for it in block.instructions]
    return Drawing(number, _title(number, block), labels, block.graph)


def summary(blocks: Mapping[int, SassBlock]) -> Iterator[str]:
    """Yields a table with one row for each block."""
    rows: list[tuple[object, ...]] = [
        ("Block", "Offset", "Lines", "Instructions", "Cycles", "Bound", "Path", "Busiest", "")
    ]
    for number, it in blocks.items():
        where = number, f"{it.instructions[0].offset:#06x}", _lines(it), len(it.instructions)
        busiest, loop = f"{_busiest(it)} {it.pipes[_busiest(it)]:g}", "loop" if it.is_loop else ""
        rows.append((*where, it.cycles, it.bound, it.path_cycles, busiest, loop))
    return columns(rows, ">><>>>><<")


def tables(number: int, block: SassBlock) -> Iterator[str]:
    """Yields one block's bounds, and then its instructions with their issue cycles."""
    gap = block.cycles / block.bound - 1
    distance = f"{percent(gap)} above the bound of {block.bound:,}" if gap else "which is the bound"
    pipes = ", ".join(f"{name} {cycles:g}" for name, cycles in list(block.pipes.items())[:4])
    yield printable(_title(number, block))
    rows = [
        ("This order", f"{plural(block.cycles, 'cycle')} for one warp, {distance}"),
        (
            "Critical path",
            f"{plural(block.path_cycles, 'cycle')} through "
            f"{plural(len(block.critical_path), 'instruction')}, marked *",
        ),
        ("Busiest pipes", f"{pipes} (a scheduler's cycles for each warp, with the SM full)"),
    ]
    yield from (*columns(rows, "<<", "  "), "")
    critical = set(block.critical_path)
    table: list[tuple[object, ...]] = [("Offset", "Issue", "", "Instruction", "Waits for")]
    for index, it in enumerate(block.instructions):
        mark = "*" if index in critical else ""
        table.append((f"{it.offset:04x}", block.issued[index], mark, it.text, block.causes[index]))
    yield from columns(table, ">><<<", "  ")


def block_json(number: int, block: SassBlock) -> dict[str, Any]:
    return {
        "number": number,
        "loop": block.is_loop,
        "cycles": block.cycles,
        "bound": block.bound,
        "critical_path": block.critical_path,
        "critical_path_cycles": block.path_cycles,
        "busiest_pipe": _busiest(block),
        "pipes": block.pipes,
        "instructions": [
            {
                "offset": it.offset,
                "text": it.text,
                "file": it.location and it.location.file,
                "line": it.location and it.location.line,
                "class": it.timing_class,
                "cycle": cycle,
                "stall": cause or None,
            }
            for it, cycle, cause in zip(block.instructions, block.issued, block.causes, strict=True)
        ],
    }
