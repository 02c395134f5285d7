"""Where the time goes when no defect explains it: exposed latency, and a resource at its peak."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from drywarp.analyze.evidence import Evidence, Selection, ratio
from drywarp.analyze.loss import Loss, gain
from drywarp.analyze.summary import BUSY
from drywarp.simulate.counts import PerInstruction
from drywarp.text import percent, resource_title, size

_NOTABLE = 0.15  # of warp cycles; every kernel waits a little for everything


class _Wait(NamedTuple):
    kind: str
    reasons: tuple[str, ...]
    awaited: str
    advice: str


_WAITS = (
    _Wait(
        "memory-latency",
        ("long_scoreboard",),
        "global or local memory",
        "Keep more bytes in flight: load several elements before using any, or wider ones.",
    ),
    _Wait(
        "barrier",
        ("barrier",),
        "the rest of their block at a barrier",
        "Even out the work before it, do more between barriers, or use smaller blocks.",
    ),
    _Wait(
        "dependency",
        ("wait", "short_scoreboard"),
        "the result of arithmetic or shared memory",
        "Interleave independent work, such as several accumulators or elements a thread.",
    ),
    _Wait(
        "fence",
        ("membar",),
        "a memory fence",
        "Fence less often, from fewer threads, or at a narrower scope.",
    ),
    _Wait(
        "instruction-cache",
        ("no_instruction",),
        "instructions to be fetched",
        "Make the hot loop shorter: unroll and inline less.",
    ),
)

_ADVICE = {
    "dram": "Move fewer bytes: use narrower types, reuse data on the chip, or fuse kernels.",
    "l2": "Reuse data within the SM, in registers, shared memory or L1.",
    "l1": "Keep more in registers: several outputs a thread, and wider accesses.",
    "lsu": "Use fewer and wider loads and stores, and keep more in registers.",
    "xu": "Use fewer divisions, roots, transcendentals and conversions.",
    "dispatch": "Use fewer blocks that each do more.",
}


def latencies(evidence: Evidence, explained: Selection) -> Iterator[Loss]:
    """Waits for instructions other than the `explained`. The gain is that of halving the wait."""
    for wait in _WAITS:
        cycles = evidence.caused(*wait.reasons) * ~explained
        part = ratio(cycles.sum(), evidence.warp_cycles)
        if part >= _NOTABLE:
            message = (
                f"Warps wait for {wait.awaited} {percent(part)} of their time, most of all here, "
                f"and schedulers issue in {percent(evidence.use_active('issue'))} of cycles. "
                f"{wait.advice}"
            )
            yield Loss(wait.kind, message, gain(evidence, cycles.sum() / 2), cycles)


def peak(evidence: Evidence) -> Iterator[Loss]:
    """The resource that bounds the launch, if any. The gain is that of a tenth less work."""
    resource, use = next(iter(evidence.utilization.items()))
    if use < BUSY:
        return
    kinds = {"dram": "bandwidth", "l2": "bandwidth", "l1": "bandwidth", "dispatch": "small-blocks"}
    title, load = resource_title(resource), _load(evidence, resource)
    figure = f"{percent(use)} of peak"
    if resource == "dram" and load is not None:
        nbytes = load.sum() * evidence.machine.l1.sector_bytes
        figure += f", {size(nbytes)} at {size(nbytes / evidence.seconds)}/s"
    advice = _ADVICE.get(resource, "Do less of this work, or move some to other pipes.")
    if resource == "issue":
        advice = "Execute fewer instructions: unroll, hoist index arithmetic, use wider accesses."
    relief = {resource: evidence.busy[resource] / 10}
    yield Loss(
        kinds.get(resource, "pipe"),
        f"{title[0].upper()}{title[1:]} is at {figure}"
        f"{'' if load is None else ', most of all from here'}. {advice}",
        use / 10,
        load,
        relief,
    )


def _load(evidence: Evidence, resource: str) -> PerInstruction | None:
    """Each instruction's part in a resource's work."""
    counters = evidence.counters
    if resource in ("dram", "l2"):
        return counters[f"{resource}_reads"] + counters[f"{resource}_writes"]
    if resource == "l1":
        lines = np.maximum(counters["global_lines"], counters["local_requests"])
        return counters["shared_wavefronts"] + lines
    return evidence.unit_cycles.get(resource)
