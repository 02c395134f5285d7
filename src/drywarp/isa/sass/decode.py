"""What an instruction costs: its timing class, its control bits, and the registers it reads."""

from __future__ import annotations

import re

from drywarp.isa.instruction import Access, BankRead, Constant, Flow, Waits
from drywarp.isa.sass import tensor
from drywarp.isa.sass.syntax import Statement
from drywarp.machine.schema import TCGEN05_CYCLES

_OPCODES = {
    "fp32": "FADD FMUL FFMA FADD32I FMUL32I FFMA32I FADD2 FMUL2 FFMA2 FSWZADD FHADD FHFMA",
    "imad": "IMAD IMUL IDP VIADD",
    "fp16": "HADD2 HMUL2 HFMA2 HSET2 HSETP2 HADD2_32I HMUL2_32I HFMA2_32I",
    "fp64": "DADD DMUL DFMA DSETP",
    "xu": "MUFU POPC FLO BREV FCHK F2F F2I I2F FRND",
    "uniform_constant": "ULDC LDCU",
    "to_uniform": "R2UR CS2UR",
    "uniform": "VOTEU",
    "special": "S2R B2R QSPC REDUX CREDUX UTCATOMSWS",
    "branch": "BRA JMP CALL EXIT BSSY BSYNC BREAK BMOV BPT WARPSYNC ENDCOLLECTIVE YIELD "
    "NANOSLEEP ELECT",
    "return": "RET",
    "indirect_branch": "BRX BRXU JMX JMXU",
    "barrier": "BAR UCGABAR_ARV UCGABAR_WAIT",
    "membar": "MEMBAR",
    "shared": "LDS STS ATOMS LDSM STSM MOVM STAS REDAS",
    "mbarrier": "SYNCS ARRIVES",
    "bulk_copy": "UTMALDG UTMASTG UTMAREDG UTMAPF UBLKCP UBLKRED UBLKPF UTMACMDFLUSH "
    "UGETNEXTWORKID",
    "tcgen05": "UTCHMMA UTCIMMA UTCQMMA UTCOMMA UTCCP UTCSHIFT UTCBAR",
    "tensor_memory": "LDTM STTM",
    "shuffle": "SHFL MATCH",
    "global": "LD ST LDG STG LDL STL ATOM ATOMG RED REDG CCTL CCTLL LDGSTS LDGDEPBAR",
    "constant": "LDC S2UR",
    "texture": "TEX TLD TLD4 TXD TXQ TMML SULD SUST SUATOM SURED",
    "none": "NOP DEPBAR ERRBAR CGAERRBAR FENCE ACQBULK PREEXIT PMTRIG WARPGROUP UTMACCTL "
    "USETMAXREG USETSHMSZ",
}
_CLASSES = {opcode: name for name, opcodes in _OPCODES.items() for opcode in opcodes.split()}
_FIXED_LATENCY = ("alu", "fp32", "imad", "imad_wide", "fp16", "fp16_mma")

_FLOWS: dict[str, Flow] = {
    **dict.fromkeys(("BRA", "JMP", "CALL", "ENDCOLLECTIVE"), "branch"),
    **dict.fromkeys(("BRX", "BRXU", "JMX", "JMXU", "RET"), "indirect"),
    **dict.fromkeys(("BSYNC", "WARPSYNC"), "reconverge"),
    "EXIT": "exit",
    **dict.fromkeys(("BAR", "UCGABAR_WAIT"), "barrier"),
    **dict.fromkeys(("LDGDEPBAR", "ARRIVES", "UTMACMDFLUSH"), "commit"),
    "UTCBAR": "signal",
    "MEMBAR": "fence",
    "NANOSLEEP": "sleep",
}
_ACCESSES: dict[str, Access] = {
    **dict.fromkeys(("LD", "LDG", "LDS", "LDL", "LDSM", "LDGSTS", "UTMALDG"), "load"),
    **dict.fromkeys(("TEX", "TLD", "TLD4", "TXD", "SULD"), "load"),
    **dict.fromkeys(("ST", "STG", "STS", "STL", "STSM", "STAS", "UTMASTG", "SUST"), "store"),
    **dict.fromkeys(("ATOM", "ATOMG", "ATOMS", "SYNCS", "SUATOM"), "atomic"),
    **dict.fromkeys(("RED", "REDG", "REDAS", "UTMAREDG", "UBLKRED", "SURED"), "reduction"),
}
WARPGROUP_SCOREBOARD = 6  # `gsb0`, after the six that control bits name
TENSOR_STORE_QUEUE = 8  # where the checker counts STTM, which no scoreboard does
_MAX_WORK = 512
_WIDTH = re.compile(r"(?:[USF]|BF)?(8|16|32|64|128|256)(?:x(\d))?")


def timing_class(statement: Statement) -> str:
    opcode, modifiers = statement.opcode, statement.modifiers
    if opcode == "IMAD" and ("WIDE" in modifiers or "HI" in modifiers):
        return "imad_wide"
    if opcode == "MEMBAR" and {"CTA", "SM"} & {*modifiers}:
        return "block_fence"
    if opcode == "HFMA2" and "MMA" in modifiers:
        return "fp16_mma"
    if opcode in ("F2F", "F2I", "I2F", "FRND") and any(m.endswith("64") for m in modifiers):
        return "convert64"
    if opcode in tensor.WARP_OPCODES or opcode in tensor.WARPGROUP_OPCODES:
        return tensor.timing_class(statement)
    return _CLASSES.get(opcode, "uniform" if opcode.startswith("U") else "alu")


def has_timing_class(opcode: str) -> bool:
    return opcode in (*_CLASSES, *tensor.WARP_OPCODES, *tensor.WARPGROUP_OPCODES)


def work(statement: Statement) -> float:
    """How many times over an instruction occupies the units of its class."""
    if statement.opcode in ("LDTM", "STTM"):
        return min(tensor.transferred_registers(statement.modifiers), _MAX_WORK)
    if statement.opcode == "UTCCP":  # shared memory gives 128 bytes a cycle
        return min(tensor.copied_bytes(statement.modifiers) / 128 / TCGEN05_CYCLES, _MAX_WORK)
    if statement.opcode == "UTCBAR":
        return 1 / TCGEN05_CYCLES
    if timing_class(statement).startswith("tensor"):
        return tensor.work(statement)
    is_slow_atomic = (
        access(statement) in ("atomic", "reduction") and timing_class(statement) == "global"
    )
    return 2 if is_slow_atomic and {"CAS", "F64"} & {*statement.modifiers} else 1


def is_float(statement: Statement) -> bool:
    return any(re.fullmatch(r"B?F\d\d(x\d)?", modifier) for modifier in statement.modifiers)


def waits(statement: Statement, encoding: bytes) -> Waits:
    """Decodes the control bits, which start at bit 105."""
    control = int.from_bytes(encoding, "little") >> 105
    write, read = control >> 5 & 7, control >> 8 & 7
    wait_until = None
    if "DEPBAR" in (statement.opcode, *statement.modifiers) and len(statement.operands) >= 2:
        scoreboard, count = statement.operands[:2]
        number = (scoreboard.number or 0) % 8 if scoreboard.file == "SB" else WARPGROUP_SCOREBOARD
        if re.fullmatch("0x[0-9a-f]{1,2}", count.text):
            wait_until = number, int(count.text, 16)
    if statement.opcode in tensor.WARPGROUP_OPCODES and statement.operands:
        last = statement.operands[-1]
        write = WARPGROUP_SCOREBOARD if "gsb0" in (last.text, *last.suffixes) else write
    return Waits(
        stall=control & 15,
        yields=not control >> 4 & 1,
        write_scoreboard=None if write == 7 else write,
        read_scoreboard=None if read == 7 else read,
        wait_mask=control >> 11 & 63,
        wait_until=wait_until,
    )


def flow(statement: Statement) -> Flow:
    if statement.opcode == "CCTL" and "IVALL" in statement.modifiers:
        return "invalidate"
    if statement.opcode == "SYNCS" and "PHASECHK" in statement.modifiers:
        return "await"
    return _FLOWS.get(statement.opcode, "next")


def access(statement: Statement) -> Access | None:
    if statement.opcode == "UBLKCP":  # .S.G or .G.S names the destination first
        return "store" if statement.modifiers[:1] == ("G",) else "load"
    return _ACCESSES.get(statement.opcode)


def is_bulk(statement: Statement) -> bool:
    return statement.opcode.startswith(("UTMA", "UBLK"))


def access_bytes(statement: Statement) -> int:
    if statement.opcode == "SYNCS":
        return 8
    if statement.opcode in ("LDSM", "STSM"):
        return 16 if "4" in statement.modifiers else 8 if "2" in statement.modifiers else 4
    for modifier in statement.modifiers:
        if width := _WIDTH.fullmatch(modifier):
            return int(width[1]) // 8 * int(width[2] or 1)
    return 4


def bank_reads(statement: Statement) -> tuple[BankRead, ...]:
    """The sources that a fixed-latency instruction reads from the register banks as it issues."""
    if timing_class(statement) not in _FIXED_LATENCY:
        return ()
    values = [operand for operand in statement.operands if operand.file not in ("P", "UP")]
    if not statement.opcode.endswith(("SETP", "SETP2", "PLOP3", "R2P")):
        values = values[1:]
    reads: dict[int, BankRead] = {}  # a register that comes twice is read once
    for slot, operand in enumerate(values[:3]):
        if operand.file == "R" and operand.number is not None:
            reads.setdefault(operand.number, BankRead(slot, operand.number, operand.reuse))
    return tuple(reads.values())


def constant(statement: Statement) -> Constant | None:
    for operand in statement.operands:
        if operand.kind == "constant":
            literals = (
                term.text for term in operand.terms if re.fullmatch("0x[0-9a-f]+", term.text)
            )
            return Constant(operand.number or 0, sum(int(text, 16) for text in literals) & 0xFFFF)
    return None
