"""Picks the blocks of a small launch on a few SMs that runs as a regular large one does.

The sample has the launch's first wave and its last, each thinned to the few SMs. The waves between
are thinned further, and `launch_times` adds back the time of what was left out.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.engine.native import TIMED_BLOCK

_MOST_SMS, _MOST_WAVES, _BALANCED_WAVES = 8, 48, 8


class LaunchSize(NamedTuple):
    blocks: int
    sms: int
    block_instructions: float  # warp instructions, on average
    blocks_wait: bool = False  # for one another


@dataclass(frozen=True)
class SamplePlan:
    sms: int
    blocks: NDArray[Any]  # TIMED_BLOCK
    middle: slice = field(default_factory=lambda: slice(0))  # of `blocks`
    middle_waves: int = 0  # that these stand for


class LaunchTimes(NamedTuple):
    block_ends: NDArray[np.float64]  # of the timed blocks, were none left out
    cycles: float


def whole_launch(blocks: int, sms: int) -> SamplePlan:
    return SamplePlan(min(sms, blocks), _records(np.arange(blocks), 1, 1))


def plan_sample(size: LaunchSize, per_sm: int, budget: float) -> SamplePlan:
    """`budget` is the warp instructions to time. At least three waves are kept, whatever it is."""
    blocks, sms = size.blocks, size.sms
    rounds = -(-blocks // sms)  # of one block for each SM
    wave_cost = size.block_instructions * min(per_sm, rounds)
    waves = -(-rounds // per_sm)
    timed_sms = min(max(int(budget / wave_cost / min(waves, 6)), 1), _MOST_SMS)
    if size.blocks_wait:  # how long they do depends on how many run at once
        timed_sms = max(timed_sms, int(budget / wave_cost / min(waves, 4)))
    timed_sms = min(timed_sms, sms, blocks)
    middle_waves = max(0, rounds // per_sm - 2)
    kept = min(middle_waves, _MOST_WAVES, max(1, int(budget / wave_cost / timed_sms) - 3))
    if size.blocks_wait:  # and polling costs far more than the census saw
        kept = min(kept, 2)

    capacity = sms * per_sm

    def wave(start: int) -> NDArray[Any]:
        """Blocks go round the SMs in turn, so this takes the very blocks of some SMs."""
        stop, parts = min(start + capacity, blocks), []
        for first in range(start, stop, sms):
            dealt = min(sms, stop - first)
            count = math.ceil(dealt * timed_sms / min(sms, blocks))
            chosen = first + np.arange(count) * min(sms, blocks) // timed_sms
            parts.append(_records(chosen, dealt / count, dealt / count))
        return np.concatenate(parts)

    head, middle_end = wave(0), capacity * (1 + middle_waves)
    if kept == middle_waves:  # nothing is left out, so each wave is thinned by itself
        middle = [wave(capacity * (1 + number)) for number in range(kept)]
    else:
        chosen = _spread(capacity, middle_end, kept * per_sm * timed_sms)
        middle = [_records(chosen, sms / timed_sms, (middle_end - capacity) / len(chosen))]
    records = np.concatenate([head, *middle, *map(wave, range(middle_end, blocks, capacity))])
    if size.blocks_wait:  # a block may wait for the one before it, so there can be no gaps
        records["index"] = np.arange(len(records))
    span = slice(len(head), len(head) + sum(map(len, middle)))
    return SamplePlan(timed_sms, records, span, middle_waves)


def plan_whole_waves(size: LaunchSize, per_sm: int, budget: float) -> tuple[SamplePlan, float]:
    """A sample with no partial wave, and how many times as much work the launch has."""
    blocks, sms, wave_cost = size.blocks, size.sms, size.block_instructions * per_sm
    waves = max(1, min(blocks // (sms * per_sm), int(budget / wave_cost), _BALANCED_WAVES))
    timed_sms = max(1, min(int(budget / wave_cost / waves), _MOST_SMS, blocks // per_sm))
    count = timed_sms * per_sm * waves
    chosen = np.resize(_spread(0, blocks, count), count)
    records = _records(chosen, sms / timed_sms, sms / timed_sms)
    return SamplePlan(timed_sms, records), blocks / (sms * per_sm * waves)


def _spread(start: int, stop: int, count: int) -> NDArray[np.int64]:
    """One index from each of `count` equal parts, at places that follow no period of a grid."""
    count, golden = min(count, stop - start), (math.sqrt(5) - 1) / 2
    edges = [start + (stop - start) * part // count for part in range(count + 1)]
    return np.array(
        [
            edges[part] + int((part + 1) * golden % 1 * (edges[part + 1] - edges[part]))
            for part in range(count)
        ]
    )


def _records(indices: NDArray[np.int64], weight: float, share: float) -> NDArray[Any]:
    records = np.zeros(len(indices), TIMED_BLOCK)
    records["index"], records["weight"], records["share"] = indices, weight, share
    return records


def launch_times(plan: SamplePlan, timed: NDArray[Any], cycles: float, per_sm: int) -> LaunchTimes:
    """Extrapolates from the timed blocks and from `cycles`, the sample's own length."""
    order = np.lexsort((timed["start"], timed["block_slot"]))
    succeeded = timed["block_slot"][order[:-1]] == timed["block_slot"][order[1:]]
    held = timed["end"] - timed["start"]  # until the next block starts in its place
    held[order[:-1][succeeded]] = np.diff(timed["start"][order])[succeeded]

    middle = np.zeros(len(timed), bool)
    middle[plan.middle] = True
    places = plan.sms * per_sm
    if middle.sum() >= plan.middle_waves * places:
        return LaunchTimes(timed["end"], cycles)
    # A few waves' writes can pile up in the queues. Those of many must be waited for.
    backlog = timed["backlog"][: plan.middle.stop]
    growth = backlog[-places:].mean() - backlog[: plan.middle.start].mean()
    wave = held[middle].mean() + max(0, growth) * places / middle.sum()
    added = wave * (plan.middle_waves - middle.sum() / places)
    ends = timed["end"] + added * np.cumsum(middle) / middle.sum()
    writes_end_last = cycles > timed["end"].max()
    return LaunchTimes(ends, float(max(ends.max(), cycles + added * writes_end_last)))
