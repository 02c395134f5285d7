"""Generated from `native/bindings` by `tests/engine/stubs.py`. Do not edit."""

# fmt: off
# ruff: noqa: E501, RUF036

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, Final, Self

import numpy as np
from numpy.typing import NDArray

ADDRESS_SOURCES: int
class AccessKind(IntEnum):
    NONE = 0
    LOAD = 1
    STORE = 2
    ATOMIC = 3
    REDUCTION = 4
class AddMode:
    def __init__(self, inverts_a: bool = ..., inverts_b: bool = ..., inverts_c: bool = ..., addend: int = ...) -> None: ...
    inverts_a: Final[bool]
    inverts_b: Final[bool]
    inverts_c: Final[bool]
    addend: Final[int]
    def replace(self, **changes: Any) -> Self: ...
class AffineCheck:
    def __init__(self, arg: Execution, /) -> None: ...
    def begin(self, arg0: Sequence[int], arg1: int, /) -> None: ...
    def common_reads_changed(self) -> bool: ...
    extent: Final[list[int]]
    same_paths: Final[bool]
    affine_addresses: Final[bool]
class AtomicOp(IntEnum):
    ADD = 0
    MIN = 1
    MAX = 2
    INC = 3
    DEC = 4
    AND = 5
    OR = 6
    XOR = 7
    EXCH = 8
    CAS = 9
    POPC = 10
    ARRIVE = 11
class AtomicType(IntEnum):
    U32 = 0
    S32 = 1
    U64 = 2
    S64 = 3
    F16 = 4
    BF16 = 5
    F32 = 6
    F32_FTZ = 7
    F64 = 8
BLOCK_DEMAND: np.dtype[np.void]
BLOCK_WORK: np.dtype[np.void]
class BufferMode:
    def __init__(self, bytes: int = ..., checks_index: bool = ...) -> None: ...
    bytes: Final[int]
    checks_index: Final[bool]
    def replace(self, **changes: Any) -> Self: ...
class BufferUse:
    def __init__(self, read: bool, written: bool, steers: bool) -> None: ...
    read: bool
    written: bool
    steers: bool
    def replace(self, **changes: Any) -> Self: ...
CHARGE: np.dtype[np.void]
CODE_WINDOW: int
COST: np.dtype[np.void]
COUNTERS: list[str]
class Comparison:
    def __init__(self, less: bool = ..., equal: bool = ..., greater: bool = ..., unordered: bool = ..., is_signed: bool = ...) -> None: ...
    less: Final[bool]
    equal: Final[bool]
    greater: Final[bool]
    unordered: Final[bool]
    is_signed: Final[bool]
    def replace(self, **changes: Any) -> Self: ...
class ConstantBank:
    def __init__(self, data: bytes, known: bytes) -> None: ...
class Conversion:
    def __init__(self, rounding: Rounding = ..., is_signed: bool = ..., nan_to_zero: bool = ...) -> None: ...
    rounding: Final[Rounding]
    is_signed: Final[bool]
    nan_to_zero: Final[bool]
    def replace(self, **changes: Any) -> Self: ...
DROPPED_LANE: int
class DotMode:
    def __init__(self, a_is_signed: bool = ..., b_is_signed: bool = ..., a_has_halves: bool = ...) -> None: ...
    a_is_signed: Final[bool]
    b_is_signed: Final[bool]
    a_has_halves: Final[bool]
    def replace(self, **changes: Any) -> Self: ...
EVENT: np.dtype[np.void]
class Effect(IntEnum):
    CONTROL = 0
    PURE = 1
    MATRIX_PRODUCT = 2
    READS_STATE = 3
    READS_SCHEDULE = 4
    LOAD_CONSTANT = 5
    LOAD = 6
    STORE = 7
    ATOMIC = 8
    COPY = 9
class EncodedInstruction:
    def __init__(self, ops: Sequence[EncodedOp], guard: int = ..., guard_negated: bool = ..., uniform: bool = ..., unmasked: bool = ...) -> None: ...
    ops: list[EncodedOp]
    guard: int
    guard_negated: bool
    uniform: bool
    unmasked: bool
    def replace(self, **changes: Any) -> Self: ...
class EncodedOp:
    def __init__(self, name: str, results: Sequence[int], sources: Sequence[int], mode: bool | int | Rounding | Shuffle | MemoryMode | MmaShape | MfmaShape | NarrowFloat | Conversion | Comparison | AddMode | ShiftMode | DotMode | ExtremeMode | BufferMode | SpaceQuery | WarpSyncMode | None = ...) -> None: ...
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
    entry_points: dict[int, int]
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
class ExtremeMode:
    def __init__(self, least: bool = ..., is_signed: bool = ..., keeps_nan: bool = ...) -> None: ...
    least: Final[bool]
    is_signed: Final[bool]
    keeps_nan: Final[bool]
    def replace(self, **changes: Any) -> Self: ...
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
HOST_WINDOW: int
class HostCall:
    function: Final[int]
    def place(self, arg: int, /) -> Stop: ...
    threads: Final[list[tuple[int, list[int]]]]
    def poke(self, arg0: int, arg1: int, arg2: bytes, /) -> bool: ...
    def peek(self, arg0: int, arg1: int, arg2: int, /) -> bytes: ...
INSTRUCTION_PROFILE: np.dtype[np.void]
class L2Cache:
    def __init__(self, lines: int, ways: int, partitions: int, partition_shift: int, fetch_sectors: int, is_private: bool, last_level_lines: int) -> None: ...
    def copy(self) -> L2Cache: ...
    def fill(self, first_line: int, end_line: int, sectors: int) -> None: ...
    def settle(self) -> None: ...
L2_RATES: np.dtype[np.void]
LOCAL_WINDOW: int
class LiveFeed(Feed):
    def __init__(self, execution: Execution, shape: MemoryShape, others: Runner | None) -> None: ...
    steps: Final[int]
    lines: Final[int]
    logs_shared: bool
    def shared_requests(self) -> NDArray[Any]: ...
class Machine:
    def __init__(self, reasons: Reasons, schedulers: int, rotation: int, policy: Policy, pairing: Pairing, late_ports: bool, dispatch_buffer: int, units: Sequence[Unit], queues: Sequence[Queue], classes: Sequence[TimingClass], read_window: int = ..., transfer_cycles: int = ..., prefetch_lead: int = ..., branch_resolve: int = ..., branch_fetch: int = ..., divergence: int = ..., reconvergence: int = ..., barrier_latency: int = ..., barrier_takeover: int = ..., instruction_caches: Sequence[FrontCacheShape] = ..., constant_caches: Sequence[FrontCacheShape] = ..., block_interval: float = ..., warp_interval: float = ..., block_turnover: int = ..., sm_block_interval: int = ..., rotate_warps: bool = ..., shape: MemoryShape = ..., memory: MemoryTiming = ...) -> None: ...
    reasons: Reasons
    schedulers: int
    rotation: int
    policy: Policy
    pairing: Pairing
    late_ports: bool
    dispatch_buffer: int
    units: list[Unit]
    queues: list[Queue]
    classes: list[TimingClass]
    read_window: int
    transfer_cycles: int
    prefetch_lead: int
    branch_resolve: int
    branch_fetch: int
    divergence: int
    reconvergence: int
    barrier_latency: int
    barrier_takeover: int
    instruction_caches: list[FrontCacheShape]
    constant_caches: list[FrontCacheShape]
    block_interval: float
    warp_interval: float
    block_turnover: int
    sm_block_interval: int
    rotate_warps: bool
    shape: MemoryShape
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
class MemoryMode:
    def __init__(self, bytes: int = ..., space: Space = ..., atomic_op: AtomicOp = ..., atomic_type: AtomicType = ..., route: Route = ..., matrices: int = ..., sign_extends: bool = ..., transposes: bool = ..., zero_fills: bool = ..., reduces: bool = ..., coherent: bool = ..., ordered: bool = ..., publishes: bool = ..., allows_unaligned: bool = ..., scalar: bool = ..., paired: bool = ..., bounded: bool = ..., uncounted: bool = ..., steers: bool = ..., polls: bool = ..., skips_data: bool = ..., tracks_gaps: bool = ...) -> None: ...
    bytes: Final[int]
    space: Final[Space]
    atomic_op: Final[AtomicOp]
    atomic_type: Final[AtomicType]
    route: Final[Route]
    matrices: Final[int]
    sign_extends: Final[bool]
    transposes: Final[bool]
    zero_fills: Final[bool]
    reduces: Final[bool]
    coherent: Final[bool]
    ordered: Final[bool]
    publishes: Final[bool]
    allows_unaligned: Final[bool]
    scalar: Final[bool]
    paired: Final[bool]
    bounded: Final[bool]
    uncounted: Final[bool]
    steers: Final[bool]
    polls: Final[bool]
    skips_data: Final[bool]
    tracks_gaps: Final[bool]
    def replace(self, **changes: Any) -> Self: ...
class MemoryShape:
    def __init__(self, line_bytes: int, sector_bytes: int, banks: int, bank_bytes: int, has_lds: bool, quad_phases: int, refetch_split_sectors: bool) -> None: ...
    line_bytes: int
    sector_bytes: int
    banks: int
    bank_bytes: int
    has_lds: bool
    quad_phases: int
    refetch_split_sectors: bool
    def replace(self, **changes: Any) -> Self: ...
class MemoryTiming:
    def __init__(self, l1_bytes: int, l1_ways: int, pending_lines: int, pending_writes: int, pending_atomics: int, read_ahead: int, wavefront_cycles: float, tag_cycles: float, write_tag_cycles: float, link_request_cycles: float, link_read_cycles: float, link_write_cycles: float, slices: int, partitions: int, slice_shift: int, partition_shift: int, l2_latency: int, far_latency: int, remote_latency: int, latency_spread: float, atomic_sector_cycles: float, atomic_cycles: float, float_atomic_cycles: float, scattered_sectors: int, refresh_shift: int, lds_write_passes: int, dram_latency: float, dram_queue_cycles: float, max_queue_load: float, load_window: float, queue_spread: float, refresh_share: float, refresh_cycles: float, write_buffer_cycles: float, turnaround: float, merged_share: float, l2_request_cycles: float, l2_read_cycles: float, l2_write_request_cycles: float, l2_write_cycles: float, dram_read_cycles: float, dram_write_cycles: float, lds_cycles: float, write_latency: float, private_l2: bool, write_allocate: bool, read_modify_write: bool, last_level_latency: float, last_level_cycles: float) -> None: ...
    l1_bytes: int
    l1_ways: int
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
    slice_shift: int
    partition_shift: int
    l2_latency: int
    far_latency: int
    remote_latency: int
    latency_spread: float
    atomic_sector_cycles: float
    atomic_cycles: float
    float_atomic_cycles: float
    scattered_sectors: int
    refresh_shift: int
    lds_write_passes: int
    dram_latency: float
    dram_queue_cycles: float
    max_queue_load: float
    load_window: float
    queue_spread: float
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
    write_allocate: bool
    read_modify_write: bool
    last_level_latency: float
    last_level_cycles: float
    def replace(self, **changes: Any) -> Self: ...
class MfmaShape:
    def __init__(self, m: int, k: int, blocks: int, a: NumberFormat, b: NumberFormat, cbsz: int = ..., abid: int = ..., blgp: int = ..., flushes: bool = ...) -> None: ...
    m: Final[int]
    k: Final[int]
    blocks: Final[int]
    a: Final[NumberFormat]
    b: Final[NumberFormat]
    cbsz: Final[int]
    abid: Final[int]
    blgp: Final[int]
    flushes: Final[bool]
    def replace(self, **changes: Any) -> Self: ...
    input_words: Final[int]
    accumulator_words: Final[int]
class MmaShape:
    def __init__(self, m: int, n: int, k: int, a: NumberFormat, b: NumberFormat, accumulator: NumberFormat, saturates: bool = ..., negates: bool = ..., transposes_a: bool = ..., transposes_b: bool = ..., uses_xor: bool = ..., a_is_shared: bool = ..., skips_data: bool = ..., step: int = ...) -> None: ...
    m: Final[int]
    n: Final[int]
    k: Final[int]
    a: Final[NumberFormat]
    b: Final[NumberFormat]
    accumulator: Final[NumberFormat]
    saturates: Final[bool]
    negates: Final[bool]
    transposes_a: Final[bool]
    transposes_b: Final[bool]
    uses_xor: Final[bool]
    a_is_shared: Final[bool]
    skips_data: Final[bool]
    step: Final[int]
    def replace(self, **changes: Any) -> Self: ...
    slices: Final[int]
    a_words: Final[int]
    b_words: Final[int]
    accumulator_words: Final[int]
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
class NarrowFloat:
    def __init__(self, exponent_bits: int, fraction_bits: int, specials: int = ..., rounding: Rounding = ..., saturates: bool = ...) -> None: ...
    exponent_bits: Final[int]
    fraction_bits: Final[int]
    specials: Final[int]
    rounding: Final[Rounding]
    saturates: Final[bool]
    def replace(self, **changes: Any) -> Self: ...
class NativeStop(Exception):
    ...
class NumberFormat(IntEnum):
    F16 = 0
    BF16 = 1
    TF32 = 2
    F32 = 3
    F64 = 4
    E4M3 = 5
    E5M2 = 6
    E4M3_FNUZ = 7
    E5M2_FNUZ = 8
    S32 = 9
    S8 = 10
    U8 = 11
    S4 = 12
    U4 = 13
    B1 = 14
class Operation:
    effect: Final[Effect]
    address_sources: Final[int]
    default_mode: Final[None | bool | int | Rounding | Shuffle | MemoryMode | MmaShape | MfmaShape | NarrowFloat | Conversion | Comparison | AddMode | ShiftMode | DotMode | ExtremeMode | BufferMode | SpaceQuery | WarpSyncMode]
PLACEMENT: np.dtype[np.void]
POOL_FILE: int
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
RANK_SHIFT: int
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
class Rounding(IntEnum):
    NEAREST_EVEN = 0
    DOWN = 1
    UP = 2
    TOWARD_ZERO = 3
class Route(IntEnum):
    TO_SHARED = 0
    TO_GLOBAL = 1
    BETWEEN_BLOCKS = 2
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
    awaited_blocks: Final[int]
    widened: Final[bool]
    def work(self) -> NDArray[Any]: ...
SHARED_REQUEST: np.dtype[np.void]
SHARED_WINDOW: int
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
    simulated_cycles: Final[float]
    stretched_cycles: Final[float]
class ShiftMode:
    def __init__(self, width: int = ..., wraps: bool = ..., is_signed: bool = ...) -> None: ...
    width: Final[int]
    wraps: Final[bool]
    is_signed: Final[bool]
    def replace(self, **changes: Any) -> Self: ...
class Shuffle(IntEnum):
    IDX = 0
    UP = 1
    DOWN = 2
    BFLY = 3
class Snapshots:
    def __init__(self, arg0: Sequence[int], arg1: Sequence[int], /) -> None: ...
    def replay(self) -> None: ...
class Space(IntEnum):
    GENERIC = 0
    GLOBAL = 1
    SHARED = 2
    LOCAL = 3
    CONSTANT = 4
class SpaceQuery:
    def __init__(self, space: Space = ..., whole_cluster: bool = ...) -> None: ...
    space: Final[Space]
    whole_cluster: Final[bool]
    def replace(self, **changes: Any) -> Self: ...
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
TEMPORARY_FILE: int
TIMED_BLOCK: np.dtype[np.void]
class Tally:
    def __init__(self, execution: Execution, costs: NDArray[Any], machine: Machine, l2: L2Cache | None, l1_lines: int, sm_stride: int, wave: int, is_consecutive: bool, skipped_lines: int) -> None: ...
    def counters(self) -> bytes: ...
    atomics_busy: Final[float]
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
WARP_FILE: int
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
class WarpSyncMode:
    def __init__(self, exclusive: bool = ..., collective: int = ...) -> None: ...
    exclusive: Final[bool]
    collective: Final[int]
    def replace(self, **changes: Any) -> Self: ...
def count_wavefronts(arg0: MemoryShape, arg1: NDArray[Any], arg2: int, /) -> list[int]: ...
def default_costs(arg: int, /) -> NDArray[Any]: ...
def has_avx2() -> bool: ...
def link_program(arg: EncodedProgram, /) -> Program: ...
def operations() -> dict[str, Operation]: ...
