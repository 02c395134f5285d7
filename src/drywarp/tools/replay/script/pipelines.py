"""Says what each wait on an mbarrier is for. Reports hold no addresses, so roles decide.

A consumer's waits are spread evenly over its block's transfers. A producer runs ahead of the
consumers by the pipeline's depth. Where nothing is transferred, the warps wait for one another.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from drywarp.engine.native import NEED
from drywarp.tools.replay.script.instruction_profiles import SYNCS
from drywarp.tools.replay.script.paths import Paths
from drywarp.tools.replay.script.traffic import Traffic

Numbers = NDArray[np.int64]


def pipeline_needs(
    traffic: Traffic, profiles: NDArray[Any], paths: Paths, blocks: int, warps: int
) -> tuple[NDArray[Any], Numbers]:
    """What all awaits need, and how many of them each warp has."""

    def on_each_path(marks: Any) -> Numbers:
        before = np.concatenate([[0], np.cumsum(marks)])
        counts = before[paths.steps["end"]] - before[paths.steps["first"]]
        return np.bincount(paths.warps, counts, blocks * warps).astype(np.int64).reshape(blocks, -1)

    if not (profiles["sync"] == SYNCS["await"]).any():
        return np.zeros(0, NEED), np.zeros(blocks * warps, np.int64)
    awaits, transfers = (
        on_each_path(profiles["sync"] == SYNCS[it]) for it in ("await", "transfer")
    )
    classes = (instruction.timing_class for instruction in traffic.instructions)
    computes = on_each_path([name.startswith(("tensor", "fp")) for name in classes]) > awaits
    inits = np.zeros(len(profiles), bool)
    inits[[index for index, outline in traffic.outlines.items() if outline.role == "init"]] = True
    roles = zip(awaits, transfers, computes, on_each_path(inits).sum(axis=1).tolist(), strict=True)
    return np.concatenate([_block_needs(*block) for block in roles]), awaits.reshape(-1)


def _block_needs(
    awaits: Numbers, transfers: Numbers, computes: NDArray[np.bool_], barriers: int
) -> NDArray[Any]:
    """One NEED for each await, by warp. The arrays tell what each warp of a block does."""
    producers = (transfers > 0) & ~computes
    if not awaits[~producers].any():
        producers[:] = False
    signals = np.where(producers, 0, awaits)
    depth = max(1, barriers // 2)  # each stage has one barrier for "full" and one for "empty"
    parts = []
    for count, is_producer in zip(awaits.tolist(), producers.tolist(), strict=True):
        needs = np.zeros(count, NEED)
        done = np.arange(1, count + 1) / max(count, 1)
        if is_producer:
            # A consumer has let go of a stage by the time that it waits for the next.
            lag = (depth - 1) / signals.max()
            due = np.ceil((done - lag) * signals.sum() - 1e-6)
            needs["awaits"] = np.where(done * signals.max() > depth + 1e-6, due, 0)
        elif transfers.any():
            needs["transfers"] = np.ceil(done * transfers.sum() - 1e-6)
        else:
            needs["awaits"] = np.floor(done * signals.sum() + 1e-6)
        needs["signals"] = not is_producer
        parts.append(needs)
    return np.concatenate(parts)
