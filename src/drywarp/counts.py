"""What a simulation found, before any of it is turned into metrics or advice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

PerInstruction = NDArray[np.float64]

# These follow from the addresses and paths alone. `executed` counts warp instructions, `threads`
# their active lanes and `threads_true` those predicated on; `divergent`, splits of a warp.
# `copied_bytes` are those that a bulk copy moves in shared memory. Of the waits on an mbarrier,
# `copy_waits` are for copies, and `first_waits` are a warp's first for copies or for other warps.
PATH_COUNTERS = (
    *("executed", "threads", "threads_true", "divergent"),
    *("global_requests", "global_sectors", "global_ideal_sectors", "global_lines"),
    *("local_requests", "local_sectors"),
    *("shared_requests", "shared_wavefronts", "shared_ideal_wavefronts"),
    *("copied_bytes", "copy_waits", "first_waits"),
)
# These come from the cache model, in sectors but for the requests. Atomics count as writes.
CACHE_COUNTERS = (
    "l1_hits",
    "l2_reads",
    "l2_writes",
    "l2_write_requests",
    "l2_misses",
    "last_level_hits",
    "dram_reads",
    "dram_writes",
)
COUNTERS = PATH_COUNTERS + CACHE_COUNTERS


class Wait(NamedTuple):
    waiting: int  # instructions
    cause: int
    reason: str
    cycles: float


class Issue(NamedTuple):
    """An instruction's way through an SM, in cycles, and the longest part of its wait."""

    block: int
    warp: int
    scheduler: int
    instruction: int
    reason: str
    cause: int
    waiting: int
    issued: int
    done: int


class Race(NamedTuple):
    """Accesses to shared memory that nothing puts in order."""

    instructions: tuple[int, ...]  # the later in this run first
    message: str


@dataclass(frozen=True)
class Outcome:
    """What a launch said while it ran."""

    output: str  # of device `printf`
    warnings: tuple[str, ...]
    instructions: int  # warp instructions that were executed
    races: tuple[Race, ...] = ()


@dataclass(frozen=True)
class Counts:
    """Totals for the whole launch. Arrays follow `Program.instructions`.

    `busy` holds the cycles for which a resource was taken, summed over its copies. Its keys are
    the machine's units, `l1` (one an SM), `l2`, `dram` (at its peak rate) and, if there are any,
    `atomics` (where they queue longest) and `dram_scattered` (with the counter `dram_excess`: the
    sectors that DRAM could have moved in the further time that scattered accesses take).
    """

    cycles: float  # the launch's length, with `dispatch.launch_cycles`
    clock_mhz: float
    active_cycles: float  # in which an SM held a warp, summed over the SMs
    counters: dict[str, PerInstruction]
    stalls: dict[str, PerInstruction]  # reason to warp cycles, where Nsight charges them
    causes: dict[str, PerInstruction]  # the same cycles, on the instruction that was waited for
    busy: dict[str, float]
    blocks_per_sm: int
    carveout: int  # bytes
    all_counted: bool  # every block was executed, so the path counters are exact
    all_timed: bool  # every block was timed, so nothing is extrapolated
    sampling: str  # what was executed and timed, in a sentence or two
    assumptions: tuple[str, ...]
    outcome: Outcome
    waits: Sequence[Wait] = ()  # the longest first
    residency: Sequence[float] = ()  # blocks an SM, in equal parts of the time that blocks run
    tensor_use: float = 0  # that the clock was lowered for
    timeline: Sequence[Issue] = ()
    guards_counted: bool = True  # otherwise `threads_true` is scaled from the timed blocks
    dirty_sectors: float = 0  # written, and still in the caches when the launch ends
    sampling_error: float = 0  # the share by which timing every block might change `cycles`
    unseen: str | None = None  # says which blocks were not accounted for
    unmodelled: tuple[str, ...] = ()  # what the time leaves out, so that it can have no range
