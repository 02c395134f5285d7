"""What a simulation found, before any of it is turned into metrics or advice."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PerInstruction = NDArray[np.float64]


@dataclass(frozen=True)
class Outcome:
    """What a launch said while it ran."""

    output: str  # of device `printf`
    warnings: tuple[str, ...]
    instructions: int  # warp instructions that were executed


@dataclass(frozen=True)
class Counts:
    """Totals for the whole launch. Arrays follow `Program.instructions`.

    `counters` has these keys. The first group follows from the addresses and paths alone:

    - `executed` (warp instructions), `threads` (active lanes), `threads_true` (and predicated on)
    - `divergent` (executions of a branch that split its warp)
    - `global_requests`, `global_sectors`, `global_ideal_sectors`, `global_lines`
    - `local_requests`, `local_sectors`
    - `shared_requests`, `shared_wavefronts`, `shared_ideal_wavefronts`

    The second comes from the cache model, and counts sectors:

    - `l1_hits` (of loads), `l2_reads`, `l2_writes` (stores and atomics), `dram_reads`,
      `dram_writes`

    `busy` holds the cycles for which a resource was taken, summed over its copies. Its keys are
    the machine's units, and `l1` (one an SM), `l2` and `dram` (one each; `dram` at its peak rate).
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
    all_counted: bool  # every block was executed, so the first group of counters is exact
    all_timed: bool  # every block was timed, so nothing is extrapolated
    sampling: str  # what was executed and timed, in a sentence or two
    assumptions: tuple[str, ...]
    outcome: Outcome
