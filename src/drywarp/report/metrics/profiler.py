"""`Profiler`: how a report names metrics and stall reasons for one vendor."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from drywarp.counts import PerInstruction
from drywarp.report.evidence import Evidence
from drywarp.report.schema import Provenance

Metrics = Iterator[tuple[str, int | float]]
StallTable = Mapping[str, PerInstruction]  # stall reason to warp cycles


class MetricGroup(NamedTuple):
    provenance: Provenance
    metrics: Metrics


class Profiler(NamedTuple):
    """One vendor's metrics and stall names. The defaults keep the engine's, which are Nsight's."""

    groups: Callable[[Evidence, Provenance, Provenance], list[MetricGroup]]
    stall_name: Callable[[str], str] = str
    stalls: Callable[[Evidence, StallTable], StallTable] = lambda _, table: table
