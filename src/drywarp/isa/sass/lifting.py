"""The context in which one SASS instruction is lifted, and the registry of lifters."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from drywarp.engine.native import MemoryMode
from drywarp.isa.builder import ALL_ONES, Builder, Refusal, Source
from drywarp.isa.instruction import AddressOf, Constant, Immediate, Register, Value
from drywarp.isa.sass.syntax import Operand, Statement
from drywarp.loader.code_object import CodeObject, ListedInstruction

T = TypeVar("T")
_REGISTER_COUNTS = {"R": 255, "UR": 255, "P": 7, "UP": 7, "B": 16}
_SYMBOL_SUM = re.compile(r"\((\S+) \+ (\S+?)(?:@srel)?\)")


class Lifting(Builder):
    """One statement and its builder. A modifier that its lifter does not consume refuses it."""

    def __init__(self, statement: Statement, listed: ListedInstruction, code: CodeObject) -> None:
        super().__init__()
        self.opcode = statement.opcode
        self.operands = statement.operands
        self.guard = statement.guard  # a lifter that gives it another meaning sets this to None
        self.modifiers = list(statement.modifiers)  # those not yet consumed
        self.listed = listed
        self.code = code
        self.uniform = False  # it writes a uniform register
        self.assumption: str | None = None

    def flag(self, *names: str) -> bool:
        """Consumes these modifiers, and tells whether any was there."""
        before = len(self.modifiers)
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in names]
        return len(self.modifiers) < before

    def choice(self, meanings: Mapping[str, T], default: T | None = None) -> T:
        """Consumes the first modifier that has a meaning here. With no default, it must exist."""
        for modifier in self.modifiers:
            if modifier in meanings:
                self.modifiers.remove(modifier)
                return meanings[modifier]
        if default is None:
            raise Refusal(f"a form without one of .{', .'.join(meanings)}")
        return default

    def take(self, count: int) -> tuple[Operand, ...]:
        """The operands, which must be this many."""
        if len(self.operands) != count:
            raise Refusal(f"a form with {len(self.operands)} operands")
        return self.operands

    def bits(self, operand: Operand, word: int = 0) -> Value:
        """One word of an operand. Its signs and suffixes are the caller's business."""
        if operand.kind == "register" and operand.file in ("R", "UR", "B"):
            return Immediate(0) if operand.number is None else _register(operand, word)
        if operand.kind == "number":
            return Immediate(integer(operand) >> 32 * word & ALL_ONES)
        if operand.kind == "constant":
            return self._constant(operand, word)
        if operand.kind == "address" and word == 0:
            return self.address_of(operand.text, operand.number or 0)
        raise Refusal(f"the operand {operand.text}")

    def read(self, operand: Operand, word: int = 0) -> Value:
        """One word of an operand that has no sign or suffix."""
        require_plain(operand)
        return self.bits(operand, word)

    def pop_predicate(self, index: int) -> Value | None:
        """Consumes the first or the last operand, if that is a predicate."""
        if not self.operands or not is_predicate(self.operands[index]):
            return None
        operands = list(self.operands)
        operand, self.operands = operands.pop(index), tuple(operands)
        return self.predicate(operand)

    def read_words(self, operand: Operand, count: int) -> tuple[Value, ...]:
        return tuple(self.read(operand, word) for word in range(count))

    def predicate(self, operand: Operand) -> Value:
        if operand.file not in ("P", "UP") or operand.suffixes:
            raise Refusal(f"{operand.text} in place of a predicate")
        if operand.number is None:
            return Immediate(0 if operand.inverted else ALL_ONES)
        register = _register(operand)
        return self.op("xor", register, ALL_ONES) if operand.inverted else register

    def write(self, operand: Operand, *words: Source) -> None:
        """Gives a register, and those after it, their values. A predicate takes 0 or all ones."""
        if operand.kind != "register":
            raise Refusal(f"the destination {operand.text}")
        require_plain(operand)
        self.uniform |= operand.file in ("UR", "UP") and operand.number is not None
        if operand.number is not None:
            for word, source in enumerate(words):
                self.assign(_register(operand, word), source)

    def registers(self, operand: Operand, count: int) -> tuple[Register, ...]:
        """A destination, and the registers after it."""
        require_plain(operand)
        if operand.file != "R" or operand.number is None:
            raise Refusal(f"the destination {operand.text}")
        return tuple(_register(operand, word) for word in range(count))

    def address_of(self, expression: str, word: int) -> AddressOf:
        """A word of `symbol`, `(symbol + 0x10)` or `(function + label@srel)`."""
        total = _SYMBOL_SUM.fullmatch(expression)
        if total is None:
            return AddressOf(expression, 0, word)
        if total[2] in self.code.labels:
            return AddressOf(total[2], 0, word)
        return AddressOf(total[1], integer(Operand("number", total[2])), word)

    def _constant(self, operand: Operand, word: int) -> Value:
        bank = operand.number or 0
        offset, registers = split_terms(operand)
        if not registers:
            return Constant(bank, offset % 0x10000 + 4 * word)  # it is printed with a sign
        (index,) = registers
        address = self.op("add", self.read(index), offset + 4 * word)
        return self.emit("load_constant", address, bank, results=1, mode=MemoryMode(bytes=4))[0]


def is_predicate(operand: Operand) -> bool:
    return operand.file in ("P", "UP")


def require_plain(operand: Operand) -> None:
    if operand.suffixes:
        raise Refusal(f"the suffix .{operand.suffixes[0]} of {operand.text}")
    if operand.negated or operand.absolute or operand.inverted:
        raise Refusal(f"a sign on {operand.text}")


def integer(operand: Operand) -> int:
    """The value of an integer literal."""
    if operand.kind != "number" or not re.fullmatch(r"-?(0x[0-9a-f]+|0|[1-9]\d*)", operand.text):
        raise Refusal(f"{operand.text} in place of an integer")
    return int(operand.text, 0)


def split_terms(operand: Operand) -> tuple[int, list[Operand]]:
    """The literal part of a bracketed sum, and its registers other than zero."""
    offset = sum(integer(term) for term in operand.terms if term.kind != "register")
    return offset, [t for t in operand.terms if t.kind == "register" and t.number is not None]


def _register(operand: Operand, word: int = 0) -> Register:
    number = (operand.number or 0) + word
    if number >= _REGISTER_COUNTS.get(operand.file, 0):
        raise Refusal(f"the register {operand.file}{number}")
    return Register(operand.file, number)


Lifter = Callable[[Lifting], None]
LIFTERS: dict[str, Lifter] = {}


def lifts(*opcodes: str) -> Callable[[Lifter], Lifter]:
    """Registers the lifter of these opcodes."""

    def register(lifter: Lifter) -> Lifter:
        LIFTERS.update(dict.fromkeys(opcodes, lifter))
        return lifter

    return register
