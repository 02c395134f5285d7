// Estimates, during an untimed run, what each block asks of the GPU.
#pragma once

#include <queue>

#include "caches/l2_dram.hpp"

namespace drywarp {

// Where a launch has clusters, this is a whole cluster. Times are in cycles, and rough: they rank
// blocks, and `BlockModel` scales them to fit a timed sample.
struct BlockWork {
    u64 index;
    u64 instructions = 0;
    u64 steps = 0;  // that it takes to execute untimed
    float longest_warp = 0;
    float memory = 0;       // wavefronts and lines
    float lines = 0;        // the `Footprint::effort` of its accesses
    float latency = 0;      // how long it would take with an SM to itself
    float issue = 0;        // the time of its SM's schedulers, or of their busiest pipe
    float l1 = 0;           // of its SM's L1, or of the links to L2
    float l2 = 0;           // of all of L2
    float dram_reads = 0;   // of all of DRAM
    float dram_writes = 0;  // the same, if what it writes has to be written back
    float dirtied = 0;      // sectors
    float atomics = 0;      // of the queue that its own atomics hold longest
    float crowding = 0;     // that it adds to the longest such queue of its wave
    float rounds = 0;       // how often one of its warps waits for L2
    float cost = 0;         // of timing it, which Python fills in
    u32 group = 0;          // blocks of one group are alike in length and in their hit rate in L2
    float count = 1;        // the blocks that it stands for
    DRYWARP_ARRAY_FIELDS(index, instructions, steps, longest_warp, memory, lines, latency, issue,
                         l1, l2, dram_reads, dram_writes, dirtied, atomics, crowding, rounds, cost,
                         group, count)
};

class DemandMeter {
  public:
    // A wave is as many blocks as the GPU holds at once. The reads and writes that it is told of
    // are those of one line in `line_stride`.
    DemandMeter(const Execution& execution, const Machine& machine, const std::vector<Cost>& costs,
                u32 wave, u32 line_stride);

    void begin_turn(const Warp& warp);
    void end_turn(bool waits_for_l2);

    // Whether the current block's warps meet at barriers about as often as they wait for L2.
    bool is_synchronised() const { return block_->barriers * warps_ * 4 > block_->l2_waits; }

    // The time of the current warp in the launch, were no block ever slowed by another.
    Cycle now() const { return Cycle(block_->start + *clock_ + turn_[kLatency]); }
    void await(Cycle wait) {
        longest_wait_ = std::max(longest_wait_, wait);
        awaited_ = std::max(awaited_, *clock_ + turn_[kLatency] + wait + 2);
    }

    void add_idle_run(u32 pc) { add(runs_[pc]); }
    void add_step(const Execution& execution) {
        add(steps_[execution.pc]);
        const Warp& warp = *execution.warp;
        if (warp.pc != execution.pc + 1) turn_[kLatency] += jump_cycles_;
        if (warp.block->released) release(*warp.block);
    }

    void add_access(const Footprint& footprint, const Cost& cost);
    void add_read(const Footprint& footprint, u32 sectors, u32 moved);
    void add_write(const Footprint& footprint, u32 sectors, u32 dirtied);

    // Fills in the block's times and its group.
    void finish(const Cluster& cluster, BlockWork& work);

    // The cycles of the queue that the atomics of all blocks together hold longest.
    double longest_queue = 0;

  private:
    // A warp's own time, the schedulers' time, and then that of each unit.
    enum { kLatency, kIssue, kFirstUnit, kResources = 16 };
    using Times = std::array<float, kResources>;

    struct Block {
        std::vector<double> clocks;  // of its warps, from its start
        double start = 0;            // 0 until it has begun
        std::array<double, kResources> busy = {};
        double l1 = 0, lds = 0, inbound = 0, outbound = 0, l2 = 0;
        double dram_reads = 0, dram_writes = 0, dirtied = 0, atomics = 0, crowding = 0;
        u64 l2_waits = 0, dram_waits = 0, barriers = 0;
    };
    struct AtomicQueue {
        u64 block = ~u64(0), wave = ~u64(0);  // whose cycles these are
        double block_cycles = 0, wave_cycles = 0, cycles = 0;
    };

    void add(const Times& times) {
        for (int n = 0; n < kResources; ++n) turn_[n] += times[n];
    }
    void time_instructions(const std::vector<Cost>& costs);
    void release(drywarp::Block& block);
    Block& state_of(const Cluster& cluster);

    const Machine machine_;
    const u32 warps_, cluster_size_, wave_blocks_, line_stride_;
    const float jump_cycles_;
    std::vector<Times> steps_, runs_;  // of an instruction, and of the idle run that starts at it
    std::deque<Block> blocks_;
    std::vector<AtomicQueue> atomic_queues_;
    std::priority_queue<double, std::vector<double>, std::greater<>> ends_;  // of the last wave
    u64 finished_ = 0;
    double wave_peak_ = 0;

    // Of the current turn.
    Block* block_ = nullptr;
    u64 index_ = 0;
    double* clock_ = nullptr;
    Times turn_ = {};
    double awaited_ = 0;  // by the warp's clock
    Cycle longest_wait_ = 0;
};

}  // namespace drywarp
