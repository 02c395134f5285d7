"""What a machine is. Times are in core cycles unless a name says otherwise."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from drywarp.vendors import Vendor, vendor_of

Grade = Literal["official", "engineer", "measured", "fitted", "assumed"]
Scope = Literal["scheduler", "sm"]
Policy = Literal["least-recent", "oldest", "youngest"]
Pairing = Literal["adjacent", "two-warps"]
PortConflict = Literal["pick-another", "lose-cycle"]
Accumulators = Literal["none", "separate", "unified"]  # a second file as large, or the same one
Stretch = Literal["first", "all"]
Delivery = Literal["fan-out", "in-turn"]

_LOW_PRECISION_MMA = frozenset(("tensor", "tensor_fp32", "tensor_warpgroup"))


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a machine file."""


class Figure(Record, frozen=True, kw_only=True):
    """One value of a machine file, and how it is known."""

    value: object
    grade: Grade
    source: str


class Unit(Record, frozen=True, kw_only=True):
    """A pipeline, which a warp takes for ceil(warp lanes / `lanes`) cycles, or a dispatch port."""

    lanes: int = 32
    accepts: int = 1  # transactions a cycle, as a port
    scope: Scope = "scheduler"
    stall: str = "math_pipe_throttle"  # the reason of a warp that finds it busy


class Queue(Record, frozen=True, kw_only=True):
    """A scheduler's first-in, first-out queue in front of decoupled units."""

    depth: int
    stall: str  # the reason of a warp that finds it full


class TimingClass(Record, frozen=True, kw_only=True):
    """What a kind of instruction costs.

    It takes every entry of `units`; an entry "a|b" is whichever of the two is free. Without a
    `queue`, the units must be free at issue. With one, the instruction waits there for them.
    """

    latency: int  # from the start on its units to a usable result, with caches hit
    units: tuple[str, ...] = ()
    interval: int | None = None  # cycles on each unit, where that does not follow from its lanes
    peak_interval: int | None = None  # at the vendor's peak rate, where `interval` falls short
    port: str | None = None  # a unit that must be free at issue, even with a queue
    transactions: int = 1  # over the port, for each micro-op
    delivery: Delivery = "fan-out"  # one micro-op for all its units, or one for each
    stretch: Stretch = "first"  # the units that an instruction of several passes holds longer
    queue: str | None = None
    read_latency: int = 0  # from the start until its source registers may be overwritten
    stall: str = "short_scoreboard"  # the reason of a warp that waits on its scoreboard


class Selection(Record, frozen=True, kw_only=True):
    """How an SM's schedulers pick warps and dispatch their instructions."""

    lanes: int
    schedulers: int
    policy: Policy  # once the last warp is not eligible
    rotation: int = 1  # cycles from a scheduler's turn to its next; each port takes one warp a turn
    dispatch_units: int = 1  # a scheduler
    pairing: Pairing = "adjacent"  # where the second instruction of a cycle comes from
    port_conflict: PortConflict = "pick-another"
    dispatch_buffer: int = 0  # selected instructions that can wait for their ports


class Issue(Selection, frozen=True, kw_only=True):
    """An SM's front end."""

    scoreboards: int = 2
    register_banks: int = 1
    register_read_window: int = 1  # cycles within which an instruction's reads must fit
    transfer_cycles: int = 0  # for each register of a load or store, between a scheduler and L1
    bank_cycles: float = 0  # that such a register takes of every bank
    prefetch_lead: int  # how far instruction prefetch may run ahead of a warp
    branch_resolve: int  # after a taken branch: `branch_resolving`
    branch_fetch: int  # and then `no_instruction`
    divergence: int = 0  # that a branch adds where it splits a warp
    reconvergence: int = 0  # that a point of reconvergence adds to its stall count
    barrier_latency: int  # from the last arrival to the release
    barrier_takeover: int = 0  # stall cycles of a barrier or reconvergence that count as `wait`


class FrontCache(Record, frozen=True, kw_only=True):
    """One level of the instruction or constant caches. The costs of missed levels add up."""

    bytes: int
    line_bytes: int
    scope: Scope
    shared_by: int = 1  # neighbouring SMs that use the same one
    miss_cycles: int
    stream_cycles: int  # the cost instead, where prefetch covers a miss on the following line
    preloaded_bytes: int = 0  # of the code or the parameters, that a launch puts here
    preload_cycles: int = 0  # after the first block starts


class Limits(Record, frozen=True, kw_only=True):
    """What an SM holds, and the granules in which it hands that out."""

    warps: int
    blocks: int
    threads_per_block: int
    block_dims: tuple[int, int, int]
    grid_dims: tuple[int, int, int]
    registers: int
    registers_per_thread: int
    register_granule: int  # registers a warp
    registers_per_block: int | None = None  # with its warps rounded up to a multiple of four
    register_scope: Scope = "scheduler"  # that has a file of its own, whose remainder is lost
    agprs: Accumulators = "none"
    sgprs: int = 0
    sgprs_per_warp: int = 0
    sgpr_granule: int = 1
    barriers: int | None = None  # None where they never limit
    cluster_blocks: int = 1
    shared_bytes: int
    shared_bytes_per_block: int
    shared_granule: int
    shared_reserved: int  # the driver's bytes in each block
    carveouts: tuple[int, ...]  # bytes


class L1(Record, frozen=True, kw_only=True):
    """The data cache and shared memory of an SM. Hit latencies are in the timing classes."""

    bytes: int  # with shared memory, unless the machine has `lds`
    line_bytes: int
    sector_bytes: int
    ways: int
    write_allocate: bool  # a store leaves its data in L1
    refetch_split_sectors: bool  # `cp.async` reads a sector twice if its halves land apart
    bytes_per_cycle: int  # of the pipeline that both share
    tags_per_cycle: float  # lines of a global or local load looked up in a cycle
    write_tags_per_cycle: float
    banks: int
    bank_bytes: int
    read_ahead: int  # instructions that wait for the pipeline with their registers already read
    pending_share: float  # of the cache's lines that misses in flight may hold
    min_pending_lines: int  # the misses that may be in flight however small the cache is
    pending_writes: int  # sectors that L2 has yet to take
    pending_atomics: int
    l2_requests_per_cycle: float  # the SM's link to L2
    l2_bytes_per_cycle: int
    l2_write_bytes_per_cycle: int
    remote_latency: int = 0  # of the shared memory of another SM in the cluster


class Lds(Record, frozen=True, kw_only=True):
    """Shared memory that is apart from L1. It has the banks that `l1` states."""

    bytes_per_cycle: int
    write_passes: int  # wavefront times that each word of a write takes, and its address too
    quad_phases: tuple[int, ...]  # in which a 16-byte read serves each four of 32 lanes


class LastLevel(Record, frozen=True, kw_only=True):
    """A cache between L2 and DRAM."""

    bytes: int
    latency: int  # beyond an L2 hit
    bytes_per_second: float


class L2(Record, frozen=True, kw_only=True):
    """Times are in L2's own cycles, but for `latency`."""

    bytes: int
    ways: int
    clock_ratio: float  # to the core's
    clock_mhz: float | None = None  # beyond which it does not follow the core's
    latency: int  # of a load that misses L1 and hits in the SM's own partition, from issue
    slice_latency: int  # that adds to it
    latency_spread: float  # either side of their sum, from the nearest slice to the furthest
    partitions: int
    partition_lines: int  # consecutive lines that have the same home partition
    private: bool = False  # each partition serves one die alone, and blocks go round the dies
    far_latency: int  # that another partition adds
    slices: int
    slice_lines: int  # consecutive lines that share a slice and a DRAM channel
    read_request_cycles: float  # the least that a slice takes over a line
    read_sector_cycles: float
    merged_share: float = 0  # of bulk reads, which join those of other SMs on their way
    write_latency: int = 0  # that the answer to a write takes beyond a hit
    write_request_cycles: float  # for each line written
    write_sector_cycles: float
    atomic_sector_cycles: float
    atomic_cycles: float  # between integer atomics on one address
    float_atomic_cycles: float
    dirty_share: float  # of the capacity that written data may fill before write-back starts


class Dram(Record, frozen=True, kw_only=True):
    bytes: int
    bytes_per_second: float  # peak
    latency_ns: float  # beyond an L2 hit, when it is idle and not refreshing
    queue_ns: float  # that it adds at half load; it grows as load / (1 - load)
    max_queue_load: float  # the load at which that delay stops growing
    load_window: int  # the cycles over which the load and the read/write mix are averaged
    queue_spread: float  # of the channels' backlogs: 0 for equal, 1 for exponentially distributed
    refresh_share: float  # of accesses that meet a refresh
    refresh_ns: float  # the longest wait for one
    refresh_window: int  # the cycles for which a channel's accesses meet the same refresh delay
    write_buffer_ns: float  # by which write-back may lag before it holds stores up
    fetch_bytes: int  # that a miss brings
    scattered_bytes: int  # a scattered access takes at least as long as this many
    read_modify_write: bool  # a scattered store to part of a sector costs two accesses
    read_efficiency: float  # share of the peak that a stream of reads reaches
    write_efficiency: float
    turnaround: float  # the share of time that an even mix of the two adds


class Dispatch(Record, frozen=True, kw_only=True):
    launch_cycles: int  # with the next, the part of a launch's length that no block accounts for
    launch_ns: float
    block_interval: float  # between block ends that the dispatcher takes in, over the whole GPU
    block_turnover: int  # from a block's end to its successor's start
    driver_call_cycles: int = 0  # that `printf` and its kin hold a warp, in a replay
    sm_block_interval: int  # between block starts on one SM
    warp_interval: float  # and between warp starts
    rotate_warps: bool  # successive blocks put warp 0 on different schedulers


class Replay(Record, frozen=True, kw_only=True):
    """What replay assumes about accesses, since a report has no addresses.

    Odds weigh a load's share of the recorded misses, against 1 for a load with no reason to hit.
    """

    neighbour_odds: float  # in L1, for a load within the sectors that an earlier one fetches
    local_odds: float  # in L1 and L2, for a load of local memory
    common_odds: float  # in L1, for a load whose address is the same in every block
    reread_l1_odds: float  # for a load of an array that an earlier loop has gone through
    reread_l2_odds: float
    max_overfetch: float  # the most DRAM sectors for each sector that L2 misses or writes
    stagger_share: float  # loads that miss on more of a loop's trips do so on different ones
    gather_lines: float  # the lines of a random gather that L1 serves in one pass
    constant_addresses: int  # the distinct addresses in a constant load indexed by thread


class Accuracy(Record, frozen=True, kw_only=True):
    """Measured over predicted time was from `least` to `most` for `held` of some launches."""

    least: float
    most: float
    held: int
    launches: int
    gpus: tuple[str, ...]  # that they ran on, by name if they are shipped

    def around(self, seconds: float) -> tuple[float, float]:
        return self.least * seconds, self.most * seconds


class Model(Record, frozen=True, kw_only=True):
    """What a machine file describes."""

    name: str  # "h100"
    title: str  # "NVIDIA H100 SXM5"
    figures: dict[str, Figure] = {}  # by dotted path: "l2.bytes"
    files: tuple[str, ...] = ()  # that it was read from, its own first


class Multiprocessor(Model, frozen=True, kw_only=True):
    """As much of a GPU as occupancy and probes need."""

    arch: str  # "sm_90"
    sms: int
    clock_mhz: float  # boost
    issue: Selection
    limits: Limits
    units: dict[str, Unit]
    queues: dict[str, Queue]
    classes: dict[str, TimingClass]

    @property
    def vendor(self) -> Vendor:
        return vendor_of(self.arch)

    def unit_cycles(self, timing: TimingClass, choice: str) -> int:
        """For which a class takes an entry of its `units`."""
        lanes = self.units[choice.split("|")[0]].lanes
        return timing.interval or math.ceil(self.issue.lanes / lanes)

    def peak_cycles(self, timing: TimingClass, choice: str) -> int:
        """`unit_cycles` at the rate that the data sheet gives, for rooflines."""
        cycles = self.unit_cycles(timing, choice)
        return min(cycles, timing.peak_interval or cycles)

    def port_cycles(self, timing: TimingClass) -> int:
        if timing.port is None:
            return 0
        micro_ops = max(1, len(timing.units)) if timing.delivery == "in-turn" else 1
        turns = math.ceil(micro_ops * timing.transactions / self.units[timing.port].accepts)
        return turns * self.issue.rotation

    def unit_delay(self, timing: TimingClass, number: int) -> int:
        """The cycles from dispatch until a class reaches that entry of its `units`."""
        if timing.port is None or timing.queue or timing.delivery == "fan-out":
            return 0
        return number * timing.transactions // self.units[timing.port].accepts


class Machine(Multiprocessor, frozen=True, kw_only=True):
    """A whole GPU."""

    gpcs: int
    tpcs: int = 0
    base_clock_mhz: float
    tensor_clock_mhz: float | None = None  # where MMA below FP64 has a lower boost
    loaded_clock_mhz: float | None = None  # that the power limit allows while they are all busy
    tensor_memory_bytes: int = 0  # an SM
    issue: Issue
    instruction_caches: tuple[FrontCache, ...]
    constant_caches: tuple[FrontCache, ...]
    l1: L1
    l2: L2
    lds: Lds | None = None
    last_level: LastLevel | None = None
    dram: Dram
    dispatch: Dispatch
    replay: Replay | None = None  # NVIDIA only
    accuracy: Accuracy | None = None  # of its architecture, unless a user changed its figures

    def cluster_places(self, size: int) -> int:
        """The groups of so many SMs in its GPCs, which are taken to be as equal as can be."""
        if size == 1:
            return self.sms
        pair, (each, more) = max(1, self.sms // self.tpcs), divmod(self.tpcs, self.gpcs)
        return min(
            self.sms // size, sum((each + (gpc < more)) * pair // size for gpc in range(self.gpcs))
        )

    def boost_mhz(self, timing_classes: Iterable[str]) -> float:
        """The clock of a kernel whose instructions have these classes. FP64 MMA keeps the boost."""
        if self.tensor_clock_mhz and not _LOW_PRECISION_MMA.isdisjoint(timing_classes):
            return min(self.tensor_clock_mhz, self.clock_mhz)
        return self.clock_mhz

    def sustained_mhz(self, tensor_use: float) -> float:
        lowest = min(self.loaded_clock_mhz or math.inf, self.clock_mhz)
        return self.clock_mhz - (self.clock_mhz - lowest) * min(tensor_use, 1)

    def l2_clock_ratio(self, clock_mhz: float) -> float:
        return min(self.l2.clock_ratio, (self.l2.clock_mhz or math.inf) / clock_mhz)

    def l2_latency(self, clock_mhz: float) -> float:
        """Of a hit in the SM's own partition."""
        return self.l2.latency + self.l2.slice_latency / self.l2_clock_ratio(clock_mhz)

    def dram_latency(self, clock_mhz: float) -> float:
        """The mean for one sector, on an idle GPU."""
        l2, dram = self.l2, self.dram
        far = l2.far_latency * (1 - 1 / l2.partitions) / self.l2_clock_ratio(clock_mhz)
        nanoseconds = dram.latency_ns + dram.refresh_share * dram.refresh_ns / 2
        return self.l2_latency(clock_mhz) + far + nanoseconds * clock_mhz / 1000

    def launch_cycles(self, clock_mhz: float) -> float:
        return self.dispatch.launch_cycles + self.dispatch.launch_ns * clock_mhz / 1000
