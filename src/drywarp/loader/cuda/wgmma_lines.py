"""The source lines of WGMMA instructions, for which ptxas writes no row in the line table.

An `HGMMA` therefore shows the line of whatever was scheduled before it. The fences and waits around
it do have rows, and WGMMAs keep their order, so each can be matched to its statement in the PTX
that the cubin embeds. That copy lacks the `.loc` directives, which come from the compiler's PTX
file or, without one, from other instructions of the same statement.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from drywarp.loader.code_object import InlineChain, ListedInstruction, Location
from drywarp.loader.cuda.cubin import Cubin
from drywarp.loader.cuda.disassembly import EMBEDDED_PTX, Listing
from drywarp.loader.paths import unescape_path
from drywarp.loader.tools import Workspace

_SASS_MMA = re.compile(r"\b[HIQB]GMMA(?:\.SP)?\.64x(\d+)x\d+\b(?!.*gdesc\[URZ\])")
_PTX_STATEMENT = re.compile(rb"wgmma\.(?:(fence|wait_group)|mma_async\S*?\.m64n(\d+)k)")
_LOC = re.compile(rb"\s*\.loc\s+(\d+\s+\d+\s+\d+)(?:.*?inlined_at\s+(\d+\s+\d+\s+\d+))?")
_FILE = re.compile(rb'^\s*\.file\s+(\d+)\s+"(.*?)"', re.MULTILINE)


class _Statement(NamedTuple):
    """A `wgmma` statement in the PTX that the cubin embeds."""

    place: Location  # the section that embeds its PTX, and its line there
    kind: str  # "fence", "wait_group" or "mma_async"
    columns: int  # the N of an MMA's shape; 0 for a fence or wait


def with_wgmma_lines(
    workspace: Workspace,
    cubin: Cubin,
    listing: Listing,
    ptx: Path | None,
) -> Listing:
    """Gives each WGMMA in `listing` the source line of its own statement.

    The compiler's PTX is looked for in `workspace`. With `ptx`, the listing's lines are that
    file's.
    """
    instructions = listing.instructions
    if not any("GMMA" in it.text and it.locations for it in instructions):
        return listing
    embedded = {
        name: section.data.split(b"\0")
        for name, section in cubin.sections.items()
        if name.startswith(EMBEDDED_PTX)
    }
    statements = list(_statements(embedded))
    if not statements:
        return listing
    in_ptx = (listing.ptx_lines.get(it.offset) for it in instructions)
    by_ptx = [
        replace(it, locations=(line,) if line else ())
        for it, line in zip(instructions, in_ptx, strict=True)
    ]
    chains = {
        in_ptx.locations[0]: in_source.locations
        for in_ptx, in_source in zip(by_ptx, instructions, strict=True)
        if in_ptx.locations
    }
    for path in sorted(workspace.folder.glob("*.ptx")):
        chains |= _chains_in(path, embedded, statements)
    if ptx:
        file = next(it.locations[0].file for it in instructions if it.locations)
        chains = {it.place: (Location(file, it.place.line),) for it in statements}

    corrected = list(instructions)
    for index, number in _match(by_ptx, statements):
        if chain := _nearest_chain(statements, number, chains):
            corrected[index] = replace(instructions[index], locations=chain)
    return listing._replace(instructions=corrected)


def _statements(embedded: dict[str, list[bytes]]) -> Iterator[_Statement]:
    for name, lines in embedded.items():
        for number, line in enumerate(lines, 1):
            for kind, columns in _PTX_STATEMENT.findall(line):
                place = Location(name, number)
                yield _Statement(place, kind.decode() or "mma_async", int(columns or 0))


def _match(
    by_ptx: Sequence[ListedInstruction], statements: list[_Statement]
) -> Iterator[tuple[int, int]]:
    """Pairs the index of each WGMMA instruction with the index of its statement."""
    anchors: dict[tuple[Location, str], int] = {}
    for number, statement in enumerate(statements):
        anchors.setdefault((statement.place, statement.kind), number)
    anchor = last = -1  # the latest fence or wait, and the latest statement of any kind
    for index, instruction in enumerate(by_ptx):
        if "WARPGROUP." in instruction.text and instruction.locations:
            kind = "fence" if "ARRIVE" in instruction.text else "wait_group"
            if (key := (instruction.locations[0], kind)) in anchors:
                anchor = last = anchors[key]
        elif mma := _SASS_MMA.search(instruction.text):
            # Where ptxas unrolls a loop, the MMAs since the anchor repeat.
            order = [
                *_leading_mmas(statements, range(last + 1, len(statements))),
                *range(anchor + 1, len(statements)),
                *range(anchor, -1, -1),
            ]
            same_shape = (number for number in order if statements[number].columns == int(mma[1]))
            if (found := next(same_shape, None)) is not None:
                last = found
                yield index, found


def _leading_mmas(statements: list[_Statement], numbers: range) -> Iterator[int]:
    """The statements in `numbers` up to the first fence or wait."""
    return takewhile(lambda number: statements[number].kind == "mma_async", numbers)


def _nearest_chain(
    statements: list[_Statement], number: int, chains: dict[Location, InlineChain]
) -> InlineChain | None:
    """A statement's source lines, or else the nearest MMA's in its group, or else its fence's."""
    before = list(_leading_mmas(statements, range(number, -1, -1)))
    after = _leading_mmas(statements, range(number + 1, len(statements)))
    group = sorted([*before, *after], key=lambda other: abs(other - number))
    places = (statements[other].place for other in (*group, max(before[-1] - 1, 0)))
    return next((chains[place] for place in places if place in chains), None)


def _chains_in(
    path: Path, embedded: dict[str, list[bytes]], statements: list[_Statement]
) -> dict[Location, InlineChain]:
    """The statements' source lines by a PTX file's `.loc`s, where it matches the embedded PTX."""
    text = path.read_bytes()
    files = {
        int(number): os.path.normpath(unescape_path(os.fsdecode(name)))
        for number, name in _FILE.findall(text)
    }
    wanted = {statement.place for statement in statements}
    found: dict[Location, InlineChain] = {}
    latest: dict[tuple[int, ...], InlineChain] = {}  # by the file, line and column of a `.loc`
    chain: InlineChain = ()
    for number, line in enumerate(text.split(b"\n"), 1):
        if loc := _LOC.match(line):
            own, caller = (tuple(map(int, part.split())) for part in loc.groups(b""))
            name = os.fsencode(files.get(own[0], "")).decode(errors="replace")
            chain = latest[own] = (Location(name, own[1]), *latest.get(caller, ()))
        elif chain and b"wgmma." in line:
            for place in wanted.intersection(Location(name, number) for name in embedded):
                if embedded[place.file][number - 1].strip() in line:
                    found[place] = chain
    return found
