"""Branches, calls, convergence, barriers and fences."""

from __future__ import annotations

from drywarp.engine.native import CODE_WINDOW, WarpSyncMode
from drywarp.isa.builder import ALL_ONES, Refusal, Source
from drywarp.isa.instruction import Register
from drywarp.isa.sass import decode
from drywarp.isa.sass.lifters.operands import TRUE, read_invertible
from drywarp.isa.sass.lifting import Lifting, integer, lifts
from drywarp.isa.sass.syntax import Operand, parse
from drywarp.loader.code_object import INSTRUCTION_BYTES
from drywarp.loader.cuda.device_runtime import runtime_call

_ARGUMENTS = tuple(Register("R", number) for number in range(4, 12))
_STACK_AND_ARGUMENTS = tuple(Register("R", number) for number in (1, *range(4, 16)))
_RESUME = Register("resume", 0)  # where each lane goes after a collective
_COLLECTIVES = ("ENDCOLLECTIVE", "SHFL", "VOTE", "MATCH", "REDUX", "CREDUX", "BAR", "ELECT")
_LONGEST_COLLECTIVE = 32
_RETURN_ADDRESS = {"LO": Register("Rpc", 0), "HI": Register("Rpc", 1)}


def _guard_as_value(s: Lifting) -> Source:
    """Turns the guard into a predicate, so that all active lanes execute the instruction."""
    guard, s.guard = s.guard, None
    return s.predicate(guard) if guard else ALL_ONES


def _offset(s: Lifting, operand: Operand) -> int:
    if operand.kind != "label" or operand.text not in s.code.labels:
        raise Refusal(f"a jump to {operand.text}")
    return s.code.labels[operand.text]


def _only(operands: tuple[Operand, ...]) -> Operand:
    if len(operands) != 1:
        raise Refusal(f"a form with {len(operands)} operands")
    return operands[0]


def _relative(s: Lifting, register: Operand, base: int) -> tuple[Register, ...]:
    address = (CODE_WINDOW << 32) + base
    return s.emit("add64", *s.read_words(register, 2), address, address >> 32, results=2)


@lifts("BRA", "JMP")
def branch(s: Lifting) -> None:
    is_uniform = bool(s.operands) and s.operands[0].file == "UP"
    condition, operands = s.pop_predicate(0) or TRUE, s.operands
    if kind := s.choice({"DIV": "DIV", "CONV": "CONV"}, ""):
        mask = read_invertible(s, operands[0]) if len(operands) == 2 else ALL_ONES
        operands = operands[-1:]
        condition = s.op("is_divergent", mask, s.op("and", condition, _guard_as_value(s)))
        if kind == "CONV":
            condition = s.op("xor", condition, ALL_ONES)
    elif s.flag("U") and s.guard:
        # The warp jumps as one: if any lane wants to, or else only if none does not.
        condition = s.op("and", condition, _guard_as_value(s))
        flip = 0 if s.flag("ANY") else ALL_ONES
        condition = s.op("xor", s.op("any_lane", s.op("xor", condition, flip)), flip)
    elif is_uniform:  # all lanes agree on the predicate
        s.flag("ANY")
    s.emit("branch", condition, mode=_offset(s, _only(operands)))


@lifts("BRX", "BRXU")
def branch_through_register(s: Lifting) -> None:
    register, distance = s.take(2)
    base = s.listed.offset + INSTRUCTION_BYTES + integer(distance)
    s.emit("jump", *_relative(s, register, base))


@lifts("CALL", "RET")
def call_or_return(s: Lifting) -> None:
    """Neither CALL nor RET keeps a stack: the caller puts the return address in registers."""
    s.flag("NOINC", "NODEC")
    absolute = s.choice({"ABS": True, "REL": False})
    condition, operands = s.pop_predicate(0) or TRUE, s.operands
    if len(operands) == 1 and operands[0].text in s.code.labels:
        s.emit("branch", condition, mode=_offset(s, operands[0]))
        return
    if condition != TRUE or not operands:
        raise Refusal("a conditional jump through a register")
    target: tuple[Source, ...]
    if operands[0].kind == "label":
        target = tuple(s.address_of(operands[0].text, word) for word in (0, 1))
    elif not absolute:
        target = _relative(s, operands[0], _offset(s, _only(operands[1:])))
        if s.opcode == "CALL":  # a null pointer would start the kernel again
            target = target[0], s.op("select", s.op("is_zero", target[0]), 0, target[1])
    elif len(operands) == 1 or integer(_only(operands[1:])) == 0:
        target = s.read_words(operands[0], 2)
    else:  # after `LEPC` and a call, this steps over the two
        distance = integer(operands[1])
        target = s.emit("add64", *s.read_words(operands[0], 2), distance, distance >> 32, results=2)
    if s.opcode == "CALL" and absolute:
        if runtime_call(operands[0].text):
            value = s.emit("call_runtime", target[0], *_STACK_AND_ARGUMENTS, results=2)
        else:
            value = s.emit("call", *target, *_ARGUMENTS, results=2)
        for register, word in zip(_ARGUMENTS, value, strict=False):
            s.assign(register, word)
    else:
        s.emit("jump", *target)


@lifts("LEPC", "ULEPC")
def program_counter(s: Lifting) -> None:
    offset = _offset(s, s.operands[1]) if len(s.operands) == 2 else s.listed.offset
    s.write(_only(s.operands[:1]), offset, CODE_WINDOW)


@lifts("RPCMOV")
def return_address_register(s: Lifting) -> None:
    s.flag("32")
    to, source = s.take(2)
    special = to if to.text == "Rpc" else source
    if special.text != "Rpc" or special.suffixes not in (("LO",), ("HI",)):
        raise Refusal(f"the operand {special.text}")
    if special is to:
        s.assign(_RETURN_ADDRESS[to.suffixes[0]], s.read(source))
    else:
        s.write(to, _RETURN_ADDRESS[source.suffixes[0]])


@lifts("EXIT")
def exit_lanes(s: Lifting) -> None:
    s.emit("exit", s.predicate(_only(s.operands)) if s.operands else ALL_ONES)


@lifts("BPT")
def trap(s: Lifting) -> None:
    s.choice({"TRAP": True, "INT": True})
    s.emit("trap")


@lifts("BSSY")
def enter_region(s: Lifting) -> None:
    s.flag("RECONVERGENT", "RELIABLE")
    s.write(s.take(2)[0], s.op("active_lanes"))


@lifts("BSYNC")
def reconverge(s: Lifting) -> None:
    s.flag("RECONVERGENT", "RELIABLE")
    s.emit("reconverge", s.read(_only(s.operands)))


@lifts("BREAK")
def leave_region(s: Lifting) -> None:
    s.flag("RELIABLE")
    condition, operands = s.pop_predicate(0) or TRUE, s.operands
    s.emit("leave", s.read(_only(operands)), condition)


@lifts("BMOV")
def move_convergence_barrier(s: Lifting) -> None:
    s.flag("32")
    to, source = s.take(2)
    if s.flag("CLEAR"):
        s.write(source, 0)
    s.write(to, s.read(source))


def _collective(s: Lifting) -> int:
    """Which of the collective operations follows. A plain __syncwarp has none."""
    start = s.listed.offset // INSTRUCTION_BYTES
    for listed in s.code.listing[start : start + _LONGEST_COLLECTIVE]:
        opcode = parse(listed.text).opcode
        if opcode in _COLLECTIVES:
            return _COLLECTIVES.index(opcode)
    return 0


@lifts("WARPSYNC")
def synchronise_warp(s: Lifting) -> None:
    operands = s.operands
    mode = WarpSyncMode(exclusive=s.flag("EXCLUSIVE"))
    if s.flag("COLLECTIVE"):
        mode = WarpSyncMode(collective=1 + _collective(s))
        s.assign(_RESUME, _offset(s, _only(operands[-1:])))
        operands = operands[:-1]
    s.emit(
        "warp_sync", ALL_ONES if s.flag("ALL") else read_invertible(s, _only(operands)), mode=mode
    )


@lifts("ENDCOLLECTIVE")
def end_collective(s: Lifting) -> None:
    s.emit("jump", _RESUME, CODE_WINDOW)


@lifts("YIELD")
def yield_to_other_lanes(s: Lifting) -> None:
    s.emit("yield", mode=True)


@lifts("NANOSLEEP")
def sleep(s: Lifting) -> None:
    duration = s.read(_only(s.operands))
    if s.flag("SYNCS"):  # it ends when the awaited mbarrier completes
        duration = s.op("and", duration, 0)
    s.emit("sleep", duration)
    if not s.flag("WARP"):  # only these lanes sleep, so the compiler adds no YIELD
        s.emit("yield", mode=True)
    s.assumption = "A sleep lasts as long as it asks to; hardware may take up to twice that."


@lifts("BAR")
def barrier(s: Lifting) -> None:
    s.flag("DEFER_BLOCKING")
    kind = s.choice({"SYNC": "SYNC", "ARV": "ARV", "RED": "RED"})
    operands = s.operands
    vote: Source = 0
    if kind == "RED":
        # All three results are kept, and the predicate that B2R reads is chosen here.
        s.assign(Register("barrier", 0), s.choice({"AND": ALL_ONES, "OR": 0, "POPC": 0}))
        vote, operands = s.predicate(_only(operands[-1:])), operands[:-1]
    if not 1 <= len(operands) <= 2:
        raise Refusal(f"a form with {len(operands)} operands")
    number = s.read(operands[0])
    threads: Source = s.read(operands[1]) if len(operands) == 2 else 0
    if len(operands) == 2 and operands[0].kind == "register" and operands[0] == operands[1]:
        threads = s.op("barrier_threads", number)  # one register holds both
    s.emit("barrier", number, threads, vote, mode=kind == "ARV")


@lifts("B2R")
def barrier_result(s: Lifting) -> None:
    s.choice({"RESULT": True})
    count, unanimous, some = s.emit("barrier_votes", results=3)
    s.write(_only(s.operands[:1]), count)
    if len(s.operands) > 1:
        s.write(s.take(2)[1], s.op("select", Register("barrier", 0), unanimous, some))


@lifts("MEMBAR", "FENCE")
def fence(s: Lifting) -> None:
    """Memory is always coherent here, so a fence only costs time. `check_facts` notes it."""
    s.flag("SC", "ALL", "CTA", "SM", "GPU", "SYS", "VC", "VIEW", "ASYNC", "S", "G")
    if s.flag("T"):  # tcgen05.wait::st
        s.emit("commit_group", mode=decode.TENSOR_STORE_QUEUE)
        s.emit("await_groups", 0, mode=decode.TENSOR_STORE_QUEUE)


@lifts("UCGABAR_ARV", "UCGABAR_WAIT")
def cluster_barrier(s: Lifting) -> None:
    s.emit("cluster_barrier", mode=s.opcode.endswith("WAIT"))


@lifts("USETSHMSZ")
def give_up_shared_memory(s: Lifting) -> None:
    """A block shrinks its shared memory as it ends, so that the next can start sooner."""
    s.take(0 if s.flag("FLUSH") else 1)
    s.assumption = (
        "A block keeps the shared memory that it gives up early (USETSHMSZ), so no other block "
        "starts sooner for it, and a later access there is no fault."
    )


@lifts("NOP", "ERRBAR", "CGAERRBAR", "ACQBULK", "PREEXIT", "PMTRIG")
def nothing(s: Lifting) -> None:
    pass
