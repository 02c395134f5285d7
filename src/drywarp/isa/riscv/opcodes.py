"""Every mnemonic, with its timing class and the forms of its operands.

A form has a letter for each operand:

    d, D  an integer or floating-point register that is written     i  a number or a relocation
    s, S  one that is read                                          m  offset(base)
    b     one that is both read and written                         y  a symbol
    t     one that a pseudo-instruction uses for an address         l  a jump's target
    w     a word: a rounding mode, a CSR, a fence's set             -  no operands
"""

from __future__ import annotations

from typing import NamedTuple


class Opcode(NamedTuple):
    """A mnemonic's timing class, and the operand forms that it accepts."""

    timing_class: str
    forms: tuple[str, ...]


def _each(names: str, *suffixes: str) -> str:
    return " ".join(name + suffix for name in names.split() for suffix in suffixes)


_ORDERINGS = ("", ".aq", ".rl", ".aqrl")
_INTEGERS = (".w", ".wu", ".l", ".lu")
_AMOS = "amoswap amoadd amoand amoor amoxor amomin amomax amominu amomaxu"
_ROWS = [
    ("alu", "dss dsi dssi", "add"),  # the fourth operand marks a thread-local address
    ("alu", "dss dsi", "addw and or xor slt sltu"),
    ("alu", "dss", "sub subw sgt sgtu"),
    ("alu", "dsi", "addi addiw andi ori xori slti sltiu c.addi4spn"),
    ("alu", "di", "lui auipc li c.li c.lui"),
    ("alu", "dy", "la lla lga la.tls.ie la.tls.gd"),
    ("alu", "ds", "mv move not neg negw seqz snez sltz sgtz sext.w zext.b c.mv"),
    ("alu", "bs", "c.add c.addw c.sub c.subw c.and c.or c.xor"),
    ("alu", "bi", "c.addi c.addiw c.andi c.addi16sp"),
    ("alu_shift", "dss dsi", "sll srl sra sllw srlw sraw"),
    ("alu_shift", "dsi", "slli srli srai slliw srliw sraiw"),
    ("alu_shift", "ds", "sext.b sext.h zext.h zext.w"),
    ("alu_shift", "bi", "c.slli c.srli c.srai"),
    ("nop", "-", "nop"),
    ("nop", "- i", "c.nop"),
    ("mul", "dss", "mul"),
    ("mul_high", "dss", "mulh mulhu mulhsu"),
    ("mul_word", "dss", "mulw"),
    ("div", "dss", "div divu rem remu"),
    ("div_word", "dss", "divw divuw remw remuw"),
    ("load", "dm dy", "lw lwu ld"),
    ("load_narrow", "dm dy", "lb lbu lh lhu"),
    ("load", "dm", "c.lw c.ld c.lwsp c.ldsp"),
    ("fload", "Dm Dyt", "flw fld"),
    ("fload", "Dm", "c.flw c.fld c.flwsp c.fldsp"),
    ("store", "sm syt", "sb sh sw sd"),
    ("store", "sm", "c.sw c.sd c.swsp c.sdsp"),
    ("fstore", "Sm Syt", "fsw fsd"),
    ("fstore", "Sm", "c.fsw c.fsd c.fswsp c.fsdsp"),
    ("atomic", "dsm", _each(_each(_AMOS, ".w", ".d"), *_ORDERINGS)),
    ("atomic", "dm", _each("lr.w lr.d", *_ORDERINGS)),
    ("atomic_store", "dsm", _each("sc.w sc.d", *_ORDERINGS)),
    ("branch", "ssl", "beq bne blt bge bltu bgeu bgt ble bgtu bleu"),
    ("branch", "sl", "beqz bnez bltz bgez bgtz blez c.beqz c.bnez"),
    ("branch_jump", "l", "j c.j c.jal tail"),
    ("branch_jump", "l dl", "jal call"),
    ("branch_jump", "lt", "jump"),
    ("branch_jump", "s m si", "jr"),
    ("branch_jump", "s m si ds dm dsi dmi dsii", "jalr"),
    ("branch_jump", "s", "c.jr c.jalr"),
    ("branch_jump", "-", "ret"),
    ("csr", "dws dwi", "csrrw csrrs csrrc"),
    ("csr", "dwi", "csrrwi csrrsi csrrci"),
    ("csr", "dw", "csrr"),
    ("csr", "ws wi", "csrw csrs csrc"),
    ("csr", "wi", "csrwi csrsi csrci"),
    ("csr", "d", _each("rdcycle rdtime rdinstret", "", "h") + " frcsr frsr frrm frflags"),
    ("csr", "s ds", "fscsr fssr fsrm fsflags"),
    ("csr", "i di", "fsrmi fsflagsi"),
    ("fence", "- ww", "fence"),
    ("fence", "-", "fence.tso fence.i pause"),
    ("fence", "- s ss", "sfence.vma"),
    ("system", "-", "ecall ebreak scall sbreak c.ebreak unimp c.unimp wfi mret sret uret dret"),
    ("fp_classify", "dS", "fclass.s fclass.d"),
    ("fp_convert", "dS dSw", _each(_each("fcvt", *_INTEGERS), ".s", ".d")),
    ("fp_convert", "Ds Dsw", _each("fcvt.s fcvt.d", *_INTEGERS)),
    ("fp_convert", "DS DSw", "fcvt.s.d fcvt.d.s"),
    ("fp_move", "dS", "fmv.x.w fmv.x.s fmv.x.d"),
    ("fp_move", "Ds", "fmv.w.x fmv.s.x fmv.d.x"),
]
_ROWS += [
    (name + precision, forms, _each(mnemonics, suffix))
    for precision, suffix in (("", ".s"), ("_double", ".d"))
    for name, forms, mnemonics in (
        ("fp_add", "DSS DSSw", "fadd fsub"),
        ("fp_mul", "DSS DSSw", "fmul"),
        ("fp_fma", "DSSS DSSSw", "fmadd fmsub fnmadd fnmsub"),
        ("fp_div", "DSS DSSw", "fdiv"),
        ("fp_sqrt", "DS DSw", "fsqrt"),
        ("fp_minmax", "DSS", "fmin fmax"),
        ("fp_sign", "DSS", "fsgnj fsgnjn fsgnjx"),
        ("fp_sign", "DS", "fmv fneg fabs"),
        ("fp_compare", "dSS", "feq flt fle fgt fge"),
    )
]
OPCODES = {
    mnemonic: Opcode(name, tuple(form.strip("-") for form in forms.split()))
    for name, forms, mnemonics in _ROWS
    for mnemonic in mnemonics.split()
}


def _numbered(prefix: str, first: int, last: int) -> list[str]:
    return [f"{prefix}{number}" for number in range(first, last + 1)]


def _spellings(prefix: str, names: list[str]) -> dict[str, str]:
    return {it: name for number, name in enumerate(names) for it in (name, f"{prefix}{number}")}


# These map every spelling of a register to its ABI name.
INTEGER_REGISTERS = {"fp": "s0"} | _spellings(
    "x",
    [
        *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
        *(*_numbered("a", 0, 7), *_numbered("s", 2, 11), *_numbered("t", 3, 6)),
    ],
)
FLOAT_REGISTERS = _spellings(
    "f",
    [
        *(*_numbered("ft", 0, 7), "fs0", "fs1", *_numbered("fa", 0, 7)),
        *(*_numbered("fs", 2, 11), *_numbered("ft", 8, 11)),
    ],
)
