"""What a replay had to guess, for the report's method."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from drywarp.loader.nsight import Recording
from drywarp.tools.replay.script.instruction_profiles import SYNCS
from drywarp.tools.replay.script.traffic import Traffic


def assumptions(
    recording: Recording, traffic: Traffic, profiles: NDArray[Any], spins: bool
) -> Iterator[str]:
    totals = traffic.totals
    if math.prod(recording.grid) > 1:
        yield "Counts are sums, so all blocks are taken to have about the same work."
    if traffic.sectors.any() and recording.traffic:
        rates = {"L1": totals.l1_miss_rate, "L2": totals.l2_miss_rate}
        for level in (level for level, rate in rates.items() if rate is None):
            yield f"The report has no {level} hit rate, so every load is taken to miss {level}."
        yield "Which loads miss is inferred from the code and the launch's totals."
    if profiles["changes"].any():
        yield "How widely atomics spread is inferred from their sectors and their L2 misses."
    if (addresses := profiles["constants"].max()) > 1:
        yield f"A constant load indexed by thread is taken to read {addresses} addresses."
    if (profiles["sync"] == SYNCS["await"]).any():
        yield "What each mbarrier wait is for is inferred from what the warps do."
    if spins:
        yield "Spin loops are cut to one trip, so waits for other blocks are left out."
    if profiles["pause"].any():
        yield "Calls into the driver (printf, malloc) leave no counts. Their cost is a rough guess."
    if math.prod(recording.cluster) > 1:
        yield "Blocks of a cluster are timed as if they did not wait for one another."
    if (totals.host or 0) > 0.01 * traffic.sectors.sum() > 0:
        yield "Some traffic went to the host or a peer. That link is not modelled, and is slower."
