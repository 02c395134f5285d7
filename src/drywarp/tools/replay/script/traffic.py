"""A recording's memory traffic: what each instruction asked for, and the caches' totals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drywarp.counts import PATH_COUNTERS, PerInstruction
from drywarp.engine.counters import Table
from drywarp.isa.instruction import Instruction
from drywarp.isa.outline import Outline
from drywarp.loader.nsight import Recording

SECTOR_BYTES, LINE_SECTORS = 32, 4  # as Nsight Compute counts them
_L1_LOADS = ("pipe_lsu_mem_global_op_ld", "pipe_lsu_mem_local_op_ld", "pipe_tex_mem_texture")


class CacheTotals(NamedTuple):
    """The launch's traffic in sectors, and its miss rates. None where the report does not say."""

    l1_miss_rate: float | None  # of loads
    l2_reads: float | None
    l2_writes: float | None
    l2_miss_rate: float | None  # of reads, in the SM's own partition
    dram_reads: float | None
    dram_writes: float | None
    atomics: float | None  # with lanes on one address counted apart
    atomic_targets: float | None  # distinct sectors that atomics changed
    texture: float | None
    host: float | None  # sectors that L2 exchanged with the host or a peer


def _read_totals(recording: Recording) -> CacheTotals:
    traffic = recording.traffic

    def total(*names: str, scale: float = 1) -> float | None:
        found = [traffic[f"{name}.sum"] for name in names if f"{name}.sum" in traffic]
        return sum(found) * scale if found else None

    def miss_rate(*names: str) -> float | None:
        rates = (traffic.get(f"{name}_hit_rate.pct") for name in names)
        return next((max(0, 1 - rate / 100) for rate in rates if rate is not None), None)

    asked = total(*(f"l1tex__t_sectors_{kind}" for kind in _L1_LOADS))
    hits = total(*(f"l1tex__t_sectors_{kind}_lookup_hit" for kind in _L1_LOADS))
    l1_miss_rate = miss_rate("l1tex__t_sector_pipe_lsu_mem_global_op_ld", "l1tex__t_sector")
    from_l1 = "lts__t_sectors_srcunit_tex_op"
    changes = (f"{from_l1}_{kind}_lookup_miss" for kind in ("red", "atom_dot_alu", "atom_dot_cas"))
    l2_miss_rate = miss_rate("lts__t_sector_op_read", "lts__t_sector")
    reads, missed = total(f"{from_l1}_read"), total(f"{from_l1}_read_lookup_miss")
    if reads and missed is not None:
        l2_miss_rate = min(1, missed / reads)
    return CacheTotals(
        l1_miss_rate=max(0, 1 - hits / asked) if asked and hits is not None else l1_miss_rate,
        l2_reads=reads,
        l2_writes=total(f"{from_l1}_write"),
        l2_miss_rate=l2_miss_rate,
        dram_reads=total("dram__bytes_read", "dram__bytes_op_read", scale=1 / SECTOR_BYTES),
        dram_writes=total("dram__bytes_write", "dram__bytes_op_write", scale=1 / SECTOR_BYTES),
        atomics=total(*(f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}" for op in ("red", "atom"))),
        atomic_targets=total(*changes),
        texture=total("l1tex__t_sectors_pipe_tex_mem_texture"),
        host=total(
            *(f"lts__t_sectors_srcunit_tex_aperture_{it}_lookup_miss" for it in ("sysmem", "peer"))
        ),
    )


def per(part: PerInstruction, whole: PerInstruction) -> PerInstruction:
    """Divides element by element, giving 0 where `whole` is 0."""
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


class Traffic:
    """Each instruction's accesses. `outlines` covers the instructions that were executed."""

    def __init__(
        self,
        recording: Recording,
        instructions: Sequence[Instruction],
        outlines: dict[int, Outline],
    ) -> None:
        self.instructions, self.outlines = instructions, outlines
        self.totals = _read_totals(recording)
        self.accesses = np.array([instruction.access or "" for instruction in instructions])
        self.widths = np.array([instruction.access_bytes for instruction in instructions], float)
        self.spaces = np.full(len(instructions), "", "U8")
        self.spaces[list(outlines)] = [outline.space or "" for outline in outlines.values()]

        self.counters = counters = self._counters(recording.counts)
        self.sectors = counters["global_sectors"] + counters["local_sectors"]
        fewest_local_lines = counters["local_sectors"] / LINE_SECTORS
        local_lines = np.maximum(fewest_local_lines, counters["local_requests"])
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
        """Sizes the bulk copies, which a report does not: they move what L1 did not ask L2 for."""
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
