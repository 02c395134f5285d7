"""What each branch and each address depends on: the thread, the block, data, time or the trip.

A report's counts are sums over all warps. These dependences tell how to divide them among warps.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drywarp.device.launch import Launch
from drywarp.isa.instruction import Program, Register
from drywarp.isa.outline import Outline, Varies
from drywarp.tools.replay.script.graph import Node

_THREAD, _DATA, _TIME = int(Varies.THREAD), int(Varies.DATA), int(Varies.TIME)
_TRIP = int(Varies.TRIP)
_PARAMETERS = len(Varies)  # the bits of a value from here on stand for parameters
_VARIES = (1 << _PARAMETERS) - 1
_STACK = Register("stack", 0)  # all of local memory
_SWEEPS = 3  # over the code; each carries a dependence once more round the loops

Values = dict[Register, int]


class Variation(NamedTuple):
    """What each instruction depends on. The lists have an entry for each instruction."""

    inputs: list[int]  # the `Varies` of all that it reads
    address: list[int]  # the `Varies` of its address
    base: list[tuple[int, ...]]  # the instructions that wrote the registers of its address
    arrays: list[int]  # a bit for each parameter that its address is made from
    sizes: tuple[int, ...]  # of the block and the grid, in the order of `Varies`

    def by_data(self) -> NDArray[np.bool_]:
        """Marks the instructions whose addresses come from loaded data."""
        return np.array([bool(varies & _DATA) for varies in self.address], dtype=bool)

    def spread(self, axes: int) -> int:
        """How many threads or blocks lie along these axes."""
        return math.prod(size for bit, size in enumerate(self.sizes) if axes >> bit & 1)


def trace_variation(
    program: Program, outlines: dict[int, Outline], nodes: list[Node], launch: Launch
) -> Variation:
    """Runs a forward data-flow analysis. A call's result depends on what its arguments do."""
    count = len(program.instructions)
    sizes = (*launch.block, *launch.grid)
    found = Variation([0] * count, [0] * count, _bases(outlines, count), [0] * count, sizes)
    sources = _sources(program, outlines, sizes)
    states: dict[Node, Values] = {node: {} for node in nodes}
    stale = set(nodes)
    for node in nodes * _SWEEPS:
        if node not in stale:
            continue
        stale.remove(node)
        values = states[node].copy()
        for index in range(node.first, node.end):
            _step(index, outlines[index], sources[index], values, found)
        for following in (*node.successors, *node.callees):
            state, handed = states[following], values
            if following.first <= node.first and following in node.successors:
                inside = range(following.first, node.end)
                carried = (it for i in inside if i in outlines for it in outlines[i].writes)
                handed = values | {it: values.get(it, 0) | _TRIP for it in carried}
            for register, flags in handed.items() - state.items():
                if flags & ~state.get(register, 0):
                    state[register] = state.get(register, 0) | flags
                    stale.add(following)
    return found


def _sources(
    program: Program, outlines: dict[int, Outline], sizes: tuple[int, ...]
) -> dict[int, int]:
    """The dependence bits of what each instruction reads besides registers."""
    fixed = sum(1 << bit for bit, size in enumerate(sizes) if size == 1)
    sources = {}
    for index, outline in outlines.items():
        instruction, flags = program.instructions[index], int(outline.source) & ~fixed
        if instruction.constant and instruction.constant.bank == 0:
            word = (instruction.constant.offset - program.code.parameter_base) // 8
            flags |= (word >= 0) << _PARAMETERS + word % 48
        sources[index] = flags | _DATA * (instruction.access == "atomic" and bool(outline.space))
    return sources


def _step(index: int, outline: Outline, flags: int, values: Values, found: Variation) -> None:
    for register in outline.reads:
        flags |= values.get(register, 0)
    if outline.space:
        address = 0
        for register in outline.address:
            address |= values.get(register, 0)
        found.address[index] |= address & _VARIES
        found.arrays[index] |= address >> _PARAMETERS
        if outline.space == "local":
            flags = values[_STACK] = flags | values.get(_STACK, 0)
        elif address & _THREAD:
            flags |= _DATA
        elif outline.role == "poll":
            flags |= _TIME
        if outline.space not in ("local", "constant"):
            flags &= _VARIES
    if outline.guard:
        flags |= values.get(outline.guard, 0) & _VARIES
    found.inputs[index] |= flags & _VARIES
    for register in outline.writes:
        values[register] = flags | (values.get(register, 0) if outline.guard else 0)


def _bases(outlines: dict[int, Outline], count: int) -> list[tuple[int, ...]]:
    bases: list[tuple[int, ...]] = [()] * count
    writers: dict[Register, int] = {}
    for index, outline in outlines.items():
        if outline.address:
            bases[index] = tuple(writers.get(register, -1) for register in outline.address)
        for register in outline.writes:
            writers[register] = index
    return bases
