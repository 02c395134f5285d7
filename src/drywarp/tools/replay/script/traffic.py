"""What each instruction of a recording asked of memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from drywarp.counts import PATH_COUNTERS, PerInstruction
from drywarp.engine.counters import Table
from drywarp.isa.instruction import Instruction
from drywarp.isa.outline import Outline
from drywarp.loader.nsight import Recording
from drywarp.tools.replay.script.totals import SECTOR_BYTES, read_totals

__all__ = ["LINE_SECTORS", "SECTOR_BYTES", "Traffic", "per"]

LINE_SECTORS = 4


def per(part: PerInstruction, whole: PerInstruction) -> PerInstruction:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


class Traffic:
    """`counters` has the recorded counts under our names. `outlines` has what was executed."""

    def __init__(
        self,
        recording: Recording,
        instructions: Sequence[Instruction],
        outlines: dict[int, Outline],
    ) -> None:
        self.instructions, self.outlines = instructions, outlines
        self.totals = read_totals(recording)
        self.accesses = np.array([instruction.access or "" for instruction in instructions])
        self.widths = np.array([instruction.access_bytes for instruction in instructions], float)
        self.spaces = np.full(len(instructions), "", "U8")
        self.spaces[list(outlines)] = [outline.space or "" for outline in outlines.values()]

        self.counters = counters = self._counters(recording.counts)
        self.sectors = counters["global_sectors"] + counters["local_sectors"]
        local_lines = np.maximum(
            counters["local_sectors"] / LINE_SECTORS, counters["local_requests"]
        )
        self.lines = counters["global_lines"] + local_lines
        moved = counters["threads_true"] * self.widths
        self.partial = (moved < 0.99 * SECTOR_BYTES * self.sectors) & (self.spaces != "bulk")

    def _counters(self, counts: Table) -> Table:
        executed = counts["executed"]
        table = {name: counts.get(name, executed * 0) * (executed > 0) for name in PATH_COUNTERS}
        table["threads"] = counts.get("threads", 32 * executed)
        table["threads_true"] = threads = counts.get("threads_true", table["threads"])
        requests = np.minimum(executed, threads)

        # What was not recorded is taken to be ideal.
        ideal = threads * self.widths / SECTOR_BYTES
        for name, spaces, amount in (
            ("global_sectors", ("global", "generic"), ideal),
            ("local_sectors", ("local",), ideal),
            ("shared_wavefronts", ("shared",), ideal / LINE_SECTORS),
        ):
            amount = table[name] if name in counts else np.maximum(amount, requests)
            applies = np.isin(self.spaces, (*spaces, "generic") if name in counts else spaces)
            applies |= (name in counts) & (self.spaces == "global")  # LDGSTS writes shared memory
            table[name] = amount * applies * (self.accesses != "")
        sectors = table["global_sectors"]
        if (textures := (self.spaces == "texture") & (self.accesses != "")).any():
            share = threads[textures] / max(threads[textures].sum(), 1)
            sectors[textures] = np.maximum((self.totals.texture or 0) * share, requests[textures])
        self._add_bulk_copies(sectors, table["local_sectors"], requests)

        fewest = np.maximum(sectors / LINE_SECTORS, np.minimum(requests, sectors))
        lines = counts.get("tag_requests", executed * 0)
        table["global_lines"] = np.where(lines > 0, np.minimum(lines, sectors), fewest)
        table["global_requests"] = np.minimum(requests, table["global_lines"])
        table["local_requests"] = np.minimum(requests, table["local_sectors"])
        table["shared_requests"] = np.minimum(requests, table["shared_wavefronts"])
        for name, actual in (
            ("global_ideal_sectors", sectors),
            ("shared_ideal_wavefronts", table["shared_wavefronts"]),
        ):
            table[name] = np.where(table[name] > 0, np.minimum(table[name], actual), actual)
        return table

    def _add_bulk_copies(
        self, sectors: PerInstruction, local: PerInstruction, requests: PerInstruction
    ) -> None:
        """Their sizes are not recorded. They move what L2 served and L1 did not ask for."""
        totals = self.totals
        for kinds, served, passed_on in (
            (("load",), totals.l2_reads or totals.dram_reads, totals.l1_miss_rate or 0),
            (("store", "reduction"), totals.l2_writes or totals.dram_writes, 1),
        ):
            kind = np.isin(self.accesses, kinds)
            issued = requests * (kind & (self.spaces == "bulk"))
            others = (sectors + local)[kind].sum() * passed_on
            if issued.any():
                sectors += issued * max(1, ((served or 0) - others) / issued.sum())
