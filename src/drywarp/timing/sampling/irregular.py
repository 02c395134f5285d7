"""Estimates a launch of unequal blocks.

A coarse model places every block. A few SMs are then timed in full with the blocks that it gave
them, the model is fitted to their times, and it places every block again.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from drywarp.engine import native
from drywarp.engine.counters import Table
from drywarp.engine.native import BLOCK_DEMAND, TIMED_BLOCK, ModelGpu
from drywarp.execute.simulation import Simulation
from drywarp.timing.estimate import Estimate, Occupation, residency
from drywarp.timing.issue_loop import Setup, Timed, Windows, merged, setup_of, time_blocks
from drywarp.timing.sampling import block_model
from drywarp.timing.sampling.block_model import Demands, Factors, Fit, Placements, TimedSm
from drywarp.timing.sampling.l2_estimate import L2Estimate, requested_sectors
from drywarp.timing.sampling.launch_work import LaunchWork
from drywarp.timing.sampling.plan import SamplePlan
from drywarp.timing.sampling.schedule import demands_of, model_gpu, schedule_of, shaken
from drywarp.timing.sampling.sm_runs import choose_runs, thin, weights
from drywarp.timing.sampling.untimed import (
    DOING,
    Floats,
    Indices,
    Work,
    count_blocks,
    in_launch_order,
    total,
)

BUDGET = 1.2  # the `timing_cost` of all timed SMs together
_REPLICATES, _REPLICATED_ENTRIES = 15, 500_000  # and the most that they may place together
_LEAST_ERROR = 0.06


class _Run(NamedTuple):
    places: Indices  # in the schedule
    work: Work
    demands: Demands  # with what the blocks stand for
    classes: Indices
    plan: SamplePlan


class _Result(NamedTuple):
    timed: Timed
    fit: Fit
    replicates: list[Placements]  # from the one that ends first to the one that ends last

    @property
    def middle(self) -> Placements:
        return self.replicates[len(self.replicates) // 2]


class IrregularSample:
    """The SMs to time, which what-ifs share with the profile."""

    def __init__(
        self,
        simulation: Simulation,
        launch_work: LaunchWork,
        l2: L2Estimate,
        budget: float,
        placing: float = 0,
    ) -> None:
        """`budget` is a `timing_cost` for the chosen SMs, and `placing` one for `schedule_of`."""
        self._simulation, self._launch_work, self._l2 = simulation, launch_work, l2
        self._schedule = schedule_of(simulation, launch_work, l2, placing)
        self._work = work = self._schedule.work
        chosen = thin(self._schedule, choose_runs(self._schedule, budget), budget)
        # An entry that was not seen repeats a block that was, which no SM can hold twice.
        self._chosen = [
            it[np.sort(np.unique(work["index"][it], return_index=True)[1])] for it in chosen
        ]
        self._timed_work = self._work_of_chosen()
        self._start = Factors.none(self._schedule.memberships.shape[1])

    def estimate(self) -> Estimate:
        simulation, launch_work = self._simulation, self._launch_work
        setup = setup_of(simulation, self._l2.rates)
        runs = self._runs(self._chosen)
        result = self._time(runs, setup, BUDGET, _REPLICATES)
        self._start = result.fit.factors
        lengths = [it["end"].max() for it in result.replicates]
        cycles = float(np.median(lengths))
        spread = max(lengths[-1] / cycles, cycles / lengths[0]) - 1
        l1 = total(self._work, "l1") / max(sum(it.work["l1"].sum() for it in runs), 1)
        return Estimate(
            result.timed,
            launch_work.counters | self._cache_counters(result.timed),
            cycles,
            _occupation(result.middle, self._work["count"]),
            dirty_sectors=self._l2.dirty_sectors,
            timed_blocks=len(result.timed.blocks),
            timed_sms=len(runs),
            error=float(_LEAST_ERROR + spread + np.abs(result.fit.misfits).max()),
            l1_scale=l1,
            atomics_busy=total(self._work, "crowding"),
        )

    def trial(
        self, setup: Setup, budget: float, balanced: bool, logs_shared: bool
    ) -> tuple[float, Timed]:
        """The launch's cycles under a what-if. With `balanced`, all its blocks are average ones."""
        runs = self._runs(thin(self._schedule, self._chosen[: self._runs_for_trials], budget))
        result = self._time(runs, setup, budget, 0 if balanced else 3, logs_shared)
        if not balanced:
            return float(np.mean([it["end"].max() for it in result.replicates])), result.timed
        demands = self._fitted(result.fit.factors, gpu := model_gpu(self._simulation, setup))
        waves = max(1, min(len(demands) // (gpu.sms * gpu.blocks_per_sm), 8))
        even = np.zeros(waves * gpu.sms * gpu.blocks_per_sm, BLOCK_DEMAND)
        for name in BLOCK_DEMAND.names or ():
            even[name] = demands[name].sum() / len(even)
        even["sm"] = -1
        return float(gpu.place(even)["end"].max()), result.timed

    @cached_property
    def _runs_for_trials(self) -> int:
        """As many of the chosen SMs as it takes to meet all the classes that they have."""
        met = [set(self._schedule.memberships[it].argmax(axis=1).tolist()) for it in self._chosen]
        return next(
            n
            for n in range(min(2, len(met)), len(met) + 1)
            if set().union(*met[:n]) == set().union(*met)
        )

    def _work_of_chosen(self) -> dict[int, Any]:
        """By place in the schedule. Interpolated blocks are run, to find what they really do."""
        places = np.concatenate(self._chosen)
        work = self._work[places]
        if self._launch_work.interpolated:
            distinct, which = np.unique(work["index"], return_inverse=True)
            found = in_launch_order(count_blocks(self._simulation, distinct.tolist()).work)[which]
            # What these few find in L2 says nothing, so the guess at their DRAM traffic stands.
            for name in ("dram_reads", "dram_writes", "dirtied"):
                found[name] = work[name] * found["l2"] / np.maximum(work["l2"], 1e-9)
            work = found
        work["count"] = 1
        return dict(zip(places.tolist(), work, strict=True))

    @cached_property
    def _snapshots(self) -> native.Snapshots | None:
        """Runs the launch in order once more, to see what the chosen blocks find in memory."""
        simulation = self._simulation
        if self._launch_work.interaction != "state":
            return None
        blocks = self._work["index"][np.concatenate(self._chosen)].tolist()
        snapshots = native.Snapshots(blocks, sorted(simulation.state))
        end = max(max(blocks) + 1, len(simulation.opening))
        with simulation.execution() as execution:
            execution.snapshots = snapshots
            plan = simulation.plan().replace(end=end)
            simulation.advance(native.Runner(execution, plan), np.inf, DOING, end)
        return snapshots

    def _runs(self, chosen: list[Indices]) -> list[_Run]:
        schedule, work = self._schedule, self._work
        runs = [self._run(places) for places in chosen]
        # Each class's stalls count as much as its instructions do in the launch.
        size = self._schedule.memberships.shape[1]
        whole = np.bincount(schedule.classes, work["instructions"] * work["count"], size)
        timed = sum(np.bincount(it.classes, it.work["instructions"], size) for it in runs)
        for run in runs:
            run.plan.blocks["share"] = np.maximum(whole / np.maximum(timed, 1), 1)[run.classes]
        return runs

    def _run(self, places: Indices) -> _Run:
        schedule = self._schedule
        work = np.array([self._timed_work[it] for it in places.tolist()])
        demands = demands_of(
            work, schedule.written_back[places], self._l2, self._simulation.capacity
        )
        classes = schedule.memberships[places].argmax(axis=1)
        blocks = np.zeros(len(places), TIMED_BLOCK)
        blocks["index"], blocks["instructions"] = work["index"], work["instructions"]
        blocks["rates_table"] = [self._l2.tables.get(it, 0) for it in work["group"].tolist()]
        blocks["weight"] = demands["dispatches"] = weights(
            schedule, places, "memory" if demands["memory"].any() else "count"
        )
        demands["memory"] *= blocks["weight"]
        demands["atomics"] *= weights(schedule, places, "atomics")
        # Of the SM's own blocks, those that crowd on one queue meet there without any rivals.
        own = np.maximum(work["crowding"], work["atomics"] / schedule.gpu.blocks_per_sm)
        blocks["rivals"] = np.maximum(demands["atomics"] / np.maximum(own, 1e-9), 1)
        return _Run(places, work, demands, classes, SamplePlan(1, blocks))

    def _time(
        self,
        runs: list[_Run],
        setup: Setup,
        budget: float,
        replicates: int,
        logs_shared: bool = False,
    ) -> _Result:
        costs = [it.work["cost"].sum() for it in runs]
        each = budget / len(runs) if sum(costs) > 1.25 * budget else np.inf
        timed = [
            self._time_run(run, setup, each / cost, logs_shared)
            for run, cost in zip(runs, costs, strict=True)
        ]
        sms = [
            TimedSm(
                run.demands,
                self._schedule.memberships[run.places],
                it.blocks["start"],
                it.blocks["end"],
                it.cycles,
            )
            for run, it in zip(runs, timed, strict=True)
        ]
        gpu = model_gpu(self._simulation, setup)
        fit = block_model.fit(sms, gpu, self._start)
        is_what_if = setup.what_ifs is not None  # which may change what atomics cost
        factors = fit.factors if is_what_if else fit.factors.with_atomics_as_counted()
        demands = self._fitted(factors, gpu)
        # Which blocks meet on an SM turns on small things, so each replicate shakes them anew.
        count = min(
            replicates, max(1, _REPLICATED_ENTRIES * replicates // _REPLICATES // len(demands)) | 1
        )
        placed = [
            factors.gpu(gpu).place(shaken(demands, fit.scatter, seed), seed)
            for seed in range(1, count + 1)
        ]
        return _Result(merged(timed), fit, sorted(placed, key=lambda it: it["end"].max()))

    def _fitted(self, factors: Factors, gpu: ModelGpu) -> Demands:
        first_wave = gpu.sms * gpu.blocks_per_sm
        return factors.apply(self._schedule.demands, self._schedule.memberships, first_wave)

    def _time_run(self, run: _Run, setup: Setup, affordable: float, logs_shared: bool) -> Timed:
        simulation, blocks = self._simulation, run.plan.blocks
        simulation.expected_instructions = planned = float(run.work["instructions"].sum())
        kept = (blocks["share"] * run.work["dirtied"] * self._l2.dirtied_scale)[
            ~self._schedule.written_back[run.places]
        ]
        long_blocks = int(np.count_nonzero(run.work["instructions"] > planned / len(blocks) / 2))
        return time_blocks(
            simulation,
            run.plan,
            planned,
            setup,
            windows=Windows.for_budget(planned, affordable * planned, 1 + long_blocks // 4),
            dirty_room=round(kept.sum())
            if self._schedule.written_back[run.places].any()
            else 2**62,
            snapshots=self._snapshots,
            logs_shared=logs_shared,
        )

    def _cache_counters(self, timed: Timed) -> Table:
        """L1's are scaled from the timed SMs, where those ran the instruction."""
        counters, rates = self._launch_work.counters, self._l2.rates[0, :-1]
        sectors, seen = requested_sectors(counters), requested_sectors(timed.counters)
        found = {
            name: np.where(
                seen > 0, timed.counters[name] * sectors / np.maximum(seen, 1), counters[name]
            )
            for name in ("l1_hits", "l2_reads", "l2_writes", "l2_write_requests")
        }
        misses = np.minimum(sectors * rates["misses"], found["l2_reads"] + found["l2_writes"])
        near = misses * rates["last_level"]
        return found | {
            "l2_misses": misses,
            "last_level_hits": near,
            "dram_reads": (misses - near) * rates["moved"],
            "dram_writes": self._l2.dram_writes,
        }


def _occupation(placed: Placements, counts: Floats) -> Occupation:
    last = np.zeros(int(placed["sm"].max()) + 1)
    np.maximum.at(last, placed["sm"].astype(np.int64), placed["end"])
    return Occupation(
        float(last.sum()), residency(placed["start"], placed["end"], np.ones(len(placed)))
    )
