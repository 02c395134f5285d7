"""The basic blocks that a recorded launch executed, and how many warps took each edge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from drywarp.counts import PerInstruction
from drywarp.isa.instruction import Instruction
from drywarp.isa.outline import Outline

_JUMPS = ("branch", "indirect", "exit")


@dataclass(eq=False)
class Node:
    """A basic block that warps executed `count` times. Successors map to their edge counts."""

    first: int
    end: int
    count: float
    lanes: float  # the mean number of active lanes
    successors: dict[Node, float] = field(default_factory=dict)
    predecessors: list[Node] = field(default_factory=list)
    callees: list[Node] = field(default_factory=list)
    calls: bool = False
    may_exit: bool = False


def build_graph(
    instructions: Sequence[Instruction],
    outlines: dict[int, Outline],
    counts: Mapping[str, PerInstruction],
) -> list[Node]:
    """Returns the nodes in address order. `outlines` has the instructions that were executed."""
    executed = counts["executed"].tolist()
    index_of = {instruction.offset: index for index, instruction in enumerate(instructions)}
    targets = {
        index: [index_of[to] for to in instructions[index].targets if index_of.get(to) in outlines]
        for index, outline in outlines.items()
        if instructions[index].targets and outline.role != "return"
    }
    leaders = {index for indices in targets.values() for index in indices}
    nodes: dict[int, Node] = {}
    node = None
    for index in outlines:
        if (
            node is None
            or node.end != index
            or index in leaders
            or instructions[index - 1].flow in _JUMPS
            or executed[index] != node.count
        ):
            lanes = counts["threads"][index] / executed[index]
            node = nodes[index] = Node(index, index, executed[index], lanes)
        node.end += 1

    for node in nodes.values():
        last = node.end - 1
        instruction, outline = instructions[last], outlines[last]
        following = [nodes[index] for index in targets.get(last, ())]
        if outline.role == "call":
            # An indirect call has no callees yet. `nest` gives it code that nothing else reaches.
            node.calls, node.callees, following = True, [] if outline.reads else following, []
        node.may_exit = instruction.flow == "exit" or outline.role == "return"
        returns = outline.role == "return" and not outline.guard
        if instruction.falls_through and not returns and node.end in nodes:
            following.append(nodes[node.end])
        node.successors = dict.fromkeys(following, 0.0)
        for successor in node.successors:
            successor.predecessors.append(node)
    for node in nodes.values():
        _estimate_flows(node, outlines[node.end - 1], counts)
    return list(nodes.values())


def _estimate_flows(node: Node, outline: Outline, counts: Mapping[str, PerInstruction]) -> None:
    """Sets a node's edge counts. They can exceed its own, since a diverged warp takes both."""
    last = node.end - 1
    split = float(counts["divergent"][last]) if "divergent" in counts else 0.0
    successors = list(node.successors)
    shares = np.array([successor.count for successor in successors])
    shares /= max(shares.sum(), node.count * node.may_exit, 1)
    if outline.guard and len(successors) + node.may_exit == 2 and "threads_true" in counts:
        taken = counts["threads_true"][last] / max(counts["threads"][last], 1)
        shares = np.array([1 - taken if to.first == node.end else taken for to in successors])
    flows = shares * node.count + (split / 2 if len(successors) + node.may_exit > 1 else 0)
    sole = [len(successor.predecessors) == 1 and successor.first > 0 for successor in successors]
    if len(successors) == 2 and sole[0] != sole[1] and not node.may_exit:
        flows[sole.index(False)] = node.count + split - successors[sole.index(True)].count
    for successor, flow, is_sole in zip(successors, flows.tolist(), sole, strict=True):
        most = min(node.count, successor.count)
        node.successors[successor] = most if is_sole else min(max(flow, 0), most)
