// Executes blocks with no timing. Where a launch has clusters, a "block" here is a whole cluster.
#pragma once

#include <unordered_set>

#include "sampling/tally.hpp"

namespace drywarp {

// Which blocks to run, and how many at once.
struct RunPlan {
    std::vector<u64> blocks;  // or, if `whole_launch`, every block in order
    bool whole_launch = false;
    u32 width = 1;     // blocks at once, until they wait for one another
    u32 capacity = 1;  // the most that the GPU holds at once
    u32 sms = 1;
    bool runs_awaited_blocks = false;  // other blocks may run when those in the plan wait for them
    u64 first = 0, end = ~u64(0);      // of `whole_launch`, if it runs in parts
    std::vector<u64> opening = {};     // of `whole_launch`: its first blocks, in another order
    bool staggered = false;            // each block skips half of the rounds, so none keeps ahead
    DRYWARP_FIELDS(blocks, whole_launch, width, capacity, sms, runs_awaited_blocks, first, end,
                   opening, staggered)
};

// Runs a warp for up to `limit` instructions, or until it should let others run. Returns the steps
// that this took; a run of instructions that compute nothing is one step.
u64 run_turn(Execution& execution, Warp& warp, u64 limit, Tally* tally, Tally::Traffic& traffic);

// Runs blocks in rounds, in which each of their warps has one turn.
class Runner {
  public:
    Runner(Execution& execution, RunPlan plan, Tally* tally);

    // Runs for about this many steps. Returns whether the planned blocks are done.
    bool advance(u64 budget);

    // Runs the blocks outside the plan, while those in it are timed elsewhere and wait for them.
    // Returns false if the budget ran out before they all waited too, or were done.
    bool run_awaited_blocks();

    // Stops starting planned blocks, except for those that running ones wait for.
    void wind_down();

    u64 steps = 0, instructions = 0;
    u64 lines = 0;  // the `Footprint::effort` of their accesses, if there is a tally
    u64 instructions_at_last_finish = 0;
    u64 finished = 0;
    u64 awaited_blocks = 0;       // blocks outside the plan that ran because planned ones waited
    bool widened = false;         // blocks waited for ones that had not started
    std::vector<BlockWork> work;  // of finished blocks of the plan, if there is a tally

  private:
    struct BlockSlot {
        bool planned;
        Tally::Traffic traffic = {};
        u64 steps = 0, instructions = 0, longest_warps = 0;
    };

    bool done() const { return next_ == planned_ && !planned_resident_; }
    bool admit_planned();
    u64 next_shuffled();
    bool admit_awaited();
    void admit(u64 index, bool planned);
    bool admit_more();
    bool run_block(std::size_t slot);
    bool retire(std::size_t slot);
    void end_round();
    void watch();

    Execution& execution_;
    RunPlan plan_;
    Tally* tally_;
    std::unordered_set<u64> in_plan_;
    u64 planned_, next_ = 0, next_awaited_ = 0, admitted_ = 0;
    u32 planned_resident_ = 0;
    std::vector<u64> shuffled_;  // the blocks of the current wave that have yet to start
    std::vector<Cluster*> resident_;
    std::vector<BlockSlot> block_slots_;
    std::size_t cursor_ = 0;
    u64 rounds_ = 0;
    bool round_was_busy_ = false;
    u64 steps_at_last_finish_ = 0, watch_after_;
};

}  // namespace drywarp
