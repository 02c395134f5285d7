"""Skips work that is repeated on the same data, as in a benchmark's loop. Results stay exact.

Work is a function of the allocations that it uses. If none has been written since the work last
left them unchanged, there is nothing to do. Otherwise their digests may match those of an earlier
run, whose results are then copied in. Digests and copies are paid for from a credit, which grows
by a small share of each run and by all that is saved. So work that never repeats slows little.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from drywarp.counts import Outcome
from drywarp.device.memory import Allocation, Bytes, DeviceMemory
from drywarp.frontends.program.gpu.memory import ProcessMemory

# Costs are in warp instructions, each of which takes as long as digesting or copying some bytes.
_DIGESTED_BYTES, _COPIED_BYTES = 100, 25
_LEAST_INSTRUCTIONS = 1000  # of work that is worth remembering
_CREDIT_SHARE = 1 / 16
_MOST_HISTORIES, _MOST_RUNS, _MOST_KEPT_BYTES = 4096, 8, 512 << 20

_Digests = dict[int, int | None]  # by an allocation's address


class Executed(NamedTuple):
    outcome: Outcome
    reads: list[int]  # the addresses of allocations
    writes: list[int]


class _Run(NamedTuple):
    before: _Digests
    changed: _Digests  # afterwards
    outcome: Outcome


@dataclass
class _History:
    used: list[int]
    outcome: Outcome
    settled: list[int | None] | None = None  # versions of `used` at which the work changes nothing
    runs: deque[_Run] = field(default_factory=lambda: deque(maxlen=_MOST_RUNS))


class Repeats:
    def __init__(self, device_memory: DeviceMemory, memory: ProcessMemory) -> None:
        self._allocation_at, self._memory = device_memory.at, memory
        self._histories: OrderedDict[object, _History] = OrderedDict()
        self._kept: OrderedDict[int | None, Bytes] = OrderedDict()  # contents, by their digest
        self._kept_bytes, self._credit = 0, 0.0

    def run(self, key: object, execute: Callable[[], Executed]) -> Outcome:
        """Work with one key must compute the same from the same memory, if its outcome is pure."""
        history, before = self._histories.get(key), None
        if history and history.settled and history.settled == self._versions(history.used):
            return self._saved(history.outcome)
        if history and (before := self._affordable_digests(history)):
            for it in history.runs:
                if it.before == before and all(new in self._kept for new in it.changed.values()):
                    return self._restore(history, it)
        outcome, reads, writes = execute()
        for address in writes:
            self._memory.note_write(address)
        self._credit += _CREDIT_SHARE * outcome.instructions
        if outcome.is_pure and outcome.instructions >= _LEAST_INSTRUCTIONS:
            self._remember(key, Executed(outcome, reads, writes), before)
        return outcome

    def _saved(self, outcome: Outcome) -> Outcome:
        self._credit += outcome.instructions
        return replace(outcome, checked="") if outcome.checked else outcome

    def _versions(self, addresses: list[int]) -> list[int | None] | None:
        versions = list(map(self._memory.version, addresses))
        return None if None in versions else versions

    def _allocations(self, addresses: list[int]) -> list[Allocation]:
        return [it for at in addresses if (it := self._allocation_at(at)) and it.address == at]

    def _affordable_digests(self, history: _History) -> _Digests | None:
        allocations = self._allocations(history.used)
        unknown = (it for it in allocations if not self._memory.has_digest(it))
        cost = sum(it.data.nbytes for it in unknown) / _DIGESTED_BYTES
        if cost > history.outcome.instructions or (cost and self._credit < 0):
            return None
        self._credit -= cost
        return {it.address: self._memory.digest(it) for it in allocations}

    def _restore(self, history: _History, run: _Run) -> Outcome:
        for it in self._allocations(list(run.changed)):
            digest = run.changed[it.address]
            self._kept.move_to_end(digest)
            it.data[:] = self._kept[digest]
            self._memory.note_write(it.address, digest)
        if not run.changed:
            history.settled, history.outcome = self._versions(history.used), run.outcome
        return self._saved(run.outcome)

    def _remember(self, key: object, executed: Executed, before: _Digests | None) -> None:
        outcome, reads, writes = executed
        used = sorted({*reads, *writes})
        history = self._histories.setdefault(key, _History(used, outcome))
        self._histories.move_to_end(key)
        if len(self._histories) > _MOST_HISTORIES:
            self._histories.popitem(last=False)
        is_settled = set(reads).isdisjoint(writes)
        if before and list(before) == used:
            changed = self._keep_changes(self._allocations(writes), before, outcome.instructions)
            if changed is not None:
                history.runs.appendleft(_Run(before, changed, outcome))
                is_settled |= not changed
        history.used, history.outcome = used, outcome
        history.settled = self._versions(used) if is_settled else None

    def _keep_changes(
        self, written: list[Allocation], before: _Digests, instructions: int
    ) -> _Digests | None:
        """Returns None if copying them back would cost as much as the work."""
        self._credit -= sum(it.data.nbytes for it in written) / _DIGESTED_BYTES
        changed = {
            it: new for it in written if (new := self._memory.digest(it)) != before[it.address]
        }
        size = sum(it.data.nbytes for it in changed)
        if size > min(_MOST_KEPT_BYTES // 2, instructions * _COPIED_BYTES):
            return None
        self._credit -= size / _COPIED_BYTES
        for it, digest in changed.items():
            if digest not in self._kept:
                self._kept[digest] = it.data.copy()
                self._kept_bytes += it.data.nbytes
        while self._kept_bytes > _MOST_KEPT_BYTES:
            self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
        return {it.address: digest for it, digest in changed.items()}
