"""What findings ask of the simulation: how much time would this change save?"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Selection = NDArray[np.bool_]  # some of the program's instructions
Shares = NDArray[np.float64]  # one for each of them


@dataclass(frozen=True)
class Change:
    conflict_free: Selection | None = None
    coalesced: Selection | None = None
    peers: Selection | None = None  # those, and the others that may use what they fetch
    removed: Selection | None = None  # with their traffic
    thinned: Shares | None = None  # of their executions
    keeps_traffic: bool = False  # of those
    converged: Selection | None = None
    halve_latency: Selection | None = None  # their results come in half the time
    unqueued: Selection | None = None
    single: Selection | None = None  # double precision that becomes single
    resident_blocks: int | None = None
    balanced: bool = False  # the work fills whole waves of equal blocks
    speeds: Mapping[str, float] = field(default_factory=dict)  # resource to how many times as fast


class WhatIfs(Protocol):
    """Times a launch again with a change. `timing.whatif` implements it."""

    def gain(self, change: Change) -> float | None:
        """The share of the launch's time that the change saves. None if it cannot be simulated."""

    @property
    def shared_requests(self) -> NDArray[Any]:
        """The addresses of some requests to shared memory, as SHARED_REQUEST records."""
