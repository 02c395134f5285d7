"""Finds the values that addresses and branches depend on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from drywarp.engine.native import ADDRESS_SOURCES, MemoryMode, Route, Space
from drywarp.isa.dataflow.liveness import NONE, Live, Masks
from drywarp.isa.dataflow.tiles import COPIES
from drywarp.isa.instruction import (
    ANY_LANES,
    EXEC_WORDS,
    Immediate,
    Instruction,
    MaskFlow,
    MicroOp,
    Register,
    Value,
)

DESCRIPTOR_SOURCES = 4  # the first sources of `wgmma`: two words each, of A and B

_READING_OPS, _WRITING_OPS = (
    ("load", "load_matrices", "atomic"),
    ("store", "store_matrices", "atomic"),
)
_VECTOR_FILES = ("v", "a")  # of AMD
_NARROWING = ("move", "and", "permute")
CONTROL_OPS = frozenset(
    ("branch", "jump", "call", "exit", "trap", "reconverge", "leave", "warp_sync", "yield")
) | {"sleep", "barrier", "note_call", "load_constant", "cluster_barrier", "fence"}
CONTROL_OPS |= {"mbarrier_init", "mbarrier_arrive", "mbarrier_test"}
CONTROL_OPS |= {
    "arrive_after_copies",
    "commit_group",
    "await_groups",
    "set_register_limit",
    "set_mask",
}

# Shared and local memory are each followed as one value, but the slots of spills are followed as
# registers. Global memory is not followed: the engine notices if a sliced program reads a buffer
# that it should have written.
_SHARED, _LOCAL, _ANY_SLOT = 1, 2, 4
_STACK_POINTER = Register("R", 1)
_SPACE_BITS = {
    Space.GLOBAL: 0,
    Space.SHARED: _SHARED,
    Space.LOCAL: _LOCAL,
    Space.GENERIC: _SHARED | _LOCAL,
}


class _Access(NamedTuple):
    addresses: int  # the first sources, which it needs even if it moves no data
    reads: int  # memory spaces
    writes: int


def access_of(op: MicroOp) -> _Access | None:
    if not isinstance(op.mode, MemoryMode):
        return _Access(DESCRIPTOR_SOURCES, _SHARED, 0) if op.name == "wgmma" else None
    if op.name in _READING_OPS or op.name in _WRITING_OPS:
        space = _SPACE_BITS[op.mode.space]
        return _Access(
            ADDRESS_SOURCES, space * (op.name in _READING_OPS), space * (op.name in _WRITING_OPS)
        )
    if op.name in COPIES:
        return _Access(len(op.sources), 0, _SHARED * (op.mode.route != Route.TO_GLOBAL))
    return None


class _Step(NamedTuple):
    """A micro-op, with sets of registers as bits, two each: for the low half and the high."""

    results: int
    always: int  # sources that are needed in any case
    sources: int  # sources that are needed if a result is
    reads: int = 0  # memory spaces
    writes: int = 0
    is_root: bool = False
    for_low_half: int | None = None  # fewer sources, if only that half of the result is needed


class Dependences:
    """Which micro-ops make a value that is needed: liveness, where only needed uses count."""

    def __init__(
        self, instructions: Sequence[Instruction], all_guards: bool, gaps: frozenset[int]
    ) -> None:
        self._bits: dict[Value, int] = {}
        self._spaces = 0
        self._all_guards = all_guards
        self._instructions = instructions
        # A kernel sets the stack pointer and lowers it. Any further move may be a callee's.
        moves = sum(any(_STACK_POINTER in op.results for op in it.ops) for it in instructions)
        self._has_one_frame = moves <= 2
        self._steps = [
            [self._step(op, i in gaps, instruction.spill) for op in reversed(instruction.ops)]
            for i, instruction in enumerate(instructions)
        ]
        self._guards = [self._set([i.guard] if i.guard else []) for i in instructions]
        self._masks = [self._mask_bits(i.masks) if i.masks else None for i in instructions]
        self._vectors = self._set(it for it in list(self._bits) if it[0] in _VECTOR_FILES)
        self.needed: list[list[bool]] = [[] for _ in instructions]
        self._solve()

    def _set(self, values: Iterable[Value]) -> int:
        bits = 0
        for value in values:
            if isinstance(value, Register):
                bits |= self._bits.setdefault(value, 3 << 2 * len(self._bits))
        return bits

    def _mask_bits(self, flow: MaskFlow) -> Masks:
        sources = {
            self._set([mask]): [self._set([it]) for it in others]
            for mask, others in flow.sources.items()
        }
        return Masks(sources, self._set(EXEC_WORDS), self._set([ANY_LANES]), *flow[1:])

    def _half(self, value: Value, high: int = 0) -> int:
        both = self._set([value])
        return both // 3 << high

    def _narrow_step(self, op: MicroOp) -> _Step | None:
        """A compiler keeps a small value in the low half, and leaves what was there in the high."""
        results, first, last = self._set(op.results), op.sources[0], op.sources[-1]
        if op.name == "move":
            return _Step(results, 0, self._set([first]), for_low_half=self._half(first))
        if not isinstance(last, Immediate):
            return None
        if op.name == "and":
            return _Step(results, 0, self._half(first)) if last.bits <= 0xFFFF else None
        picks = [last.bits >> shift & 7 for shift in (0, 4, 8, 12)]
        halves = [self._half(op.sources[byte // 4], byte // 2 % 2) for byte in picks]
        return _Step(results, 0, reduce(or_, halves), for_low_half=halves[0] | halves[1])

    @property
    def reads_shared(self) -> bool:
        return bool(self._spaces & _SHARED)

    def _step(self, op: MicroOp, leaves_gap: bool, is_spill: bool) -> _Step:
        if op.name in _NARROWING and (step := self._narrow_step(op)):
            return step
        results, sources = self._set(op.results), self._set(op.sources)
        if access := access_of(op):
            always = sources if publishes(op) else self._set(op.sources[: access.addresses])
            writes = access.writes & ~(_SHARED * (leaves_gap and op.name != "atomic"))
            slots = self._set(_slots(op)) if is_spill else 0
            if slots and op.name == "load":
                return _Step(results, always, sources | slots, _ANY_SLOT, 0, True)
            if slots and op.name == "store":
                replaces = (
                    self._has_one_frame and isinstance(op.mode, MemoryMode) and op.mode.bytes >= 4
                )
                return _Step(slots, always, sources | slots * (not replaces), 0, writes, True)
            writes |= _ANY_SLOT * bool(writes & _LOCAL)
            return _Step(results, always, sources, access.reads, writes, True)
        is_root = op.name in CONTROL_OPS
        return _Step(results, sources if is_root else 0, sources, is_root=is_root)

    def _solve(self) -> None:
        index = {instruction.offset: i for i, instruction in enumerate(self._instructions)}
        # Every return has the same long list of targets, so each list is joined once a pass.
        lists: dict[tuple[int, ...], int] = {}
        list_of = [lists.setdefault(each.targets, len(lists)) for each in self._instructions]
        members = [[index[target] for target in targets if target in index] for targets in lists]
        live_in = [NONE] * (len(self._instructions) + 1)
        seen: list[tuple[Live, int] | None] = [None] * len(self._instructions)
        changed = True
        while changed:
            changed = False
            joined: dict[int, Live] = {}
            for i, number in reversed(list(enumerate(list_of))):
                if number not in joined:
                    joined[number] = reduce(or_, (live_in[j] for j in members[number]), NONE)
                live = joined[number] | (
                    live_in[i + 1] if self._instructions[i].falls_through else NONE
                )
                if seen[i] != (live, self._spaces):
                    seen[i] = live, self._spaces
                    live_in[i] = self._before(i, live)
                    changed = True

    def _before(self, i: int, after: Live) -> Live:
        live, matters, needed = after.all, self._all_guards, []
        written = used = 0
        for step in self._steps[i]:
            wanted = bool(step.results & live or step.writes & self._spaces)
            if step.results & live:
                self._spaces |= step.reads
            sources = step.always | step.sources * wanted
            if step.for_low_half is not None and step.results & live == step.results // 3:
                sources = step.for_low_half
            live, used = live & ~step.results | sources, used & ~step.results | sources
            written |= step.results
            matters |= wanted or step.is_root
            needed.append(wanted)
        self.needed[i] = needed[::-1]
        if masks := self._masks[i]:
            return after.before_masked(masks, self._vectors, written, used)
        guard = self._guards[i], self._instructions[i].guard_negated
        return after.before(guard, written, used, matters)


def _slots(op: MicroOp) -> list[Register]:
    """The words that a spill or a refill touches, if they are fixed in the frame."""
    base, _, offset = op.sources[:ADDRESS_SOURCES]
    if base != _STACK_POINTER or not isinstance(offset, Immediate):
        return []
    words = max(len(op.results), len(op.sources) - ADDRESS_SOURCES)
    return [Register("slot", offset.bits // 4 + word) for word in range(words)]


def publishes(op: MicroOp) -> bool:
    return isinstance(op.mode, MemoryMode) and op.mode.publishes
