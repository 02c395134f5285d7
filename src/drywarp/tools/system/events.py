"""Runs the operations of a step, from the end of one to the end of the next.

Operations flow rather than queue: each start and end changes the speeds of others, and so moves
their ends. Discrete-event libraries have no such resource, and would give only the heap.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter

import numpy as np

from drywarp.tools.system.demands import Demand, Part, Resource
from drywarp.tools.system.sharing import Sharing, Use, merge_alike

QUEUES = 8  # operations that a GPU runs at once: CUDA's default number of hardware queues
_ROUNDING = 1e-14  # of the time: ends that are this close are one

Observer = Callable[[float, dict[int, float]], None]  # of each interval, and the speeds in it


class Run:
    """`order` holds the dependencies among the operations' numbers, and is prepared."""

    def __init__(
        self,
        demands: Sequence[Demand],
        order: TopologicalSorter[int],
        sms: int,
        observe: Observer | None = None,
    ) -> None:
        self._demands, self._order, self._sms, self._observe = demands, order, sms, observe
        self.starts, self.ends = [0.0] * len(demands), [0.0] * len(demands)
        self.causes: list[int | None] = [None] * len(demands)  # whose end let each start
        self.waited = False  # whether any found its GPU full
        self._number_resources()
        slots = QUEUES * len(self._sm_resource)
        self._sharing = Sharing(slots, len(self.busy))
        self._free = list(reversed(range(slots)))
        self._operations: dict[int, int] = {}  # by slot, as is the next
        self._left = np.full(slots, np.inf)  # seconds, at full speed
        self._running: dict[int, int] = defaultdict(int)  # by set of GPUs, as are the next two
        self._held: dict[int, int] = defaultdict(int)
        self._waiting: dict[int, deque[int]] = defaultdict(deque)
        self._now = 0.0
        self._run()

    def _number_resources(self) -> None:
        """Sets `busy`, and `gpu_sets`: the numbers of GPUs that do the same are equal."""
        footprints = list({it: None for demand in self._demands for it, _ in demand.work})
        numbers = merge_alike(enumerate(it.seconds for it in footprints))
        merged = {it: {numbers[key]: n for key, n in it.seconds.items()} for it in footprints}
        busy: dict[int, float] = defaultdict(float)
        self._uses = []
        for demand in self._demands:
            use: Use = defaultdict(float)
            for footprint, units in demand.work:
                for resource, seconds in merged[footprint].items():
                    use[resource] += units * seconds / demand.seconds
                    busy[resource] += units * seconds
            self._uses.append(use)
        self.busy: dict[Resource, float] = {key: busy[it] for key, it in numbers.items()}
        places = list({demand.gpus: None for demand in self._demands})
        self.gpu_sets = merge_alike(enumerate(dict.fromkeys(gpus, 1) for gpus in places))
        sets = {gpus: sorted({self.gpu_sets[gpu] for gpu in gpus}) for gpus in places}
        self.sets_of = [sets[demand.gpus] for demand in self._demands]
        self._sm_resource = {it: numbers.get(Part(gpu, "SMs")) for gpu, it in self.gpu_sets.items()}
        self._sets_on: dict[int | None, list[int]] = defaultdict(list)
        for gpus, sms in self._sm_resource.items():
            self._sets_on[sms].append(gpus)

    def _run(self) -> None:
        self._start_ready(None)
        while self._operations:
            speeds = self._sharing.speeds()
            waits = self._left / speeds
            wait = float(waits[waits.argmin()])
            if self._observe:
                self._observe(wait, {it: speeds[slot] for slot, it in self._operations.items()})
            self._now += wait
            self._left -= wait * speeds
            for slot in (waits <= wait + self._now * _ROUNDING).nonzero()[0].tolist():
                self._end(slot)

    def _start_ready(self, cause: int | None) -> None:
        for operation in sorted(self._order.get_ready()):
            self._try_to_start(operation, cause)

    def _has_room(self, gpus: int, operation: int) -> bool:
        return (
            self._running[gpus] < QUEUES
            and self._held[gpus] + self._demands[operation].held_sms < self._sms
        )

    def _try_to_start(self, operation: int, cause: int | None) -> None:
        for gpus in self.sets_of[operation]:
            if not self._has_room(gpus, operation):
                self._waiting[gpus].append(operation)
                self.waited = True
                return
        self.starts[operation], self.causes[operation] = self._now, cause
        slot = self._free.pop()
        self._operations[slot], self._left[slot] = operation, self._demands[operation].seconds
        self._sharing.start(slot, self._uses[operation])
        self._occupy(operation, 1)

    def _end(self, slot: int) -> None:
        operation = self._operations.pop(slot)
        self.ends[operation], self._left[slot] = self._now, np.inf
        self._free.append(slot)
        self._sharing.stop(slot)
        self._occupy(operation, -1)
        for gpus in self.sets_of[operation]:
            waiting = self._waiting[gpus]
            while waiting and self._has_room(gpus, waiting[0]):
                self._try_to_start(waiting.popleft(), operation)
        self._order.done(operation)
        self._start_ready(operation)

    def _occupy(self, operation: int, sign: int) -> None:
        held = self._demands[operation].held_sms
        for gpus in self.sets_of[operation]:
            self._running[gpus] += sign
            self._held[gpus] += sign * held
        if held:
            # GPUs that run the same kernels are one resource, as fast as the slowest of them.
            for resource in {self._sm_resource[gpus] for gpus in self.sets_of[operation]}:
                if resource is not None:
                    most = max(self._held[gpus] for gpus in self._sets_on[resource])
                    self._sharing.capacity[resource] = 1 - most / self._sms
