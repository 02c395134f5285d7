// With a seed, the data of an asynchronous copy is held back until something waits for it.
#pragma once

#include <deque>

#include "exec/warp.hpp"

namespace drywarp {

class LateCopies {
  public:
    void start(u32 warps) { warps_.assign(warps, {}), by_barrier_.clear(); }

    // These surround a copy's writes. The second puts back what the noted bytes held before.
    void note(char* to, u32 bytes) { noted_.push_back({to, {to, to + bytes}}); }
    void hold_for_warp(GlobalMemory& memory, const Warp& warp) { hold(memory, of(warp).held); }
    void hold_for_barrier(GlobalMemory& memory, u32 barrier) { hold(memory, by_barrier_[barrier]); }

    void commit(const Warp& warp, u32 queue);
    void await(GlobalMemory& memory, const Warp& warp, u32 queue, u32 pending);
    void land_for_warp(GlobalMemory& memory, const Warp& warp) { land(memory, of(warp).held); }
    void land_for_barrier(GlobalMemory& memory, u32 barrier) { land(memory, by_barrier_[barrier]); }

  private:
    struct Copy {
        char* to;
        std::vector<char> data;
    };
    struct Held {
        std::deque<Copy> copies;
        u64 landed = 0, bytes = 0;
    };
    struct WarpCopies {
        Held held;
        std::map<u32, std::deque<u64>> groups;  // by queue, the count of copies at each one's end
    };

    WarpCopies& of(const Warp& warp) {
        return warps_[warp.block->rank * warp.block->warps.size() + warp.index];
    }
    void hold(GlobalMemory& memory, Held& held);
    static void land(GlobalMemory& memory, Held& held, u64 end = ~u64(0));

    std::vector<Copy> noted_;
    std::vector<WarpCopies> warps_;
    std::map<u32, Held> by_barrier_;
};

}  // namespace drywarp
