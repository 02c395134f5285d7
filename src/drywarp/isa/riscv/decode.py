"""Decodes one statement into the machine instructions that an assembler would emit for it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Set
from typing import NamedTuple

from drywarp.errors import Error, Unsupported, suggest
from drywarp.isa.operation import MemoryAccess, Operation
from drywarp.isa.riscv.expressions import evaluate, signed
from drywarp.isa.riscv.opcodes import FLOAT_REGISTERS, INTEGER_REGISTERS, OPCODES

_ADDRESS = re.compile(r"(.*)\(\s*(\w+)\s*\)")
_LOW_PART = re.compile(r"(%(?:lo|tprel_lo)\(\s*[\w.$]+)\s*([+-].*)?\)")
_TARGET = re.compile(r'(?:[^\W\d]|[.$])[\w.$]*(@\w+)?|\d+[bf]|".*"')
_NAME = re.compile(r"[^\W\d]\w*")
_LOCATION_COUNTER = re.compile(r"(?<![\w.$])\.(?![\w.$])")
_SIZES = {"b": 1, "h": 2, "w": 4, "d": 8}
_OPERAND_NAMES = {  # how messages show each letter of a form; see `opcodes.py`
    **dict.fromkeys("db", "rd"),
    "D": "fd",
    "s": "rs",
    "S": "fs",
    "t": "rt",
    "i": "imm",
    "m": "offset(rs)",
    "y": "symbol",
    "l": "label",
    "w": "name",
}
_LINKING = ("jal", "jalr", "call", "c.jal", "c.jalr")
_TRAP_RETURNS = ("mret", "sret", "uret", "dret")
_PINNED = ("lr.", "sc.", "auipc", "fence.i", "sfence.", "pause")


class Context(NamedTuple):
    """The assembler's state, as the file's directives have set it."""

    symbols: Mapping[str, int]
    defined: Set[str] = frozenset()  # all symbols that are set, even to an unknown value
    xlen: int = 64
    pic: bool = False


class Decoded(NamedTuple):
    """A statement's machine instructions, and its effect on control flow."""

    operations: tuple[Operation, ...]
    ends_block: bool
    is_call: bool
    jumps_by_offset: bool  # so its target depends on the order of other code


def decode(text: str, context: Context) -> Decoded:
    mnemonic, rest = [*text.split(None, 1), ""][:2]
    mnemonic = mnemonic.lower()
    if mnemonic not in OPCODES:
        raise Unsupported(
            f"{mnemonic!r:.40} is not an instruction of RV32GC or RV64GC. "
            f"{suggest(mnemonic[:40], OPCODES, or_list=False)}".strip()
        )
    operands = [operand.strip() for operand in rest.split(",")] if rest else []
    timing_class, forms = OPCODES[mnemonic]
    form = next((form for form in forms if _fits(form, operands)), None)
    if form is None:
        shapes = (
            ", ".join(_OPERAND_NAMES[letter] for letter in form) or "no operands" for form in forms
        )
        raise Error(f"{mnemonic} takes {' or '.join(f'`{shape}`' for shape in shapes)}.")

    pairs = list(zip(form, operands, strict=True))
    given = dict(pairs)
    may_be_register = form == "dsi" and "dss" in forms and _NAME.fullmatch(given["i"])
    if may_be_register and given["i"] not in context.defined:
        raise Error(f"{given['i']!r:.40} is neither a register nor a constant set in this file.")
    writes = [_register(operand) for letter, operand in pairs if letter in "dDb"]
    reads = [_register(operand) for letter, operand in pairs if letter in "sSb"]
    displacement, base = _split_address(given.get("m", "")) or ("", "")
    if base:
        reads.insert(0, _register(base))
    if mnemonic in _LINKING and "d" not in form:
        writes = ["ra"]
    if mnemonic == "ret":
        reads = ["ra"]
    if (mnemonic, writes, reads) == ("addi", [None], [None]):
        timing_class = "nop"
    jumps = timing_class.startswith("branch") or mnemonic in _TRAP_RETURNS
    is_call = mnemonic in _LINKING and any(writes)
    # A shift into `zero` is a hint, such as those that mark a semihosting call.
    is_hint = timing_class == "alu_shift" and not any(writes)
    is_barrier = timing_class in ("csr", "system") or mnemonic.startswith(_PINNED)
    operation = Operation(
        timing_class,
        tuple(filter(None, writes)),
        tuple(reads),
        _memory(mnemonic, timing_class, reads, displacement, context),
        _addend(mnemonic, form, given, context),
        pinned=jumps or is_hint or is_barrier or bool(_LOCATION_COUNTER.search(rest)),
    )
    return Decoded(
        tuple(map(_fence_sp_write, _expanded(mnemonic, given, operation, context))),
        jumps and not is_call,
        is_call,
        _jumps_by_offset(timing_class, given, displacement),
    )


def _jumps_by_offset(timing_class: str, given: dict[str, str], displacement: str) -> bool:
    if "l" in given:
        return not _TARGET.fullmatch(given["l"])
    return timing_class == "branch_jump" and bool(evaluate(displacement or given.get("i", ""), {}))


def _fits(form: str, operands: list[str]) -> bool:
    return len(form) == len(operands) and all(map(_fits_letter, form, operands))


def _fits_letter(letter: str, operand: str) -> bool:
    word = operand.lower()
    if letter in "dsbt":
        return word in INTEGER_REGISTERS
    if letter in "DS":
        return word in FLOAT_REGISTERS
    if letter == "m":
        return _split_address(operand) is not None
    if letter in "iw" and (word in INTEGER_REGISTERS or word in FLOAT_REGISTERS):
        return False
    # A name or a number right before a bracket would be an address with a wrong register.
    is_malformed = re.search(r"(?<![%\w])\w+\s*\(|\)\s*\(|[\w)]\s+\w", operand)
    return bool(operand) and not is_malformed and _split_address(operand) is None


def _split_address(operand: str) -> tuple[str, str] | None:
    """Splits `displacement(base)` into those two parts, if the operand has that form."""
    match = _ADDRESS.fullmatch(operand)
    if not match or match[2].lower() not in INTEGER_REGISTERS or re.search(r"%\w+\s*$", match[1]):
        return None
    return match[1].strip(), match[2]


def _register(operand: str) -> str | None:
    name = INTEGER_REGISTERS.get(operand.lower()) or FLOAT_REGISTERS[operand.lower()]
    return None if name == "zero" else name


def _memory(
    mnemonic: str, timing_class: str, reads: list[str | None], displacement: str, context: Context
) -> MemoryAccess | None:
    if timing_class == "fence":
        return MemoryAccess("fence")
    if timing_class.startswith("atomic"):
        return MemoryAccess("atomic")
    if "load" not in timing_class and "store" not in timing_class:
        return None
    size = _SIZES[mnemonic.removeprefix("c.").removeprefix("f")[1]]
    symbol, offset = "", evaluate(displacement or "0", context.symbols)
    if offset is None and (low := _LOW_PART.fullmatch(displacement)):
        symbol, offset = low[1], evaluate(low[2] or "0", context.symbols)
    if offset is None:
        symbol, offset = displacement, 0
    base = reads[0] if reads else None
    return MemoryAccess("load" if "load" in timing_class else "store", base, symbol, offset, size)


def _addend(mnemonic: str, form: str, given: dict[str, str], context: Context) -> int | None:
    if mnemonic in ("mv", "move", "c.mv"):
        return 0
    if mnemonic in ("add", "addi", "c.addi", "c.addi16sp", "c.addi4spn") and form != "dssi":
        return evaluate(given.get("i", ""), context.symbols)
    return None


def _fence_sp_write(operation: Operation) -> Operation:
    """Keeps accesses from passing a write to `sp`, as an interrupt may overwrite what is below."""
    if "sp" not in operation.writes:
        return operation
    if operation.memory:
        return operation._replace(pinned=True)
    return operation._replace(memory=MemoryAccess("fence"))


def _expanded(
    mnemonic: str, given: dict[str, str], whole: Operation, context: Context
) -> list[Operation]:
    """Expands a pseudo-instruction into a bundle. Any other instruction stays as it is."""
    if mnemonic == "li":
        value = evaluate(given["i"], context.symbols) or 0
        steps = _li_classes(signed(value, context.xlen))
    elif mnemonic in ("sext.b", "sext.h", "zext.h", "zext.w"):
        steps = ["alu_shift"] * 2
    elif "y" in given or mnemonic in ("call", "tail", "jump"):
        return _auipc_pair(mnemonic, given, whole, context)
    else:
        return [whole]
    later = whole._replace(reads=whole.writes, bundled=True)
    return [(later if n else whole)._replace(timing_class=step) for n, step in enumerate(steps)]


def _li_classes(value: int) -> list[str]:
    """The timing classes of the instructions that `li` expands to, twelve bits at a time."""
    low = signed(value, 12)
    if value == signed(value, 32):
        return ["alu"] * (2 if low and value != low else 1)
    high = (value - low) >> 12
    shifted = [*_li_classes(high // (high & -high)), "alu_shift"]  # trailing zeros are shifted in
    return [*shifted, "alu"] if low else shifted


def _auipc_pair(
    mnemonic: str, given: dict[str, str], whole: Operation, context: Context
) -> list[Operation]:
    """Expands a reference to a symbol into `auipc` and the instruction that uses its result."""
    if "t" in given:
        scratch = _register(given["t"])
    elif mnemonic == "tail" or (mnemonic == "call" and "d" in given and whole.writes != ("ra",)):
        scratch = "t1"
    else:
        scratch = _register(given.get("d", "ra"))
    if mnemonic in ("lga", "la.tls.ie") or (mnemonic == "la" and context.pic):
        whole = whole._replace(timing_class="load")  # from the GOT, which no store changes
    memory = whole.memory and whole.memory._replace(base=scratch, symbol=given["y"])
    return [
        Operation("alu", (scratch,) if scratch else (), pinned=whole.pinned),
        whole._replace(reads=(scratch, *whole.reads), memory=memory, bundled=True),
    ]
