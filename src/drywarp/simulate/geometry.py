"""The shape of a launch, checked by the rules that a driver would apply."""

from __future__ import annotations

import math
import operator
import reprlib
from collections.abc import Iterable
from typing import Any

from drywarp.errors import Error, Unsupported
from drywarp.loader.code_object import CodeObject
from drywarp.machine.occupancy import occupancy
from drywarp.machine.schema import Machine
from drywarp.simulate.launch import Dim3


def check_geometry(
    code: CodeObject, machine: Machine, grid: object, block: object, shared: Any, cluster: object
) -> tuple[Dim3, Dim3, int]:
    """The grid, the block and the dynamic shared bytes of a launch that `machine` can run."""
    if block is None:
        block = code.required_block
    blocks, threads = _dim3("grid", grid), _dim3("block", block)
    _check_extents("grid", blocks, machine.limits.grid_dims, machine)
    _check_block(code, machine, threads)
    _check_cluster(code, cluster)
    try:
        dynamic = operator.index(shared)
    except TypeError:
        raise Error(f"shared must be a whole number of bytes, not {shared!r}.") from None
    if dynamic < 0:
        raise Error(f"shared must be 0 bytes or more, not {dynamic}.")
    _check_fit(code, machine, math.prod(threads), dynamic)
    return blocks, threads, dynamic


def _dim3(what: str, value: Any) -> Dim3:
    try:
        listed = isinstance(value, Iterable)
        extents = [operator.index(extent) for extent in (value if listed else [value])]
    except TypeError:
        extents = []
    if not 1 <= len(extents) <= 3:
        raise Error(f"The {what} must be one to three whole numbers, not {reprlib.repr(value)}.")
    x, y, z = [*extents, 1, 1][:3]
    if min(x, y, z) < 1:
        raise Error(f"Each dimension of the {what} must be at least 1, but it is {(x, y, z)}.")
    return x, y, z


def _check_extents(what: str, extents: Dim3, limits: Dim3, machine: Machine) -> None:
    for axis, extent, limit in zip("xyz", extents, limits, strict=True):
        if extent > limit:
            raise Error(f"{what}.{axis} is {extent}, but {machine.title} allows at most {limit}.")


def _check_block(code: CodeObject, machine: Machine, block: Dim3) -> None:
    threads, limit = math.prod(block), machine.limits.threads_per_block
    if threads > limit:
        raise Error(
            f"The block {block} has {threads} threads, but {machine.title} allows at most {limit}."
        )
    _check_extents("block", block, machine.limits.block_dims, machine)
    if code.required_block not in (None, block):
        raise Error(f"{code.name} requires the block {code.required_block}, not {block}.")
    if code.max_threads is not None and threads > code.max_threads:
        raise Error(
            f"The block {block} has {threads} threads, but the __launch_bounds__ of {code.name} "
            f"allow at most {code.max_threads}."
        )


def _check_cluster(code: CodeObject, cluster: object) -> None:
    asked = None if cluster is None else _dim3("cluster", cluster)
    for dims in (code.required_cluster, asked):
        if dims is not None and math.prod(dims) > 1:
            raise Unsupported(
                f"{code.name} would run in clusters of {dims} blocks. "
                "Clusters of more than one block are not modelled."
            )


def _check_fit(code: CodeObject, machine: Machine, threads: int, dynamic: int) -> None:
    fit = occupancy(
        machine,
        threads=threads,
        registers=code.registers,
        shared=code.static_shared + dynamic,
        barriers=code.barriers,
    )
    if fit.blocks == 0:
        both = code.static_shared and dynamic
        static = f" The kernel declares {code.static_shared:,} shared bytes itself." if both else ""
        raise Error(f"{code.name} cannot be launched. {fit.reason}{static}")
