"""What a recording says of the caches, over the whole launch."""

from __future__ import annotations

from dataclasses import dataclass

from drywarp.loader.nsight import Recording

SECTOR_BYTES = 32
_L1_LOADS = ("pipe_lsu_mem_global_op_ld", "pipe_lsu_mem_local_op_ld", "pipe_tex_mem_texture")


@dataclass(frozen=True)
class Totals:
    """In sectors, over the launch. None where the report does not say."""

    l1_miss_rate: float | None  # of loads
    l2_reads: float | None
    l2_writes: float | None
    l2_miss_rate: float | None  # of reads, in the SM's own partition
    dram_reads: float | None
    dram_writes: float | None
    atomics: float | None  # with lanes on one address counted apart
    atomic_targets: float | None  # distinct sectors that atomics changed
    texture: float | None
    host: float | None  # that L2 got from, or sent to, memory outside the GPU


def read_totals(recording: Recording) -> Totals:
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
    return Totals(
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
