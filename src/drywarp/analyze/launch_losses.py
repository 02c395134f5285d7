"""Losses in the shape of a launch: its size, its last wave and its occupancy."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator

from drywarp.analyze.evidence import Evidence, share
from drywarp.analyze.loss import Loss, gain, spreading_gain
from drywarp.text import duration, percent, plural

_LATENCIES = ("long_scoreboard", "short_scoreboard", "wait", "barrier")


def overhead(evidence: Evidence) -> Loss:
    return Loss(
        "launch-bound",
        f"{duration(evidence.launch_share * evidence.seconds)} of the {duration(evidence.seconds)} "
        f"is the fixed cost of a launch, here of {plural(evidence.launch.blocks, 'block')} for "
        f"{evidence.machine.sms} SMs. Give it more work, or fuse it with its neighbours.",
        evidence.launch_share,
    )


def find(evidence: Evidence) -> Iterator[Loss]:
    yield _small_grid(evidence) if evidence.waves < 0.5 else _tail(evidence)
    if evidence.waves > 1 and evidence.occupancy.warps < evidence.occupancy.max_warps:
        yield from _occupancy(evidence)


def _small_grid(evidence: Evidence) -> Loss:
    blocks, sms = evidence.launch.blocks, evidence.machine.sms
    room = evidence.counts.blocks_per_sm * sms
    if blocks < sms:
        subject = f"{sms - blocks} of {sms} SMs get no block"
    else:
        subject = f"The grid has {blocks:,} blocks where {sms} SMs can hold {room:,}"
    return Loss(
        "small-grid",
        f"{subject}, so the launch fills {percent(evidence.waves)} of one wave. Split the work "
        "over more threads, or run other kernels beside it.",
        spreading_gain(evidence, 1 - evidence.waves),
    )


def _tail(evidence: Evidence) -> Loss:
    blocks, sms = evidence.launch.blocks, evidence.machine.sms
    wave = evidence.counts.blocks_per_sm * sms
    partial_wave = 1 - evidence.waves / math.ceil(evidence.waves)
    idle = evidence.idle_sm_share
    if evidence.waves > 1 and partial_wave >= idle / 2:
        message = (
            f"{blocks:,} blocks make {plural(blocks // wave, 'full wave')} of {wave:,} and a last "
            f"one of {blocks % wave:,}. Size the grid to whole waves, or make the blocks shorter."
        )
    elif partial_wave >= idle / 2:
        message = (
            f"{blocks:,} blocks fill {percent(evidence.waves)} of the one wave of {wave:,} that "
            f"{sms} SMs can hold. Use more and shorter blocks."
        )
    else:
        message = (
            f"SMs stand idle for {percent(idle)} of the time while the slowest blocks finish. "
            "Even out the blocks' work, split the long ones, or start them first."
        )
    return Loss("tail", message, spreading_gain(evidence, max(partial_wave, idle)))


def _occupancy(evidence: Evidence) -> Iterator[Loss]:
    """The next step up in resident warps, and what it takes."""
    now = evidence.occupancy
    step = _smaller_needs(evidence) or _other_block_size(evidence)
    if step is None:
        return
    warps, advice = step
    # The grid may run out of blocks before the SMs are full.
    factor = min(warps / now.warps, evidence.waves)
    waiting = evidence.caused(*_LATENCIES)
    yield Loss(
        "occupancy",
        f"An SM holds {now.warps} of {now.max_warps} warps, limited by "
        f"{' and '.join(now.limiters)}: too few to hide the "
        f"{percent(share(waiting.sum(), evidence.warp_cycles))} of their time that they wait, most "
        f"of all here. With {advice} it would hold {warps}.",
        gain(evidence, evidence.warp_cycles * (1 - 1 / factor)),
        waiting,
    )


def _smaller_needs(evidence: Evidence) -> tuple[int, str] | None:
    """The warps resident with one block more, if fewer registers or shared bytes allow that."""
    now = evidence.occupancy
    if not set(now.limiters) <= {"registers", "shared"}:
        return None

    def most(limiter: str, used: int, limits: Callable[[int], dict[str, int]]) -> int:
        return bisect_left(range(1, used + 1), True, key=lambda n: limits(n)[limiter] <= now.blocks)

    registers, shared, changes = evidence.code.registers, evidence.shared_bytes, []
    if "registers" in now.limiters:
        registers = most(
            "registers", registers, lambda n: evidence.occupancy_with(registers=n).limits
        )
        changes.append(f"{registers} registers a thread, not {evidence.code.registers},")
    if "shared" in now.limiters:
        shared = most("shared", shared, lambda n: evidence.occupancy_with(shared=n).limits)
        changes.append(f"{shared:,} bytes of shared memory, not {evidence.shared_bytes:,},")
    warps = evidence.occupancy_with(registers=registers, shared=shared).warps
    return (warps, " and ".join(changes)) if warps > now.warps else None


def _other_block_size(evidence: Evidence) -> tuple[int, str] | None:
    """The nearest block size that keeps most warps resident, if that is more than now."""
    machine, threads = evidence.machine, evidence.launch.threads_per_block
    sizes = range(machine.issue.lanes, machine.limits.threads_per_block + 1, machine.issue.lanes)
    warps = {size: evidence.occupancy_with(threads=size).warps for size in sizes}
    best = max(sizes, key=lambda size: (warps[size], -abs(size - threads)))
    if warps[best] <= evidence.occupancy.warps:
        return None
    return warps[best], f"{best} threads a block, not {threads},"
