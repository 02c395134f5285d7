"""Chooses the SMs of an irregular launch to time, and what each of their blocks stands for.

A *run* is the blocks that the coarse model placed on one SM, as positions in the `Schedule`. The
runs are of the SM that ends last, a median one, and enough others to cover every important class.
"""

from __future__ import annotations

import numpy as np

from drywarp.timing.issue_loop import Floats
from drywarp.timing.sampling.block_model import Placements
from drywarp.timing.sampling.schedule import Schedule
from drywarp.timing.sampling.untimed import Indices

_MIN_RUNS, _MAX_RUNS = 2, 10
_IMPORTANT_SHARE = 0.02  # a class is important if it has this share of all blocks' durations
_MIN_WAVES = 3  # of each class, that thinning leaves in a run
_BLOCKS_PER_COST = 12_000  # blocks per second of budget, since the fit places each many times
_CURVE_POINTS = 256


def choose_runs(schedule: Schedule, budget: float) -> list[Indices]:
    """Picks runs for a `timing_cost` of about `budget`. The SM that ends last comes first."""
    sm, ends = schedule.placed["sm"].astype(np.int64), schedule.placed["end"]
    last = np.zeros(sm.max() + 1)
    np.maximum.at(last, sm, ends)
    by_end = np.argsort(-last, kind="stable").tolist()
    chosen = [by_end[0], by_end[len(by_end) // 2]]
    durations, cycles, classes = schedule.durations, ends.max(), schedule.classes
    for members in (np.flatnonzero(classes == it) for it in np.unique(classes)):
        latest = members[ends[members].argmax()]
        length = durations[latest]
        might_end_last = ends[latest] + length > cycles and length > cycles / 20
        matters = durations[members].sum() > _IMPORTANT_SHARE * durations.sum()
        if (matters or might_end_last) and not np.isin(sm[members], chosen).any():
            chosen.append(int(sm[latest]))
    # What is left of the budget goes to more SMs, late ones and random ones in turn.
    costs = np.bincount(sm, schedule.work["cost"])
    sizes = np.bincount(sm)
    others = np.random.default_rng(0).permutation(by_end).tolist()
    for extra in (it for pair in zip(by_end, others, strict=True) for it in pair):
        more = list(dict.fromkeys([*chosen, extra]))
        too_costly = costs[more].sum() > budget or sizes[more].sum() > _BLOCKS_PER_COST * budget
        if len(more) > _MIN_RUNS and (len(more) > _MAX_RUNS or too_costly):
            break
        chosen = more
    return [np.flatnonzero(sm == it) for it in dict.fromkeys(chosen)]


def thin(schedule: Schedule, runs: list[Indices], budget: float) -> list[Indices]:
    """Leaves out blocks of the common classes, evenly, until the runs fit the budget."""
    costs = [schedule.work["cost"][run].sum() for run in runs]
    most = _BLOCKS_PER_COST * budget / len(runs)
    fair = budget
    for number, cost in enumerate(sorted(costs)):  # cheap runs leave their rest to the others
        fair = budget / (len(runs) - number)
        budget -= min(cost, fair)
    return [
        _thinned(schedule, run, min(fair / cost, most / len(run)))
        for run, cost in zip(runs, costs, strict=True)
    ]


def _thinned(schedule: Schedule, run: Indices, share: float) -> Indices:
    """Keeps about `share` of each class, and all the blocks that end after the last start."""
    if share >= 1:
        return run
    placed, classes = schedule.placed[run], schedule.memberships[run].argmax(axis=1)
    kept = placed["end"] > placed["start"].max()
    for members in (np.flatnonzero(classes == it) for it in np.unique(classes)):
        least = _MIN_WAVES * schedule.gpu.blocks_per_sm - kept[members].sum()
        count = min(len(members), max(round(share * len(members)), least))
        kept[members[((np.arange(count) + 0.5) * len(members) / max(count, 1)).astype(int)]] = True
    return np.asarray(run[kept])


def weights(schedule: Schedule, run: Indices, resource: str) -> Floats:
    """Returns, for each block of a run, all SMs' demand during its life over its own SM's.

    With these weights, the one timed SM finds a shared resource as busy as it is in the launch.
    """
    placed, amounts = schedule.placed, schedule.demands[resource]
    own = placed["sm"] == placed["sm"][run[0]]
    times = np.linspace(0, placed["end"].max(), _CURVE_POINTS)

    def during_each(where: np.ndarray | slice) -> Floats:
        curve = _cumulative(placed[where], amounts[where], times)
        margin = times[1]
        before, after = placed["start"][run] - margin, placed["end"][run] + margin
        return np.asarray(np.interp(after, times, curve) - np.interp(before, times, curve))

    ratios = during_each(slice(None)) / np.maximum(during_each(own), 1e-9)
    return np.asarray(ratios.clip(1, 1.5 * schedule.gpu.sms))


def _cumulative(placed: Placements, amounts: Floats, times: Floats) -> Floats:
    """Returns the demand made by each of `times`, spreading a block's evenly over its life."""
    first, last = (
        (placed[it] / times[1]).astype(np.int64).clip(0, len(times) - 2) for it in ("start", "end")
    )
    rates = amounts / (last + 1 - first)
    changes = np.bincount(first, rates, len(times)) - np.bincount(last + 1, rates, len(times))
    return np.append(0, np.cumsum(np.cumsum(changes)[:-1]))
