#include "exec/pending.hpp"

#include "exec/mbarrier.hpp"

namespace drywarp {

void PendingEffects::land(Execution& e, std::size_t kept) {
    for (; effects_.size() > kept; effects_.pop_front()) {
        const PendingEffect& effect = effects_.front();
        moved_ -= moved_ > 0;
        if (effect.land) effect.land();
        if (effect.barrier == kNone) continue;
        const u32 pc = std::exchange(e.pc, effect.pc);  // where a fault is reported
        change_barrier(e, e.frame.first_lane(), effect.barrier,
                       {.arrivals = 1, .commits = true, .is_deferred = true, .time = effect.time});
        e.pc = pc;
    }
}

void PendingEffects::move_data() {
    for (; moved_ < effects_.size(); ++moved_)
        if (const auto land = std::exchange(effects_[moved_].land, {})) land();
}

bool PendingEffects::land_arrival(Execution& e, u32 barrier) {
    const auto found = std::ranges::find(effects_, barrier, &PendingEffect::barrier);
    if (found == effects_.end()) return false;
    land(e, effects_.end() - found - 1);
    return true;
}

}  // namespace drywarp
