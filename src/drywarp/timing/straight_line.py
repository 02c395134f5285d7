"""Runs given instructions through the issue loop of one SM, computing nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.engine import native
from drywarp.engine.native import INSTRUCTION_PROFILE, L2_RATES, SPAN, Script, TimingPlan
from drywarp.isa.encoding import Costs
from drywarp.timing.sampling.plan import whole_launch

Path = Sequence[tuple[int, int]]  # spans of instructions, one after another


class Ran(NamedTuple):
    events: NDArray[Any]  # EVENT
    unit_cycles: list[int]  # over the whole SM
    stalls: bytes


def run_paths(tables: native.Machine, costs: Costs, paths: Sequence[Path]) -> Ran:
    """One block, with a warp for each path. `costs` has one entry more than the instructions."""
    profiles = np.zeros(len(costs), INSTRUCTION_PROFILE)
    profiles["sharers"] = 1
    ends = np.cumsum([len(path) for path in paths]).tolist()
    script = Script(
        len(paths),
        profiles,
        np.array([span for path in paths for span in path], SPAN),
        np.zeros(0, native.NEED),
        np.array(list(zip([0, *ends], ends, strict=False)), SPAN),
        np.zeros(len(paths), SPAN),
    )
    plan = TimingPlan(
        sms=1,
        blocks_per_sm=1,
        warps_per_block=len(paths),
        blocks=whole_launch(1, 1).blocks,
        rates=np.zeros(len(costs), L2_RATES),
        dirty_sectors=0,
        most_events=sum(end - first for path in paths for first, end in path),
    )
    gpu = native.Gpu(native.ScriptFeed(script), None, tables, costs, plan)
    while not gpu.advance(1 << 20):
        pass
    return Ran(gpu.events(), gpu.unit_busy(), gpu.stalls())
