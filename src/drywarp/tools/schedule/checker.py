"""Verifies a schedule without the dependence graph, the pipeline or the schedulers.

Both orders are executed on symbolic values, and must show each instruction the same things.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from drywarp.isa.operation import Operation
from drywarp.machine.core import Core


def faults(
    operations: Sequence[Operation], core: Core, order: Sequence[int], issued: Sequence[int]
) -> Iterator[str]:
    """What is wrong with issuing the block in `order`. `issued` is by place as written."""
    if sorted(order) != list(range(len(operations))):
        yield "instructions are missing or repeated"
        return
    expected, found = _observed(operations, range(len(operations))), _observed(operations, order)
    for key in expected:
        if found[key] != expected[key]:
            yield f"{key} would see other values"
    yield from _timing_faults(operations, core, order, issued)


def _observed(operations: Sequence[Operation], order: Sequence[int]) -> dict[object, object]:
    """A set of earlier instructions is known by its count and its sum.

    As written, the set is the first so many of its kind, and any other as large has a larger sum.
    """
    seen: dict[object, object] = {}
    registers: dict[str | None, tuple[object, int]] = {}  # a value, and a constant added to it
    writers: dict[str | None, int] = {}
    contents: dict[tuple[object, int], int] = {}  # a byte, to the store that wrote it
    stores: defaultdict[object, complex] = defaultdict(complex)  # by base, and in all under None
    everything, previous = 0j, None
    for index in order:
        operation, itself = operations[index], complex(1, index)
        view: list[object] = [writers.get(register) for register in operation.reads]
        view += [everything] if operation.pinned else []
        view += [previous] if operation.joined else []
        if memory := operation.memory:
            value, offset = registers.get(memory.base, (memory.base, 0))
            base = (value, memory.symbol) if memory.size else index
            places = [
                (base, (offset + memory.offset + n) % memory.modulus) for n in range(memory.size)
            ]
            view += [stores[None] - stores[base], *map(contents.get, places)]
            if memory.kind != "load":
                stores[None] += itself
                stores[base] += itself
                contents |= dict.fromkeys(places, index)
        seen[f"instruction {index + 1}"] = view
        for register in operation.writes:
            source = operation.reads[0] if operation.reads else None
            value, offset = registers.get(source, (source, 0))
            adds = operation.adds
            registers[register] = (index, 0) if adds is None else (value, offset + adds)
            writers[register] = index
        everything, previous = everything + itself, index
    return seen | {"the code after the block": (writers, contents)}


def _timing_faults(
    operations: Sequence[Operation], core: Core, order: Sequence[int], issued: Sequence[int]
) -> Iterator[str]:
    writers: dict[str | None, int] = {}
    slots: Counter[int] = Counter()
    groups = {frozenset(use.units) for timing in core.classes.values() for use in timing.uses}
    releases: dict[frozenset[str], list[int]] = {group: [] for group in groups}
    last_issue = last_result = 1
    for index in order:
        operation, cycle, name = operations[index], issued[index], f"instruction {index + 1}"
        timing = core.classes[operation.timing_class]
        if cycle < last_issue:
            yield f"{name} issues out of order"
        if core.in_order_write_back and cycle + timing.latency < last_result:
            yield f"{name} completes out of order"
        last_issue, last_result = cycle, cycle + timing.latency
        for operand, register in enumerate(operation.reads):
            if register in writers:
                source = operations[writers[register]].timing_class
                saved = core.forwarding.get((source, operation.timing_class, operand), 0)
                if cycle < issued[writers[register]] + core.classes[source].latency - saved:
                    yield f"{name} reads {register} too soon"
        for register in operation.writes:
            if register in writers and cycle <= issued[writers[register]]:
                yield f"{name} writes {register} too soon"
            writers[register] = index
        for number in range(timing.micro_ops):
            slots[cycle + number // core.width] += 1
        if slots[cycle] > core.width:
            yield f"{name} exceeds the issue width"
        for use in timing.uses:
            for group in groups:
                if group.issuperset(use.units):
                    releases[group] = [it for it in releases[group] if it > cycle]
                    releases[group].append(cycle + use.cycles)
                    if len(releases[group]) > sum(core.units[unit] for unit in group):
                        yield f"{name} takes a busy unit"
