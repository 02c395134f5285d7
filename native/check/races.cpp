#include "check/races.hpp"

#include "exec/cluster.hpp"

namespace drywarp {
namespace {

void join(std::vector<u32>& into, const std::vector<u32>& from) {
    for (std::size_t i = 0; i < into.size(); ++i) into[i] = std::max(into[i], from[i]);
}

}  // namespace

RaceChecker::RaceChecker(RaceLog& log, u32 blocks, u32 warps, u32 shared_bytes)
    : log_(log),
      warps_(warps),
      all_warps_(blocks * warps),
      agents_(3 * all_warps_ + blocks * kMbarrierAgents),
      words_(shared_bytes / 4 + 1),
      states_(all_warps_, {Clock(agents_)}),
      shadow_(u64(blocks) * words_) {
    for (u32 w = 0; w < all_warps_; ++w) states_[w].clock[w] = 1;
    log_.budget -= i64(shadow_.size() + all_warps_ * agents_);
}

u32 RaceChecker::agent_of(const Warp& warp, bool products) const {
    return products ? 2 * all_warps_ + id(warp) - warp.index % kWarpgroup : all_warps_ + id(warp);
}

RaceChecker::MbarrierAgent* RaceChecker::mbarrier_agent(u32 rank, u32 barrier) {
    const u64 key = u64(rank) << 32 | barrier;
    const u32 next = 3 * all_warps_ + u32(mbarrier_agents_.size());
    if (next == agents_ && !mbarrier_agents_.contains(key)) return nullptr;
    return &mbarrier_agents_.try_emplace(key, MbarrierAgent{next, 1}).first->second;
}

RaceChecker::Clock& RaceChecker::clock_of(Sync sync) {
    log_.budget -= agents_ / 16;
    return syncs_.try_emplace(sync, agents_).first->second;
}

inline void RaceChecker::check(const Stamp& old, const Stamp& now, const Clock& clock) {
    if (old.time <= clock[old.agent] || old.agent == now.agent || !(old.bytes & now.bytes)) return;
    // Atomics and signals may meet one another, and the reads that wait for them.
    constexpr u8 kTolerant = RaceAccess::kAtomic | RaceAccess::kSteers;
    if ((old.flags | now.flags) & RaceAccess::kAtomic && old.flags & kTolerant &&
        now.flags & kTolerant)
        return;
    if (log_.found.size() < RaceLog::kMaxRaces)
        log_.found.insert({old.pc, now.pc, bool(old.flags & RaceAccess::kWrites),
                           bool(now.flags & RaceAccess::kWrites)});
}

void RaceChecker::record(const Warp& warp, u32 rank, u32 offset, u32 bytes,
                         const RaceAccess& access) {
    const WarpState& state = states_[id(warp)];
    const Clock& clock = state.clock;
    Stamp now{clock[id(warp)], access.pc, u16(id(warp)), 15, access.flags};
    if (access.agent == RaceAccess::kMbarrier) {
        const MbarrierAgent* agent = mbarrier_agent(rank, access.barrier);
        if (!agent) return;
        now.agent = u16(agent->agent), now.time = agent->phase;
    } else if (access.agent != RaceAccess::kWarp) {
        const bool products = access.agent == RaceAccess::kProducts;
        now.agent = u16(agent_of(warp, products));
        now.time = products ? state.products : state.copies;
    }
    if (bytes < 4) now.bytes = u8(((1 << bytes) - 1) << offset % 4);
    const u32 end = std::min(words_, (offset + bytes + 3) / 4);
    for (u32 at = offset / 4; at < end; ++at) {
        Word& word = shadow_[u64(rank) * words_ + at];
        check(word.write, now, clock);
        if (access.flags & RaceAccess::kUnrecorded) continue;
        check(word.atomic, now, clock);
        if (access.flags & RaceAccess::kWrites) {
            for (const Stamp& read : word.reads) check(read, now, clock);
            // An atomic must not hide what came before it from the other warps' atomics.
            if (access.flags & RaceAccess::kAtomic)
                word.atomic = now;
            else if (now.bytes == 15)
                word = {now, {}, {}};
            else
                word.write = now;
        } else {
            // Of many readers two are kept, so a race can be missed but never made up.
            const Stamp& first = word.reads[0];
            word.reads[first.agent != now.agent && first.time > clock[first.agent]] = now;
        }
    }
    if ((log_.budget -= bytes / 4 + 1) < 0) warp.block->cluster->stop_checking();
}

void RaceChecker::note_exited_block(u32 pc, bool writes) {
    if (log_.found.size() < RaceLog::kMaxRaces) log_.found.insert({kNone, pc, true, writes});
}

void RaceChecker::release(const Warp& warp, Sync to) {
    Clock& own = states_[id(warp)].clock;
    join(clock_of(to), own);
    ++own[id(warp)];
}

void RaceChecker::acquire(const Warp& warp, Sync from) {
    if (syncs_.contains(from)) join(states_[id(warp)].clock, clock_of(from));
}

void RaceChecker::publish(Sync from, Sync to) { join(clock_of(to), clock_of(from)); }

void RaceChecker::complete_phase(u32 rank, u32 barrier) {
    const Sync phase{Sync::kPhase, rank, barrier};
    publish({Sync::kArrivals, rank, barrier}, phase);
    if (MbarrierAgent* agent = mbarrier_agent(rank, barrier))
        clock_of(phase)[agent->agent] = agent->phase++;
}

void RaceChecker::commit(const Warp& warp, u32 queue) {
    constexpr std::size_t kMaxGroups = 64;
    WarpState& state = states_[id(warp)];
    std::deque<u32>& groups = state.groups[queue];
    groups.push_back(queue == kProductQueue ? state.products++ : state.copies++);
    if (groups.size() > kMaxGroups) groups.pop_front();
}

void RaceChecker::await(const Warp& warp, u32 queue, u32 pending) {
    WarpState& state = states_[id(warp)];
    u32& known = state.clock[agent_of(warp, queue == kProductQueue)];
    for (auto& groups = state.groups[queue]; groups.size() > pending; groups.pop_front())
        known = std::max(known, groups.front());
}

void RaceChecker::release_copies(const Warp& warp, Sync to) {
    clock_of(to)[agent_of(warp, false)] = states_[id(warp)].copies++;
}

}  // namespace drywarp
