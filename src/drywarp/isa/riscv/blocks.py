"""Splits assembly into basic blocks, and writes it back with their lines reordered."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from drywarp.errors import Error
from drywarp.isa.operation import Operation
from drywarp.isa.riscv.decode import Context, Decoded, decode
from drywarp.isa.riscv.expressions import evaluate
from drywarp.isa.riscv.statements import Statement, statements, without_comments

MAX_CHARACTERS, MAX_INSTRUCTIONS, MAX_STATEMENT = 32 << 20, 200_000, 2000
_CLOSERS = {".macro": ".endm", ".rept": ".endr", ".irp": ".endr", ".irpc": ".endr"}
_DEFINITION = re.compile(r"\.(?:set|equ|equiv|eqv)\s+([\w.$]+)\s*,(.*)", re.IGNORECASE)
_PREPROCESSOR_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)([^\r\n/]*)", re.MULTILINE)
_LABEL_WITH_OFFSET = re.compile(r"(?<![\w.$])([\w.$]+)\s*[+-]\s*\d")
_REST_OF_LINE = re.compile(r"[ \t]*(?=[\r\n]|\Z)")


class Line(NamedTuple):
    """One instruction or pseudo-instruction of the text."""

    text: str
    number: int
    operations: tuple[Operation, ...]
    start: int  # the span of text that moves with it, as offsets in characters
    end: int


class Block(NamedTuple):
    """A basic block."""

    function: str | None  # the last label before it that is not local
    label: str | None  # the label at its start
    lines: list[Line]


@dataclass
class Assembly:
    """A parsed file."""

    text: str
    decoded: dict[tuple[str, bool], Decoded]  # a cache, by statement and by whether it is PIC
    blocks: list[Block] = field(default_factory=list)
    notes: dict[str, int] = field(
        default_factory=dict
    )  # each caveat, and the line of its first case
    offset_jump_line: int | None = None  # a jump by a byte offset forbids all reordering

    def reordered(self, orders: Sequence[Sequence[int]]) -> str:
        """Returns the text with each block's lines in the given order."""
        pieces, position = [], 0
        for block, order in zip(self.blocks, orders, strict=True):
            for slot, number in zip(block.lines, order, strict=True):
                line = block.lines[number]
                pieces += [self.text[position : slot.start], self.text[line.start : line.end]]
                position = slot.end
        return "".join([*pieces, self.text[position:]])


def read_assembly(text: str, name: str = "", original: Assembly | None = None) -> Assembly:
    """Parses a file, named `name` in messages. A reordered one reuses its `original`'s decoding."""
    if len(text) > MAX_CHARACTERS:
        raise Error(f"Assembly may have {MAX_CHARACTERS >> 20} MiB at most. Split the file.")
    return _Reader(Assembly(text, original.decoded if original else {}), name).read()


def _within_limit(found: Iterable[Statement]) -> Iterator[Statement]:
    instructions = 0
    for statement in found:
        instructions += statement.kind == "instruction"
        if instructions > MAX_INSTRUCTIONS:
            raise Error(f"Assembly may have {MAX_INSTRUCTIONS:,} instructions. Split the file.")
        yield statement


class _Reader:
    """Walks the statements once, following directives and collecting basic blocks."""

    def __init__(self, assembly: Assembly, name: str) -> None:
        self._assembly, self._name, text = assembly, name, assembly.text
        self._code = code = without_comments(text)
        if "\0" in code:  # clang writes some in its comments
            raise Error(f"{name or 'The text'} is not assembly text in UTF-8: it has NUL bytes.")
        self._statements = list(_within_limit(statements(code)))
        xlen = 32 if re.search(r'\.attribute\s+(arch|5)\s*,\s*"rv32', text, re.IGNORECASE) else 64
        definitions = (_DEFINITION.fullmatch(it.code) for it in self._statements)
        macros = dict(_PREPROCESSOR_MACRO.findall(text))
        # Macros that are not numbers may hide registers, so their use is refused.
        self._opaque = {name for name, body in macros.items() if evaluate(body, {}) is None}
        defined = {it[1] for it in definitions if it} | (macros.keys() - self._opaque)
        self._context = Context(_constants(self._statements), defined, xlen)
        self._pic_stack: list[bool] = []  # what each `.option push` saved
        self._macros: set[str] = set()
        self._lines: list[Line] = []
        self._function: str | None = None
        self._label: str | None = None
        self._pins_next = False
        # A label that only `%pcrel_lo` names marks an `auipc` and does not start a block.
        mentions = Counter(re.findall(r"\.L[\w.$]+", code))
        pcrel_uses = Counter(re.findall(r"%pcrel_lo\(\s*(\.L[\w.$]+)", code))
        self._pcrel_labels = {
            label for label, count in pcrel_uses.items() if mentions[label] == count + 1
        }

    def read(self) -> Assembly:
        found = iter(self._statements)
        pcrel_label = None
        for statement in found:
            is_auipc = statement.kind == "instruction" and statement.code[:5].lower() == "auipc"
            if pcrel_label and not is_auipc:
                self._end_block()
            if statement.kind == "instruction":
                self._instruction(statement, pcrel_label if is_auipc else None)
            elif statement.kind == "directive":
                self._directive(statement, found)
            elif statement.code not in self._pcrel_labels:
                self._end_block()
                self._label = statement.code
                if not statement.code.startswith(".L") and not statement.code.isdigit():
                    self._function = statement.code
            pcrel_label = statement if statement.code in self._pcrel_labels else None
        self._end_block()
        self._note_offsets_into_code()
        return self._assembly

    def _note_offsets_into_code(self) -> None:
        """Looks for an address such as `loop+8`, whose target depends on the order of the code."""
        blocks = self._assembly.blocks
        labels = {block.label for block in blocks}
        for line in (line for block in blocks for line in block.lines):
            has_sign = "+" in line.text or "-" in line.text  # much quicker than the pattern
            if has_sign and labels.intersection(_LABEL_WITH_OFFSET.findall(line.text)):
                self._assembly.offset_jump_line = self._assembly.offset_jump_line or line.number

    def _instruction(self, statement: Statement, pcrel_label: Statement | None) -> None:
        text, notes = self._assembly.text[statement.start : statement.end], self._assembly.notes
        if self._macros and statement.code.split()[0].lower() in self._macros:
            notes.setdefault("Macros are neither timed nor moved", statement.line)
            return self._end_block()
        decoded, key = self._assembly.decoded, (statement.code, self._context.pic)
        try:
            if len(statement.code) > MAX_STATEMENT:
                raise Error(f"An instruction may have {MAX_STATEMENT:,} characters.")
            if self._opaque and (used := self._opaque & {*re.findall(r"\w+", statement.code)}):
                raise Error(f"{min(used):.40} may stand for registers.")
            if key not in decoded:
                decoded[key] = decode(statement.code, self._context)
        except Error as error:
            place = f"{self._name}:{statement.line}" if self._name else f"Line {statement.line}"
            hint = " If it is a macro, run the preprocessor first." if ".#" in self._code else ""
            hint += " Macros from an `.include` are not seen." if ".include" in self._code else ""
            raise type(error)(f"{place}: {error}{hint}\n  {text[:120]}") from None
        operations, ends_block, is_call, jumps_by_offset = decoded[key]
        if pcrel_label:
            operations = (operations[0]._replace(pinned=False),)
        start = (pcrel_label or statement).start
        self._lines.append(
            Line(" ".join(text.split()), statement.line, operations, start, statement.end)
        )
        if self._pins_next:
            self._pins_next = False
            self._pin_last()
        if is_call:
            notes.setdefault("The time spent in a call is not counted", statement.line)
        if jumps_by_offset and self._assembly.offset_jump_line is None:
            self._assembly.offset_jump_line = statement.line
        return self._end_block() if ends_block else None

    def _directive(self, statement: Statement, rest: Iterator[Statement]) -> None:
        name, argument = [*statement.code.lower().replace(",", " ").split(), "", ""][:2]
        if name in (".loc", ".file"):
            return
        if name.startswith(".cfi_"):  # it describes the state after the instruction before it
            self._pin_last()
            return
        self._end_block()
        notes = self._assembly.notes
        if name in _CLOSERS:
            self._skip_body(statement, _CLOSERS[name], rest)
            if name == ".macro":
                self._macros.add(argument)
            else:
                notes.setdefault("Repeated lines are neither timed nor moved", statement.line)
        elif name == ".end":
            deque(rest, maxlen=0)  # skips the rest of the file
        elif (name, argument) == (".if", "0") and statement.code.split()[2:] == []:
            self._skip_if_zero(rest)
        elif name == ".insn":
            notes.setdefault("`.insn` is neither timed nor moved", statement.line)
        elif name == ".reloc":
            self._pins_next = True
        elif name == ".option":
            pic = {"pic": True, "nopic": False}.get(argument, self._context.pic)
            if argument == "push":
                self._pic_stack.append(pic)
            elif argument == "pop" and self._pic_stack:
                pic = self._pic_stack.pop()
            self._context = self._context._replace(pic=pic)

    def _skip_body(self, opener: Statement, closer: str, rest: Iterator[Statement]) -> None:
        depth = 1
        for statement in rest:
            word = statement.code.split()[0].lower()
            depth += (_CLOSERS.get(word) == closer) - (word == closer)
            if not depth:
                return
        raise Error(f"{self._name or 'The text'} lacks the {closer} for line {opener.line}.")

    def _skip_if_zero(self, rest: Iterator[Statement]) -> None:
        depth = 1
        for statement in rest:
            word = statement.code.split()[0].lower()
            depth += word.startswith(".if") - (word == ".endif")
            if not depth or (depth == 1 and word.startswith(".else")):
                return

    def _pin_last(self) -> None:
        if self._lines:
            pinned = tuple(it._replace(pinned=True) for it in self._lines[-1].operations)
            self._lines[-1] = self._lines[-1]._replace(operations=pinned)

    def _end_block(self) -> None:
        if self._lines:
            self._assembly.blocks.append(
                Block(self._function, self._label, self._lines_with_comments())
            )
            self._lines, self._label = [], None

    def _lines_with_comments(self) -> list[Line]:
        """Widens each span to its indent and comment, if every instruction has its own line."""
        text, lines = self._assembly.text, self._lines
        starts = [_indent_start(text, line.start) for line in lines]
        rests = [_REST_OF_LINE.match(self._code, line.end) for line in lines]
        ends = [
            rest.end()
            for rest in rests
            if rest and "/*" not in text[slice(*rest.span())].rpartition("*/")[2]
        ]
        if any(start and text[start - 1] not in "\r\n\ufeff" for start in starts):
            starts = [line.start for line in lines]
        if len(ends) < len(lines):
            ends = [line.end for line in lines]
        return [it._replace(start=a, end=b) for it, a, b in zip(lines, starts, ends, strict=True)]


def _indent_start(text: str, position: int) -> int:
    while position and text[position - 1] in " \t":
        position -= 1
    return position


def _constants(found: list[Statement]) -> dict[str, int]:
    """The values of the symbols that are set once, outside any conditional or macro."""
    definitions, depth = [], 0
    for statement in found:
        if statement.kind == "directive":
            words = statement.code.lower()
            depth += words.startswith((".if", *_CLOSERS))
            depth -= words.startswith((".endif", *_CLOSERS.values()))
            if definition := _DEFINITION.fullmatch(statement.code):
                definitions.append((definition[1], definition[2] if depth == 0 else ""))
    times = Counter(name for name, _ in definitions)
    values: dict[str, int] = {}
    for name, expression in definitions:
        if times[name] == 1 and (value := evaluate(expression, values)) is not None:
            values[name] = value
    return values
