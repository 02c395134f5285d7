"""Disassembling the code in a report, which may be old, relocated or refused by nvdisasm."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from drywarp.errors import Error
from drywarp.loader.code_object import INSTRUCTION_BYTES, CodeObject
from drywarp.loader.cuda import disassembly, toolkit
from drywarp.loader.cuda.cubin import Cubin, Section
from drywarp.loader.cuda.disassembly import Listing
from drywarp.loader.cuda.kernel import code_without_data
from drywarp.loader.request import OLDEST_SM
from drywarp.loader.tools import Damaged, ToolFailure, Workspace

NVDISASM_VARIABLE = "DRYWARP_NVDISASM"

_FLAGS_OFFSET = 48  # of e_flags, in the header of a 64-bit ELF file
_JUMP = re.compile(r"((?:@\S+ )?(?:BRA|BSSY|CALL|JMP|RET|WARPSYNC\.COLL)\S* (?:.*[ ,])?)(0x\w+)")


def volta_disassembler() -> Path | None:
    """The older nvdisasm that the user names, if any."""
    if not (named := os.environ.get(NVDISASM_VARIABLE)):
        return None
    if not os.path.isfile(named) or not os.access(named, os.X_OK):  # noqa: PTH113 (never raises)
        raise Error(
            f"{named} is not a program. Name the nvdisasm of CUDA 12 or older with --nvdisasm "
            f"or {NVDISASM_VARIABLE}, or leave both out."
        )
    return Path(named).absolute()


def disassemble(
    workspace: Workspace,
    cubin: Cubin,
    symbol: str,
    sections: Sequence[Section],
    foreign: Sequence[tuple[Cubin, Section]],
) -> CodeObject:
    """Lists the kernel's `sections`, followed by the `foreign` ones from other modules."""
    tool, target = toolkit.find("bin/nvdisasm"), str(cubin.target)
    notes = []
    if cubin.target.sm < OLDEST_SM:
        if named := volta_disassembler():
            tool = named
        else:
            target = f"sm_{OLDEST_SM}"
            notes.append(
                f"The {cubin.target} code was disassembled as {target}, which shares its encoding. "
                "--nvdisasm names an older disassembler to use instead."
            )

    def run(*arguments: str | Path) -> str:
        return workspace.spawn("nvdisasm", [tool, *arguments]).output()

    path = cubin.path if target == str(cubin.target) else _as_turing(cubin)
    arguments = disassembly.arguments(cubin, sections)
    listing = Listing([], {}, frozenset(), {})
    with suppress(ToolFailure, Damaged):
        listing = disassembly.parse(run(*arguments, path), sections, None)
    raw = list(foreign)
    if not listing.instructions:
        raw[:0] = ((cubin, section) for section in sections)
        notes.append("nvdisasm refused the cubin, so its bare code was read, without source lines.")
    for owner, section in raw:
        (workspace.folder / "bare").write_bytes(section.data)
        text = run("-b", target.replace("sm_", "SM"), "bare")
        if not text.strip():
            raise ToolFailure(f"{tool} printed nothing.")
        _append_raw(listing, text, section, _callees(owner, section))
    code = code_without_data(cubin, symbol, "CUDA", list(sections), listing)
    return replace(code, notes=tuple(notes))


def _as_turing(cubin: Cubin) -> Path:
    """Writes a copy of a Volta cubin that is marked as sm_75, which nvdisasm still accepts."""
    image = bytearray(cubin.path.read_bytes())
    image[_FLAGS_OFFSET + (1 if cubin.tables.abi >= 8 else 0)] = OLDEST_SM  # see `Cubin.target`
    path = cubin.path.with_suffix(".turing")
    path.write_bytes(image)
    return path


def _callees(cubin: Cubin, section: Section) -> dict[int, str]:
    entries = cubin.relocations(section)
    return {it.offset: it.symbol.name for it in entries if it.symbol.kind == "STT_FUNC"}


def _append_raw(listing: Listing, text: str, section: Section, callees: Mapping[int, str]) -> None:
    """Appends a section disassembled as raw bytes, restoring its labels and callees' names."""
    base = len(listing.instructions) * INSTRUCTION_BYTES
    parsed = disassembly.parse(f"\t.section\tbare\n{text}", [section._replace(name="bare")], None)
    function = section.name.removeprefix(".text.")
    listing.labels.update({section.name: base, function: base})
    for instruction in parsed.instructions:
        line = instruction.text
        if jump := _JUMP.fullmatch(line):
            label = callees.get(instruction.offset)
            if label is None and ".ABS" not in line and (to := int(jump[2], 16)) < section.size:
                label = f".L_at_{base + to:x}" if to else function
                listing.labels[label] = base + to
            line = f"{jump[1]}`({label})" if label else line
        listing.instructions.append(
            replace(instruction, offset=base + instruction.offset, text=line)
        )


def with_named_calls(code: CodeObject, starts: Mapping[int, int]) -> CodeObject:
    """Names the targets of relocated calls. `starts` maps function addresses to listing offsets."""
    names = {at: name for name, at in code.labels.items() if not name.startswith((".", "$"))}
    listing = list(code.listing)
    for index, instruction in enumerate(listing):
        jump = _JUMP.fullmatch(instruction.text) if ".ABS" in instruction.text else None
        if jump and (name := names.get(starts.get(int(jump[2], 16), -1))):
            listing[index] = replace(instruction, text=f"{jump[1]}`({name})")
    return replace(code, listing=tuple(listing))
