// When data arrives from the L2 and DRAM that all SMs share.
//
// Each stage serves in order, so a request's whole journey is known when it issues.
#pragma once

#include "caches/caches.hpp"
#include "core/counters.hpp"

namespace drywarp {

// A stage that does one thing at a time.
struct Server {
    double free = 0, busy = 0;

    // Gives the time at which the work is done.
    double serve(double arrival, double cycles) {
        busy += cycles;
        return free = std::max(free, arrival) + cycles;
    }
};

// Where a launch has clusters, this is a whole cluster.
struct TimedBlock {
    u64 index;
    double weight;     // the blocks that it stands for at one time, in what all SMs share
    double share;      // the blocks that it stands for in the whole launch
    double rivals;     // those whose atomics queue with its own, or 0 to go by `L2Rates::contended`
    u64 rates_table;   // which table of `L2Rates` its instructions go by
    u64 instructions;  // in all, or 0 if that is not known
    double start, end;
    double backlog;  // at its end: the cycles until all writes so far are done
    u64 block_slot;  // over all SMs
    DRYWARP_ARRAY_FIELDS(index, weight, share, rivals, rates_table, instructions, start, end,
                         backlog, block_slot)
};

// A block's warps mostly miss together or not at all, and a barrier makes all wait for one.
struct Visit {
    enum Outcome : u8 { kOpen, kHits, kLate, kMisses };
    u64 number = 0;  // the block's wave, and below it the block's visits so far
    u32 requests = 0;
    Outcome outcome = kOpen;
    bool fresh = false;
};

struct Request {
    u32 pc, sm, block_slot;
    const Cost& cost;
    const Footprint& footprint;
    Counters& counters;
    const TimedBlock& block;
    Visit& visit;
};

// Where a line's atomics queue, and for how long. A slice changes one sector at a time, and an
// address takes longer still to come round again. The queues of addresses are hashed.
struct AtomicTurn {
    static constexpr u32 kAddressQueues = 1 << 14;
    static u32 queues(const MemoryTiming& timing) { return kAddressQueues + timing.slices; }
    static std::array<AtomicTurn, 2> of(const MemoryTiming& timing, const Cost& cost,
                                        const Footprint::Line& line) {
        const double each = cost.is_float ? timing.float_atomic_cycles : timing.atomic_cycles;
        return {
            {{kAddressQueues +
                  u32((mix(line.number >> timing.slice_shift, 2) >> 32) % timing.slices),
              line.changes * timing.atomic_sector_cycles * cost.work},
             {u32((mix(line.number, line.sectors) >> 32) % kAddressQueues), line.repeats * each}}};
    }

    u32 queue;
    double cycles;
};

// The sectors that DRAM could move in the time that it takes to move these. It opens a row for each
// scattered access, and has to read a sector that is written only in part.
inline double dram_sectors(const MemoryTiming& timing, const Footprint& footprint, double moved) {
    const bool is_partial_store = footprint.kind == AccessKind::kStore && footprint.partial;
    const u32 accesses = is_partial_store && timing.read_modify_write ? 2 : 1;
    return std::max<double>(moved, footprint.scattered * accesses * timing.scattered_sectors);
}

// The queues and latencies. A subclass says what L2 holds.
class L2Dram {
  public:
    // Write-back starts after `dirty_room` sectors.
    L2Dram(const MemoryTiming& timing, u64 dirty_room);
    virtual ~L2Dram() = default;

    // SMs take turns to run a few cycles each. All their requests queue from the turn's start.
    void begin_turn(double now, bool in_step);
    virtual void begin(const Request&) {}

    // When the SM has its answer, for a request that leaves at `sent`.
    double read(const Request& request, u64 line, u32 sectors, double sent);

    struct Change {
        double taken, answered;
    };
    Change write(const Request& request, const Footprint::Line& line, double sent);

    // When the last write has been answered, and DRAM has served the last read.
    double drained() const { return std::max(drained_, reads_end_); }

    // The cycles for which atomics held the slice or the address that they held longest.
    double atomics_busy() const;

    // The dies that blocks are dealt out to in turn.
    virtual u32 dies() const { return 1; }

    Server l2, last_level, dram;
    double dirty_sectors = 0;  // so far, in the whole launch

  protected:
    struct Dirtied {
        u32 sectors;   // that were clean
        double moved;  // by DRAM, once they are written back
    };

    // When the sectors are in the SM's partition of L2, for a request that it has `served`.
    virtual double fetch(const Request& request, u64 line, u32 sectors, double served) = 0;
    virtual Dirtied dirty(const Request& request, const Footprint::Line& line) = 0;

    // How many atomics queue at the line for each one that is timed.
    virtual double rivals(const Request&) { return 1; }

    bool is_far(const Request& request, u64 line) const {
        const u32 partitions = timing_.partitions;
        return L2Cache::home(line, partitions, timing_.partition_shift) != request.sm % partitions;
    }
    double latest(double served) const;
    void load_dram(const Request& request, double odds, u32 misses, double moved);
    double load_last_level(const Request& request, double odds, u32 sectors, double hits);
    double from_dram(const Request& request, u64 line, double served) const;
    double dram_latency(const Request& request, u64 line) const;

    const MemoryTiming timing_;
    double now_ = 0;

  private:
    double slack(double weight) const;
    double serve(Server& server, const Request& request, double cycles);
    double serve_dram(const Request& request, double cycles, bool writes);
    double write_back(const Request& request, const Footprint::Line& line);
    double change(const Request& request, const Footprint::Line& line, double taken);

    const u64 dirty_room_;
    std::vector<Server> atomic_queues_;
    double drained_ = 0;
    bool in_step_ = true;         // no block has ended yet
    double recent_dram_[2] = {};  // cycles of reads and of writes
    double reads_end_ = 0, dram_load_ = 0, dram_busy_before_ = 0;
    u64 draws_ = 0;
};

}  // namespace drywarp
