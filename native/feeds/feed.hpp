// Where the issue loop gets its instructions from.
#pragma once

#include "core/counters.hpp"

namespace drywarp {

struct WarpPosition {
    u32 pc;
    WarpState state;
    Cycle not_before = 0;  // when what it awaited has happened
};

// What one issue did.
struct Issued {
    WarpPosition next;
    Footprint* footprint;  // or null
    u64 sleep_cycles;
    u64 released;  // warps of the block that a barrier let go
    bool diverged;
};

// Warps of another block that an instruction let go.
struct Wakening {
    u32 block_slot;
    u64 warps;
    Cycle time;
    u32 cause;
};

// A seat is the place of one resident block. The blocks of a cluster start together, by rank, and
// only the last to finish is ended.
class Feed {
  public:
    virtual ~Feed() = default;
    virtual std::size_t instructions() const = 0;
    virtual u32 cluster_size() const { return 1; }
    virtual bool blocks_may_talk() const = 0;
    virtual void start_block(u32 block_slot, u64 index, u32 rank, u32 sm) = 0;
    virtual void end_block(u32 block_slot) = 0;
    virtual WarpPosition position(u32 block_slot, u32 warp) const = 0;
    virtual Issued issue(u32 block_slot, u32 warp, Cycle now, Counters& counters) = 0;

    // Tells when the data of an asynchronous copy lands. Gives the warps that this lets go.
    virtual u64 transferred(u32 /*block_slot*/, u32 /*pc*/, Cycle /*landed*/) { return 0; }

    // Runs the warps of a cluster on, untimed, each by about its number of `instructions`.
    virtual u64 skip(u32 block_slot, std::vector<u64> instructions) = 0;

    // No warp can issue ever again.
    [[noreturn]] virtual void give_up() = 0;

    std::vector<Wakening> wakenings;
};

}  // namespace drywarp
