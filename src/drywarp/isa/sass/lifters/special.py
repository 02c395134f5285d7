"""Special registers: a thread's place in the launch, and the clocks."""

from __future__ import annotations

from drywarp.engine.native import SHARED_WINDOW
from drywarp.isa.builder import ALL_ONES, Refusal, Source
from drywarp.isa.instruction import AddressOf
from drywarp.isa.sass.lifting import Lifting, lifts

# Values that the launch supplies, as it does the addresses of symbols.
SHARED_BYTES, WARP_LIMIT, CLUSTER_SIZE = "%shared_bytes", "%warp_limit", "%cluster_size"

# The stack is at the bottom of local memory. The cluster's size only picks one of the driver's
# tables of constants, and here the first holds the launch's.
_ZERO = ("SRZ", "SR_CgaSize", "SR_LMEMHIOFF", "SR_SWINLO")


def _special(s: Lifting, name: str) -> tuple[Source, ...]:
    """The register's value, and that of the next where the two make 64 bits."""
    match name.split("."):
        case [register] if register in _ZERO:
            return 0, 0
        case ["SR_TID", "X" | "Y" | "Z" as axis]:
            return (s.op("thread_index", mode="XYZ".index(axis)),)
        case ["SR_CTAID", "X" | "Y" | "Z" as axis]:
            return (s.op("block_index", mode="XYZ".index(axis)),)
        case ["SR_CLOCKLO" | "SR_CLOCKHI" | "SR_GLOBALTIMERLO" | "SR_GLOBALTIMERHI"]:
            time = s.emit("clock", results=2, mode=1 if "TIMER" in name else 0)  # ns a tick
            return time[1:] if name.endswith("HI") else time
        case ["SR_LANEID"]:
            return s.emit("lane_index", results=3)[:1]
        case ["SR_EQMASK" | "SR_LTMASK" | "SR_LEMASK" | "SR_GTMASK" | "SR_GEMASK"]:
            _, own, below = s.emit("lane_index", results=3)
            masks = {"EQ": own, "LT": below, "LE": s.op("or", own, below)}
            masks |= {"GE": s.op("xor", below, ALL_ONES), "GT": s.op("xor", masks["LE"], ALL_ONES)}
            return (masks[name[3:5]],)
        case ["SR_VIRTID"]:
            s.assumption = "%warpid is the warp's number in its block, not its place in the SM."
            return (s.op("multiply_add", s.emit("placement", results=2)[0], 1 << 8, 0),)
        case ["SR_VIRTUALSMID"]:
            return (s.op("sm_index"),)
        case ["SR_CgaCtaId"]:
            return s.emit("placement", results=2)[1:]
        case ["SR_VIRTCFG"]:
            return (s.op("multiply_add", AddressOf(WARP_LIMIT, 0, 0), 1 << 8, 32),)
        case ["SR_SMEMSZ"]:
            return (AddressOf(SHARED_BYTES, 0, 0),)
        case ["SR_SWINHI"]:
            return (SHARED_WINDOW,)
    raise Refusal(f"the special register {name}")


@lifts("S2R", "S2UR", "CS2R", "CS2UR")
def read_special(s: Lifting) -> None:
    to, source = s.take(2)
    words = 2 if s.opcode.startswith("C") and not s.flag("32") else 1
    value = _special(s, source.text)
    if len(value) < words:
        raise Refusal(f"64 bits of {source.text}")
    s.write(to, *value[:words])
