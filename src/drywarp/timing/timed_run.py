"""Launches a kernel as a program would: it is timed, its writes stay, and the device moves on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from drywarp.counts import Counts
from drywarp.device.launch import Launch, Options
from drywarp.device.module import Function
from drywarp.execute.run import run
from drywarp.execute.simulation import on_a_slice
from drywarp.timing.profile import Profile, profile
from drywarp.timing.sampling.l2_estimate import l2_after


def timed_run(function: Function, launch: Launch, options: Options, study: Callable[[Profile], None] | None = None) -> Counts:
    """Timing drops its writes, so a committing run follows it. The next launch finds L2 warm.

    `study` gets the profile while memory is still as the launch found it, as what-ifs need.
    """
    found = profile(function, launch, options)
    if study:
        study(found)
    counts = found.counts
    l2 = on_a_slice(function, launch, options, l2_after)
    outcome = run(function, launch, options)
    function.device.l2 = l2
    function.device.seconds += counts.cycles / (counts.clock_mhz * 1e6)
    return replace(counts, outcome=outcome)
