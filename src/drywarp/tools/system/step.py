"""`drywarp.Step`: a graph of copies, kernels and collectives on streams."""

from __future__ import annotations

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from numbers import Real
from pathlib import Path
from typing import Literal, get_args

from drywarp.errors import Error, suggest
from drywarp.machine.catalog import find_system
from drywarp.report.schema import LaunchReport
from drywarp.tools.system.arguments import gpu_count, gpu_numbers, parse_name, size_in_bytes
from drywarp.tools.system.step_demands import Demand, DemandModel
from drywarp.tools.system.step_outcome import Entry, Kind, Outcome, outcome_of
from drywarp.tools.system.step_simulation import StepSimulation
from drywarp.tools.system.traffic import Op

MAX_OPERATIONS = 200_000

Gpus = int | Iterable[int] | None
After = str | Iterable[str] | None


class Step:
    """The work of the first `gpus` GPUs of a system.

    Each method adds one operation and returns its name. An operation starts once those named in
    `after` have ended, and those added before it to the same stream of any of its GPUs.
    """

    def __init__(self, system: str | Path, gpus: int | None = None) -> None:
        self._system = find_system(system)
        self.gpus = gpu_count(gpus, self._system)
        self.gpu = Path(self._system.gpu.files[0])  # its machine file, for `drywarp.load`
        self._demands = DemandModel(self._system)
        self._entries: list[Entry] = []
        self._numbers: dict[str, int] = {}
        self._after: list[list[str]] = []
        self._stream_predecessors: list[set[int]] = []
        self._last_in_stream: dict[str, dict[int, int]] = {}  # by stream, and then by GPU

    def copy(
        self,
        nbytes: int,
        source: Gpus | Literal["host"] = "host",
        target: Gpus | Literal["host"] = None,
        *,
        stream: str = "default",
        after: After = None,
        name: str | None = None,
    ) -> str:
        """Copies `nbytes` to each target, or from each source. None stands for every GPU."""
        nbytes = size_in_bytes(nbytes, self._system)
        sources, targets = self._copy_endpoints(source), self._copy_endpoints(target)
        if sources == targets == (None,):
            raise Error("A copy needs a GPU at one end. Give its number, or None for all.")
        if len(sources) == len(targets):
            pairs = tuple(zip(sources, targets, strict=True))
        elif 1 in (len(sources), len(targets)):
            pairs = tuple((one, other) for one in sources for other in targets)
        else:
            raise Error("A copy needs one source, one target, or as many of each.")
        return self._add("copy", "copy", self._demands.copy(nbytes, pairs), stream, after, name)

    def kernel(
        self,
        kernel: LaunchReport | float,
        *,
        on: Gpus = None,
        stream: str = "default",
        after: After = None,
        name: str | None = None,
    ) -> str:
        """Runs a profiled launch, or one that takes so many seconds, on each GPU of `on`."""
        if isinstance(kernel, LaunchReport):
            title, theirs, ours = kernel.summary["kernel"], kernel.summary["gpu"], self._system.gpu
            if theirs != ours.title:
                raise Error(
                    f"{title} was profiled on the {theirs}, but {self._system.name} has the "
                    f"{ours.title}. Load it with gpu=step.gpu, or pass report.seconds."
                )
        elif isinstance(kernel, Real) and not isinstance(kernel, bool) and 1e-12 <= kernel <= 1e6:
            title, kernel = "kernel", float(kernel)
        else:
            raise Error(
                "A kernel is the Report that profile() gives, or its seconds, from 1e-12 to 1e6, "
                f"and not {kernel!r:.40}."
            )
        demand = self._demands.kernel(kernel, gpu_numbers(on, self.gpus))
        return self._add("kernel", title, demand, stream, after, name)

    def collective(
        self,
        op: str,
        nbytes: int,
        *,
        on: Gpus = None,
        algorithm: str | None = None,
        protocol: str | None = None,
        stream: str = "default",
        after: After = None,
        name: str | None = None,
    ) -> str:
        """Adds a collective among the GPUs of `on`, of which the first is a broadcast's root."""
        kind: Op = parse_name("collective", op, get_args(Op))
        nbytes, gpus = size_in_bytes(nbytes, self._system), gpu_numbers(on, self.gpus)
        demand = self._demands.collective(kind, nbytes, gpus, algorithm, protocol)
        return self._add("collective", kind, demand, stream, after, name)

    def predict(self) -> Outcome:
        """Predicts when each operation runs. The step is unchanged, and can still be added to."""
        if not self._entries:
            raise Error("The step is empty. Add a copy, a kernel or a collective.")
        demands = [entry.demand for entry in self._entries]
        run = StepSimulation(demands, self._dependency_graph(), self._system.gpu.sms)
        return outcome_of(self._system, self.gpus, self._entries, run)

    def _copy_endpoints(self, end: object) -> tuple[int | None, ...]:
        if not isinstance(end, str):
            return gpu_numbers(end, self.gpus)
        if end.strip().lower() != "host":
            raise Error(f'A copy\'s end is "host", GPU numbers or None for all, not {end!r:.40}.')
        return (None,)

    def _add(
        self, kind: Kind, title: str, demand: Demand, stream: str, after: After, name: str | None
    ) -> str:
        number = len(self._entries)
        if number == MAX_OPERATIONS:
            raise Error(f"A step holds at most {MAX_OPERATIONS:,} operations. Predict it in parts.")
        if name is None:
            name = f"{title} #{number}"
        if isinstance(after, Iterable) and not isinstance(after, str):
            names = list(after)
        else:
            names = [] if after is None else [after]
        for text in (stream, name, *names):
            if not isinstance(text, str):
                raise Error(f"Streams and operations are named by text, not by {text!r:.40}.")
        if name in self._numbers:
            raise Error(f"The step already has an operation {name!r:.60}. Give each its own name.")
        last = self._last_in_stream.setdefault(stream, {})
        self._stream_predecessors.append({last[gpu] for gpu in demand.gpus if gpu in last})
        last.update(dict.fromkeys(demand.gpus, number))
        self._numbers[name] = number
        self._after.append([str(it) for it in names])
        self._entries.append(Entry(name, kind, stream, demand))
        return name

    def _dependency_graph(self) -> TopologicalSorter[int]:
        order: TopologicalSorter[int] = TopologicalSorter()
        for number, entry in enumerate(self._entries):
            for name in self._after[number]:
                if name not in self._numbers:
                    raise Error(
                        f"{entry.name!r:.60} comes after {name!r:.60}, which the step does not "
                        f"have. {suggest(name[:60], list(self._numbers)[:2000])}"
                    )
            named = [self._numbers[name] for name in self._after[number]]
            order.add(number, *self._stream_predecessors[number], *named)
        try:
            order.prepare()
        except CycleError as error:
            names = [f"{self._entries[number].name!r:.60}" for number in reversed(error.args[1])]
            shown = names if len(names) < 10 else [*names[:5], "...", *names[-3:]]
            raise Error(
                f"The step has a dependency cycle: {' waits for '.join(shown)}. Remove an `after`, "
                "or change a stream: each runs its operations in the order they were added."
            ) from None
        return order
