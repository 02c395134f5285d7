"""The four figures of an instruction class that are easily confused, each from its own probe."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from drywarp.machine.schema import Multiprocessor
from drywarp.tools.probe.spec import Probe, single_class_probes
from drywarp.tools.probe.timing import Timed


class ClassFigures(NamedTuple):
    name: str
    latency: float  # cycles between dependent instructions
    interval: float  # between independent ones of one warp
    throughput: float  # warp instructions a cycle, in a full SM
    port: str | None
    port_cycles: float  # that one instruction holds it


def class_figures(
    machine: Multiprocessor, name: str, time: Callable[[Probe], Timed]
) -> ClassFigures:
    dependent, alone, full = map(time, single_class_probes(name))
    port = machine.classes[name].port
    held = alone.use.get(port, 0) * alone.cycles if port else 0
    return ClassFigures(
        name, dependent.cycles, alone.cycles, full.instructions_per_cycle, port, held
    )
