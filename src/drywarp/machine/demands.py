"""What a block asks of each resource of an SM or compute unit, and how many such blocks fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from drywarp.machine.schema import Multiprocessor

_ACCUMULATOR_ALIGNMENT = 4  # registers, where AGPRs follow the VGPRs in one file


class Needs(NamedTuple):
    threads: int
    registers: int  # a thread; on AMD, VGPRs without AGPRs
    shared: int
    barriers: int
    sgprs: int  # a wave
    agprs: int


@dataclass(frozen=True)
class Demand:
    """Registers are handed out to a warp, from one of `pools`. The rest goes to a block."""

    asked: int
    granted: int  # rounded up to the granule
    supply: int  # of one pool
    pools: int
    warps: int | None  # that all pools hold, where it is a warp's
    blocks: int


def round_up(value: int, granule: int) -> int:
    return -(-value // granule) * granule


def demands(machine: Multiprocessor, needs: Needs, shared_supply: int) -> dict[str, Demand]:
    """A resource that the block does not use, or that can never be the limit, is absent."""
    rules = machine.limits
    warps = -(-needs.threads // machine.issue.lanes)
    found: dict[str, Demand] = {}

    def of_block(asked: int, supply: int, granule: int = 1, allowed: bool = True) -> Demand:
        granted = round_up(asked, granule)
        return Demand(asked, granted, supply, 1, None, supply // granted * allowed)

    def of_warp(asked: int, total: int, granule: int, allowed: bool) -> Demand:
        granted, pools = round_up(asked, granule), _pools(machine)
        held = _warps_held(machine, total, granted) * allowed
        return Demand(asked, granted, total // pools, pools, held, held // warps)

    if asked := _vector_registers(machine, needs) * machine.issue.lanes:
        allowed = max(needs.registers, needs.agprs) <= rules.registers_per_thread
        allowed &= warps <= warps_of_block(machine, needs)
        found["registers"] = of_warp(asked, rules.registers, rules.register_granule, allowed)
    if needs.sgprs:
        allowed = needs.sgprs <= rules.sgprs_per_warp
        found["sgprs"] = of_warp(needs.sgprs, rules.sgprs, rules.sgpr_granule, allowed)
    if asked := needs.shared + rules.shared_reserved:
        allowed = needs.shared <= rules.shared_bytes_per_block
        found["shared"] = of_block(asked, shared_supply, rules.shared_granule, allowed)
    found["warps"] = of_block(warps, rules.warps, allowed=needs.threads <= rules.threads_per_block)
    if rules.blocks < rules.warps or machine.vendor.lists_block_slots:
        found["blocks"] = of_block(1, rules.blocks)
    takes_barrier = warps > 1 or machine.vendor.single_warp_needs_barrier
    if needs.barriers and rules.barriers is not None and takes_barrier:
        found["barriers"] = of_block(needs.barriers, rules.barriers)
    return found


def _pools(machine: Multiprocessor) -> int:
    return machine.issue.schedulers if machine.limits.register_scope == "scheduler" else 1


def _warps_held(machine: Multiprocessor, total: int, granted: int) -> int:
    """A warp's registers all lie in one pool, so each pool's remainder is lost."""
    pools = _pools(machine)
    return total // pools // granted * pools


def _vector_registers(machine: Multiprocessor, needs: Needs) -> int:
    if machine.limits.agprs == "unified" and needs.agprs:
        return round_up(needs.registers, _ACCUMULATOR_ALIGNMENT) + needs.agprs
    return max(needs.registers, needs.agprs)


def warps_of_block(machine: Multiprocessor, needs: Needs) -> int:
    """The most that a block's registers allow. NVIDIA checks as if an SM had four parts."""
    rules = machine.limits
    granted = round_up(
        _vector_registers(machine, needs) * machine.issue.lanes, rules.register_granule
    )
    warps = _warps_held(machine, rules.registers, granted)
    if rules.registers_per_block is None:
        return warps
    return min(warps, rules.registers_per_block // granted // 4 * 4)
