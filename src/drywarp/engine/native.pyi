"""Generated from `native/bindings` by `tests/engine/stubs.py`. Do not edit."""

# fmt: off
# ruff: noqa: E501, RUF036

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, Final, Self

import numpy as np
from numpy.typing import NDArray

class AccessKind(IntEnum):
    NONE = 0
    LOAD = 1
    STORE = 2
    ATOMIC = 3
    REDUCTION = 4
class AffineCheck:
    def __init__(self, arg: Execution, /) -> None: ...
    def begin(self, arg0: Sequence[int], arg1: int, /) -> None: ...
    def common_reads_changed(self) -> bool: ...
    extent: Final[list[int]]
    same_paths: Final[bool]
    affine_addresses: Final[bool]
BLOCK_DEMAND: np.dtype[np.void]
BLOCK_WORK: np.dtype[np.void]
class BufferUse:
    def __init__(self, read: bool, written: bool, steers: bool) -> None: ...
    read: bool
    written: bool
    steers: bool
    def replace(self, **changes: Any) -> Self: ...
CHARGE: np.dtype[np.void]
COST: np.dtype[np.void]
COUNTERS: list[str]
class ConstantBank:
    def __init__(self, data: bytes, known: bytes) -> None: ...
EVENT: np.dtype[np.void]
class EncodedInstruction:
    def __init__(self, ops: Sequence[EncodedOp], guard: int = ..., guard_negated: bool = ..., uniform: bool = ..., unmasked: bool = ...) -> None: ...
    ops: list[EncodedOp]
    guard: int
    guard_negated: bool
    uniform: bool
    unmasked: bool
    def replace(self, **changes: Any) -> Self: ...
class EncodedOp:
    def __init__(self, name: str, results: Sequence[int], sources: Sequence[int], mode: int = ...) -> None: ...
    name: str
    results: list[int]
    sources: list[int]
    mode: int
    def replace(self, **changes: Any) -> Self: ...
class EncodedProgram:
    def __init__(self, instructions: Sequence[EncodedInstruction], entry: EncodedInstruction, offsets: Sequence[int], lanes: int, warp_slots: int, pool_slots: int, temporary_slots: int, polls_global_memory: bool) -> None: ...
    instructions: list[EncodedInstruction]
    entry: EncodedInstruction
    offsets: list[int]
    lanes: int
    warp_slots: int
    pool_slots: int
    temporary_slots: int
    polls_global_memory: bool
    def replace(self, **changes: Any) -> Self: ...
class Execution:
    def __init__(self, program: Program, pool: Sequence[int], geometry: Geometry, memory: Memory, banks: Sequence[ConstantBank]) -> None: ...
    overread_bytes: int
    nanoseconds_per_cycle: float
    remote_cycles: int
    race_budget: int
    checks_races: Final[bool]
    def races(self) -> list[Race]: ...
    affine_check: AffineCheck | None
    snapshots: Snapshots | None
    def timed_steps(self) -> list[int]: ...
    polls: Final[int]
    first_readers: Final[list[int]]
    call_host: Callable[[HostCall], list[int]]
    def where(self) -> Stop: ...
    def overreads(self) -> dict[int, Stop]: ...
class Feed:
    ...
class Flow(IntEnum):
    NEXT = 0
    BRANCH = 1
    INDIRECT = 2
    EXIT = 3
    BARRIER = 4
    RECONVERGE = 5
    FENCE = 6
    SLEEP = 7
    INVALIDATE = 8
    COMMIT = 9
    AWAIT = 10
class FrontCacheShape:
    def __init__(self, bytes: int, line_bytes: int, per_sm: bool, miss_cycles: int, stream_cycles: int, preloaded_bytes: int, preload_cycles: int, shared_by: int) -> None: ...
    bytes: int
    line_bytes: int
    per_sm: bool
    miss_cycles: int
    stream_cycles: int
    preloaded_bytes: int
    preload_cycles: int
    shared_by: int
    def replace(self, **changes: Any) -> Self: ...
class Geometry:
    def __init__(self, grid: Sequence[int], block: Sequence[int], lanes: int, shared_begin: int, shared_end: int, local_bytes: int, cluster: Sequence[int] = ..., registers: int = ...) -> None: ...
    grid: list[int]
    block: list[int]
    lanes: int
    shared_begin: int
    shared_end: int
    local_bytes: int
    cluster: list[int]
    registers: int
    def replace(self, **changes: Any) -> Self: ...
class Gpu:
    def __init__(self, feed: Feed, l2: L2Cache | None, machine: Machine, costs: NDArray[Any], plan: TimingPlan) -> None: ...
    def advance(self, arg: int, /) -> bool: ...
    def skip(self, arg: float, /) -> None: ...
    finished: Final[int]
    skipped_cycles: Final[float]
    skipped_instructions: Final[int]
    issued: Final[int]
    dirty_sectors: Final[float]
    def started(self) -> int: ...
    def now(self) -> float: ...
    def cycles(self) -> float: ...
    def blocks(self) -> NDArray[Any]: ...
    def counters(self) -> bytes: ...
    def stalls(self) -> bytes: ...
    def causes(self) -> bytes: ...
    def charges(self) -> NDArray[Any]: ...
    def events(self) -> NDArray[Any]: ...
    def unit_busy(self) -> list[int]: ...
    def l1_busy(self) -> tuple[float, float]: ...
    def atomics_busy(self) -> float: ...
class HostCall:
    function: Final[int]
    def place(self, arg: int, /) -> Stop: ...
    threads: Final[list[tuple[int, list[int]]]]
    def peek(self, arg0: int, arg1: int, arg2: int, /) -> bytes: ...
INSTRUCTION_PROFILE: np.dtype[np.void]
class L2Cache:
    def __init__(self, lines: int, ways: int, partitions: int, fetch_sectors: int, is_private: bool, last_level_lines: int) -> None: ...
    def copy(self) -> L2Cache: ...
    def settle(self) -> None: ...
L2_RATES: np.dtype[np.void]
class LiveFeed(Feed):
    def __init__(self, execution: Execution, shape: MemoryShape, others: Runner | None) -> None: ...
    steps: Final[int]
    lines: Final[int]
    logs_shared: bool
    def shared_requests(self) -> NDArray[Any]: ...
class Machine:
    def __init__(self, reasons: Reasons, schedulers: int, rotation: int, read_window: int, transfer_cycles: int, policy: Policy, pairing: Pairing, late_ports: bool, dispatch_buffer: int, branch_resolve: int, branch_fetch: int, divergence: int, reconvergence: int, barrier_latency: int, barrier_takeover: int, units: Sequence[Unit], queues: Sequence[Queue], classes: Sequence[TimingClass], instruction_caches: Sequence[FrontCacheShape], constant_caches: Sequence[FrontCacheShape], shape: MemoryShape, block_interval: float, block_turnover: int, sm_block_interval: int, warp_interval: float, memory: MemoryTiming = ...) -> None: ...
    reasons: Reasons
    schedulers: int
    rotation: int
    read_window: int
    transfer_cycles: int
    policy: Policy
    pairing: Pairing
    late_ports: bool
    dispatch_buffer: int
    branch_resolve: int
    branch_fetch: int
    divergence: int
    reconvergence: int
    barrier_latency: int
    barrier_takeover: int
    units: list[Unit]
    queues: list[Queue]
    classes: list[TimingClass]
    instruction_caches: list[FrontCacheShape]
    constant_caches: list[FrontCacheShape]
    shape: MemoryShape
    block_interval: float
    block_turnover: int
    sm_block_interval: int
    warp_interval: float
    memory: MemoryTiming
    def replace(self, **changes: Any) -> Self: ...
class Memory:
    def __init__(self) -> None: ...
    def map(self, address: int, host_address: int, size: int, read_only: bool) -> None: ...
    def unmap(self, arg: int, /) -> None: ...
    def begin_launch(self) -> None: ...
    def begin_pass(self, commits: bool) -> None: ...
    def speculate(self) -> Memory: ...
    def commit(self, arg: Sequence[Memory], /) -> int: ...
    def use_of(self, arg: int, /) -> BufferUse: ...
    def has_private_writes(self, arg: int, /) -> bool: ...
class MemoryShape:
    def __init__(self, line_bytes: int, sector_bytes: int, banks: int, bank_bytes: int, has_lds: bool, quad_phases: int) -> None: ...
    line_bytes: int
    sector_bytes: int
    banks: int
    bank_bytes: int
    has_lds: bool
    quad_phases: int
    def replace(self, **changes: Any) -> Self: ...
class MemoryTiming:
    def __init__(self, l1_bytes: int, pending_lines: int, pending_writes: int, pending_atomics: int, read_ahead: int, wavefront_cycles: float, tag_cycles: float, write_tag_cycles: float, link_request_cycles: float, link_read_cycles: float, link_write_cycles: float, slices: int, partitions: int, l2_latency: int, far_latency: int, remote_latency: int, latency_spread: float, atomic_sector_cycles: float, atomic_cycles: float, float_atomic_cycles: float, scattered_sectors: int, dram_latency: float, dram_queue_cycles: float, refresh_share: float, refresh_cycles: float, write_buffer_cycles: float, turnaround: float, merged_share: float, l2_request_cycles: float, l2_read_cycles: float, l2_write_request_cycles: float, l2_write_cycles: float, dram_read_cycles: float, dram_write_cycles: float, lds_cycles: float, write_latency: float, private_l2: bool, last_level_latency: float, last_level_cycles: float) -> None: ...
    l1_bytes: int
    pending_lines: int
    pending_writes: int
    pending_atomics: int
    read_ahead: int
    wavefront_cycles: float
    tag_cycles: float
    write_tag_cycles: float
    link_request_cycles: float
    link_read_cycles: float
    link_write_cycles: float
    slices: int
    partitions: int
    l2_latency: int
    far_latency: int
    remote_latency: int
    latency_spread: float
    atomic_sector_cycles: float
    atomic_cycles: float
    float_atomic_cycles: float
    scattered_sectors: int
    dram_latency: float
    dram_queue_cycles: float
    refresh_share: float
    refresh_cycles: float
    write_buffer_cycles: float
    turnaround: float
    merged_share: float
    l2_request_cycles: float
    l2_read_cycles: float
    l2_write_request_cycles: float
    l2_write_cycles: float
    dram_read_cycles: float
    dram_write_cycles: float
    lds_cycles: float
    write_latency: float
    private_l2: bool
    last_level_latency: float
    last_level_cycles: float
    def replace(self, **changes: Any) -> Self: ...
class ModelGpu:
    def __init__(self, sms: int, blocks_per_sm: int, block_interval: float, turnover: float, sm_interval: float, fairness: float = ...) -> None: ...
    sms: int
    blocks_per_sm: int
    block_interval: float
    turnover: float
    sm_interval: float
    fairness: float
    def replace(self, **changes: Any) -> Self: ...
    def place(self, blocks: NDArray[Any], seed: int = ...) -> NDArray[Any]: ...
NEED: np.dtype[np.void]
NONE: int
class NativeStop(Exception):
    ...
PLACEMENT: np.dtype[np.void]
class Pairing(IntEnum):
    SINGLE = 0
    ADJACENT = 1
    TWO_WARPS = 2
class Policy(IntEnum):
    LEAST_RECENT = 0
    OLDEST = 1
    YOUNGEST = 2
class Program:
    polls_global_memory: Final[bool]
class Queue:
    def __init__(self, depth: int, stall: int) -> None: ...
    depth: int
    stall: int
    def replace(self, **changes: Any) -> Self: ...
REGIONS: int
REGION_BYTES: int
class Race:
    def __init__(self, first: int, second: int, first_writes: bool, second_writes: bool) -> None: ...
    first: int
    second: int
    first_writes: bool
    second_writes: bool
    def replace(self, **changes: Any) -> Self: ...
class Reasons:
    def __init__(self, count: int, selected: int, not_selected: int, wait: int, branch: int, fetch: int, barrier: int, fence: int, sleep: int, drain: int, constant: int, dispatch: int) -> None: ...
    count: int
    selected: int
    not_selected: int
    wait: int
    branch: int
    fetch: int
    barrier: int
    fence: int
    sleep: int
    drain: int
    constant: int
    dispatch: int
    def replace(self, **changes: Any) -> Self: ...
class RunPlan:
    def __init__(self, blocks: Sequence[int], whole_launch: bool = ..., width: int = ..., capacity: int = ..., sms: int = ..., runs_awaited_blocks: bool = ..., first: int = ..., end: int = ..., opening: Sequence[int] = ..., staggered: bool = ...) -> None: ...
    blocks: list[int]
    whole_launch: bool
    width: int
    capacity: int
    sms: int
    runs_awaited_blocks: bool
    first: int
    end: int
    opening: list[int]
    staggered: bool
    def replace(self, **changes: Any) -> Self: ...
class Runner:
    def __init__(self, execution: Execution, plan: RunPlan, tally: Tally | None = ...) -> None: ...
    def advance(self, arg: int, /) -> bool: ...
    def wind_down(self) -> None: ...
    steps: Final[int]
    lines: Final[int]
    instructions: Final[int]
    instructions_at_last_finish: Final[int]
    finished: Final[int]
    helpers: Final[int]
    widened: Final[bool]
    def work(self) -> NDArray[Any]: ...
SHARED_REQUEST: np.dtype[np.void]
SPAN: np.dtype[np.void]
class Script:
    def __init__(self, warps: int, profiles: NDArray[Any], steps: NDArray[Any], needs: NDArray[Any], warp_steps: NDArray[Any], warp_needs: NDArray[Any]) -> None: ...
    warps: int
    profiles: NDArray[Any]
    steps: NDArray[Any]
    needs: NDArray[Any]
    warp_steps: NDArray[Any]
    warp_needs: NDArray[Any]
    def replace(self, **changes: Any) -> Self: ...
class ScriptFeed(Feed):
    def __init__(self, arg: Script, /) -> None: ...
    lived: Final[float]
    stretched: Final[float]
class Snapshots:
    def __init__(self, arg0: Sequence[int], arg1: Sequence[int], /) -> None: ...
    def replay(self) -> None: ...
class Space(IntEnum):
    GENERIC = 0
    GLOBAL = 1
    SHARED = 2
    LOCAL = 3
    CONSTANT = 4
class Stop:
    def __init__(self, kind: str, pc: int = ..., block: int = ..., thread: int = ..., space: Space = ..., address: int = ..., bytes: int = ..., waiters: Sequence[Waiter] = ..., caller: int = ...) -> None: ...
    kind: str
    pc: int
    block: int
    thread: int
    space: Space
    address: int
    bytes: int
    waiters: list[Waiter]
    caller: int
    def replace(self, **changes: Any) -> Self: ...
TIMED_BLOCK: np.dtype[np.void]
class Tally:
    def __init__(self, execution: Execution, costs: NDArray[Any], machine: Machine, l2: L2Cache | None, l1_lines: int, sm_stride: int, wave: int, is_consecutive: bool, skipped_lines: int) -> None: ...
    def counters(self) -> bytes: ...
    longest_queue: Final[float]
    def groups(self) -> dict[int, bytes]: ...
class TimingClass:
    def __init__(self, at_issue: Sequence[UnitUse], after_queue: Sequence[UnitUse], port: int, port_cycles: int, queue: int, latency: int, read_latency: int, stall: int, stall_rank: int, stretches_all: bool) -> None: ...
    at_issue: list[UnitUse]
    after_queue: list[UnitUse]
    port: int
    port_cycles: int
    queue: int
    latency: int
    read_latency: int
    stall: int
    stall_rank: int
    stretches_all: bool
    def replace(self, **changes: Any) -> Self: ...
class TimingPlan:
    def __init__(self, sms: int, blocks_per_sm: int, warps_per_block: int, blocks: NDArray[Any], rates: NDArray[Any] = ..., dirty_sectors: int = ..., most_events: int = ..., what_ifs: NDArray[Any] = ...) -> None: ...
    sms: int
    blocks_per_sm: int
    warps_per_block: int
    blocks: NDArray[Any]
    rates: NDArray[Any]
    dirty_sectors: int
    most_events: int
    what_ifs: NDArray[Any]
    def replace(self, **changes: Any) -> Self: ...
class Unit:
    def __init__(self, per_sm: bool, stall: int) -> None: ...
    per_sm: bool
    stall: int
    def replace(self, **changes: Any) -> Self: ...
class UnitUse:
    def __init__(self, first: int, second: int, cycles: int, delay: int) -> None: ...
    first: int
    second: int
    cycles: int
    delay: int
    def replace(self, **changes: Any) -> Self: ...
WHAT_IF_OVERRIDE: np.dtype[np.void]
class Waiter:
    def __init__(self, block: int, warp: int, lanes: int, pc: int, what: str, object: int, arrived: int, expected: int, caller: int) -> None: ...
    block: int
    warp: int
    lanes: int
    pc: int
    what: str
    object: int
    arrived: int
    expected: int
    caller: int
    def replace(self, **changes: Any) -> Self: ...
def count_wavefronts(arg0: MemoryShape, arg1: NDArray[Any], arg2: int, /) -> list[int]: ...
def default_costs(arg: int, /) -> NDArray[Any]: ...
def has_avx2() -> bool: ...
def link_program(arg: EncodedProgram, /) -> Program: ...
