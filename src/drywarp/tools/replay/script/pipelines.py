"""Infers what each mbarrier wait is for from its warp's role, since reports hold no addresses.

A consumer's waits are spread evenly over its block's transfers. A producer runs ahead of the
consumers by the pipeline's depth. Where nothing is transferred, the warps wait for one another.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drywarp.engine.native import NEED
from drywarp.tools.replay.script.instruction_profiles import SYNCS
from drywarp.tools.replay.script.paths import Numbers, Paths
from drywarp.tools.replay.script.traffic import Traffic


def pipeline_needs(
    traffic: Traffic, profiles: NDArray[Any], paths: Paths, blocks: int, warps: int
) -> list[NDArray[Any]]:
    """For each warp of each block, an array with one NEED for each of its mbarrier waits."""

    def on_each_path(marks: Any) -> Numbers:
        before = np.concatenate([[0], np.cumsum(marks)])
        counts = before[paths.steps["end"]] - before[paths.steps["first"]]
        return np.bincount(paths.warps, counts, blocks * warps).astype(np.int64).reshape(blocks, -1)

    if not (profiles["sync"] == SYNCS["await"]).any():
        return [np.zeros(0, NEED)] * (blocks * warps)
    awaits = on_each_path(profiles["sync"] == SYNCS["await"])
    transfers = on_each_path(profiles["sync"] == SYNCS["transfer"])
    classes = (instruction.timing_class for instruction in traffic.instructions)
    computes = on_each_path([name.startswith(("tensor", "fp")) for name in classes]) > awaits
    inits = np.zeros(len(profiles), bool)
    inits[[index for index, outline in traffic.outlines.items() if outline.role == "init"]] = True
    roles = zip(awaits, transfers, computes, on_each_path(inits).sum(axis=1).tolist(), strict=True)
    return [needs for block in roles for needs in _block_needs(*block)]


def _block_needs(
    awaits: Numbers, transfers: Numbers, computes: NDArray[np.bool_], barriers: int
) -> Iterator[NDArray[Any]]:
    """Yields the NEEDs of each warp of one block. The arrays tell what each warp does."""
    producers = (transfers > 0) & ~computes
    if not awaits[~producers].any():
        producers[:] = False
    signals = np.where(producers, 0, awaits)
    depth = max(1, barriers // 2)  # each stage has one barrier for "full" and one for "empty"
    for count, is_producer in zip(awaits.tolist(), producers.tolist(), strict=True):
        needs = np.zeros(count, NEED)
        done = np.arange(1, count + 1) / max(count, 1)
        if is_producer:
            # A consumer has released a stage by the time that it waits for the next.
            lag = (depth - 1) / signals.max()
            due = np.ceil((done - lag) * signals.sum() - 1e-6)
            needs["awaits"] = np.where(done * signals.max() > depth + 1e-6, due, 0)
        elif transfers.any():
            needs["transfers"] = np.ceil(done * transfers.sum() - 1e-6)
        else:
            needs["awaits"] = np.floor(done * signals.sum() + 1e-6)
        needs["signals"] = not is_producer
        yield needs
