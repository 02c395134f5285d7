"""Finds spin loops. Their counts would leak the measured wait, so replay runs them only once."""

from __future__ import annotations

from collections.abc import Iterator

from drywarp.isa.outline import Outline, Varies
from drywarp.tools.replay.script.nest import Item, Region
from drywarp.tools.replay.script.variation import Variation

_LONGEST = 64  # the most instructions in a spin loop
_FURTHEST = 8  # the most basic blocks from a failed try to the loop that retries


def find_spins(kernel: Region, outlines: dict[int, Outline], variation: Variation) -> list[Item]:
    return [loop for loop in _loops(kernel, set()) if _only_waits(loop, outlines, variation)]


def is_retry(loop: Item, variation: Variation) -> bool:
    """Whether a warp enters the loop only after a first try has failed."""
    sources = [each for node in loop.nodes for each in node.predecessors if each not in loop.nodes]
    for _ in range(_FURTHEST):
        if len(sources) != 1:
            break
        if len(sources[0].successors) > 1 and variation.inputs[sources[0].end - 1] & Varies.TIME:
            return True
        sources = sources[0].predecessors
    return False


def _loops(region: Region, seen: set[Region]) -> Iterator[Item]:
    seen.add(region)
    for item in region.items:
        if item.body and item.body not in seen:
            yield from _loops(item.body, seen)
            if item.deciders:
                yield item


def _only_waits(loop: Item, outlines: dict[int, Outline], variation: Variation) -> bool:
    if not any(variation.inputs[node.end - 1] & Varies.TIME for node in loop.deciders):
        return False
    inside = [outlines[index] for node in loop.nodes for index in range(node.first, node.end)]
    has_wait = any(each.role in ("await", "poll") for each in inside)
    works = any(each.space not in (None, "constant") and each.role != "poll" for each in inside)
    return has_wait and not works and len(inside) <= _LONGEST
