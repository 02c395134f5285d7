// Finds uses of a register that a load may not have filled yet, for lack of an `s_waitcnt`.
#pragma once

#include "check/launch_check.hpp"
#include "exec/execution.hpp"

namespace drywarp {

class WaitCounts {
  public:
    WaitCounts(LaunchCheck& launch, Order& order);
    void start();

    // Follows the next instructions of a wave, which is number `id` in the order.
    void pass(const Warp& wave, u32 id, u32 count);

  private:
    static constexpr u32 kCounters = 2;
    using Counts = std::array<u64, kCounters>;

    // A register is filled once each counter has retired so many instructions.
    struct Load {
        Counts numbers = {};
        u32 pc = 0;
        bool needs_zero = false;  // it may return after later ones
    };
    struct WaveState {
        Counts issued, retired;
        u64 drained;  // instructions that had been issued when `lgkmcnt` was last zero
        u64 closed;   // those of `vmcnt` whose groups of copies have been committed
        std::vector<Load> loads;
    };

    LaunchCheck& launch_;
    Order& order_;
    std::vector<WaveState> waves_;
};

}  // namespace drywarp
