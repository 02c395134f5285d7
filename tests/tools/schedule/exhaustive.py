"""Every order of a small block, timed cycle by cycle. It shares only the decoder's classes."""

import itertools
import re

from drywarp.isa.riscv import read_assembly

SIZES = {"b": 1, "h": 2, "w": 4, "d": 8}


class Instruction:
    def __init__(self, line):
        (operation,) = line.operations
        self.name = operation.timing_class
        mnemonic, *operands = re.split(r"[\s,()]+", line.text.rstrip(")"))
        self.stores = self.name == "store"
        self.writes = [] if self.stores else [operands[0]]
        self.reads = [it for it in operands[1:] if not it.isdigit()]
        self.base = None
        if line.text.endswith(")"):
            self.base, first = operands[2], int(operands[1])
            self.bytes = set(range(first, first + SIZES[mnemonic[1]]))
            self.reads += [operands[0]] * self.stores

    def overlaps(self, other):
        return self.base and other.base and (self.base != other.base or self.bytes & other.bytes)


def gaps(core, block):
    """The least cycles between the issue of two instructions whose order matters."""
    found = {}
    for (i, a), (j, b) in itertools.combinations(enumerate(block), 2):
        latency, waits = core.classes[a.name].latency, []
        rewritten = {register for it in block[i + 1 : j] for register in it.writes}
        for operand, register in enumerate(b.reads):
            if register in a.writes and register not in rewritten:
                waits.append(max(0, latency - core.forwarding.get((a.name, b.name, operand), 0)))
        waits += [0] * bool(set(a.reads) & set(b.writes)) + [1] * bool({*a.writes} & {*b.writes})
        if a.overlaps(b) and (a.stores or b.stores):
            waits.append(0 if not a.stores else 1 if b.stores else latency)
        if waits:
            found[i, j] = max(waits)
    return found


def has_units(core, held, cycle):
    """Whether the uses that last into this cycle can each have a unit of its own."""
    choices = [use.units for start, use in held if start + use.cycles > cycle]
    return any(
        all(picked.count(unit) <= core.units[unit] for unit in picked)
        for picked in itertools.product(*choices)
    )


def fewest_cycles(text, core, only_as_written=False):
    block = [Instruction(line) for line in read_assembly(text).blocks[0].lines]
    needs = gaps(core, block)

    def finish(issued, cycle, slots, held, end):
        best = end - 1 if len(issued) == len(block) else 10**9
        for j in [len(issued)] if only_as_written else range(len(block)):
            waits = [(i, gap) for (i, later), gap in needs.items() if later == j]
            if j in issued or j == len(block) or any(i not in issued for i, _ in waits):
                continue
            timing, now, used = core.classes[block[j].name], cycle, slots
            while (
                (used and used + timing.micro_ops > core.width)
                or any(now < issued[i] + gap for i, gap in waits)
                or (core.in_order_write_back and now + timing.latency < end)
                or not has_units(core, held + [(now, use) for use in timing.uses], now)
            ):
                now, used = now + 1, max(0, used - core.width)
            taken = held + [(now, use) for use in timing.uses]
            state = now, used + timing.micro_ops, taken, max(end, now + timing.latency)
            best = min(best, finish(issued | {j: now}, *state))
        return best

    return finish({}, 1, 0, [], 1)
