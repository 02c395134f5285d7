"""Reads SASS as nvdisasm and cuobjdump print it, or as someone pastes a part of that."""

from __future__ import annotations

import re
from typing import NamedTuple

from drywarp.errors import Error, Unsupported, suggest
from drywarp.isa.sass import decode
from drywarp.isa.sass.lifting import LIFTERS
from drywarp.isa.sass.syntax import parse
from drywarp.loader.code_object import CodeObject, ListedInstruction, Location

MAX_INSTRUCTIONS, MAX_LINE = 100_000, 2000
_OFFSET = re.compile(r"\s*/\*([0-9a-fA-F]{1,8})\*/")
_WORD = re.compile(r"/\*\s*0x([0-9a-fA-F]{16})\s*\*/")
_COMMENT = re.compile(r'/\*.*?\*/|//.*|\(\*".*?"\*\)|[{}\ufeff]')
_LABEL = re.compile(r"([\w.$]+):")
_HEADING = re.compile(r"\.|code for |Function\s*:|Fatbin |=+$|[\w ]+ = |compressed$|#")
_TARGET = re.compile(r"\b(?:BRA|BSSY|CALL|JMP)\b.*\b0x([0-9a-f]+)$")


class Pasted(NamedTuple):
    """A listing that was read from text."""

    code: CodeObject  # each instruction's location is its line in the text
    leaders: set[int]  # the instructions that can be jumped to
    has_control_bits: bool


def read_pasted(text: str, name: str, arch: str) -> Pasted:
    if "\0" in text:
        raise Error(f"{name or 'The text'} is not a listing in UTF-8: it has NUL bytes.")
    found: list[tuple[int, str, int]] = []  # offset, text and line
    words: list[int] = []
    leaders: set[int] = set()
    labels: dict[str, int] = {}
    function: dict[int, int] = {}  # offset to index
    targets: list[tuple[dict[int, int], int]] = []
    pending: list[str] = []
    is_code = True
    for number, line in enumerate(text.splitlines(), 1):
        if len(line) > MAX_LINE:  # only a symbol's name is so long
            line = line[:MAX_LINE] + line[-1]
        bare = _COMMENT.sub(" ", line).strip()
        if bare.startswith(".section"):
            is_code = ".text" in bare
        if not is_code or (_HEADING.match(bare) and not _LABEL.match(bare)):
            continue
        if label := _LABEL.match(bare):
            pending.append(label[1])
            bare = bare[label.end() :]
        words += [int(word, 16) for word in _WORD.findall(line)]
        printed = _OFFSET.match(line)
        for statement in filter(None, (" ".join(it.split()) for it in bare.split(";"))):
            _check(statement, f"{name}:{number}" if name else f"Line {number}")
            offset = int(printed[1], 16) if printed else found[-1][0] + 16 if found else 0
            if found and offset <= found[-1][0]:
                function = {}
            if pending or not function:
                leaders.add(len(found))
            labels |= dict.fromkeys(pending, offset)
            function[offset], pending, printed = len(found), [], None
            if target := _TARGET.search(statement):
                targets.append((function, int(target[1], 16)))
            found.append((offset, statement, number))
        if len(found) > MAX_INSTRUCTIONS:
            raise Error(f"A listing may have {MAX_INSTRUCTIONS:,} instructions. Cut it down.")
    leaders |= {places[offset] for places, offset in targets if offset in places}
    has_bits = bool(found) and len(words) == 2 * len(found)
    listing = tuple(
        ListedInstruction(
            offset,
            statement,
            (words[2 * n + 1] << 64 if has_bits else 0).to_bytes(16, "little"),
            (Location(name, line),),
        )
        for n, (offset, statement, line) in enumerate(found)
    )
    code = CodeObject(
        name=name,
        symbol=name,
        arch=arch,
        compiler="",
        listing=listing,
        labels=labels,
        parameters=(),
        parameter_base=0,
        registers=255,
        static_shared=0,
        stack=0,
        barriers=0,
    )
    return Pasted(code, leaders, has_bits)


def _check(statement: str, place: str) -> None:
    opcode = parse(statement).opcode
    if opcode not in LIFTERS and not decode.has_timing_class(opcode):
        hint = suggest(opcode[:40].upper(), LIFTERS, or_list=False)
        if opcode.islower():
            hint = "SASS is in capitals. For RISC-V, name a core such as simple-core."
        raise Unsupported(f"{place}: {opcode!r:.40} is not a known SASS opcode. {hint}".strip())
