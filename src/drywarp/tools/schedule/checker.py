"""Verifies a schedule without using the dependence graph, the pipeline or the schedulers.

Both orders are executed on symbolic values, and each instruction must see the same inputs in both.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from drywarp.isa.operation import Operation
from drywarp.machine.core import Core


def violations(
    operations: Sequence[Operation], core: Core, order: Sequence[int], issued: Sequence[int]
) -> Iterator[str]:
    """Yields what is wrong with `order` and `issued`, which is indexed in the original order."""
    if sorted(order) != list(range(len(operations))):
        yield "instructions are missing or repeated"
        return
    expected, found = (
        _inputs_seen(operations, range(len(operations))),
        _inputs_seen(operations, order),
    )
    for key in expected:
        if found[key] != expected[key]:
            yield f"{key} would see other values"
    yield from _timing_violations(operations, core, order, issued)


def _inputs_seen(operations: Sequence[Operation], order: Sequence[int]) -> dict[object, object]:
    """Executes an order symbolically, and returns what each instruction depends on.

    A set of instructions is a complex number: its size plus i times the sum of its indices. That is
    exact here: in the original order each set holds the first so many of its kind, and any other
    set of that size has a larger sum.
    """
    seen: dict[object, object] = {}
    registers: dict[str | None, tuple[object, int]] = {}  # a value, and a constant added to it
    writers: dict[str | None, int] = {}
    contents: dict[tuple[object, int], int] = {}  # the last store to each byte
    stores: defaultdict[object, complex] = defaultdict(complex)  # by base; None has them all
    executed, previous = 0j, None
    for index in order:
        operation, token = operations[index], complex(1, index)
        inputs: list[object] = [writers.get(register) for register in operation.reads]
        inputs += [executed] if operation.pinned else []
        inputs += [previous] if operation.bundled else []
        if memory := operation.memory:
            value, offset = registers.get(memory.base, (memory.base, 0))
            base = (value, memory.symbol) if memory.size else index
            addresses = [
                (base, (offset + memory.offset + n) % memory.modulus) for n in range(memory.size)
            ]
            inputs += [stores[None] - stores[base], *map(contents.get, addresses)]
            if memory.kind != "load":
                stores[None] += token
                stores[base] += token
                contents |= dict.fromkeys(addresses, index)
        seen[f"instruction {index + 1}"] = inputs
        for register in operation.writes:
            source = operation.reads[0] if operation.reads else None
            value, offset = registers.get(source, (source, 0))
            addend = operation.addend
            registers[register] = (index, 0) if addend is None else (value, offset + addend)
            writers[register] = index
        executed, previous = executed + token, index
    return seen | {"the code after the block": (writers, contents)}


def _timing_violations(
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
