"""Losses in how a kernel reaches memory: coalescing, banks, local memory and atomics."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from drywarp.counts import PerInstruction
from drywarp.isa.instruction import Instruction
from drywarp.isa.memory_mode import Flag
from drywarp.report.evidence import Evidence, Selection, ratio, share
from drywarp.report.findings.loss import (
    REACHABLE,
    SATURATED,
    Loss,
    gain,
    line_by_line,
    others,
    queueing,
    unit_relief,
)
from drywarp.text import amount, percent, plural, size
from drywarp.what_if import Change

_L2_TRAFFIC = ("l2_reads", "l2_writes")
_DRAM_TRAFFIC = ("dram_reads", "dram_writes")


def find(evidence: Evidence) -> Iterator[Loss]:
    counters, accesses = evidence.counters, evidence.accesses
    atomic = accesses["atomic"] | accesses["reduction"]
    scattered = counters["global_sectors"] > counters["global_ideal_sectors"]
    conflicting = counters["shared_wavefronts"] > counters["shared_ideal_wavefronts"]
    # A profiler takes these counts in separate runs, so they can disagree.
    scattered &= counters["global_requests"] > 0
    conflicting &= counters["shared_requests"] > 0
    scattered &= ~atomic
    yield from line_by_line(
        evidence,
        scattered,
        partial(_uncoalesced, evidence, scattered),
        lambda line: (_excess(evidence, "global", "sectors", line), evidence.indirect[line].any()),
    )
    yield from line_by_line(
        evidence,
        conflicting & ~atomic,
        partial(_bank_conflict, evidence),
        partial(_excess, evidence, "shared", "wavefronts"),
    )
    yield from line_by_line(evidence, conflicting & atomic, partial(_shared_atomics, evidence))
    global_atomic = atomic & (counters["global_requests"] > 0) & ~evidence.bulk
    yield from line_by_line(
        evidence, global_atomic, partial(_global_atomics, evidence, global_atomic)
    )

    local = counters["local_requests"] > 0
    spill = evidence.select(lambda instruction: instruction.spill)
    if (local & spill).any():
        yield _spill(evidence, local & spill)
    if (local & ~spill).any():
        yield _local_memory(evidence, local & ~spill)


def _excess(evidence: Evidence, space: str, unit: str, where: Selection) -> float:
    """How many times the ideal, which follows from a stride."""
    taken, ideal = (evidence.total(f"{space}{it}_{unit}", where) for it in ("", "_ideal"))
    return round(ratio(taken, ideal), 1)


def _kinds(evidence: Evidence, where: Selection) -> str:
    kinds = (kind for kind in ("load", "store") if evidence.accesses[kind][where].any())
    return " or ".join(kinds) or "access"


def _uncoalesced(evidence: Evidence, peers: Selection, where: Selection) -> Loss:
    total, counters, l1 = evidence.total, evidence.counters, evidence.machine.l1
    requests, sectors = total("global_requests", where), total("global_sectors", where)
    ideal = total("global_ideal_sectors", where)
    ideal_lines = max(requests, ideal * l1.sector_bytes / l1.line_bytes)
    relief = {"l1": max(0, total("global_lines", where) - ideal_lines) / l1.tags_per_cycle}
    for level, names in (("l2", _L2_TRAFFIC), ("dram", _DRAM_TRAFFIC)):
        traffic = _traffic(evidence, names)
        # The first of several accesses to a structure fetches what the others then use.
        beyond_ideal = traffic - counters["global_ideal_sectors"]
        wasted = min(beyond_ideal[where].sum(), beyond_ideal[peers].sum())
        relief[level] = evidence.busy[level] * share(wasted, traffic.sum())
    if "dram_scattered" in evidence.busy:
        scattering = evidence.busy["dram_scattered"] - evidence.busy["dram"]
        mine = share(total("dram_excess", where), total("dram_excess"))
        relief["dram_scattered"] = relief["dram"] + scattering * mine
    waiting = queueing(evidence, where, _dram_latency(evidence)) * (1 - ideal / sectors)
    advice = _coalescing_advice(evidence, where)
    return Loss(
        "uncoalesced",
        f"A global {_kinds(evidence, where)}{others(evidence, where)} touches "
        f"{sectors / requests:.3g} sectors a request where {ideal / requests:.3g} would do. "
        f"{advice}",
        gain(evidence, waiting, relief),
        (counters["global_sectors"] - counters["global_ideal_sectors"]) * where,
        relief,
        _glaring(sectors, ideal, total("global_sectors")),
        _gross(evidence, sectors, ideal, relief["l1"]),
        Change(coalesced=where, peers=peers),
    )


def _coalescing_advice(evidence: Evidence, where: Selection) -> str:
    total, lanes = evidence.total, evidence.machine.issue.lanes
    requests, sectors = total("global_requests", where), total("global_sectors", where)
    ideal = total("global_ideal_sectors", where)
    if all(_copies_past_l1(evidence.instructions[i]) for i in np.flatnonzero(where).tolist()):
        return (
            "It is an asynchronous copy, so each aligned 32 bytes should also land aligned in "
            "shared memory: swizzle the tile or pad it by 32 bytes, and copy whole rows."
        )
    indirect = where & evidence.indirect
    wasted = total("global_sectors", indirect) - total("global_ideal_sectors", indirect)
    if wasted > (sectors - ideal) / 2:
        return (
            "Its address comes from loaded data: sort or renumber the indices so that neighbouring "
            "threads get nearby ones, or let a warp share each run of elements."
        )
    width = evidence.launch.block[0]
    rows = math.ceil(min(lanes, evidence.launch.threads_per_block) / width)
    # Each row is dense, but for a sector at its ends, and lies in a line of its own.
    dense_rows = sectors <= rows * requests * (math.ceil(ideal / requests / rows) + 1)
    if rows > 1 and dense_rows and total("global_lines", where) >= 0.75 * rows * requests:
        return (
            f"A block is {plural(width, 'thread')} wide, so a warp spans {rows} rows: make it "
            f"{lanes} wide, or stage a tile through shared memory."
        )
    if sectors < 1.9 * ideal:  # even a stride of two doubles them
        return (
            f"Its data does not start on {evidence.machine.l1.sector_bytes}-byte boundaries: align "
            "or pad the rows, or stage a tile through shared memory."
        )
    return (
        "Let neighbouring threads touch neighbouring addresses: swap the indices, use one array a "
        "field, or stage through shared memory."
    )


def _copies_past_l1(instruction: Instruction) -> bool:
    return any(op.name == "copy_async" and op.mode & Flag.COHERENT for op in instruction.ops)


def _bank_conflict(evidence: Evidence, where: Selection) -> Loss:
    ways = ratio(
        evidence.total("shared_wavefronts", where), evidence.total("shared_ideal_wavefronts", where)
    )
    article = "an" if int(ways) in (8, 11, 18) else "a"
    advice = (
        "Index with a stride of 1, or in a 2-D tile pad each row or XOR the column with the row."
    )
    if evidence.is_triton:
        advice = "Triton picks the layout: try other tile sizes or num_warps, or fewer transposes."
    return _shared_replays(
        evidence,
        where,
        "bank-conflict",
        f"A shared {_kinds(evidence, where)}{others(evidence, where)} "
        f"has {article} {ways:.3g}-way bank conflict",
        advice,
    )


def _shared_atomics(evidence: Evidence, where: Selection) -> Loss:
    return _shared_replays(
        evidence,
        where,
        "atomics",
        f"The lanes of a shared atomic{others(evidence, where)} collide",
        "Combine equal addresses within the warp first, or spread them over several copies.",
    )


def _shared_replays(
    evidence: Evidence, where: Selection, kind: str, subject: str, advice: str
) -> Loss:
    total, counters = evidence.total, evidence.counters
    requests, wavefronts = total("shared_requests", where), total("shared_wavefronts", where)
    ideal = total("shared_ideal_wavefronts", where)
    relief = {evidence.shared_pipeline: float(wavefronts - ideal)}
    waiting = queueing(evidence, where, _class_latency(evidence, where)) * (1 - ideal / wavefronts)
    return Loss(
        kind,
        f"{subject}: {ratio(wavefronts, requests):.3g} wavefronts a request where "
        f"{ratio(ideal, requests):.3g} would do. {advice}",
        gain(evidence, waiting, relief),
        (counters["shared_wavefronts"] - counters["shared_ideal_wavefronts"]) * where,
        relief,
        _glaring(wavefronts, ideal, total("shared_wavefronts")),
        _gross(evidence, wavefronts, ideal, wavefronts - ideal),
        Change(conflict_free=where),
    )


def _crowded(evidence: Evidence, atomics: Selection) -> bool:
    """Whether the busiest place in L2 has twice the work that an even spread would give it."""
    machine = evidence.machine
    cycles = machine.l2.atomic_sector_cycles / machine.l2_clock_ratio(evidence.counts.clock_mhz)
    even = evidence.total("global_sectors", atomics) * cycles / machine.l2.slices
    return evidence.busy.get("atomics", 0) >= 2 * even


def _global_atomics(evidence: Evidence, peers: Selection, where: Selection) -> Loss:
    total = evidence.total
    updates, sectors = total("threads_true", where), total("global_sectors", where)
    # Reductions hold up no warp: the launch waits for them with its SMs idle, or as warps drain.
    waiting = queueing(evidence, where, _dram_latency(evidence)) + evidence.stalled("drain")
    idle = evidence.idle_sm_share if evidence.launch.blocks >= evidence.machine.sms else 0
    seen = idle + (1 - idle) * share(waiting, evidence.warp_cycles)
    mine = ratio(updates, total("threads_true", peers))
    relief = {"atomics": evidence.busy.get("atomics", 0) * mine}
    held = evidence.use_active("atomics") * mine if _crowded(evidence, peers) else 0
    others_use = max(use for name, use in evidence.utilization.items() if name != "atomics")
    felt = held if held >= SATURATED else min(seen, held)
    saved = min(felt, 1 - others_use / REACHABLE) * (1 - evidence.launch_share)
    l2, busiest = evidence.machine.l2, int(np.argmax(evidence.counters["threads_true"] * where))
    turn = l2.float_atomic_cycles if evidence.instructions[busiest].is_float else l2.atomic_cycles
    turn /= evidence.machine.l2_clock_ratio(evidence.counts.clock_mhz)
    return Loss(
        "atomics",
        f"{amount(updates)} global atomic updates{others(evidence, where)} queue in L2, where "
        f"those of one address take {turn:.2g} cycles each. Combine "
        "them within the warp or the block first, or spread them over several copies.",
        max(0.0, saved),
        evidence.counters["threads_true"] * where,
        relief,
        glaring=updates >= 16 * sectors and sectors >= total("global_requests") / 8,
        change=Change(unqueued=where),
    )


def _spill(evidence: Evidence, where: Selection) -> Loss:
    """The registers that would hold the spills may leave room for fewer blocks."""
    code, limits = evidence.code, evidence.machine.limits
    registers = min(code.needs["registers"] + (code.stack or 0) // 4, limits.registers_per_thread)
    loss = _local_traffic(
        evidence,
        where,
        "spill",
        f"Spills from {evidence.code.registers} registers a thread",
        "Allow more registers (__launch_bounds__, -maxrregcount), or keep fewer values live.",
    )
    blocks = max(1, evidence.occupancy_with(registers=registers).blocks)
    return replace(loss, change=Change(removed=where, resident_blocks=blocks))


def _local_memory(evidence: Evidence, where: Selection) -> Loss:
    return _local_traffic(
        evidence,
        where,
        "local-memory",
        "Arrays or call frames in local memory",
        "Index small arrays with constants (#pragma unroll) so that they stay in registers, or "
        "move them to shared memory.",
    )


def _local_traffic(
    evidence: Evidence, where: Selection, kind: str, subject: str, advice: str
) -> Loss:
    total, counters, l1 = evidence.total, evidence.counters, evidence.machine.l1
    sectors = total("local_sectors", where)
    relief = unit_relief(evidence, where)
    in_l1 = total("shared_wavefronts") * _row(evidence) * (evidence.shared_pipeline == "l1")
    relief["l1"] = evidence.busy["l1"] * share(sectors, sectors + total("global_sectors") + in_l1)
    for level, names in (("l2", _L2_TRAFFIC), ("dram", _DRAM_TRAFFIC)):
        traffic = _traffic(evidence, names)
        relief[level] = evidence.busy[level] * share(traffic[where].sum(), traffic.sum())
    waiting = evidence.caused(*evidence.causes) * where
    return Loss(
        kind,
        f"{subject}{others(evidence, where)} take "
        f"{percent(ratio(total('executed', where), total('executed')))} of the instructions and "
        f"move {size(sectors * l1.sector_bytes)}. {advice}",
        gain(evidence, waiting.sum(), relief),
        waiting + counters["local_sectors"] * where,
        relief,
        total("executed", where) >= 0.05 * total("executed"),
        change=Change(removed=where),
    )


def _row(evidence: Evidence) -> float:
    """The sectors that pass through L1 in the time of one wavefront."""
    return evidence.machine.l1.bytes_per_cycle / evidence.machine.l1.sector_bytes


def _glaring(taken: int, ideal: int, kernel_total: int) -> bool:
    """Twice the ideal, and a good part of all that the kernel does in that memory."""
    return taken >= 2 * ideal and taken - ideal >= kernel_total / 4


def _gross(evidence: Evidence, taken: int, ideal: int, cycles: float) -> bool:
    """Eight times the ideal, and done often enough to take a twentieth of L1's time."""
    return taken >= 8 * ideal and cycles >= evidence.counts.active_cycles / 20


def _traffic(evidence: Evidence, names: tuple[str, str]) -> PerInstruction:
    return evidence.counters[names[0]] + evidence.counters[names[1]]


def _dram_latency(evidence: Evidence) -> float:
    return evidence.machine.dram_latency(evidence.counts.clock_mhz)


def _class_latency(evidence: Evidence, where: Selection) -> int:
    first = evidence.instructions[int(np.argmax(where))]
    return evidence.machine.classes[first.timing_class].latency
