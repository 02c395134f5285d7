"""Parses nvdisasm's output into one listing of a kernel and the functions that it calls.

Instruction text stays as printed, less its annotations. These symbolic forms occur in it:

    `(name)                       a label or function in `labels`, or else a driver function
    32@lo(name), 32@hi(name)      half of the address of a variable or a (driver) function
    32@lo((name + 0x10))          the same, with an addend
    32@lo((function + .L@srel))   half of the address of the label `.L`: `labels[".L"]` is the sum
    32@lo(fun@fdesc(kernel))      half of the address by which device code launches a kernel

Shared and constant addresses are always numbers, because relocatable code is linked first.
Numeric code offsets (jump tables, BRX, the return address of CALL.REL) count from the start of
their own section, which is `labels[".text." + function]`.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from drywarp.errors import Unsupported
from drywarp.loader.code_object import INSTRUCTION_BYTES, InlineChain, ListedInstruction, Location
from drywarp.loader.cuda import toolkit
from drywarp.loader.cuda.attributes import has_annotations
from drywarp.loader.cuda.cubin import Cubin, Section
from drywarp.loader.paths import unescape_path
from drywarp.loader.tools import Damaged, Job, Workspace

MAX_INSTRUCTIONS = 1 << 20
EMBEDDED_PTX = ".nv_debug_ptx_txt"  # the start of those sections' names

_LINE = re.compile(
    r"^(?:[ \t]+/\*(?P<offset>[0-9a-f]{4,})\*/[ \t]+(?P<text>[^;\n]*);"
    r'|\t//## File "(?P<file>.*?)", line (?P<line>\d+)(?P<inlined> inlined at)?'
    r"|\t\.section\t(?P<section>[^,\n]+)"
    r"|(?P<label>\S+):$)",
    re.MULTILINE,
)


class Listing(NamedTuple):
    """A kernel's instructions, and the offsets of its labels and spills."""

    instructions: list[ListedInstruction]
    labels: dict[str, int]
    spills: frozenset[int]
    ptx_lines: dict[int, Location]  # by offset; the file is the section that embeds the PTX


def start(workspace: Workspace, cubin: Cubin, sections: Sequence[Section], ptx_lines: bool) -> Job:
    """Starts nvdisasm. With `ptx_lines`, it prints only PTX line numbers, and not the source's."""
    flags = arguments(cubin, sections, ptx_lines)
    # The analysis of data flow takes a fifth of the time. Of what it adds, only spills are read.
    if not any(has_annotations(cubin, each.name.removeprefix(".text.")) for each in sections):
        flags.append("--no-dataflow")
    path = workspace.folder / "listed.cubin"
    path.write_bytes(cubin.tables.with_empty_sections(_of_other_kernels(cubin, sections)))
    return toolkit.start(workspace, "nvdisasm", *flags, path)


def _of_other_kernels(cubin: Cubin, sections: Sequence[Section]) -> Iterator[int]:
    """The sections with attributes and parameters, which nvdisasm parses even if it lists none."""
    listed = {section.number for section in sections}
    for name, kernel in cubin.kernels.items():
        if kernel.section not in listed:
            found = (cubin.sections.get(f".nv.{kind}.{name}") for kind in ("info", "constant0"))
            yield from (section.number for section in found if section)


def arguments(cubin: Cubin, sections: Sequence[Section], ptx_lines: bool = False) -> list[str]:
    if sum(section.size for section in sections) > MAX_INSTRUCTIONS * INSTRUCTION_BYTES:
        raise Unsupported(f"The kernel is over the limit of {MAX_INSTRUCTIONS:,} instructions.")
    numbers = {section.number for section in sections}
    functions = {
        symbol.section: str(symbol.number)
        for symbol in cubin.symbols
        if symbol.kind == "STT_FUNC" and symbol.section in numbers and symbol.value == 0
    }
    return ["-c", "-gp", *([] if ptx_lines else ["-gi"]), "-fun", ",".join(functions.values())]


def parse(text: str, sections: Sequence[Section], ptx: Path | None) -> Listing:
    """Parses nvdisasm's output, laying `sections` end to end. With `ptx`, lines are that file's."""
    places: dict[str, tuple[int, Section]] = {}
    end = 0
    for section in sections:
        places[section.name] = end, section
        end += section.size

    instructions: list[ListedInstruction] = []
    labels: dict[str, int] = {}
    spills: set[int] = set()
    place: tuple[int, Section] | None = None
    position = 0
    chain: InlineChain = ()
    chain_continues = False
    ptx_lines: dict[int, Location] = {}
    ptx_line: Location | None = None
    for match in _LINE.finditer(text):
        if match["section"]:
            place = places.get(match["section"])
            position, chain, ptx_line = place[0] if place else 0, (), None
        elif place is None:
            continue
        elif match["label"]:
            labels[match["label"]] = position
            if match["label"].startswith("$"):  # a subroutine may have no lines of its own
                chain, ptx_line = (), None
        elif (match["file"] or "").startswith(EMBEDDED_PTX):
            ptx_line = Location(match["file"], int(match["line"]))
            chain = (Location(_source_path("", ptx), ptx_line.line),) if ptx else chain
        elif match["file"] is not None:
            location = Location(_source_path(match["file"], ptx), int(match["line"]))
            chain = (*chain, location) if chain_continues else (location,)
            chain_continues = bool(match["inlined"])
        else:
            offset = int(match["offset"], 16)
            position = place[0] + offset
            operation, _, annotation = match["text"].partition('(*"')
            if "SpillRefill" in annotation:
                spills.add(position)
            if ptx_line:
                ptx_lines[position] = ptx_line
            encoding = place[1].data[offset : offset + INSTRUCTION_BYTES]
            instructions.append(
                ListedInstruction(position, " ".join(operation.split()), encoding, chain)
            )
            position += INSTRUCTION_BYTES
            chain_continues = False

    instructions.sort(key=lambda instruction: instruction.offset)
    if [each.offset for each in instructions] != list(range(0, end, INSTRUCTION_BYTES)):
        raise Damaged("not all of its code can be disassembled")
    return Listing(instructions, labels, frozenset(spills), ptx_lines)


@functools.cache
def _source_path(printed: str, ptx: Path | None) -> str:
    # ptxas splits folder from name at the last backslash, even one inside an escaped character.
    rejoined = "\\".join(printed.rsplit("/", 1))
    readings = [unescape_path(reading) for reading in (printed, rejoined)]
    whole = next((reading for reading in readings if reading.isprintable()), readings[0])
    path = os.path.normpath(ptx or whole)
    return os.fsencode(path).decode(errors="replace")
