"""A loss of time, and the estimate of what removing it would gain."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from drywarp.counts import PerInstruction
from drywarp.report.evidence import Evidence, Selection, ratio
from drywarp.text import plural
from drywarp.what_if import Change

NOISE = 0.02  # a smaller gain is not worth a change
SATURATED = 0.8  # of a resource's peak; from here on, waits are its effect and not a cause
_LISTED = 6  # lines
_ALONE = 0.05  # the gain from which a line has a finding of its own
REACHABLE = 0.9  # of a resource's peak; hiding latency takes a kernel no further


@dataclass(frozen=True)
class Loss:
    kind: str
    message: str
    gain: float
    blame: PerInstruction | None = None  # each instruction's part in it, in any unit
    relief: Mapping[str, float] = field(default_factory=dict)  # busy cycles that a fix takes away
    glaring: bool = False  # bad enough to name in a launch that is too small to suffer from it
    gross: bool = False  # bad enough to name even while another limit hides it
    change: Change | None = None  # that takes its cause away
    most: float = 1  # that it can gain, whatever a short sample says
    is_wait: bool = False  # a symptom, which other losses may have a part in
    simulated: bool = False  # or else `gain` is an estimate


def gain(
    evidence: Evidence, warp_cycles: float, relief: Mapping[str, float] | None = None
) -> float:
    """The share of the launch's time that goes with these warp cycles and resources' busy cycles.

    Warps that wait less finish sooner, until the busiest resource that is left holds them up.
    A change that unloads the busiest resource gains at least that much, whoever did the waiting.
    """
    relief = relief or {}
    after = max(evidence.use_active(name, relief.get(name, 0)) for name in evidence.busy)
    waiting = min(ratio(warp_cycles, evidence.warp_cycles), 1 - after / REACHABLE)
    return max(evidence.busiest_use - after, waiting) * (1 - evidence.launch_share)


def spreading_gain(evidence: Evidence, idle: float) -> float:
    """The gain from putting this idle share of the GPU to work, until some resource is full."""
    working = 1 - evidence.launch_share
    busiest = max(evidence.utilization.values()) / working
    return max(0.0, min(idle, 1 - busiest / REACHABLE)) * working


def queueing(evidence: Evidence, where: Selection, latency: float) -> float:
    """The warp cycles lost to these memory instructions, beyond an unloaded `latency` for each."""
    results = evidence.caused("long_scoreboard", "short_scoreboard", "drain")
    late = np.maximum(results - latency * evidence.counters["executed"], 0)
    return float((late + evidence.caused("lg_throttle", "mio_throttle"))[where].sum())


def unit_relief(evidence: Evidence, removed: PerInstruction | Selection) -> dict[str, float]:
    """The busy cycles that go with this share of each instruction's executions."""
    return {unit: float(cycles @ removed) for unit, cycles in evidence.unit_cycles.items()}


def line_by_line(
    evidence: Evidence,
    where: Selection,
    assess: Callable[[Selection], Loss],
    pattern: Callable[[Selection], Hashable] | None = None,
) -> Iterator[Loss]:
    """A loss for each source line that matters alone, and one for the other lines together.

    Lines of the same `pattern` are taken to have one cause, and count as one.
    """
    groups: dict[Hashable, Selection] = {}
    for number, line in enumerate(evidence.by_line(where)):
        key = pattern(line) if pattern else number
        groups[key] = groups.get(key, line) | line
    rest = np.zeros_like(where)
    for line in groups.values():
        loss = assess(line)
        if loss.gain >= _ALONE or loss.glaring or loss.gross:
            yield loss
        else:
            rest |= line
    if rest.any():
        yield assess(rest)


def others(evidence: Evidence, where: Selection) -> str:
    """A remark for a message whose figures cover more lines than the one that it is shown at."""
    lines = {evidence.instructions[index].location for index in np.flatnonzero(where).tolist()}
    numbers = sorted(it.line for it in lines if it)
    if 1 < len(lines) == len(numbers) <= _LISTED and len({it.file for it in lines if it}) == 1:
        return f" (lines {', '.join(map(str, numbers))})"
    return f" (with {plural(len(lines) - 1, 'other line')})" if len(lines) > 1 else ""
