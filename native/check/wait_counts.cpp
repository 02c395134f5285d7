#include "check/wait_counts.hpp"

namespace drywarp {

constexpr u32 kVmcnt = 0, kLgkmcnt = 1;
constexpr u64 kMostInFlight[] = {63, 15};  // a wave stalls before its counter would overflow

WaitCounts::WaitCounts(LaunchCheck& launch, Order& order)
    : launch_(launch), order_(order), waves_(launch.execution.geometry.warps()) {}

void WaitCounts::start() {
    for (WaveState& it : waves_) {
        it.issued = it.retired = {}, it.drained = it.closed = 0;
        it.loads.assign(launch_.execution.program.warp_slots, {});
    }
}

void WaitCounts::pass(const Warp& wave, u32 id, u32 count) {
    WaveState& state = waves_[id];
    for (u32 pc = wave.pc; pc < wave.pc + count; ++pc) {
        const InstructionFacts& facts = launch_.plan.facts[pc];
        const RegisterUse& use = launch_.registers[pc];
        for (u32 number : use.reads) {
            const Load& load = state.loads[number];
            const u64 retired = load.needs_zero ? state.drained : state.retired[kLgkmcnt];
            if (load.numbers[kVmcnt] <= state.retired[kVmcnt] && load.numbers[kLgkmcnt] <= retired)
                continue;
            const auto site = [&](u32 at) {
                return Site{at, kNone, wave.block->index, wave.index * wave.block->lanes};
            };
            launch_.log.add({HazardKind::kNotAwaited, site(load.pc), site(pc)});
            state.loads[number] = {};
        }
        Load made{{}, pc, facts.returns_out_of_order};
        for (u32 counter = 0; counter < kCounters; ++counter) {
            const bool counts = facts.counters >> counter & 1;
            if (!counts && facts.limits[counter] == kNone) continue;
            u64& issued = state.issued[counter];
            if (counts) made.numbers[counter] = ++issued;
            const u64 limit = std::min<u64>(facts.limits[counter], kMostInFlight[counter]);
            state.retired[counter] =
                std::max(state.retired[counter], issued - std::min(limit, issued));
            if (counter == kLgkmcnt && !limit) state.drained = issued;
            // A load straight to LDS is a copy, in a group that the next instruction closes.
            if (counter != kVmcnt || !launch_.plan.has_async) continue;
            if (state.closed < issued - counts) order_.commit(id, kVmcnt), ++state.closed;
            order_.await(id, kVmcnt, u32(limit));
        }
        for (u32 number : use.writes) state.loads[number] = made;
    }
}

}  // namespace drywarp
