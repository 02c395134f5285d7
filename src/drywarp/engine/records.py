"""What passes to and from the engine besides programs and machines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.engine.native import native
from drywarp.isa.memory_mode import Space

# Layouts of the engine's structs.
_WORK_AMOUNTS = (
    *("longest_warp", "memory", "lines", "latency", "issue", "l1", "l2"),
    *("dram_reads", "dram_writes", "dirtied", "atomics", "crowding", "rounds", "cost"),
)
BLOCK_WORK = np.dtype(
    [(name, "u8") for name in ("index", "instructions", "steps")]
    + [(name, "f4") for name in _WORK_AMOUNTS]
    + [("group", "u4"), ("count", "f4")],
    align=True,
)
BLOCK_DEMAND = np.dtype(
    [
        (name, "f8")
        for name in (
            "latency",
            "issue",
            "l1",
            "memory",
            "atomics",
            "rounds",
            "dispatches",
            "count",
            "sm",
        )
    ]
)
PLACEMENT = np.dtype([("start", "f8"), ("end", "f8"), ("sm", "u8")])
TIMED_BLOCK = np.dtype(
    [
        ("index", "u8"),
        *((name, "f8") for name in ("weight", "share", "rivals")),
        *((name, "u8") for name in ("rates_table", "instructions")),
        *((name, "f8") for name in ("start", "end", "backlog")),
        ("seat", "u8"),
    ]
)
_RATES = (
    "misses",
    "read_misses",
    "known_missing",
    "fresh_missing",
    "fresh_late",
    "first_late",
    "far",
    "dirtied",
    "moved",
    "contended",
    "last_level",
    "lone",
)
L2_RATES = np.dtype([(name, "f8") for name in _RATES])
SPAN = np.dtype([("first", "u4"), ("end", "u4")])
NEED = np.dtype([(name, "u4") for name in ("transfers", "awaits", "signals")])
_AVERAGES = (
    "requests",
    "lines",
    "sectors",
    "misses",
    "wavefronts",
    "passes",
    "changes",
    "repeats",
    "early",
    "divergent",
    "pause",
    "stretch",
)
_WORDS = (
    "kind",
    "bulk",
    "partial",
    "scattered",
    "bunched",
    "constants",
    "leader",
    "sharers",
    "targets",
)
HABIT = np.dtype(
    [(name, "f8") for name in _AVERAGES]
    + [(name, "u4") for name in (*_WORDS, "sync", "barrier", "barrier_warps")],
    align=True,
)
CHARGE = np.dtype([("waiting", "u4"), ("cause", "u4"), ("reason", "u8"), ("cycles", "f8")])
_TIMES = ("waiting", "issued", "dispatched", "started", "done")
EVENT = np.dtype(
    [(name, "u8") for name in ("block", "warp", "scheduler", "pc", "reason", "cause", *_TIMES)]
)
RELIEF = np.dtype(
    [(name, "f8") for name in ("passed", "wavefronts", "sectors", "misses")]
    + [(name, "u4") for name in ("keeps_traffic", "hastened", "unqueued", "converged")]
)
SHARED_REQUEST = np.dtype(
    [
        *((name, "u4") for name in ("pc", "bytes", "is_load", "whole_rows", "low", "high")),
        ("lanes", "u8"),
        ("offsets", "u4", 64),
    ]
)

Table = dict[str, NDArray[np.float64]]  # a name to one number for each instruction


class Geometry(NamedTuple):
    grid: Sequence[int]
    block: Sequence[int]
    lanes: int
    shared_begin: int
    shared_end: int
    local_bytes: int
    cluster: Sequence[int] = (1, 1, 1)
    registers: int = 0  # a thread


class Bank(NamedTuple):
    data: bytes
    known: bytes  # one flag a byte


class RunPlan(NamedTuple):
    blocks: Sequence[int] | None  # None for all, in order
    width: int  # blocks at once, until they wait for one another
    capacity: int
    sms: int
    helped: bool  # other blocks may run when those in the plan wait for them
    part: tuple[int, int] = (0, 2**64 - 1)  # of all blocks, the first and the end
    opening: Sequence[int] = ()  # of all blocks, the first ones in another order
    staggered: bool = False  # each block sits out half of the rounds, so none keeps ahead


class TimingPlan(NamedTuple):
    sms: int
    blocks_per_sm: int
    warps_per_block: int
    blocks: bytes  # TIMED_BLOCK
    rates: bytes  # tables of L2_RATES, unless L2 itself is simulated
    dirty_sectors: int
    most_events: int = 0
    reliefs: bytes = b""  # RELIEF, in a what-if


class Script(NamedTuple):
    warps: int  # a block
    habits: bytes  # HABIT, one more than there are instructions
    steps: bytes  # SPAN of instructions
    needs: bytes  # NEED
    warp_steps: bytes  # SPAN of `steps`, by block and then by warp
    warp_needs: bytes  # SPAN of `needs`


class Waiter(NamedTuple):
    block: int
    warp: int
    lanes: int
    pc: int
    what: str
    object: int
    arrived: int
    expected: int
    caller: int


class Stop(NamedTuple):
    """Why the engine cannot go on; `native/core/stop.hpp` has the fields."""

    kind: str
    pc: int
    block: int
    thread: int
    space: Space
    address: int
    size: int
    waiters: tuple[Waiter, ...]
    caller: int

    @classmethod
    def read(cls, fields: Sequence[Any]) -> Stop:
        kind, pc, block, thread, space, address, size, waiters, caller = fields
        waiting = tuple(Waiter(*waiter) for waiter in waiters)
        return cls(kind, pc, block, thread, Space(space), address, size, waiting, caller)


def read_table(data: bytes, names: Sequence[str], dtype: str = "f8") -> Table:
    rows = np.frombuffer(data, dtype).reshape(-1, len(names)).astype(np.float64)
    # What a warp waits after the very last instruction stays with that one.
    rows[-2] += rows[-1]
    return {name: rows[:-1, column].copy() for column, name in enumerate(names)}


def read_counters(data: bytes) -> Table:
    return read_table(data, native.COUNTERS, "u8")
