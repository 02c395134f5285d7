"""Losses that no defect explains: exposed latency, and a resource at its peak."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from drywarp.counts import PerInstruction
from drywarp.isa.instruction import Instruction
from drywarp.report.evidence import Evidence, Selection, ratio
from drywarp.report.findings.loss import SATURATED, Loss, estimate_gain
from drywarp.text import percent, resource_title, size
from drywarp.what_if import Change

_MIN_WAIT_SHARE = 0.15  # of warp cycles; every kernel waits a little for everything
_WORK_REMOVED = 0.1  # of a saturated resource's work, in its what-if


class _WaitRule(NamedTuple):
    kind: str
    reasons: tuple[str, ...]
    awaited: str
    advice: str
    only: Callable[[Instruction], bool] | None = None  # limits it to some awaited instructions


_WAIT_RULES = (
    _WaitRule(
        "dependency",
        ("barrier", "long_scoreboard", "short_scoreboard"),
        "a warpgroup's matrix products",
        "Keep a group of products in flight while the next is issued, or add a warpgroup.",
        lambda instruction: instruction.timing_class == "tensor_warpgroup",
    ),
    _WaitRule(
        "dependency",
        ("long_scoreboard",),
        "tensor memory",
        "Load the next columns before using these, or alternate between two accumulators.",
        lambda instruction: instruction.timing_class == "tensor_memory",
    ),
    _WaitRule(
        "barrier",
        ("barrier", "long_scoreboard", "short_scoreboard"),
        "a copy or for other warps at an mbarrier",
        "Add stages to the pipeline, or speed up the side that is waited for.",
        lambda instruction: instruction.timing_class == "mbarrier",
    ),
    _WaitRule(
        "memory-latency",
        ("long_scoreboard",),
        "their asynchronous copies",
        "Start later tiles before waiting for this one: use more stages (in Triton, num_stages).",
        lambda instruction: instruction.flow == "commit",
    ),
    _WaitRule(
        "memory-latency",
        ("long_scoreboard",),
        "global or local memory",
        "Keep more bytes in flight: load several elements before using any, or wider ones.",
    ),
    _WaitRule(
        "barrier",
        ("barrier",),
        "the rest of their block at a barrier",
        "The slowest warp is here meanwhile: even out the work, or use smaller blocks.",
    ),
    _WaitRule(
        "dependency",
        ("wait", "short_scoreboard"),
        "the result of arithmetic or shared memory",
        "Interleave independent work, such as several accumulators or elements a thread.",
    ),
    _WaitRule(
        "fence",
        ("membar",),
        "a memory fence",
        "Fence less often, from fewer threads, or at a narrower scope.",
    ),
    _WaitRule(
        "instruction-cache",
        ("no_instruction",),
        "instructions to be fetched",
        "Make the hot loop shorter: unroll and inline less.",
    ),
)

_PEAK_ADVICE = {
    "dram": ("bandwidth", "Move fewer bytes: narrower types, reuse on the chip, or fused kernels."),
    "dram_scattered": ("bandwidth", "Sort or bin the accesses, so that neighbours share lines."),
    "l2": ("bandwidth", "Reuse data within the SM, in registers, shared memory or L1."),
    "l1": ("bandwidth", "Keep more in registers: several outputs a thread, and wider accesses."),
    "lds": ("bandwidth", "Keep more in registers: several outputs a thread, and wider accesses."),
    "last_level": ("bandwidth", "Let the blocks of one die share data: they go round the dies."),
    "valu": ("pipe", "Only less arithmetic, packed math or tensor cores will help."),
    "atomics": ("atomics", "Combine the updates within the warp or the block first."),
    "dispatch": ("small-blocks", "Use fewer blocks that each do more."),
    "issue": ("pipe", "Execute fewer instructions: unroll, hoist indexing, use wider accesses."),
    "lsu": ("pipe", "Use fewer and wider loads and stores, and keep more in registers."),
    "xu": ("pipe", "Use fewer divisions, roots, transcendentals and conversions (0.5f, not 0.5)."),
    "tensor": ("pipe", "Only fewer products, or narrower types for A and B, will help."),
    "fma": ("pipe", "Only less arithmetic, half precision or tensor cores will help."),
}


def latencies(evidence: Evidence, explained: Selection) -> Iterator[Loss]:
    """Yields waits for instructions that are not `explained`, with the gain of halving each."""
    if evidence.busiest_use >= SATURATED:
        return
    explained = explained | evidence.awaits_sums
    others = ~evidence.select(lambda it: any(wait.only and wait.only(it) for wait in _WAIT_RULES))
    # A wait at a barrier for a warp that waits for memory is a wait for memory.
    is_load = evidence.counters["global_requests"] + evidence.counters["local_requests"] > 0
    behind_loads = evidence.caused("barrier") * (is_load & others & ~explained)
    turn = evidence.machine.vendor.issue_period_word
    for wait in _WAIT_RULES:
        awaited = evidence.select(wait.only) if wait.only else others
        cycles = evidence.caused(*wait.reasons) * (awaited & ~explained)
        if wait.only is None and wait.kind in ("memory-latency", "barrier"):
            cycles += behind_loads * (1 if wait.kind == "memory-latency" else -1)
        part = ratio(cycles.sum(), evidence.warp_cycles)
        if part >= _MIN_WAIT_SHARE:
            message = (
                f"Warps wait for {wait.awaited} {percent(part)} of their time, most of all here, "
                f"and schedulers issue {evidence.issue_rate:.2f} instructions a {turn}. "
                f"{wait.advice}"
            )
            yield Loss(
                wait.kind,
                message,
                estimate_gain(evidence, cycles.sum() / 2),
                cycles,
                change=_halved_latency(wait, cycles > 0),
                is_wait=True,
            )


def _halved_latency(wait: _WaitRule, awaited: Selection) -> Change | None:
    """Returns a wait's what-if. A barrier has none, since its length is other warps' work."""
    if wait.kind == "instruction-cache":
        return Change(speedups={"fetch": 2})
    return None if wait.kind == "barrier" else Change(halve_latency=awaited)


def peak(evidence: Evidence, resource: str) -> Loss:
    """Returns the loss at a saturated resource, with the gain of a tenth less work on it."""
    use, load = evidence.utilization[resource], _work_by_instruction(evidence, resource)
    title = resource_title(resource)
    message = f"{title[0].upper()}{title[1:]} is at {percent(use)} of peak"
    if load is not None:
        if resource == "dram":
            nbytes = load.sum() * evidence.machine.l1.sector_bytes
            message += f", {size(nbytes)} at {size(nbytes / evidence.seconds)}/s"
        opcodes: dict[str, float] = defaultdict(float)
        for instruction, part in zip(evidence.instructions, load, strict=True):
            opcodes[instruction.opcode] += part
        opcode = max(opcodes, key=opcodes.__getitem__)
        message += f"; {opcode} is {percent(ratio(opcodes[opcode], load.sum()))} of that"
    kind, advice = _PEAK_ADVICE.get(resource, ("pipe", "Do less of this work, or use other pipes."))
    if resource == "l2" and load is not None and load[evidence.bulk].sum() > load.sum() / 2:
        advice = "Use larger tiles, or multicast each to the blocks of a cluster."
    elif resource == "l2" and evidence.is_triton:
        advice = "Use larger tiles, so that each value that is loaded is used more often."
    change = Change(speedups=dict.fromkeys(evidence.units_of(resource), 1 / (1 - _WORK_REMOVED)))
    if resource in evidence.unit_cycles:  # a pipe's few cycles cannot be cut by a tenth
        change = Change(
            skipped_share=np.where(evidence.unit_cycles[resource] > 0, _WORK_REMOVED, 0)
        )
    message += f". {advice}"
    return Loss(kind, message, use * _WORK_REMOVED, load, change=change, max_gain=_WORK_REMOVED)


def _work_by_instruction(evidence: Evidence, resource: str) -> PerInstruction | None:
    """Returns each instruction's part in a resource's work, if that is known."""
    counters = evidence.counters
    if resource in ("dram", "l2"):
        return evidence.sectors_at(resource)
    if resource == "dram_scattered":
        return evidence.sectors_at("dram") + counters["dram_excess"]
    if resource == "l1":
        lines = np.maximum(counters["global_lines"], counters["local_requests"])
        return lines + counters["shared_wavefronts"] * (evidence.shared_pipeline == "l1")
    if resource in ("lds", "last_level"):
        return counters["shared_wavefronts" if resource == "lds" else "l2_misses"]
    return evidence.unit_cycles.get(resource)
