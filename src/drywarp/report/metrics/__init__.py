"""A launch's metrics and stall reasons, under the names that its vendor's profiler uses."""

from __future__ import annotations

from typing import NamedTuple

from drywarp.report.evidence import Evidence
from drywarp.report.metrics import nsight, rocprof
from drywarp.report.metrics.profiler import Profiler
from drywarp.report.schema import Provenance

_PROFILERS = {
    "nsight": Profiler(nsight.groups),
    "rocprof": Profiler(rocprof.groups, rocprof.name_of, rocprof.stalls),
}


class Provenances(NamedTuple):
    counted: Provenance  # of metrics that follow from paths and addresses alone
    timed: Provenance  # of metrics that need the timing or cache model


class Gathered(NamedTuple):
    values: dict[str, int | float]  # in the order of their names
    provenance: dict[str, Provenance]


def profiler_of(evidence: Evidence) -> Profiler:
    return _PROFILERS[evidence.machine.vendor.profiler]


def gather(evidence: Evidence) -> Gathered:
    groups = profiler_of(evidence).groups(evidence, *provenance(evidence))
    rows = sorted((name, value, how) for how, group in groups for name, value in group)
    return Gathered({name: value for name, value, _ in rows}, {name: how for name, _, how in rows})


def provenance(evidence: Evidence) -> Provenances:
    counts = evidence.counts
    return Provenances(
        "counted" if counts.all_counted else "extrapolated",
        "modelled" if counts.all_timed else "extrapolated",
    )
