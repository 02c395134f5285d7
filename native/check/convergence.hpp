// Checks that the threads which a barrier or a warp's collective names do take part in it.
//
// A thread that has exited is excused, as on a GPU, unless it went another way and did work there.
#pragma once

#include "check/launch_check.hpp"
#include "exec/execution.hpp"

namespace drywarp {

class Convergence {
  public:
    explicit Convergence(LaunchCheck& launch);
    void start();

    void note_store(Mask lanes);

    // The current warp arrives at a `__syncthreads()`, and later the barrier opens.
    void reach_syncthreads(u32 number);
    void open_barrier(const Block& block, u32 pc, u32 thread);

    // Some lanes execute a collective with one mask. With `exchanges`, it needs all of them there.
    void reach_collective(Mask lanes, Mask mask, bool exchanges);

  private:
    struct Store {
        u32 pc;
        Mask lanes;
    };
    struct WarpState {
        std::vector<Store> stores;  // since the last barrier, by instruction
        Mask awaited = 0;           // lanes that a collective named, and that were elsewhere
        Site collective;
    };
    struct BlockState {
        u32 syncthreads = 0;  // at which its first warp waits
        Site site;
    };

    WarpState& of(const Warp& warp) {
        return warps_[warp.block->rank * warps_per_block_ + warp.index];
    }
    Site site_of(const Warp& warp, const Store& store, Mask lanes) const;

    LaunchCheck& launch_;
    Execution& e_;
    const u32 warps_per_block_;
    std::vector<WarpState> warps_;
    std::vector<BlockState> blocks_;
};

}  // namespace drywarp
