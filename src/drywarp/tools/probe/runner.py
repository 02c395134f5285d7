"""Times probes on a set of machines, and caches the timings and the compiled code."""

from __future__ import annotations

from collections.abc import Sequence

from drywarp.errors import Error, Unsupported
from drywarp.machine.schema import Multiprocessor
from drywarp.tools.probe.hypotheses import Predictions
from drywarp.tools.probe.sass_check import SassCheck, compile_probe, compiler_target
from drywarp.tools.probe.spec import Probe, check_classes
from drywarp.tools.probe.timing import Timed, time_probe

MAX_HYPOTHESES = 16


class Runner:
    """Times probes as ideal chains, or with `as_compiled` as the SASS that they compile to."""

    def __init__(self, machines: dict[str, Multiprocessor], as_compiled: bool) -> None:
        if len(machines) > MAX_HYPOTHESES:
            raise Error(f"Compare at most {MAX_HYPOTHESES} machines at a time.")
        for machine in (it for it in machines.values() if it.vendor.isa != "sass"):
            raise Unsupported(f"Probes are for NVIDIA's GPUs, not the {machine.title}.")
        self.machines, self.as_compiled = machines, as_compiled
        self.arch = min((it.arch for it in machines.values()), key=lambda it: int(it[3:]))
        self._timed: dict[tuple[str, Probe], Timed] = {}
        self._compiled: dict[tuple[str, Probe], SassCheck] = {}
        for machine in machines.values():
            if as_compiled and compiler_target(machine.arch) != machine.arch:
                raise Unsupported(
                    f"CUDA 13 has no compiler for {machine.arch}, so {machine.name} runs only "
                    "ideal chains."
                )

    def compiled(self, probe: Probe, arch: str) -> SassCheck:
        if (arch, probe) not in self._compiled:
            self._compiled[arch, probe] = compile_probe(probe, arch)
        return self._compiled[arch, probe]

    def time(self, name: str, probe: Probe) -> Timed:
        if (name, probe) not in self._timed:
            machine, loops = self.machines[name], None
            check_classes(probe.classes, [machine])
            if probe.warps > machine.limits.warps:
                raise Error(f"{probe} has more than the {machine.limits.warps} warps of {name}.")
            if self.as_compiled and not (loops := self.compiled(probe, machine.arch).loops):
                raise Unsupported(f"The compiler removed the loop of {probe}. Leave it out.")
            self._timed[name, probe] = time_probe(machine, probe, loops)
        return self._timed[name, probe]

    def predictions(self, names: Sequence[str], probes: Sequence[Probe]) -> Predictions:
        return {name: {it: self.time(name, it).cycles for it in probes} for name in names}
