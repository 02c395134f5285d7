"""What L2 makes of a launch, as rates for each instruction.

One SM alone would miss on everything that the others had already fetched. So the rates come from an
untimed run: of all resident blocks in turns, or from a census that followed L2 through every block.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.engine import native
from drywarp.engine.counters import Table, read_counters
from drywarp.engine.native import L2_RATES, RunPlan
from drywarp.execute.simulation import CacheTracking, Simulation
from drywarp.timing.sampling.launch_work import LaunchWork

Rates = NDArray[np.float64]

_STEPS, _FEW_STEPS, _STRIDE = 6_000_000, 3_000_000, 250_000
_TRIAL = 1 / 3  # of those steps
_MET = 0.9  # it ends early only once it has met the instructions with this share of the traffic
_FILLS = 2  # a launch that has filled L2 this often has shown how much of its data stays there
_REFETCHED = 1.5  # times as many sectors
_THRASHED = 2  # times the sectors that the blocks move one after another
_LONG = 4  # times the median block
_MINOR = 0.25  # a share of the fetches that leaves most of them to other blocks
_SCATTERED = 8  # lines a request
_FETCHES = ("l2_misses", "last_level_hits", "dram_reads")
_TRAFFIC = ("l2_misses", "dram_reads", "l2_dirtied")
_NONE_IF_UNSEEN = ("last_level_hits", "lone_requests")
_DOING = "Following L2"


@dataclass(frozen=True)
class L2Estimate:
    # Tables of L2_RATES, each with one entry more than there are instructions. The first is for
    # the launch as a whole.
    rates: NDArray[Any]
    tables: dict[int, int]  # a group of blocks to its own table, if it has one
    dram_writes: Rates  # of each instruction, in the whole launch
    dirty_sectors: float  # that the caches still hold when the launch ends
    read_scale: float  # DRAM's reads, over those that the census's blocks showed
    dirtied_scale: float  # the same for the sectors that are written
    share: float  # of the launch's instructions that L2 was followed through
    error: float  # a share of the time, where hits turn on the order of the warps


class _Followed(NamedTuple):
    whole: Table  # the launch's cache counters
    groups: dict[int, Table]
    share: float = 1.0  # see `L2Estimate`, as for the next
    error: float = 0.0


def starting_l2(simulation: Simulation) -> native.L2Cache:
    """L2 as the device has it, or with `--cache warm` as a repeat of the launch would find it."""
    if simulation.options.cache == "warm":
        return l2_after(simulation)
    return simulation.device.copy_of_l2()


def l2_after(simulation: Simulation) -> native.L2Cache:
    """L2 as the launch leaves it, with its dirty lines written back."""
    l2 = simulation.device.copy_of_l2()
    with simulation.execution() as execution:
        runner = native.Runner(
            execution, _all_resident(simulation), simulation.tally(execution, l2, CacheTracking())
        )
        simulation.advance(runner, math.inf, _DOING, simulation.blocks)
    l2.settle()
    return l2


def estimate_l2(simulation: Simulation, launch_work: LaunchWork, timed_sms: int) -> L2Estimate:
    totals, requested = launch_work.counters, requested_sectors(launch_work.counters)
    whole, groups, share, error = _follow(simulation, launch_work, timed_sms)
    accesses = np.array([str(i.access) for i in simulation.program.instructions])
    misses = whole["l2_misses"] * (accesses != "store")
    dirtied = whole["l2_dirtied"] * (accesses != "load")
    fetched = _share_fetched(simulation, misses.sum(), dirtied.sum(), totals)
    beyond = 1.0
    if simulation.machine.last_level:
        missed = fetched * (misses - whole["last_level_hits"]).clip(0).sum()
        beyond = _share_beyond_last_level(simulation, missed, dirtied.sum())

    def table(counters: Table, sectors: Rates) -> NDArray[Any]:
        rates = _rates(counters, sectors, accesses, fetched)
        if simulation.machine.last_level:
            hits = _ratio(counters["last_level_hits"], counters["l2_misses"], 1.0).clip(0, 1)
            rates["last_level"][:-1] = 1 - beyond * (1 - hits)
        return rates

    rates = np.array(
        [table(whole, requested), *(table(it, requested_sectors(it)) for it in groups.values())]
    )
    overall, kept = rates[0, :-1], min(dirtied.sum(), simulation.dirty_room)
    reads = requested @ (overall["misses"] * overall["moved"] * (1 - overall["last_level"]))
    return L2Estimate(
        rates,
        {group: number for number, group in enumerate(groups, 1)},
        dram_writes=dirtied * (1 - kept / max(dirtied.sum(), 1)),
        dirty_sectors=float(kept),
        read_scale=float(reads / max(totals["dram_reads"].sum(), 1)),
        dirtied_scale=float(dirtied.sum() / max(totals["l2_dirtied"].sum(), 1)),
        share=share,
        error=error,
    )


def _follow(simulation: Simulation, launch_work: LaunchWork, timed_sms: int) -> _Followed:
    """Takes the census's counters where they serve, and otherwise makes a survey."""
    totals = launch_work.counters
    fits = bool(launch_work.groups) and _wave_fits(simulation, totals)
    if launch_work.groups and launch_work.interaction != "waits":
        if not launch_work.regular:
            shared = _without_shared_fetches(simulation, launch_work, timed_sms)
            groups = {group: shared(_warmed(launch_work, group)) for group in launch_work.groups}
            return _Followed(shared(totals), groups)
        if fits and _is_scattered(totals):  # blocks that ran together would find the same
            return _Followed(totals, {})
    whole, share = _survey(simulation, launch_work, timed_sms)
    if fits:  # a survey that stops early takes data that is still being fetched for a stream
        capped = {name: np.minimum(whole[name], totals[name]) for name in _TRAFFIC}
        return _Followed(whole | capped, {}, share)
    if launch_work.interaction == "none" and _moved(whole) > _THRASHED * _moved(totals):
        # Strictly in step, blocks that overfill L2 together never find their own lines again.
        # Taking turns at random, they often do. A timed run lies between the two.
        loose = _survey(simulation, launch_work, timed_sms, staggered=True)[0]
        error = abs(_moved(whole) - _moved(loose)) / (_moved(whole) + _moved(loose)) / 2
        mean = {name: (it + loose[name]) / 2 for name, it in whole.items()}
        return _Followed(mean, {}, share, error)
    return _Followed(whole, {}, share)


def _input_sectors(simulation: Simulation) -> float:
    return simulation.memory.bytes_read_from() / simulation.machine.l1.sector_bytes


def _moved(counters: Table) -> float:
    return float(counters["dram_reads"].sum() + counters["l2_dirtied"].sum())


def _is_scattered(totals: Table) -> bool:
    return bool(totals["global_lines"].sum() >= _SCATTERED * totals["global_requests"].sum())


def _wave_fits(simulation: Simulation, totals: Table) -> bool:
    """Whether L2 holds all that a wave touches, so that its blocks miss no more together."""
    l2, sector_bytes = simulation.machine.l2, simulation.machine.l1.sector_bytes
    touched = requested_sectors(totals).sum() * min(1, simulation.capacity / simulation.blocks)
    return bool(not l2.private and touched * sector_bytes * l2.partitions <= l2.bytes)


def _warmed(launch_work: LaunchWork, group: int) -> Table:
    """A group's counters, but the launch's for the loads of a table that all blocks share.

    A long block that the census ran early found that table cold. In the launch, the blocks that
    come and go beside it soon fetch it.
    """
    own, whole, work = launch_work.groups[group], launch_work.counters, launch_work.work
    latencies = work["latency"][work["group"] == group]
    if not len(latencies) or latencies.mean() < _LONG * np.median(work["latency"]):
        return own
    own_rate, rate = (_ratio(it["dram_reads"], requested_sectors(it)) for it in (own, whole))
    is_shared = (2 * rate < own_rate) & (own["dram_reads"] < _MINOR * whole["dram_reads"])
    return {name: np.where(is_shared, whole[name], it) for name, it in own.items()}


def _without_shared_fetches(
    simulation: Simulation, launch_work: LaunchWork, timed_sms: int
) -> Callable[[Table], Table]:
    """Gives a correction to the counters of a census.

    One after another, blocks each fetch a long stream that they would have shared had they run
    together. They still wait for it, since they keep up with whichever fetches it.
    """
    apart, kept = launch_work.counters["dram_reads"], np.ones(1)
    if apart.sum() > _REFETCHED * _input_sectors(simulation):
        together = _survey(simulation, launch_work, timed_sms)[0]["dram_reads"]
        kept = np.where(_REFETCHED * together < apart, _ratio(together, apart), 1)
    return lambda counters: counters | {name: kept * counters[name] for name in _FETCHES}


def _rates(
    counters: Table, requested: Rates, accesses: NDArray[Any], fetched: float
) -> NDArray[Any]:
    misses = counters["l2_misses"] * (accesses != "store")
    rates = np.zeros(len(requested) + 1, L2_RATES)
    own = rates[:-1]
    own["misses"] = fetched * _ratio(misses, requested)
    own["read_misses"] = fetched * _ratio(misses, counters["l2_reads"])
    for kind, outcome in (("known", "missing"), ("fresh", "missing"), ("fresh", "late")):
        name = f"{kind}_{outcome}"
        # The timed SMs find out for themselves when there is no more fresh data.
        scale = math.ceil(fetched) if kind == "fresh" else fetched
        # Fresh data that the survey never reached is fetched by this SM or by another, in step.
        unseen = 1 - own["read_misses"] if outcome == "late" else own["read_misses"]
        own[name] = scale * _ratio(counters[name], counters[f"{kind}_visits"], unseen)
    own["first_late"] = own["fresh_late"]
    own["far"] = _ratio(counters["l2_far_hits"], counters["l2_reads"] - misses)
    own["moved"] = _ratio(
        counters["dram_reads"], counters["l2_misses"] - counters["last_level_hits"]
    ).clip(1)
    own["dirtied"] = _ratio(counters["l2_dirtied"] * (accesses != "load"), requested)
    requests = counters["global_requests"] + counters["local_requests"]
    own["lone"] = _ratio(counters["lone_requests"], requests)
    own["contended"] = _ratio(counters["contended_lines"], counters["atomic_lines"], 1.0)
    return rates


def _survey(
    simulation: Simulation, launch_work: LaunchWork, timed_sms: int, staggered: bool = False
) -> tuple[Table, float]:
    """The launch's cache counters as resident blocks suggest, and the share that was followed."""
    totals, requested = launch_work.counters, requested_sectors(launch_work.counters)
    sm_stride = max(1, min(simulation.sms, simulation.blocks) // timed_sms)
    first = _first_busy_block(simulation, launch_work)
    plan = _all_resident(simulation).replace(first=first, staggered=staggered)
    snapshots = _snapshots(simulation, plan, requested, sm_stride)
    seen = snapshots[-1]
    few = _few_blocks(simulation, totals, first) if requested[seen["executed"] == 0].any() else seen
    whole = {name: _extrapolated(name, snapshots, few, requested) for name in seen}
    return whole, min(1.0, float(seen["executed"].sum() / totals["executed"].sum()))


def _first_busy_block(simulation: Simulation, launch_work: LaunchWork) -> int:
    """Where the survey starts: in an irregular launch, a wave before half the traffic is over."""
    if launch_work.regular or launch_work.interaction != "none":
        return 0
    counts = launch_work.work["count"].astype(np.float64)
    traffic = np.cumsum(launch_work.work["lines"] * counts)
    middle = counts[: np.searchsorted(traffic, traffic[-1] / 2)].sum()
    return max(0, min(int(middle), simulation.blocks) - simulation.capacity)


def _share_fetched(simulation: Simulation, misses: float, dirtied: float, totals: Table) -> float:
    """What fits in L2 is fetched at most once, and not at all if the last launch left it there."""
    machine = simulation.machine
    fetches = machine.l2.partitions if machine.l2.private else 1
    copies = max(fetches, 2 - 1 / machine.l2.partitions)  # data from afar is held in both places
    room = machine.l2.bytes / machine.l1.sector_bytes / copies
    inputs = _input_sectors(simulation)
    if simulation.options.cache == "warm" and min(inputs, misses) + dirtied <= room:
        return 0
    if inputs > room or totals["local_sectors"].any():
        return 1
    return min(1, fetches * inputs / max(misses, 1))


def _share_beyond_last_level(simulation: Simulation, misses: float, dirtied: float) -> float:
    """The same for the last-level cache, and the misses that the survey found in it."""
    machine = simulation.machine
    assert machine.last_level
    room = machine.last_level.bytes / machine.l1.sector_bytes
    inputs = _input_sectors(simulation)
    if simulation.options.cache == "warm" and min(inputs, misses) + dirtied <= room:
        return 0
    return 1 if inputs > room else min(1, inputs / max(misses, 1))


def _all_resident(simulation: Simulation) -> RunPlan:
    return simulation.plan(width=min(simulation.capacity, simulation.blocks))


def _snapshots(
    simulation: Simulation, plan: RunPlan, requested: Rates, sm_stride: int
) -> list[Table]:
    """The counters at even intervals of the run."""
    machine, blocks = simulation.machine, simulation.blocks
    enough = _FILLS * machine.l2.bytes // machine.l1.sector_bytes
    snapshots: list[Table] = []
    with simulation.execution() as execution:
        tally = simulation.tally(
            execution, simulation.device.copy_of_l2(), CacheTracking(sm_stride)
        )
        runner = native.Runner(execution, plan, tally)
        for _ in simulation.strides(runner, _STEPS, _DOING, blocks, _STRIDE):
            snapshots.append(counters := read_counters(tally.counters()))
            filled = (counters["dram_reads"].sum() + counters["l2_dirtied"].sum()) / enough
            spent = runner.steps / _STEPS
            # More steps would show little if they can neither fill L2 nor reach the launch's end.
            futile = spent >= _TRIAL and filled < spent / 4 and runner.finished < spent * blocks
            met = requested[counters["executed"] > 0].sum() >= _MET * requested.sum()
            if met and (filled >= 1 or futile):
                break
    return snapshots


def _few_blocks(simulation: Simulation, totals: Table, first: int) -> Table:
    """As many blocks as can be followed to their end, for code that a wave never got to."""
    blocks = simulation.blocks
    steps = (
        totals["executed"].sum() + totals["global_lines"].sum() + totals["shared_wavefronts"].sum()
    )
    count = min(int(_FEW_STEPS / 2 / steps * blocks), blocks - first, simulation.capacity)
    if not count:
        return {name: np.zeros_like(totals["executed"]) for name in native.COUNTERS}
    with simulation.execution() as execution:
        plan = simulation.plan(range(first, first + count), width=count, runs_awaited_blocks=True)
        tally = simulation.tally(execution, simulation.device.copy_of_l2(), CacheTracking())
        simulation.advance(native.Runner(execution, plan, tally), _FEW_STEPS, _DOING, count)
    return read_counters(tally.counters())


def requested_sectors(counters: Table) -> Rates:
    return counters["global_sectors"] + counters["local_sectors"]


def _ratio(part: Rates, whole: Rates, otherwise: Rates | float = 0.0) -> Rates:
    return np.where(whole > 0, part / np.maximum(whole, 1e-9), otherwise)


def _extrapolated(name: str, snapshots: list[Table], few: Table, requested: Rates) -> Rates:
    """The rest of the launch goes as the survey's later half did.

    What it never saw goes as in the `few` blocks, and what they never saw either, misses.
    """
    last, middle = snapshots[-1], snapshots[(len(snapshots) - 1) // 2]
    unseen = _ratio(few[name], requested_sectors(few), float(name not in _NONE_IF_UNSEEN))
    overall = _ratio(last[name], requested_sectors(last), unseen)
    later = _ratio(
        last[name] - middle[name], requested_sectors(last) - requested_sectors(middle), overall
    )
    return last[name] + later * np.maximum(requested - requested_sectors(last), 0)
