// Finds accesses to shared memory that nothing puts in order, whichever came first in this run.
//
// Each agent has a vector clock. The agents are the warps, each warp's asynchronous copies, each
// warpgroup's products, and the copies that each mbarrier counts. A warp learns that an
// asynchronous agent has got somewhere only by waiting for it.
#pragma once

#include <deque>
#include <set>

#include "exec/warp.hpp"

namespace drywarp {

// Something through which warps synchronise.
struct Sync {
    enum Kind : u32 { kBarrier, kExits, kArrivals, kPhase, kWord, kClusterArrivals, kCluster };
    Kind kind;
    u32 rank = 0, number = 0;

    auto operator<=>(const Sync&) const = default;
};

// Two accesses to the same bytes, with no order between them.
struct Race {
    u32 first, second;  // instructions, in the order of this run; the first is kNone for an exit
    bool first_writes, second_writes;

    auto operator<=>(const Race&) const = default;
    DRYWARP_FIELDS(first, second, first_writes, second_writes)
};

struct RaceLog {
    static constexpr std::size_t kMaxRaces = 256;
    std::set<Race> found;
    i64 budget = 0;  // words that may still be checked
};

// An access to shared memory: its instruction, its kind, and the agent that makes it.
struct RaceAccess {
    enum Agent : u8 { kWarp, kCopies, kProducts, kMbarrier };
    enum Flag : u8 { kWrites = 1, kAtomic = 2, kSteers = 4, kUnrecorded = 8 };
    u32 pc;
    u8 flags;
    Agent agent = kWarp;
    u32 barrier = 0;  // the offset of the mbarrier that counts it, in the accessed block
};

class RaceChecker {
  public:
    static constexpr u32 kQueues = 8, kProductQueue = 6;

    RaceChecker(RaceLog& log, u32 blocks, u32 warps, u32 shared_bytes);

    void record(const Warp& warp, u32 rank, u32 offset, u32 bytes, const RaceAccess& access);
    void note_exited_block(u32 pc, bool writes);

    void release(const Warp& warp, Sync to);
    void acquire(const Warp& warp, Sync from);
    void publish(Sync from, Sync to);
    void forget(Sync sync) { syncs_.erase(sync); }
    void complete_phase(u32 rank, u32 barrier);

    // A wait leaves the last `pending` groups of its queue in flight.
    void commit(const Warp& warp, u32 queue);
    void await(const Warp& warp, u32 queue, u32 pending);
    void release_copies(const Warp& warp, Sync to);

    // From a fence until the next barrier, a write to one word may be a signal to other warps.
    bool& fenced(const Warp& warp) { return states_[id(warp)].fenced; }

  private:
    using Clock = std::vector<u32>;
    static constexpr u32 kMbarrierAgents = 64;  // for each block

    // Each word of shared memory has a shadow, with stamps of its latest accesses.
    struct Stamp {
        u32 time = 0, pc = 0;
        u16 agent = 0;
        u8 bytes = 0, flags = 0;
    };
    struct Word {
        Stamp write, atomic, reads[2];
    };
    struct WarpState {
        Clock clock;
        u32 copies = 1, products = 1;  // the numbers of the open groups
        std::array<std::deque<u32>, kQueues> groups = {};
        bool fenced = false;
    };
    struct MbarrierAgent {
        u32 agent, phase;
    };

    u32 id(const Warp& warp) const { return warp.block->rank * warps_ + warp.index; }
    u32 agent_of(const Warp& warp, bool products) const;
    MbarrierAgent* mbarrier_agent(u32 rank, u32 barrier);
    Clock& clock_of(Sync sync);
    void check(const Stamp& old, const Stamp& now, const Clock& clock);

    RaceLog& log_;
    const u32 warps_, all_warps_, agents_, words_;
    std::vector<WarpState> states_;
    std::vector<Word> shadow_;
    std::map<Sync, Clock> syncs_;
    std::map<u64, MbarrierAgent> mbarrier_agents_;
};

}  // namespace drywarp
