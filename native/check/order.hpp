// The happens-before order of one cluster, by vector clocks.
//
// Its agents are the warps, each warp's asynchronous copies, each warpgroup's products, each
// block's `tcgen05` operations, and the copies that each mbarrier counts. A warp learns that an
// asynchronous agent has got somewhere only by waiting for it. Warps are numbered over the cluster.
#pragma once

#include <unordered_map>

#include "check/plan.hpp"
#include "check/remote_clocks.hpp"

namespace drywarp {

// Something through which warps synchronise. `kFlag` is a word of memory.
struct Sync {
    enum Kind : u8 { kBarrier, kExits, kArrivals, kPhase, kFlag, kClusterArrivals, kCluster };
    Kind kind;
    u64 place = 0;  // an address that names its block; for a barrier, its number stands as offset

    u64 key() const { return place << 3 | kind; }
};

// Who makes an access.
enum class Agent : u8 { kWarp, kCopies, kProducts, kMbarrier, kTensorCore };

struct Knowledge {
    // Each agent's time. Then each warp's, as far as a proxy fence covers it; and each agent's, as
    // far as a fence has flushed it for other clusters.
    Clock clock;

    // Of other clusters: what flags have told of, and the parts of that which were known at a fence
    // that acquires, and at one that releases.
    Remote observed, acquired, flushed;
};

class Order {
  public:
    // The queues of asynchronous work are the scoreboards, and then one for `tcgen05.st`.
    static constexpr u32 kQueues = 9, kProductQueue = 6;

    struct Moment {
        u32 agent, time;
    };

    // `epochs` is a counter for the whole launch.
    Order(RemoteClocks& remote, u32& epochs, u32 blocks, u32 warps, const CheckPlan& plan);
    void start(u32 cluster);

    const Knowledge& known(u32 warp) const { return states_[warp].known; }
    Moment now(u32 warp, Agent agent, u32 barrier);
    bool is_warp(u32 agent) const { return agent < all_warps_; }
    bool is_proxied(const Clock& clock, Moment write) const {
        return write.time <= clock[agents_ + write.agent];
    }

    // What every warp knows, since the last barrier of a whole cluster of one block.
    const Clock& floor() const { return floor_; }

    // It changes whenever a warp learns anything of other agents, or closes a group.
    u32 epoch() const { return epoch_; }

    // Within a warp: the time up to which all lanes are in order, and up to which two are.
    u32 converged(u32 warp) const { return states_[warp].converged; }
    u32 converged(u32 warp, u32 lane, u32 other) const {
        const Clock& pairs = states_[warp].lane_pairs;
        return pairs.empty() ? 0 : pairs[lane % kChunk * kChunk + other % kChunk];
    }
    void converge(u32 warp, Mask lanes, bool is_whole);

    void release(u32 warp, Sync to);
    void acquire(u32 warp, Sync from);
    void merge(Sync into, Sync from) { join(at(into), at(from)); }
    void forget(Sync sync) { clear(at(sync)); }
    void set_floor(Sync barrier) { floor_ = at(barrier).clock; }
    const Clock& clock_of(Sync sync) { return at(sync).clock; }
    void complete_phase(u32 barrier);

    // A wait leaves the last `pending` groups of its queue in flight.
    void commit(u32 warp, u32 queue);
    void await(u32 warp, u32 queue, u32 pending);
    void release_copies(u32 warp, Sync to);
    void release_tensor_core(u32 warp, Sync to);

    // A store to a flag releases only what came before the warp's last fence.
    void fence(u32 warp, Fence kind);
    void release_fenced(u32 warp, Sync flag);
    const Remote& published(u32 warp);  // to other clusters, by such a store
    void observe(u32 warp, const Remote& published, bool acquires);

  private:
    static constexpr u32 kMbarrierAgents = 64;  // for each block

    struct WarpState {
        Knowledge known;
        Clock fenced, lane_pairs;
        Clock last_flushed;  // from which `published` was made
        Remote published;
        u32 converged, copies, products;  // the last two are the numbers of the open groups
        std::array<std::vector<u32>, kQueues> groups;
    };

    Knowledge& at(Sync sync);
    void join(Knowledge& into, const Knowledge& from);
    void clear(Knowledge& known) const;
    void learn(u32 warp, const Clock& from);
    u32 agent_of(u32 warp, bool products) const;
    u32 tensor_core_of(u32 warp) const { return agents_ - 1 - warp / warps_; }
    Moment* mbarrier_agent(u32 barrier);

    RemoteClocks& remote_;
    u32& epochs_;
    const u32 warps_, all_warps_, agents_;
    const bool has_async_;
    const u32 flushed_at_, clock_size_;
    u32 cluster_ = 0, epoch_ = 0;
    Clock floor_, commits_;  // the second counts each block's `tcgen05` commits, from 1
    std::vector<WarpState> states_;
    std::unordered_map<u64, Knowledge> syncs_;
    std::unordered_map<u32, Moment> mbarrier_agents_;
};

}  // namespace drywarp
