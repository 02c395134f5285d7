"""Whether a kernel's stack can grow without bound.

CUDA 13.5's ptxas says so in the cubin. CUDA 13.0's states only the kernel's own frame, so the
answer is also derived from the instructions.
"""

from __future__ import annotations

import re
from bisect import bisect
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from drywarp.loader.cuda.disassembly import Listing

_ALLOCA = re.compile(r"(?:IADD|VIADD|IMAD\.IADD)\S* R1, .*\bR1\b.*, -U?R\d")  # R1 -= a register
_FRAME = re.compile(r"(?:IADD|VIADD)\S* R1, .*\bR1, (-?0x[0-9a-f]+)")
_PROLOGUE = 16  # instructions
_CALL = re.compile(r"CALL\.\S+ (?:`\((?P<callee>[^)]+)\)|U?R\d+ `)")  # direct or indirect


def has_unbounded_stack(listing: Listing) -> bool:
    """Whether the code calls `alloca`, or has a function that may call itself."""
    functions = {name: at for name, at in listing.labels.items() if not name.startswith(".")}
    starts = sorted({0, *functions.values()})
    callees: dict[int, set[int]] = defaultdict(set)
    for instruction in listing.instructions:
        if _ALLOCA.search(instruction.text):
            return True
        if call := _CALL.search(instruction.text):
            caller = starts[bisect(starts, instruction.offset) - 1]
            if call["callee"] is None:
                callees[caller].update(starts[1:])
            elif call["callee"] in functions:
                callees[caller].add(functions[call["callee"]])
    try:
        TopologicalSorter(callees).prepare()
    except CycleError:
        return True
    return False


def frame_bytes(listing: Listing) -> int:
    """How far the kernel moves the stack pointer as it starts."""
    found = (_FRAME.match(it.text) for it in listing.instructions[:_PROLOGUE])
    return next((-int(it[1], 16) % (1 << 32) for it in found if it), 0)
