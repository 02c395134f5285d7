"""AMD's figures under rocprof's names. What is not modelled is left out."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from drywarp.counts import PerInstruction
from drywarp.report.evidence import Evidence, Selection, ratio, share
from drywarp.report.metrics.profiler import MetricGroup, Metrics
from drywarp.report.schema import Provenance

_REASONS = {
    "ISSUED": ("selected",),
    "WAITCNT": ("long_scoreboard", "short_scoreboard", "drain"),
    "ARBITER_NOT_WIN": ("not_selected", "dispatch_stall"),
    "ARBITER_WIN_EX_STALL": ("math_pipe_throttle", "lg_throttle", "mio_throttle", "tex_throttle"),
    "BARRIER_WAIT": ("barrier",),
    "INTERNAL_INSTRUCTION": ("wait",),
    "NO_INSTRUCTION_AVAILABLE": ("no_instruction", "branch_resolving"),
    "SLEEP_WAIT": ("sleeping",),
}
_NAME_OF = {reason: name for name, reasons in _REASONS.items() for reason in reasons}
_CLASSES = {
    "SALU": ("salu",),
    "SMEM": ("scalar_memory",),
    "VMEM": ("global",),
    "LDS": ("shared",),
    "BRANCH": ("branch",),
    "MFMA": ("tensor", "tensor_fp32", "tensor_fp64"),
}
_QUAD_CYCLE = 4  # the SQ counters count in units of four cycles


def groups(evidence: Evidence, counted: Provenance, timed: Provenance) -> list[MetricGroup]:
    return [
        MetricGroup("counted", _launch(evidence)),
        MetricGroup(counted, _counted(evidence)),
        MetricGroup(timed, _timed(evidence)),
    ]


def name_of(reason: str) -> str:
    return _NAME_OF.get(reason, "OTHER_WAIT")


def stalls(evidence: Evidence, table: Mapping[str, PerInstruction]) -> dict[str, PerInstruction]:
    """Regroups stalls under rocprof's reasons. `s_waitcnt` and `s_nop` never count as issued."""
    named = {name: np.zeros(len(evidence.instructions)) for name in (*_REASONS, "OTHER_WAIT")}
    for reason, cycles in table.items():
        named[name_of(reason)] += cycles
    for name, opcodes in (
        ("WAITCNT", ("s_waitcnt",)),
        ("INTERNAL_INSTRUCTION", ("s_nop", "s_setprio")),
    ):
        turns = named["ISSUED"] * np.isin([it.opcode for it in evidence.instructions], opcodes)
        named[name] += turns
        named["ISSUED"] -= turns
    return named


def _vector(evidence: Evidence) -> Selection:
    return evidence.select(lambda it: it.opcode.startswith("v_"))


def _launch(evidence: Evidence) -> Metrics:
    needs, threads = evidence.code.occupancy_resources, evidence.launch.threads_per_block
    yield "Grid_Size", evidence.launch.blocks * threads
    yield "Workgroup_Size", threads
    yield "LDS_Per_Workgroup", evidence.shared_bytes
    yield "Scratch_Per_Workitem", evidence.code.stack or 0
    yield "Arch_VGPR", needs["registers"]
    yield "Accum_VGPR", needs["agprs"]
    yield "SGPR", needs["sgprs"]
    yield "SQ_WAVES", evidence.launch.blocks * evidence.occupancy.demands["warps"].asked


def _counted(evidence: Evidence) -> Metrics:
    total, classes = evidence.total, [it.timing_class for it in evidence.instructions]
    yield "SQ_INSTS", total("executed")
    yield "SQ_INSTS_VALU", total("executed", _vector(evidence))
    for name, members in _CLASSES.items():
        yield f"SQ_INSTS_{name}", total("executed", np.isin(classes, members))
    loads = evidence.accesses["load"]
    for name, where in (("RD", loads), ("WR", ~loads)):
        yield f"SQ_INSTS_VMEM_{name}", total("executed", np.isin(classes, "global") & where)
    lanes = evidence.machine.issue.lanes * total("executed", _vector(evidence))
    yield "VALUUtilization", 100 * ratio(total("threads", _vector(evidence)), lanes)
    yield "SQ_LDS_IDX_ACTIVE", total("shared_wavefronts")
    yield "SQ_LDS_BANK_CONFLICT", total("shared_wavefronts") - total("shared_ideal_wavefronts")


def _timed(evidence: Evidence) -> Metrics:
    total, machine, sector = evidence.total, evidence.machine, evidence.machine.l1.sector_bytes
    named = stalls(evidence, evidence.stalls)
    yield "GRBM_GUI_ACTIVE", evidence.cycles
    yield "Duration_ns", evidence.seconds * 1e9
    yield "SQ_WAVE_CYCLES", round(evidence.warp_cycles / _QUAD_CYCLE)
    yield "SQ_ACTIVE_INST_ANY", round(named["ISSUED"].sum() / _QUAD_CYCLE)
    for_issue = named["ARBITER_NOT_WIN"].sum() + named["ARBITER_WIN_EX_STALL"].sum()
    yield "SQ_WAIT_INST_ANY", round(for_issue / _QUAD_CYCLE)
    yield (
        "SQ_WAIT_ANY",
        round((evidence.warp_cycles - for_issue - named["ISSUED"].sum()) / _QUAD_CYCLE),
    )
    yield "SQ_VALU_MFMA_BUSY_CYCLES", round(evidence.busy.get("tensor", 0))
    yield "VALUBusy", 100 * evidence.use_elapsed("valu")
    yield "MfmaUtil", 100 * evidence.use_elapsed("tensor")
    yield "MeanOccupancyPerCU", ratio(evidence.warp_cycles, evidence.cycles * machine.sms)
    yield "FETCH_SIZE", (total("dram_reads") + total("last_level_hits")) * sector / 1024
    if sectors := total("l2_reads") + total("l2_writes"):
        yield "L2CacheHit", 100 * (1 - share(total("l2_misses"), sectors))
