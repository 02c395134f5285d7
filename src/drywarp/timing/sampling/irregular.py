"""Estimates an irregular launch, whose blocks do unequal work.

A coarse model places every block (`schedule`). A few SMs are timed with the blocks that it gave
them (`sm_runs`), and the model is fitted to their times (`block_model`). It then places all blocks
again several times, with noise. The median of these replicates is the estimate.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from drywarp.engine import native
from drywarp.engine.counters import Table
from drywarp.engine.native import BLOCK_DEMAND, TIMED_BLOCK, ModelGpu
from drywarp.execute.simulation import Simulation
from drywarp.timing.estimate import Estimate, SmActivity, residency
from drywarp.timing.issue_loop import Setup, Timed, Windows, merged, setup_of, time_blocks
from drywarp.timing.sampling import block_model
from drywarp.timing.sampling.block_model import Demands, Factors, Fit, Placements, TimedSm
from drywarp.timing.sampling.l2_estimate import L2Estimate, requested_sectors
from drywarp.timing.sampling.launch_work import LaunchWork
from drywarp.timing.sampling.plan import SamplePlan
from drywarp.timing.sampling.schedule import demands_of, model_gpu, place, schedule_of
from drywarp.timing.sampling.sm_runs import choose_runs, thin, weights
from drywarp.timing.sampling.untimed import (
    PHASE,
    Indices,
    Work,
    count_blocks,
    in_launch_order,
    total,
)

BUDGET = 1.2  # the `timing_cost` of all timed SMs together
_REPLICATES = 15
_MAX_REPLICATED_ENTRIES = 500_000  # that all replicates together may place
_MIN_ERROR = 0.06


class _Run(NamedTuple):
    """The blocks of one SM that is to be timed."""

    positions: Indices  # in the schedule
    work: Work
    demands: Demands  # those on shared resources include the other SMs' part
    classes: Indices
    plan: SamplePlan


class _Result(NamedTuple):
    """The timed SMs, the model's fit to them, and the launch as the fitted model places it."""

    timed: Timed
    fit: Fit
    replicates: list[Placements]  # from the shortest launch to the longest


class Trial(NamedTuple):
    """The result of timing an irregular launch under a what-if."""

    cycles: float  # of the whole launch
    timed: Timed


class IrregularSample:
    """The SMs to time. The profile and its what-ifs all time the same ones."""

    def __init__(
        self,
        simulation: Simulation,
        launch_work: LaunchWork,
        l2: L2Estimate,
        budget: float,
        start_budget: float = 0,
    ) -> None:
        """The budgets are `timing_cost`s: for the chosen SMs, and for timing the start."""
        self._simulation, self._launch_work, self._l2 = simulation, launch_work, l2
        self._schedule = schedule_of(simulation, launch_work, l2, start_budget)
        self._work = work = self._schedule.work
        chosen = thin(self._schedule, choose_runs(self._schedule, budget), budget)
        # An unseen entry repeats the index of a block that ran, and an SM can run that only once.
        self._chosen = [
            it[np.sort(np.unique(work["index"][it], return_index=True)[1])] for it in chosen
        ]
        self._chosen_work = self._work_of_chosen()
        self._initial_factors = Factors.identity(self._schedule.memberships.shape[1])

    def estimate(self) -> Estimate:
        """Estimates the launch as it is. The fit is kept as the starting point for what-ifs."""
        simulation, launch_work = self._simulation, self._launch_work
        setup = setup_of(simulation, self._l2.rates)
        runs = self._runs(self._chosen)
        result = self._time(runs, setup, BUDGET, _REPLICATES)
        self._initial_factors = result.fit.factors
        lengths = [it["end"].max() for it in result.replicates]
        cycles = float(np.median(lengths))
        spread = max(lengths[-1] / cycles, cycles / lengths[0]) - 1
        median = result.replicates[len(result.replicates) // 2]
        l1_scale = total(self._work, "l1") / max(sum(it.work["l1"].sum() for it in runs), 1)
        return Estimate(
            result.timed,
            launch_work.counters | self._cache_counters(result.timed),
            cycles,
            _sm_activity(median),
            dirty_sectors=self._l2.dirty_sectors,
            timed_blocks=len(result.timed.blocks),
            timed_sms=len(runs),
            sampling_error=float(_MIN_ERROR + spread + np.abs(result.fit.misfits).max()),
            l1_scale=l1_scale,
            atomics_busy=total(self._work, "contention"),
        )

    def trial(self, setup: Setup, budget: float, balanced: bool) -> Trial:
        """Times the launch under a what-if. With `balanced`, all its blocks are average ones."""
        runs = self._runs(thin(self._schedule, self._chosen[: self._runs_for_trials], budget))
        result = self._time(runs, setup, budget, replicates=0 if balanced else 3)
        if not balanced:
            lengths = [it["end"].max() for it in result.replicates]
            return Trial(float(np.mean(lengths)), result.timed)
        demands = self._fitted(result.fit.factors, gpu := model_gpu(self._simulation, setup))
        waves = max(1, min(len(demands) // (gpu.sms * gpu.blocks_per_sm), 8))
        even = np.zeros(waves * gpu.sms * gpu.blocks_per_sm, BLOCK_DEMAND)
        for name in BLOCK_DEMAND.names or ():
            even[name] = demands[name].sum() / len(even)
        even["sm"] = -1
        return Trial(float(gpu.place(even)["end"].max()), result.timed)

    @cached_property
    def _runs_for_trials(self) -> int:
        """The number of chosen SMs that it takes to cover all their classes, and at least two."""
        met = [set(self._schedule.memberships[it].argmax(axis=1).tolist()) for it in self._chosen]
        counts = range(min(2, len(met)), len(met) + 1)
        return next(n for n in counts if set().union(*met[:n]) == set().union(*met))

    def _work_of_chosen(self) -> dict[int, np.void]:
        """Returns work by position. Interpolated blocks are run, to find what they really do."""
        positions = np.concatenate(self._chosen)
        work = self._work[positions]
        if self._launch_work.interpolated:
            distinct, which = np.unique(work["index"], return_inverse=True)
            found = in_launch_order(count_blocks(self._simulation, distinct.tolist()).work)[which]
            # So few blocks say nothing of L2's hit rate, so the interpolated rates are kept.
            for name in ("dram_read_cycles", "dram_write_cycles", "dirtied_sectors"):
                found[name] = work[name] * found["l2"] / np.maximum(work["l2"], 1e-9)
            work = found
        work["count"] = 1
        return dict(zip(positions.tolist(), work, strict=True))

    @cached_property
    def _snapshots(self) -> native.Snapshots | None:
        """Runs the launch in order once more, to see what the chosen blocks find in memory."""
        simulation = self._simulation
        if self._launch_work.interaction != "state":
            return None
        blocks = self._work["index"][np.concatenate(self._chosen)].tolist()
        snapshots = native.Snapshots(blocks, sorted(simulation.state_buffers))
        end = max(max(blocks) + 1, len(simulation.first_wave_order))
        with simulation.execution() as execution:
            execution.snapshots = snapshots
            plan = simulation.plan().replace(end=end)
            simulation.advance(native.Runner(execution, plan), np.inf, PHASE, end)
        return snapshots

    def _runs(self, chosen: list[Indices]) -> list[_Run]:
        schedule, work = self._schedule, self._work
        runs = [self._run(positions) for positions in chosen]
        # Each class's stalls count as much as its instructions do in the launch.
        size = schedule.memberships.shape[1]
        whole = np.bincount(schedule.classes, work["instructions"] * work["count"], size)
        timed = sum(np.bincount(it.classes, it.work["instructions"], size) for it in runs)
        for run in runs:
            run.plan.blocks["share"] = np.maximum(whole / np.maximum(timed, 1), 1)[run.classes]
        return runs

    def _run(self, positions: Indices) -> _Run:
        schedule = self._schedule
        work = np.array([self._chosen_work[it] for it in positions.tolist()])
        written_back, wave = schedule.written_back[positions], self._simulation.capacity
        demands = demands_of(work, written_back, self._l2, wave)
        classes = schedule.memberships[positions].argmax(axis=1)
        blocks = np.zeros(len(positions), TIMED_BLOCK)
        blocks["index"], blocks["instructions"] = work["index"], work["instructions"]
        blocks["rates_table"] = [self._l2.tables.get(it, 0) for it in work["group"].tolist()]
        resource = "memory" if demands["memory"].any() else "count"
        blocks["weight"] = demands["dispatches"] = weights(schedule, positions, resource)
        demands["memory"] *= blocks["weight"]
        demands["atomics"] *= weights(schedule, positions, "atomics")
        # Timing already shows the contention among the SM's own blocks. `rivals` adds the rest.
        own = np.maximum(work["contention"], work["atomics"] / schedule.gpu.blocks_per_sm)
        blocks["rivals"] = np.maximum(demands["atomics"] / np.maximum(own, 1e-9), 1)
        return _Run(positions, work, demands, classes, SamplePlan(1, blocks))

    def _time(self, runs: list[_Run], setup: Setup, budget: float, replicates: int) -> _Result:
        """Times the runs, fits the model to them, and places the whole launch with it."""
        costs = [it.work["cost"].sum() for it in runs]
        each = budget / len(runs) if sum(costs) > 1.25 * budget else np.inf
        timed, sms = [], []
        for run, cost in zip(runs, costs, strict=True):
            timed.append(sm := self._time_run(run, setup, each / cost))
            starts, ends = sm.blocks["start"], sm.blocks["end"]
            memberships = self._schedule.memberships[run.positions]
            sms.append(TimedSm(run.demands, memberships, starts, ends, sm.cycles))
        gpu = model_gpu(self._simulation, setup)
        fit = block_model.fit(sms, gpu, self._initial_factors)
        is_what_if = setup.what_ifs is not None  # a what-if may change what atomics cost
        factors = fit.factors if is_what_if else fit.factors.with_atomics_as_counted()
        demands = self._fitted(factors, gpu)
        # Which blocks share an SM depends on small differences, so each replicate has new noise.
        affordable = _MAX_REPLICATED_ENTRIES * replicates // _REPLICATES // len(demands)
        seeds = range(1, min(replicates, affordable | 1) + 1)  # an odd count has a median
        placed = [place(factors.gpu(gpu), demands, fit.scatter, seed) for seed in seeds]
        return _Result(merged(timed), fit, sorted(placed, key=lambda it: it["end"].max()))

    def _fitted(self, factors: Factors, gpu: ModelGpu) -> Demands:
        first_wave = gpu.sms * gpu.blocks_per_sm
        return factors.apply(self._schedule.demands, self._schedule.memberships, first_wave)

    def _time_run(self, run: _Run, setup: Setup, affordable_share: float) -> Timed:
        simulation, blocks = self._simulation, run.plan.blocks
        simulation.expected_instructions = planned = float(run.work["instructions"].sum())
        # The SM's writes start to reach DRAM at the same block as they do in the launch.
        written_back = self._schedule.written_back[run.positions]
        dirtied = blocks["share"] * run.work["dirtied_sectors"] * self._l2.dirtied_scale
        long_blocks = int(np.count_nonzero(run.work["instructions"] > planned / len(blocks) / 2))
        return time_blocks(
            simulation,
            run.plan,
            planned,
            setup,
            windows=Windows.for_budget(planned, affordable_share * planned, 1 + long_blocks // 4),
            dirty_capacity=round(dirtied[~written_back].sum()) if written_back.any() else 2**62,
            snapshots=self._snapshots,
        )

    def _cache_counters(self, timed: Timed) -> Table:
        """Scales L1's counters from the timed SMs, and takes the rest from L2's rates."""
        counters, rates = self._launch_work.counters, self._l2.rates[0, :-1]
        sectors, seen = requested_sectors(counters), requested_sectors(timed.counters)
        found = {}
        for name in ("l1_hits", "l2_reads", "l2_writes", "l2_write_requests"):
            scaled = timed.counters[name] * sectors / np.maximum(seen, 1)
            found[name] = np.where(seen > 0, scaled, counters[name])
        misses = np.minimum(sectors * rates["misses"], found["l2_reads"] + found["l2_writes"])
        last_level_hits = misses * rates["last_level"]
        return found | {
            "l2_misses": misses,
            "last_level_hits": last_level_hits,
            "dram_reads": (misses - last_level_hits) * rates["moved"],
            "dram_writes": self._l2.dram_writes,
        }


def _sm_activity(placed: Placements) -> SmActivity:
    last = np.zeros(int(placed["sm"].max()) + 1)
    np.maximum.at(last, placed["sm"].astype(np.int64), placed["end"])
    resident = residency(placed["start"], placed["end"], np.ones(len(placed)))
    return SmActivity(float(last.sum()), resident)
