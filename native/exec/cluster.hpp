// Blocks that run together and reach one another's shared memory. Most clusters have one block.
#pragma once

#include "exec/late_copies.hpp"
#include "exec/pending.hpp"

namespace drywarp {

// A shared address names its block in the top byte.
constexpr int kRankShift = 24;
constexpr u32 kOffsetMask = (1u << kRankShift) - 1;

struct Cluster {
    u64 index = 0;
    u64 work = 0;  // the last cluster of the grid whose work it has taken, at first its own
    std::vector<std::unique_ptr<Block>> blocks;  // by rank
    u32 live_warps = 0;
    u32 suspended = 0;      // warps that sleep until an mbarrier changes its phase
    bool has_read = false;  // it has read global memory that other blocks may be changing
    PendingEffects pending;
    LateCopies late_copies;

    // These are the two halves of the cluster's barrier, which all its warps take part in.
    void arrive(Warp& warp, u64 time);
    void wait(Warp& warp);

    void retire(Warp& warp);

    // Ends the sleep of the suspended warps, as a time limit would. Returns whether any slept.
    bool time_out();
    bool has_running_warp() const;

    void reset_barrier() { phase_ = last_arrival_ = opened_ = 0; }

  private:
    void open_if_complete();

    u64 phase_ = 0, last_arrival_ = 0, opened_ = 0;
};

// A WGMMA is the work of four warps, so a wait for it is a wait for all of them.
constexpr u32 kWarpgroup = 4;
void await_products(Warp& warp, u32 count);
void wake_warpgroup(Warp& warp);

}  // namespace drywarp
