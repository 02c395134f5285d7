#include "check/convergence.hpp"

namespace drywarp {

Convergence::Convergence(LaunchCheck& launch)
    : launch_(launch),
      e_(launch.execution),
      warps_per_block_(e_.geometry.warps()),
      warps_(e_.geometry.cluster_size() * warps_per_block_),
      blocks_(e_.geometry.cluster_size()) {}

void Convergence::start() {
    for (WarpState& it : warps_) it.stores.clear(), it.awaited = 0;
    std::ranges::fill(blocks_, BlockState{});
}

Site Convergence::site_of(const Warp& warp, const Store& store, Mask lanes) const {
    const int lane = std::countr_zero(store.lanes & lanes);
    return {store.pc, warp.caller(lane), warp.block->index, warp.index * e_.frame.lanes + lane,
            true};
}

void Convergence::note_store(Mask lanes) {
    WarpState& state = of(*e_.warp);
    const auto place = std::ranges::lower_bound(state.stores, e_.pc, {}, &Store::pc);
    if (place != state.stores.end() && place->pc == e_.pc)
        place->lanes |= lanes;
    else
        state.stores.insert(place, {e_.pc, lanes});
    if (!(lanes & state.awaited)) return;
    const Site site = site_of(*e_.warp, {e_.pc, lanes}, state.awaited);
    launch_.log.add({HazardKind::kSkippedCollective, site, state.collective});
    state.awaited &= ~lanes;
}

void Convergence::reach_syncthreads(u32 number) {
    BlockState& first = blocks_[e_.warp->block->rank];
    const Site site = e_.site(e_.frame.first_lane());
    if (!first.syncthreads) first = {number, site};
    if (first.syncthreads != number) launch_.log.add({HazardKind::kOtherBarrier, first.site, site});
}

void Convergence::open_barrier(const Block& block, u32 pc, u32 thread) {
    blocks_[block.rank] = {};
    const auto is_common = [&](const Store& store) {
        return std::ranges::any_of(block.warps, [&](const Warp& warp) {
            const auto& stores = of(warp).stores;
            const auto found = std::ranges::lower_bound(stores, store.pc, {}, &Store::pc);
            return found != stores.end() && found->pc == store.pc && found->lanes & warp.alive;
        });
    };
    for (const Warp& warp : block.warps)
        for (const Store& store : of(warp).stores)
            if (store.lanes & ~warp.alive && !is_common(store)) {
                const Site barrier{pc, kNone, block.index, thread};
                launch_.log.add(
                    {HazardKind::kSkippedBarrier, site_of(warp, store, ~warp.alive), barrier});
            }
    for (const Warp& warp : block.warps) of(warp).stores.clear(), of(warp).awaited = 0;
}

void Convergence::reach_collective(Mask lanes, Mask mask, bool exchanges) {
    const Warp& warp = *e_.warp;
    if (const Mask strangers = lanes & ~mask) {
        const Site site = e_.site(std::countr_zero(strangers));
        launch_.log.add({HazardKind::kNotInMask, {}, site, Region::kNone, mask});
    }
    WarpState& state = of(warp);
    state.awaited &= ~lanes;
    const Mask absent = mask & warp.enabled & ~e_.frame.active;
    if (!exchanges || !absent) return;
    state.collective = e_.site(std::countr_zero(lanes));
    state.awaited |= absent & warp.alive;
    for (const Store& store : state.stores)
        if (store.lanes & absent && !(store.lanes & e_.frame.active))
            launch_.log.add(
                {HazardKind::kSkippedCollective, site_of(warp, store, absent), state.collective});
}

}  // namespace drywarp
