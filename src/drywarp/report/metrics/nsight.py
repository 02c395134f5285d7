"""Whole-launch figures under Nsight Compute's names. What is not modelled is left out."""

from __future__ import annotations

from drywarp.report.evidence import MEMORY, Evidence, ratio, share
from drywarp.report.metrics.profiler import MetricGroup, Metrics
from drywarp.report.schema import Provenance

_OPS = {"load": "ld", "store": "st", "atomic": "atom", "reduction": "red"}
_LIMITS = {"shared": "shared_mem"}
_ELAPSED = "avg.pct_of_peak_sustained_elapsed"
_ACTIVE = "avg.pct_of_peak_sustained_active"

# Nsight gives the use of some pipes by cycles, and of the others by instructions.
_PIPES_BY_CYCLES = ("alu", "fma", "fmaheavy", "fp64", "tensor")
_PIPES_BY_INSTRUCTIONS = ("adu", "cbu", "fp16", "lsu", "uniform", "xu")


def groups(evidence: Evidence, counted: Provenance, timed: Provenance) -> list[MetricGroup]:
    predicated: Provenance = counted if evidence.counts.guards_counted else "extrapolated"
    return [
        MetricGroup("counted", _launch(evidence)),
        MetricGroup(counted, _instructions(evidence)),
        MetricGroup(predicated, _lanes(evidence, "_pred_on", "threads_true")),
        MetricGroup(counted, _requests(evidence)),
        MetricGroup(timed, _caches(evidence)),
        MetricGroup(timed, _time(evidence)),
        MetricGroup(timed, _throughput(evidence)),
        MetricGroup(timed, _warps(evidence)),
    ]


def recorded(evidence: Evidence) -> list[str]:
    """Lists the metrics that follow from a replay's inputs, and so are not predictions."""
    guarded = _lanes(evidence, "_pred_on", "threads_true")
    groups = (_instructions(evidence), guarded, _requests(evidence), _caches(evidence))
    names = (name for group in groups for name, _ in group if not name.endswith(".per_second"))
    return sorted(names)


def compute_throughput(evidence: Evidence) -> float:
    return max(evidence.use_elapsed(name) for name in evidence.unit_cycles if name in evidence.busy)


def memory_throughput(evidence: Evidence) -> float:
    return max(map(evidence.use_elapsed, MEMORY))


def achieved_occupancy(evidence: Evidence) -> float:
    slots = evidence.counts.active_cycles * evidence.occupancy.max_warps
    return share(evidence.warp_cycles, slots)


def l1_hit_rate(evidence: Evidence) -> float | None:
    """Returns the hit rate of global and local loads, or None if there are none."""
    loads = evidence.accesses["load"] & ~evidence.bulk
    sectors = evidence.total("global_sectors", loads) + evidence.total("local_sectors", loads)
    return share(evidence.total("l1_hits"), sectors) if sectors else None


def l2_hit_rate(evidence: Evidence) -> float | None:
    """Returns the hit rate of loads, or None if none reached L2."""
    reads = evidence.total("l2_reads")
    misses = evidence.total("l2_misses", evidence.accesses["load"])
    return share(reads - misses, reads) if reads else None


def _launch(evidence: Evidence) -> Metrics:
    launch, machine, occupancy = evidence.launch, evidence.machine, evidence.occupancy
    for axis, blocks, threads in zip("xyz", launch.grid, launch.block, strict=True):
        yield f"launch__grid_dim_{axis}", blocks
        yield f"launch__block_dim_{axis}", threads
    yield "launch__grid_size", launch.blocks
    yield "launch__block_size", launch.threads_per_block
    yield "launch__thread_count", launch.blocks * launch.threads_per_block
    yield "launch__sm_count", machine.sms
    yield "launch__registers_per_thread", evidence.code.registers
    yield "launch__barrier_count", evidence.code.barriers
    yield "launch__shared_mem_per_block_static", evidence.code.static_shared
    yield "launch__shared_mem_per_block_dynamic", launch.shared
    yield "launch__shared_mem_per_block_driver", machine.limits.shared_reserved
    yield "launch__shared_mem_per_block", evidence.shared_bytes + machine.limits.shared_reserved
    yield "launch__waves_per_multiprocessor", evidence.waves
    for limiter, limit in occupancy.limits.items():
        yield f"launch__occupancy_limit_{_LIMITS.get(limiter, limiter)}", limit
    yield "sm__maximum_warps_avg_per_active_cycle", occupancy.warps
    yield "sm__maximum_warps_per_active_cycle_pct", 100 * occupancy.warps / occupancy.max_warps
    yield "smsp__maximum_warps_avg_per_active_cycle", occupancy.warps / machine.issue.schedulers


def _instructions(evidence: Evidence) -> Metrics:
    executed = evidence.total("executed")
    yield "sm__inst_executed.sum", executed
    yield "smsp__inst_executed.sum", executed
    yield from _lanes(evidence, "", "threads")
    yield "smsp__sass_branch_targets_threads_divergent.sum", evidence.total("divergent")


def _lanes(evidence: Evidence, name: str, counter: str) -> Metrics:
    threads, executed = evidence.total(counter), evidence.total("executed")
    yield f"smsp__thread_inst_executed{name}.sum", threads
    yield f"smsp__thread_inst_executed{name}_per_inst_executed.ratio", ratio(threads, executed)


def _requests(evidence: Evidence) -> Metrics:
    for space, kinds in (("global", tuple(_OPS)), ("local", ("load", "store"))):
        for kind in kinds:
            name = f"pipe_lsu_mem_{space}_op_{_OPS[kind]}"
            where = evidence.accesses[kind] & ~evidence.bulk
            requests = evidence.total(f"{space}_requests", where)
            sectors = evidence.total(f"{space}_sectors", where)
            yield f"l1tex__t_requests_{name}.sum", requests
            yield f"l1tex__t_sectors_{name}.sum", sectors
            if requests:
                yield f"l1tex__average_t_sectors_per_request_{name}.ratio", sectors / requests
    accesses = evidence.accesses
    for name, chosen in (
        ("", None),
        ("_op_ld", accesses["load"]),
        ("_op_st", accesses["store"]),
        ("_op_atom", accesses["atomic"] | accesses["reduction"]),
    ):
        wavefronts = evidence.total("shared_wavefronts", chosen)
        conflicts = wavefronts - evidence.total("shared_ideal_wavefronts", chosen)
        yield f"l1tex__data_pipe_lsu_wavefronts_mem_shared{name}.sum", wavefronts
        yield f"l1tex__data_bank_conflicts_pipe_lsu_mem_shared{name}.sum", conflicts


def _caches(evidence: Evidence) -> Metrics:
    total, accesses = evidence.total, evidence.accesses
    yield "launch__shared_mem_config_size", evidence.counts.carveout
    if l1_sectors := total("global_sectors") + total("local_sectors"):
        yield "l1tex__t_sector_hit_rate.pct", 100 * share(total("l1_hits"), l1_sectors)
    for space in ("global", "local"):
        loads = accesses["load"] & ~evidence.bulk & (evidence.counters[f"{space}_requests"] > 0)
        if sectors := total("global_sectors", loads) + total("local_sectors", loads):
            rate = share(total("l1_hits", loads), sectors)
            yield f"l1tex__t_sector_pipe_lsu_mem_{space}_op_ld_hit_rate.pct", 100 * rate

    l2_sectors = total("l2_reads") + total("l2_writes")
    for source in ("", "_srcunit_tex"):  # the model has no other source
        yield f"lts__t_sectors{source}.sum", l2_sectors
        yield f"lts__t_sectors{source}_op_read.sum", total("l2_reads")
        for kind, op in (("store", "write"), ("atomic", "atom"), ("reduction", "red")):
            yield f"lts__t_sectors{source}_op_{op}.sum", total("l2_writes", accesses[kind])
    if l2_sectors:  # as in Nsight, a store that needs no read from DRAM is a hit
        yield "lts__t_sector_hit_rate.pct", 100 * (1 - share(total("l2_misses"), l2_sectors))
    if (read_rate := l2_hit_rate(evidence)) is not None:
        yield "lts__t_sector_op_read_hit_rate.pct", 100 * read_rate

    reads, writes = total("dram_reads"), total("dram_writes")
    for name, sectors in (("_read", reads), ("_write", writes), ("", reads + writes)):
        nbytes = sectors * evidence.machine.l1.sector_bytes
        yield f"dram__sectors{name}.sum", sectors
        yield f"dram__bytes{name}.sum", nbytes
        yield f"dram__bytes{name}.sum.per_second", nbytes / evidence.seconds


def _time(evidence: Evidence) -> Metrics:
    counts = evidence.counts
    yield "gpc__cycles_elapsed.max", evidence.cycles
    yield "sm__cycles_elapsed.max", evidence.cycles
    yield "gpc__cycles_elapsed.avg.per_second", counts.clock_mhz * 1e6
    yield "gpu__time_duration.sum", evidence.seconds * 1e9
    yield "sm__cycles_active.avg", counts.active_cycles / evidence.machine.sms
    yield "sm__cycles_active.sum", round(counts.active_cycles)


def _throughput(evidence: Evidence) -> Metrics:
    yield f"sm__throughput.{_ELAPSED}", 100 * compute_throughput(evidence)
    yield f"gpu__compute_memory_throughput.{_ELAPSED}", 100 * memory_throughput(evidence)
    for name, resource in (
        ("l1tex__", "l1"),
        ("lts__", "l2"),
        ("dram__", "dram"),
        ("gpu__dram_", "dram"),
    ):
        yield f"{name}throughput.{_ELAPSED}", 100 * evidence.use_elapsed(resource)
    yield f"l1tex__throughput.{_ACTIVE}", 100 * evidence.use_active("l1")

    for pipe in evidence.unit_cycles:
        value = 100 * evidence.use_active(pipe)
        if pipe in _PIPES_BY_CYCLES:
            yield f"sm__pipe_{pipe}_cycles_active.{_ACTIVE}", value
        elif pipe in _PIPES_BY_INSTRUCTIONS:
            yield f"sm__inst_executed_pipe_{pipe}.{_ACTIVE}", value


def _warps(evidence: Evidence) -> Metrics:
    executed, warp_cycles = evidence.total("executed"), evidence.warp_cycles
    sm_cycles, scheduler_cycles = evidence.counts.active_cycles, evidence.scheduler_cycles
    eligible = evidence.stalled("selected", "not_selected")
    yield "sm__inst_executed.avg.per_cycle_active", ratio(executed, sm_cycles)
    yield "sm__warps_active.avg.per_cycle_active", ratio(warp_cycles, sm_cycles)
    yield f"sm__warps_active.{_ACTIVE}", 100 * achieved_occupancy(evidence)
    yield "smsp__warps_active.avg.per_cycle_active", ratio(warp_cycles, scheduler_cycles)
    yield "smsp__warps_eligible.avg.per_cycle_active", ratio(eligible, scheduler_cycles)
    yield "smsp__issue_active.avg.per_cycle_active", evidence.use_active("issue")
    yield f"smsp__issue_active.{_ACTIVE}", 100 * evidence.use_active("issue")
    yield "smsp__average_warp_latency_per_inst_issued.ratio", ratio(warp_cycles, executed)
    for reason in evidence.stalls:
        cycles = evidence.stalled(reason)
        name = f"warps_issue_stalled_{reason}"
        yield f"smsp__{name}.sum", cycles
        yield f"smsp__average_{name}_per_issue_active.ratio", ratio(cycles, executed)
