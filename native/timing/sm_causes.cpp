// What an SM notes besides its stalls: a timeline, and the work behind a wait at a barrier.
#include "timing/sm.hpp"

namespace drywarp {

void Sm::record(const TimedWarp& warp, Cycle now, Cycle sent, Cycle started, Cycle done) {
    const Cycle waiting = std::min(now, warp.last_issue + machine_.rotation);
    const bool was_held = warp.longest.cycles && 4 * warp.longest.cycles >= now - waiting;
    timing_.events.push_back(
        {block_slots[warp.block_slot].block->index, warp.index, warp.scheduler, warp.pc,
         was_held        ? warp.longest.reason
         : now > waiting ? machine_.reasons.not_selected
                         : machine_.reasons.selected,
         was_held ? warp.longest.cause : warp.pc, waiting, now, sent, started, done});
    --events_left_;
}

void Sm::begin_gathering(u32 block_slot, Cycle now) {
    block_slots[block_slot].gathering = now;
    for (u32 w = 0; w < timing_.warps_per_block; ++w)
        warps_[block_slot * timing_.warps_per_block + w].next_blame_sample = now;
}

// Each cycle since the gathering began is as likely as any other to be the one that is kept.
void Sm::sample_barrier_blame(TimedWarp& warp, Cycle now) {
    const Cycle begin = std::min(now, block_slots[warp.block_slot].gathering);
    warp.delayer = warp.longest.cycles ? warp.longest.cause : warp.pc;
    warp.next_blame_sample = begin + Cycle((now + 1 - begin) / (1 - uniform(now, warp.pc)));
}

}  // namespace drywarp
