"""Chooses the SMs of an irregular launch that are timed, and what each of their blocks stands for.

Each gets the blocks that the coarse model placed on it: the SM that ends last, a middling one, and
enough others to meet every class of block that matters.
"""

from __future__ import annotations

import numpy as np

from drywarp.timing.sampling.block_model import Placements
from drywarp.timing.sampling.schedule import Schedule
from drywarp.timing.sampling.untimed import Floats, Indices

_LEAST_RUNS, _MOST_RUNS = 2, 10
_MATTERS = 0.02  # of the time for which blocks hold their places
_LEAST_WAVES = 3  # of a thinned run
_BLOCKS_A_SECOND = 12_000  # of budget, since the fit places each of them many times
_CURVE_POINTS = 256


def choose_runs(schedule: Schedule, budget: float) -> list[Indices]:
    """The blocks of some SMs, as places in the schedule. The SM that ends last comes first."""
    sm, ends = schedule.placed["sm"].astype(np.int64), schedule.placed["end"]
    last = np.zeros(sm.max() + 1)
    np.maximum.at(last, sm, ends)
    by_end = np.argsort(-last, kind="stable").tolist()
    chosen = [by_end[0], by_end[len(by_end) // 2]]
    held, cycles, classes = schedule.held, ends.max(), schedule.classes
    for members in (np.flatnonzero(classes == it) for it in np.unique(classes)):
        latest = members[ends[members].argmax()]
        might_end_last = ends[latest] + held[latest] > cycles and held[latest] > cycles / 20
        matters = held[members].sum() > _MATTERS * held.sum()
        if (matters or might_end_last) and not np.isin(sm[members], chosen).any():
            chosen.append(int(sm[latest]))
    # What is left of the budget goes to further SMs, late ones and others in turn.
    costs = np.bincount(sm, schedule.work["cost"])
    sizes = np.bincount(sm)
    others = np.random.default_rng(0).permutation(by_end).tolist()
    for extra in (it for pair in zip(by_end, others, strict=True) for it in pair):
        more = list(dict.fromkeys([*chosen, extra]))
        if len(more) > _LEAST_RUNS and (
            len(more) > _MOST_RUNS
            or costs[more].sum() > budget
            or sizes[more].sum() > _BLOCKS_A_SECOND * budget
        ):
            break
        chosen = more
    return [np.flatnonzero(sm == it) for it in dict.fromkeys(chosen)]


def thin(schedule: Schedule, runs: list[Indices], budget: float) -> list[Indices]:
    """Leaves out blocks of the common classes, evenly, until the runs fit the budget."""
    costs = [schedule.work["cost"][run].sum() for run in runs]
    most = _BLOCKS_A_SECOND * budget / len(runs)
    fair = budget
    for number, cost in enumerate(sorted(costs)):  # cheap runs leave their rest to the others
        fair = budget / (len(runs) - number)
        budget -= min(cost, fair)
    return [
        _thinned(schedule, run, min(fair / cost, most / len(run)))
        for run, cost in zip(runs, costs, strict=True)
    ]


def _thinned(schedule: Schedule, run: Indices, share: float) -> Indices:
    if share >= 1:
        return run
    placed, classes = schedule.placed[run], schedule.memberships[run].argmax(axis=1)
    kept = placed["end"] > placed["start"].max()
    for members in (np.flatnonzero(classes == it) for it in np.unique(classes)):
        least = _LEAST_WAVES * schedule.gpu.blocks_per_sm - kept[members].sum()
        count = min(len(members), max(round(share * len(members)), least))
        kept[members[((np.arange(count) + 0.5) * len(members) / max(count, 1)).astype(int)]] = True
    return np.asarray(run[kept])


def weights(schedule: Schedule, run: Indices, resource: str) -> Floats:
    """For each block of a run: all SMs' demand during its life, over that of its own SM.

    So the timed SM finds what all SMs share as busy as the model has it in the launch.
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
    """Each block's amount is spread evenly over the intervals that its life touches."""
    first, last = (
        (placed[it] / times[1]).astype(np.int64).clip(0, len(times) - 2) for it in ("start", "end")
    )
    rates = amounts / (last + 1 - first)
    changes = np.bincount(first, rates, len(times)) - np.bincount(last + 1, rates, len(times))
    return np.append(0, np.cumsum(np.cumsum(changes)[:-1]))
