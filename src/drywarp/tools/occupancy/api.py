"""`drywarp.occupancy`, the Python entry point."""

from __future__ import annotations

from drywarp.frontends.python.checks import PathOrName, gpu_name
from drywarp.machine import find_multiprocessor
from drywarp.machine.occupancy import Occupancy
from drywarp.machine.occupancy import occupancy as _occupancy


def occupancy(
    gpu: PathOrName,
    *,
    threads: int,
    registers: int,
    shared: int = 0,
    sgprs: int = 0,
    agprs: int = 0,
) -> Occupancy:
    """Computes how many blocks and warps an SM or CU holds, and which resources limit that."""
    machine = find_multiprocessor(gpu_name(gpu))
    return _occupancy(
        machine, threads=threads, registers=registers, shared=shared, sgprs=sgprs, agprs=agprs
    )
