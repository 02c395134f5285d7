"""The source lines of addresses, with their inline chains, from DWARF."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import Any

from drywarp.loader.code_object import InlineChain, Location


def chains(dwarf: Any, addresses: Sequence[int]) -> list[InlineChain]:
    """The inline chain of each address. `addresses` must be sorted."""
    found: list[InlineChain] = [()] * len(addresses)

    def within(low: int, high: int) -> range:
        return range(bisect_left(addresses, low), bisect_left(addresses, high))

    for unit in dwarf.iter_CUs():
        if (program := dwarf.line_program_for_CU(unit)) is None:
            continue
        files = _files(unit, program)
        callers: dict[int, InlineChain] = {}
        for entry in _inlined_calls(unit.get_top_DIE(), within):
            call = entry.attributes
            if "DW_AT_call_file" in call and "DW_AT_call_line" in call:
                site = Location(files[call["DW_AT_call_file"].value], call["DW_AT_call_line"].value)
                for i in (i for span in _ranges(entry) for i in within(*span)):
                    callers[i] = (site, *callers.get(i, ()))
        rows = (entry.state for entry in program.get_entries() if entry.state)
        lineless: list[int] = []  # code that the compiler moved takes the line of what follows
        for row, after in pairwise(rows):
            if row.end_sequence:
                lineless.clear()
                continue
            for i in within(row.address, after.address):
                chain = (Location(files[row.file], row.line), *callers.get(i, ()))
                found[i] = tuple(location for location in chain if location.line)
                lineless.append(i)
                while found[i] and lineless:
                    found[lineless.pop()] = found[i]
    return found


def _files(unit: Any, program: Any) -> dict[int, str]:
    """DWARF 5 numbers files and folders from 0, and earlier versions from 1."""
    first = int(program["version"] < 5)
    compile_dir = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    folders = [*([b""] if first else []), *program["include_directory"]]
    return {
        number: _path(compile_dir.value if compile_dir else b"", folders[it.dir_index], it.name)
        for number, it in enumerate(program["file_entry"], first)
    }


def _path(*parts: bytes) -> str:
    """Joins the parts into valid text, whatever their bytes."""
    return str(PurePath(*(part.decode(errors="replace") for part in parts)))


def _inlined_calls(top: Any, within: Any) -> Iterator[Any]:
    """Yields inlined calls, outer before inner, in the functions that hold any of the addresses."""
    stack = [top]
    while stack:
        entry = stack.pop()
        if entry.tag == "DW_TAG_inlined_subroutine":
            yield entry
        if entry.tag != "DW_TAG_subprogram" or any(within(*span) for span in _ranges(entry)):
            stack += entry.iter_children()


def _ranges(entry: Any) -> Iterator[tuple[int, int]]:
    attributes = entry.attributes
    if "DW_AT_high_pc" in attributes:
        low, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
        yield low, high.value + (0 if high.form.startswith("DW_FORM_addr") else low)
    elif "DW_AT_ranges" in attributes:
        start = entry.cu.get_top_DIE().attributes.get("DW_AT_low_pc")
        base = start.value if start else 0
        lists = entry.dwarfinfo.range_lists()
        for item in lists.get_range_list_at_offset(attributes["DW_AT_ranges"].value, entry.cu):
            if hasattr(item, "base_address"):
                base = item.base_address
            else:
                shift = 0 if item.is_absolute else base
                yield item.begin_offset + shift, item.end_offset + shift
