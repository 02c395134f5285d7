// A cluster's asynchronous effects that have been issued and have not landed.
//
// They land in order, and as late as they may: when a warp waits for the mbarrier that a later
// commit arrives at. So a kernel that does not wait finds old data, as it might on a GPU.
#pragma once

#include <deque>
#include <functional>

#include "core/program.hpp"

namespace drywarp {

struct Execution;

struct PendingEffect {
    u32 pc;
    std::function<void()> land = {};  // empty if the data is skipped

    // A commit has only these: the mbarrier's address in the cluster, and when it arrives there.
    u32 barrier = kNone;
    u64 time = 0;
};

class PendingEffects {
  public:
    bool empty() const { return effects_.empty(); }
    void clear() { effects_.clear(), moved_ = 0; }

    // Returns the queued effect, which stays where it is until it lands.
    PendingEffect& add(PendingEffect effect) { return effects_.emplace_back(std::move(effect)); }

    // Lands the oldest effects, until at most `kept` are left.
    void land(Execution& execution, std::size_t kept = 0);

    // Has all effects read and write their data now. They still count as pending.
    void move_data();

    // Keeps the queue short, in a kernel that issues much and seldom waits.
    void make_room(Execution& execution) { land(execution, kMaxEffects); }

    // Lands everything up to the next arrival at an mbarrier. Returns false if none is pending.
    bool land_arrival(Execution& execution, u32 barrier);

  private:
    static constexpr std::size_t kMaxEffects = 1024;
    std::deque<PendingEffect> effects_;
    std::size_t moved_ = 0;  // so many of the oldest have moved their data
};

}  // namespace drywarp
