// What an SM records besides stalls: the timeline, and the instructions to blame for barrier waits.
#include "timing/sm.hpp"

namespace drywarp {

void Sm::record_event(const TimedWarp& warp, Cycle now, Cycle sent, Cycle started, Cycle done) {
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

void Sm::note_first_arrival(u32 block_slot, Cycle now) {
    block_slots[block_slot].first_arrival = now;
    for (u32 w = 0; w < timing_.warps_per_block; ++w)
        warps_[block_slot * timing_.warps_per_block + w].next_blame_sample = now;
}

// Notes what a warp is doing while others wait for it. By reservoir sampling, each cycle since the
// first arrival is equally likely to be the one that is kept.
void Sm::sample_barrier_blame(TimedWarp& warp, Cycle now) {
    const Cycle begin = std::min(now, block_slots[warp.block_slot].first_arrival);
    warp.blamed_pc = warp.longest.cycles ? warp.longest.cause : warp.pc;
    warp.next_blame_sample = begin + Cycle((now + 1 - begin) / (1 - uniform(now, warp.pc)));
}

}  // namespace drywarp
