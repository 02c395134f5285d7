"""Recordings made without a report: from `profile`, or from lines and their counts."""

import numpy as np
from support import code_of

from drywarp.loader.nsight import Recording

COUNTS = (
    *("threads", "threads_true", "divergent", "global_sectors", "global_ideal_sectors"),
    *("local_sectors", "shared_wavefronts", "shared_ideal_wavefronts"),
)


def recording(code, machine, grid, block, counts, traffic, shared=0):
    def shape(dims):
        return (*np.atleast_1d(dims).tolist(), 1, 1)[:3]

    return Recording(
        code=code,
        grid=shape(grid),
        block=shape(block),
        cluster=(1, 1, 1),
        registers=code.registers,
        static_shared=code.static_shared,
        dynamic_shared=shared,
        carveout=None,
        device={},
        sm_mhz=machine.clock_mhz,
        l2_mhz=None,
        dram_mhz=None,
        dram_bytes_per_cycle=None,
        counts={name: np.array(values, float) for name, values in counts.items()},
        traffic=traffic,
        cache_flushed=True,
        notes=(),
    )


def of_lines(rows, machine, grid=1, block=32, traffic=None):
    """A row is a label, or a line, its executions, and perhaps other counts by name."""
    labels, lines, counts = {}, [], []
    for row in rows:
        if isinstance(row, str):
            labels[row] = len(lines)
            continue
        text, executed, *more = row
        lines.append(text)
        full = {"executed": executed, "threads": 32 * executed, "threads_true": 32 * executed}
        counts.append(full | dict(*more))
    columns = {name: [each.get(name, 0) for each in counts] for name in ("executed", *COUNTS)}
    return recording(code_of(lines, labels), machine, grid, block, columns, traffic or {})


def of_profile(kernel, report):
    """What a profiler would have recorded, had the GPU done as the model did."""
    rows = report.instructions
    counts = {name: [row.counters.get(name, 0) for row in rows] for name in COUNTS}
    counts["tag_requests"] = [row.counters.get("global_lines", 0) for row in rows]
    counts["executed"] = [row.executed for row in rows]
    accesses = [instruction.access for instruction in kernel._program.instructions]

    def total(kinds, *names):
        chosen = (row for row, access in zip(rows, accesses, strict=True) if access in kinds)
        return sum(row.counters.get(name, 0) for row in chosen for name in names)

    loads, atomics, l1 = (
        ["load"],
        ["atomic", "reduction"],
        "l1tex__t_sectors_pipe_lsu_mem_global_op",
    )
    sums = {
        f"{l1}_ld": total(loads, "global_sectors", "local_sectors"),
        f"{l1}_ld_lookup_hit": total(loads, "l1_hits"),
        "lts__t_sectors_srcunit_tex_op_read": total(loads, "l2_reads"),
        "lts__t_sectors_srcunit_tex_op_read_lookup_miss": total(loads, "l2_misses"),
        "lts__t_sectors_srcunit_tex_op_red_lookup_miss": total(atomics, "l2_misses"),
        "dram__bytes_read": 32 * total(accesses, "dram_reads"),
        "dram__bytes_write": 32 * total(accesses, "dram_writes"),
    }
    traffic = {f"{name}.sum": value for name, value in sums.items()}
    summary = report.summary
    shared = summary["shared_bytes"] - kernel.code.static_shared
    grid, block = summary["grid"], summary["block"]
    return recording(kernel.code, kernel.machine, grid, block, counts, traffic, shared)
