"""Launches a kernel as a host program would: it is timed, and its writes and time take effect."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from drywarp.counts import Counts
from drywarp.device.launch import Launch, Options
from drywarp.device.module import Function
from drywarp.execute.run import run
from drywarp.execute.simulation import simulate_sliced
from drywarp.timing.profile import Profile, profile
from drywarp.timing.sampling.l2_estimate import l2_after


def timed_run(
    function: Function,
    launch: Launch,
    options: Options,
    study: Callable[[Profile], None] | None = None,
) -> Counts:
    """Profiles the launch, then runs it to commit its writes. The next launch finds L2 warm.

    `study` gets the profile while memory is still as the launch found it, as what-ifs need.
    """
    found = profile(function, launch, options)
    if study:
        study(found)
    counts, l2 = found.counts, simulate_sliced(function, launch, options, l2_after)
    outcome = run(function, launch, options)
    function.device.l2 = l2
    function.device.seconds += counts.cycles / (counts.clock_mhz * 1e6)
    return replace(counts, outcome=outcome)
