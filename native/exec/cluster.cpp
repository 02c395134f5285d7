#include "exec/cluster.hpp"

#include "check/checker.hpp"

namespace drywarp {
namespace {

std::span<Warp> warpgroup_of(const Warp& warp) {
    const std::span rest = std::span(warp.block->warps).subspan(warp.index & -kWarpgroup);
    return rest.first(std::min<std::size_t>(kWarpgroup, rest.size()));
}

// Returns whether every live warp of the warpgroup has committed `count` groups of products.
bool has_products(const Warp& warp, u64 count) {
    for (const Warp& it : warpgroup_of(warp))
        if (it.products < count && it.state != WarpState::kDone) return false;
    return true;
}

}  // namespace

void Cluster::arrive(Warp& warp, u64 time) {
    warp.cluster_ticket = phase_ + 1;
    last_arrival_ = std::max(last_arrival_, time + 1);
    if (Checker* checker = warp.block->checker) checker->release(warp, {Sync::kClusterArrivals});
    open_if_complete();
}

void Cluster::wait(Warp& warp) {
    warp.not_before = &opened_;
    if (warp.cluster_ticket > phase_) return warp.suspend({Await::kCluster});
    if (Checker* checker = warp.block->checker) checker->acquire(warp, {Sync::kCluster});
}

void Cluster::retire(Warp& warp) {
    --live_warps;
    if (warp.products) wake_warpgroup(warp);
    if (live_warps && last_arrival_) open_if_complete();
}

void Cluster::open_if_complete() {
    for (const auto& block : blocks)
        for (const Warp& warp : block->warps)
            if (warp.cluster_ticket <= phase_ && warp.state != WarpState::kDone) return;
    ++phase_;
    opened_ = last_arrival_;
    Checker* checker = blocks[0]->checker;
    if (checker) checker->open_cluster_barrier();
    for (const auto& block : blocks)
        for (Warp& warp : block->warps)
            if (warp.awaited.what == Await::kCluster) {
                warp.wake();
                if (checker) checker->acquire(warp, {Sync::kCluster});
            }
}

bool Cluster::time_out() {
    if (!suspended) return false;
    for (const auto& block : blocks)
        for (Warp& warp : block->warps) {
            if (warp.awaited.what != Await::kPhase) continue;
            for_each_lane(warp.awaited.lanes, [&](int n) { warp.awaited.result[n] = 0; });
            warp.timed_out = true;
            warp.wake();
        }
    suspended = 0;
    return true;
}

bool Cluster::has_running_warp() const {
    for (const auto& block : blocks)
        for (const Warp& warp : block->warps)
            if (warp.state == WarpState::kRunning) return true;
    return false;
}

void await_products(Warp& warp, u32 count) {
    if (!has_products(warp, count)) warp.suspend({Await::kWarpgroup, count});
}

void wake_warpgroup(Warp& warp) {
    for (Warp& it : warpgroup_of(warp))
        if (it.awaited.what == Await::kWarpgroup && has_products(warp, it.awaited.object))
            it.wake();
}

}  // namespace drywarp
