#include "check/order.hpp"

#include "exec/cluster.hpp"

namespace drywarp {

Order::Order(RemoteClocks& remote, u32& epochs, u32 blocks, u32 warps, const CheckPlan& plan)
    : remote_(remote),
      epochs_(epochs),
      warps_(warps),
      all_warps_(blocks * warps),
      agents_(plan.has_async ? 3 * all_warps_ + blocks * (kMbarrierAgents + 1) : all_warps_),
      has_async_(plan.has_async),
      flushed_at_(agents_ + has_async_ * all_warps_),
      clock_size_(flushed_at_ + (plan.is_full && plan.has_global_flags) * agents_),
      commits_(blocks),
      states_(all_warps_) {}

void Order::start(u32 cluster) {
    constexpr std::size_t kKeptSyncs = 64;
    cluster_ = cluster;
    epoch_ = ++epochs_;
    for (u32 w = 0; w < all_warps_; ++w) {
        WarpState& state = states_[w];
        clear(state.known);
        state.known.clock[w] = state.copies = state.products = 1;
        state.converged = 0;
        state.fenced.clear(), state.lane_pairs.clear(), state.last_flushed.clear();
        state.published = nullptr;
        for (auto& groups : state.groups) groups.clear();
    }
    floor_.assign(states_[0].known.clock.size(), 0);
    std::ranges::fill(commits_, 1);
    if (syncs_.size() > kKeptSyncs) syncs_ = {};
    for (auto& [_, known] : syncs_) clear(known);
    mbarrier_agents_.clear();
}

void Order::clear(Knowledge& known) const {
    known.clock.assign(clock_size_, 0);
    known.observed = known.acquired = known.flushed = nullptr;
}

Knowledge& Order::at(Sync sync) {
    Knowledge& known = syncs_[sync.key()];
    if (known.clock.empty()) clear(known);
    return known;
}

void Order::join(Knowledge& into, const Knowledge& from) {
    drywarp::join(into.clock, from.clock);
    remote_.join(into.observed, from.observed);
    remote_.join(into.acquired, from.acquired);
    remote_.join(into.flushed, from.flushed);
}

u32 Order::agent_of(u32 warp, bool products) const {
    return products ? 2 * all_warps_ + warp - warp % warps_ % kWarpgroup : all_warps_ + warp;
}

Order::Moment* Order::mbarrier_agent(u32 barrier) {
    const u32 next = 3 * all_warps_ + u32(mbarrier_agents_.size());
    if (next == agents_ - commits_.size() && !mbarrier_agents_.contains(barrier)) return nullptr;
    return &mbarrier_agents_.try_emplace(barrier, Moment{next, 1}).first->second;
}

// Past the last agent for mbarriers, a copy counts as the warp's own, which its mbarrier releases.
Order::Moment Order::now(u32 warp, Agent agent, u32 barrier) {
    const WarpState& state = states_[warp];
    if (has_async_ && agent != Agent::kWarp) {
        if (agent == Agent::kCopies) return {agent_of(warp, false), state.copies};
        if (agent == Agent::kProducts) return {agent_of(warp, true), state.products};
        if (agent == Agent::kTensorCore) return {tensor_core_of(warp), commits_[warp / warps_]};
        if (const Moment* counted = mbarrier_agent(barrier)) return *counted;
    }
    return {warp, state.known.clock[warp]};
}

void Order::converge(u32 warp, Mask lanes, bool is_whole) {
    WarpState& state = states_[warp];
    const u32 time = state.known.clock[warp]++;
    if (is_whole) return void(state.converged = time);
    state.lane_pairs.resize(kChunk * kChunk);
    const auto row = [&](int lane) { return state.lane_pairs.data() + lane * kChunk; };
    alignas(32) u32 joined[kChunk] = {};
    for_each_lane(u32(lanes), [&](int lane) {
        for (int n = 0; n < kChunk; ++n) joined[n] = std::max(joined[n], row(lane)[n]);
    });
    for_each_lane(u32(lanes), [&](int lane) { joined[lane] = time; });
    for_each_lane(u32(lanes), [&](int lane) { std::memcpy(row(lane), joined, sizeof joined); });
}

void Order::release(u32 warp, Sync to) {
    Knowledge& own = states_[warp].known;
    join(at(to), own);
    ++own.clock[warp];
}

// One lane's release stands for its warp's, so a warp that learns of its own has converged.
void Order::learn(u32 warp, const Clock& from) {
    WarpState& state = states_[warp];
    state.converged = std::max(state.converged, from[warp]);
    epoch_ = ++epochs_;
}

void Order::acquire(u32 warp, Sync from) {
    const auto found = syncs_.find(from.key());
    if (found == syncs_.end()) return;
    join(states_[warp].known, found->second);
    learn(warp, found->second.clock);
}

void Order::complete_phase(u32 barrier) {
    Knowledge& phase = at({Sync::kPhase, barrier});
    join(phase, at({Sync::kArrivals, barrier}));
    if (const auto found = mbarrier_agents_.find(barrier); found != mbarrier_agents_.end())
        phase.clock[found->second.agent] = found->second.time++;
}

void Order::commit(u32 warp, u32 queue) {
    constexpr std::size_t kMaxGroups = 64;
    WarpState& state = states_[warp];
    std::vector<u32>& groups = state.groups[queue];
    groups.push_back(queue == kProductQueue ? state.products++ : state.copies++);
    if (groups.size() > kMaxGroups) groups.erase(groups.begin());
    epoch_ = ++epochs_;
}

void Order::await(u32 warp, u32 queue, u32 pending) {
    WarpState& state = states_[warp];
    std::vector<u32>& groups = state.groups[queue];
    if (groups.size() <= pending || !has_async_) return;
    u32& known = state.known.clock[agent_of(warp, queue == kProductQueue)];
    known = std::max(known, groups[groups.size() - pending - 1]);
    groups.erase(groups.begin(), groups.end() - pending);
    epoch_ = ++epochs_;
}

void Order::release_copies(u32 warp, Sync to) {
    if (has_async_) at(to).clock[agent_of(warp, false)] = states_[warp].copies++;
}

void Order::release_tensor_core(u32 warp, Sync to) {
    if (has_async_) at(to).clock[tensor_core_of(warp)] = commits_[warp / warps_]++;
}

void Order::fence(u32 warp, Fence kind) {
    WarpState& state = states_[warp];
    Knowledge& own = state.known;
    if (kind == Fence::kAcquire) return void(own.acquired = own.observed);
    if (kind != Fence::kProxy)
        state.fenced = own.clock;
    else if (has_async_)
        std::copy_n(own.clock.begin(), all_warps_, own.clock.begin() + agents_);
    if (kind == Fence::kRelease && clock_size_ > flushed_at_) {
        std::copy_n(own.clock.begin(), agents_, own.clock.begin() + flushed_at_);
        own.flushed = own.observed;
    }
    ++own.clock[warp];
}

const Remote& Order::published(u32 warp) {
    WarpState& state = states_[warp];
    const auto flushed = std::span(state.known.clock).subspan(flushed_at_);
    if (!std::ranges::equal(flushed, state.last_flushed)) {
        state.last_flushed.assign(flushed.begin(), flushed.end());
        if (std::ranges::max(flushed))
            state.published = remote_.single(cluster_, state.last_flushed);
    }
    remote_.join(state.published, state.known.flushed);
    return state.published;
}

void Order::release_fenced(u32 warp, Sync flag) {
    const WarpState& state = states_[warp];
    if (state.fenced.empty()) return;
    Knowledge& told = at(flag);
    drywarp::join(told.clock, state.fenced);
    remote_.join(told.observed, state.known.observed);
    remote_.join(told.acquired, state.known.acquired);
    remote_.join(told.flushed, state.known.flushed);
}

void Order::observe(u32 warp, const Remote& published, bool acquires) {
    Knowledge& own = states_[warp].known;
    remote_.join(own.observed, published);
    if (acquires) remote_.join(own.acquired, published);
    if (const Clock* of_own_cluster = remote_.find(published, cluster_)) {
        drywarp::join(own.clock, *of_own_cluster);
        learn(warp, *of_own_cluster);
    }
    epoch_ = ++epochs_;
}

}  // namespace drywarp
