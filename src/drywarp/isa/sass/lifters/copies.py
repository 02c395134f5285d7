"""Asynchronous copies: by each thread, in bulk, and through a tensor map; and their groups."""

from __future__ import annotations

import re

from drywarp.engine import native
from drywarp.engine.native import AtomicOp, AtomicType, MemoryMode, Route, Space
from drywarp.isa.builder import ALL_ONES, Refusal, Source
from drywarp.isa.instruction import AddressOf, Value
from drywarp.isa.sass import decode
from drywarp.isa.sass.lifters.memory import HINTS_IGNORED, address, ordering
from drywarp.isa.sass.lifters.special import CLUSTER_SIZE
from drywarp.isa.sass.lifting import Lifting, lifts, split_terms
from drywarp.isa.sass.syntax import Operand, parse

_REDUCTIONS = {change.name: change for change in AtomicOp if change <= AtomicOp.XOR}
_ELEMENTS = {it.name: it for it in AtomicType if it != AtomicType.F32_FTZ} | {"64": AtomicType.U64}
_DIMENSIONS = {f"{rank}D": rank for rank in range(1, 6)}
_NO_QUEUE = 7
_LARGEST_CLUSTER = 16
_OFFSET_MASK = (1 << native.RANK_SHIFT) - 1


@lifts("LDGSTS")
def copy_by_thread(s: Lifting) -> None:
    """With ZFILL, the low bits of the global address count the bytes that are zeros."""
    size = s.choice({"64": 8, "128": 16}, 4)
    mode = ordering(s).replace(bytes=size, space=Space.GLOBAL, zero_fills=s.flag("ZFILL"))
    if s.flag("BYPASS"):
        mode = mode.replace(coherent=True)
    reads = s.pop_predicate(-1) or ALL_ONES
    to, source = s.take(2)
    where = address(s, source, Space.GLOBAL)
    shared, _, offset = address(s, to, Space.SHARED)
    s.emit("copy_async", *where, shared, offset, reads, mode=mode)


@lifts("LDGDEPBAR", "UTMACMDFLUSH")
def commit(s: Lifting) -> None:
    """A group is counted on the scoreboard that the instruction's control bits name."""
    waits = decode.waits(parse(s.listed.text), s.listed.encoding)
    named = (waits.write_scoreboard, waits.read_scoreboard, _NO_QUEUE)
    s.emit("commit_group", mode=next(number for number in named if number is not None))


@lifts("DEPBAR")
def wait_for_groups(s: Lifting) -> None:
    s.flag("LE")
    counted = decode.waits(parse(s.listed.text), s.listed.encoding).wait_until
    emptied = re.findall("[0-5]", s.listed.text.partition("{")[2])
    for queue, pending in [*filter(None, [counted]), *((int(it), 0) for it in emptied)]:
        s.emit("await_groups", pending, mode=queue)


@lifts("ARRIVES")
def arrive_after_copies(s: Lifting) -> None:
    s.choice({"LDGSTSBAR": True})
    s.choice({"64": True})
    where = address(s, s.take(1)[0], Space.SHARED)
    if change := s.choice({"TRANSCNT": (0, -1), "ARVCNT": (1, 0)}, ()):
        s.emit("mbarrier_arrive", *where, *change, 0, results=2, mode=True)
    else:
        s.emit("arrive_after_copies", *where)


def _words(s: Lifting, operand: Operand, count: int) -> tuple[Value, ...]:
    """`[UR4]` stands for that register and those after it."""
    offset, registers = split_terms(operand)
    if operand.kind != "memory" or offset or len(registers) != 1:
        raise Refusal(f"the operand {operand.text}")
    return tuple(s.bits(registers[0], word) for word in range(count))


def _operands(s: Lifting, count: int) -> tuple[Operand, ...]:
    """Takes the operands, without the cache policy that may end them."""
    if s.operands and s.operands[-1].text.startswith("desc["):
        s.operands = s.operands[:-1]
        s.assumption = HINTS_IGNORED
    return s.take(count)


def _receivers(s: Lifting, operand: Operand) -> Source:
    return s.op("extract", s.read(operand), 16, 16)


def _bulk_mode(route: Route, reduction: AtomicOp | None) -> MemoryMode:
    reduces = reduction is not None
    return MemoryMode(16, Space.GLOBAL, reduction or AtomicOp.ADD, route=route, reduces=reduces)


@lifts("UTMALDG", "UTMASTG", "UTMAREDG")
def copy_tensor(s: Lifting) -> None:
    """The first operand names the shared address, a load's barrier, and then the coordinates."""
    if s.flag("IM2COL"):
        raise Refusal("im2col")
    rank, multicasts = s.choice(_DIMENSIONS), s.flag("MULTICAST")
    words, tensor_map, *mask = _operands(s, 2 + multicasts)
    loads = s.opcode == "UTMALDG"
    shared, *rest = _words(s, words, 1 + loads + rank)
    barrier = rest.pop(0) if loads else 0
    change = s.choice(_REDUCTIONS) if s.opcode == "UTMAREDG" else None
    mode = _bulk_mode(Route.TO_SHARED if loads else Route.TO_GLOBAL, change)
    receivers = _receivers(s, mask[0]) if mask else 0
    s.emit("copy_tensor", *_words(s, tensor_map, 2), shared, barrier, receivers, *rest, mode=mode)


@lifts("UBLKCP", "UBLKRED")
def copy_bulk(s: Lifting) -> None:
    """The modifiers name the space that it goes to, and then the one that it comes from."""
    to_shared, from_shared = (s.choice({"S": True, "G": False}) for _ in range(2))
    to, source, extent = _operands(s, 3)
    change, element = None, AtomicType.U32
    if s.opcode == "UBLKRED":
        change, element = s.choice(_REDUCTIONS), s.choice(_ELEMENTS, AtomicType.U32)
        s.flag("RN")
    places: tuple[Source, ...]
    if not to_shared:
        route, places = Route.TO_GLOBAL, (*_words(s, to, 2), *_words(s, source, 1), 0)
    elif from_shared:
        route, places = Route.BETWEEN_BLOCKS, (*_words(s, source, 1), 0, *_words(s, to, 2))
    else:
        route, places = Route.TO_SHARED, (*_words(s, source, 2), *_words(s, to, 2))
    receivers = _receivers(s, extent) if s.flag("MULTICAST") else 0
    mode = _bulk_mode(route, change).replace(atomic_type=element)
    s.emit("copy_bulk", *places, receivers, s.read(extent), mode=mode)


@lifts("UTMAPF", "UBLKPF")
def prefetch(s: Lifting) -> None:
    if s.flag("IM2COL"):
        raise Refusal("im2col")
    s.flag("L2", *_DIMENSIONS)
    s.assumption = "Prefetches into L2 have no effect."


@lifts("UTMACCTL")
def tensor_map_cache(s: Lifting) -> None:
    """This does nothing, since a map is read anew for each copy, at no cost."""
    s.choice({"PF": True, "IV": True, "IVALL": True})


@lifts("STAS", "REDAS")
def store_to_peer(s: Lifting) -> None:
    """The address is in one register, and the barrier that counts its bytes in the next."""
    place, data = s.take(2)
    offset, registers = split_terms(place)
    if len(registers) != 1:
        raise Refusal(f"the address {place.text}")
    where = s.bits(registers[0]), native.SHARED_WINDOW, offset
    if s.opcode == "STAS":
        size = s.choice({"64": 8, "128": 16}, 4)
        s.emit("store", *where, *s.read_words(data, size // 4), mode=MemoryMode(size))
    else:
        change, element = s.choice(_REDUCTIONS), s.choice(_ELEMENTS, AtomicType.U32)
        size = 8 if element in (AtomicType.U64, AtomicType.S64) else 4
        mode = MemoryMode(size, Space.GENERIC, change, element)
        s.emit("atomic", *where, *s.read_words(data, size // 4), mode=mode)
    s.emit("mbarrier_arrive", s.bits(registers[0], 1), 0, 0, 0, -size, 0, results=2)


@lifts("UGETNEXTWORKID")
def try_to_cancel(s: Lifting) -> None:
    """A request for another block's work may always fail. Its answer is then 16 bytes of zeros."""
    answer, barrier = (_words(s, operand, 1)[0] for operand in s.take(2))
    lane = s.emit("lane_index", results=3)[0]
    landed = s.op("and", s.compare(lane, "=", s.op("first_active", lane)), -16)
    receivers: list[tuple[Value, Value, Value]] = [(answer, barrier, landed)]
    if s.choice({"SELFCAST": False, "BROADCAST": True}):
        receivers = []
        for rank in range(_LARGEST_CLUSTER):  # one past the cluster's end repeats rank 0, uncounted
            exists = s.compare(rank, "<", AddressOf(CLUSTER_SIZE, 0, 0))
            base = s.op("and", exists, rank << native.RANK_SHIFT)
            there = [s.op("select", _OFFSET_MASK, it, base) for it in (answer, barrier)]
            receivers.append((there[0], there[1], s.op("and", exists, landed)))
    for to, _, _ in receivers:
        s.emit("store", to, native.SHARED_WINDOW, 0, 0, 0, 0, 0, mode=MemoryMode(16))
    for _, bar, size in receivers:
        s.emit("mbarrier_arrive", bar, 0, 0, 0, size, 0, results=2)
    s.assumption = (
        "Every clusterlaunchcontrol.try_cancel fails, so each block is launched for its own work. "
        "On a GPU, running blocks take it over and save the cost of starting."
    )
