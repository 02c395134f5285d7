"""What a report needs in order to speak like one vendor's profiler."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from drywarp.counts import PerInstruction
from drywarp.report.evidence import Evidence
from drywarp.report.schema import Provenance

Metrics = Iterator[tuple[str, int | float]]
MetricGroup = tuple[Provenance, Metrics]
StallTable = Mapping[str, PerInstruction]  # stall reason to warp cycles


class Profiler(NamedTuple):
    """The engine gives stall reasons under Nsight's names, so the last two default to those."""

    groups: Callable[[Evidence, Provenance, Provenance], list[MetricGroup]]
    stall_name: Callable[[str], str] = str
    stalls: Callable[[Evidence, StallTable], StallTable] = lambda _, table: table
