"""Hands out a sweep's jobs and collects the results, simulating each distinct launch once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from drywarp.errors import Error
from drywarp.tools.sweep.executors import Executor
from drywarp.tools.sweep.plan import Plan, Variant
from drywarp.tools.sweep.result import Result
from drywarp.tools.sweep.store import Entry, Store
from drywarp.tools.sweep.worker import Answer, Job

_POLL_SECONDS = 5  # how often to check whether workers have joined a cluster


class Coordinator:
    """Gets an entry for each variant, from the store or by up to two jobs.

    The first job compiles the variant and returns its identity: a digest of its binary and launch.
    The second simulates it, unless that identity is stored or already being simulated.
    """

    def __init__(self, plan: Plan, variants: Sequence[Variant], store: Store) -> None:
        self._store = store
        self._keys = [plan.key(variant) for variant in variants]
        self.entries: dict[int, Entry] = {}
        self.jobs: deque[Job] = deque()
        for number, (key, variant) in enumerate(zip(self._keys, variants, strict=True)):
            if plan.knows_all_sources and key in store.by_key:
                self.entries[number] = store.by_key[key]
            else:
                self.jobs.append(Job(number, variant))
        self.resumed, self.simulated = len(self.entries), 0
        self._stored_before = set(store.by_identity)
        self._waiting: dict[str, list[int]] = {}  # the variants of each identity being simulated

    def run(self, executor: Executor, progress: Callable[[int], None]) -> None:
        running: dict[Future[Any], Job] = {}
        while self.jobs or running:
            progress(len(self.entries))
            for _ in range(min(len(self.jobs), executor.capacity() - len(running))):
                job = self.jobs.popleft()
                running[executor.submit(job)] = job
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                self._handle_answer(running.pop(future), executor.answer(future))

    def _handle_answer(self, job: Job, answer: Answer) -> None:
        if isinstance(answer, Error):
            raise answer
        if isinstance(answer, Result):
            self.simulated += job.identity is not None
            for number in self._waiting.pop(job.identity or "", [job.number]):
                self._record(number, job.identity, answer)
        elif known := self._store.by_identity.get(answer):
            self.resumed += answer in self._stored_before
            self._record(job.number, answer, known)
        elif answer in self._waiting:
            self._waiting[answer].append(job.number)
        else:
            self._waiting[answer] = [job.number]
            self.jobs.appendleft(job._replace(identity=answer))

    def _record(self, number: int, identity: str | None, result: Result) -> None:
        self.entries[number] = entry = Entry(self._keys[number], identity, result)
        if result.status != "crashed":  # the host may be at fault, so the next sweep retries it
            self._store.add(entry)
