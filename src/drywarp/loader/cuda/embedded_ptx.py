"""The PTX that a cubin with line information embeds, read one function at a time."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from drywarp.loader.code_object import Location
from drywarp.loader.cuda.cubin import Cubin

_HEADER = re.compile(rb"\.(?:entry|func)\b")
_STATEMENT = re.compile(
    r"(?:^|[;{}:])\s*(?:@\S+\s+)?([a-z][\w.]*(?:::[\w.]+)*)(?![\w.:])[ \t]*([^;]*)(?=;)"
)
_ADDRESS = re.compile(r"\[\s*([%\w$]+)")
_SHARED = re.compile(
    rb"(\.extern\s+)?\.shared\s+(?:\.align\s+(\d+)\s+)?\.[a-z]+(\d+)\s+([\w$]+)(?:\[(\d*)\])?\s*;"
)
_INTEGER = re.compile(r"-?(0[xX][0-9a-fA-F]{1,16}|0|[1-9]\d{0,19})U?")


class Statement(NamedTuple):
    line: int
    opcode: str
    operands: list[str]

    @property
    def address(self) -> str:
        """The register or variable in its first pair of brackets."""
        found = _ADDRESS.search(" ".join(self.operands))
        return found[1] if found else ""


class Declaration(NamedTuple):
    """Of a `.shared` variable. An `extern` one has no size."""

    symbol: str
    size: int
    alignment: int
    line: int


class Function:
    def __init__(self, section: str, lines: list[bytes], span: range) -> None:
        self.section, self.span = section, span
        self.is_kernel = b".entry" in lines[span.start - 1]
        self.by_line = {
            number: [
                Statement(number, opcode, [it.strip() for it in operands.split(",")])
                for opcode, operands in _STATEMENT.findall(lines[number - 1].decode("latin-1"))
            ]
            for number in span
        }
        self.statements = [it for own in self.by_line.values() for it in own]

    @cached_property
    def definitions(self) -> dict[str, list[Statement]]:
        """The statements that write each register."""
        found = defaultdict(list)
        for it in self.statements:
            if not it.opcode.startswith("bar"):
                found[it.operands[0].partition("|")[0]].append(it)
        return dict(found)

    def constant(self, operand: str) -> int | None:
        """The low word of an operand that is a number, or that is only ever set to one."""
        own = self.definitions.get(operand, [])
        if len(own) == 1 and own[0].opcode.startswith("mov."):
            operand = own[0].operands[-1]
        return int(operand.rstrip("U"), 0) & 0xFFFFFFFF if _INTEGER.fullmatch(operand) else None


class EmbeddedPtx:
    def __init__(self, cubin: Cubin) -> None:
        self._cubin = cubin
        self._lines: dict[str, list[bytes]] = {}
        self._functions: list[Function] = []

    def function_at(self, place: Location) -> Function | None:
        for it in self._functions:
            if it.section == place.file and place.line in it.span:
                return it
        if place.file not in self._lines:
            self._lines[place.file] = self._cubin.contents(place.file).split(b"\0")
        lines = self._lines[place.file]
        if place.line > len(lines):
            return None
        first = next((n for n in range(place.line, 0, -1) if _HEADER.search(lines[n - 1])), 1)
        later = (n + 1 for n in range(place.line, len(lines)) if _HEADER.search(lines[n]))
        self._functions.append(
            Function(place.file, lines, range(first, next(later, len(lines) + 1)))
        )
        return self._functions[-1]

    def shared_declarations(self, section: str) -> list[Declaration]:
        text, found = self._cubin.contents(section), []
        line, position = 1, 0
        for it in _SHARED.finditer(text):
            line, position = line + text.count(b"\0", position, it.start()), it.start()
            element = max(int(it[3]) // 8, 1)
            size = 0 if it[1] else element * int(it[5] or 1)
            found.append(Declaration(it[4].decode(), size, int(it[2] or element) or 1, line))
        return found
