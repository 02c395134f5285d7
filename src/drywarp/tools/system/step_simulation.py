"""Simulates a step's operations, advancing from the end of one to the end of the next.

This is a fluid model: running operations share resources, so each start and end changes the speeds
of the others. Discrete-event libraries have no such resource, and would supply only the heap.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter

import numpy as np

from drywarp.tools.system.fair_sharing import FairSharing, Use, equivalence_classes
from drywarp.tools.system.step_demands import Demand, GpuResource, Resource

HARDWARE_QUEUES = 8  # CUDA's default, and so the operations that a GPU runs at once
_TIME_TOLERANCE = 1e-14  # operations whose ends are relatively this close end together

Observer = Callable[[float, dict[int, float]], None]  # takes an interval's seconds and speeds


class StepSimulation:
    """Runs a step on construction. `order` is the prepared graph of the operations' numbers.

    GPUs that take part in the same operations form one class, and are simulated once.
    """

    def __init__(
        self,
        demands: Sequence[Demand],
        order: TopologicalSorter[int],
        sms: int,
        observe: Observer | None = None,
    ) -> None:
        self._demands, self._order, self._sms, self._observe = demands, order, sms, observe
        self.starts, self.ends = [0.0] * len(demands), [0.0] * len(demands)
        self.causes: list[int | None] = [None] * len(demands)  # the operation that each waited for
        self.waited = False  # whether any operation found its GPU full
        self._merge_resources()
        slots = HARDWARE_QUEUES * len(self._sm_resource)
        self._sharing = FairSharing(slots, len(self.busy))
        self._free_slots = list(reversed(range(slots)))
        self._operations: dict[int, int] = {}  # the running ones, by slot
        self._seconds_left = np.full(slots, np.inf)  # by slot, at full speed
        # These three are keyed by class of GPUs.
        self._running: dict[int, int] = defaultdict(int)
        self._reserved_sms: dict[int, int] = defaultdict(int)
        self._waiting: dict[int, deque[int]] = defaultdict(deque)
        self._now = 0.0
        self._run()

    def _merge_resources(self) -> None:
        """Groups resources and GPUs into classes, and totals each resource's work in `busy`."""
        footprints = list({it: None for demand in self._demands for it, _ in demand.work})
        numbers = equivalence_classes(it.seconds for it in footprints)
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
        gpu_tuples = list({demand.gpus: None for demand in self._demands})
        self.class_of = equivalence_classes(dict.fromkeys(gpus, 1) for gpus in gpu_tuples)
        classes = {gpus: sorted({self.class_of[gpu] for gpu in gpus}) for gpus in gpu_tuples}
        self.classes_of = [classes[demand.gpus] for demand in self._demands]
        self._sm_resource = {
            it: numbers.get(GpuResource(gpu, "SMs")) for gpu, it in self.class_of.items()
        }
        self._classes_on: dict[int | None, list[int]] = defaultdict(list)
        for gpu_class, sm_resource in self._sm_resource.items():
            self._classes_on[sm_resource].append(gpu_class)

    def _run(self) -> None:
        self._start_ready(None)
        while self._operations:
            speeds = self._sharing.speeds()
            waits = self._seconds_left / speeds
            wait = float(waits[waits.argmin()])
            if self._observe:
                self._observe(wait, {it: speeds[slot] for slot, it in self._operations.items()})
            self._now += wait
            self._seconds_left -= wait * speeds
            for slot in (waits <= wait + self._now * _TIME_TOLERANCE).nonzero()[0].tolist():
                self._end(slot)

    def _start_ready(self, cause: int | None) -> None:
        for operation in sorted(self._order.get_ready()):
            self._try_to_start(operation, cause)

    def _has_room(self, gpu_class: int, operation: int) -> bool:
        reserved = self._reserved_sms[gpu_class] + self._demands[operation].reserved_sms
        return self._running[gpu_class] < HARDWARE_QUEUES and reserved < self._sms

    def _try_to_start(self, operation: int, cause: int | None) -> None:
        for gpu_class in self.classes_of[operation]:
            if not self._has_room(gpu_class, operation):
                self._waiting[gpu_class].append(operation)
                self.waited = True
                return
        self.starts[operation], self.causes[operation] = self._now, cause
        slot = self._free_slots.pop()
        self._operations[slot] = operation
        self._seconds_left[slot] = self._demands[operation].seconds
        self._sharing.start(slot, self._uses[operation])
        self._occupy(operation, 1)

    def _end(self, slot: int) -> None:
        operation = self._operations.pop(slot)
        self.ends[operation], self._seconds_left[slot] = self._now, np.inf
        self._free_slots.append(slot)
        self._sharing.stop(slot)
        self._occupy(operation, -1)
        for gpu_class in self.classes_of[operation]:
            waiting = self._waiting[gpu_class]
            while waiting and self._has_room(gpu_class, waiting[0]):
                self._try_to_start(waiting.popleft(), operation)
        self._order.done(operation)
        self._start_ready(operation)

    def _occupy(self, operation: int, sign: int) -> None:
        reserved = self._demands[operation].reserved_sms
        for gpu_class in self.classes_of[operation]:
            self._running[gpu_class] += sign
            self._reserved_sms[gpu_class] += sign * reserved
        if reserved:
            # GPUs that run the same kernels are one resource, as fast as the slowest of them.
            for resource in {self._sm_resource[it] for it in self.classes_of[operation]}:
                if resource is not None:
                    most = max(self._reserved_sms[it] for it in self._classes_on[resource])
                    self._sharing.capacity[resource] = 1 - most / self._sms
