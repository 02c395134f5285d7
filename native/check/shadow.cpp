#include "check/shadow.hpp"

#include <utility>

namespace drywarp {
namespace {

using enum Stamp::Flag;

// Whether two accesses, of which one writes, may meet in any order.
bool may_meet(const Stamp& a, const Stamp& b, const SectorVisit& visit) {
    const u32 either = a.flags | b.flags, both = a.flags & b.flags;
    if (either & kPolls) return true;
    if (both & kRetries && either & kAtomic && !(both & kWrites)) return true;
    if (!(both & kStrong) || (either & kData && !(either & kAtomic))) return false;
    return !(either & kBlockScoped) || !visit.is_global ||
           (a.cluster == b.cluster && a.warp / visit.block_warps == b.warp / visit.block_warps);
}

bool covers(const SectorVisit& visit, const Remote& known, const Stamp& old) {
    const Clock* clock = known ? visit.remote.find(known, old.cluster) : nullptr;
    return clock && old.time <= (*clock)[old.agent];
}

u32 unordered_among_lanes(const Stamp& old, u32 common, const SectorVisit& visit) {
    const Stamp& now = visit.stamp;
    if (visit.is_lockstep || old.time <= visit.order.converged(now.warp)) return 0;
    const auto [low, high] = std::bit_cast<std::array<u64, 2>>(old.lanes);
    constexpr u64 kEach = 0x0101010101010101;
    // `kAnyLane` has the next bit too.
    const auto has_several = [](u64 lanes) {
        return lanes & ~(lanes >> 1) & kEach * Stamp::kSeveral;
    };
    if (old.lanes == now.lanes && !(has_several(low) | has_several(high))) return 0;
    u32 unordered = 0;
    for_each_lane((common | common >> 1) & 0x55555555, [&](int byte) {
        const u8 own = now.lanes[byte / 2], other = old.lanes[byte / 2];
        const bool is_same = own == other && !(own & Stamp::kSeveral);
        if (!is_same && own != Stamp::kAnyLane && other != Stamp::kAnyLane &&
            old.time > visit.order.converged(now.warp, own, other))
            unordered |= 3u << byte;
    });
    return unordered & common;
}

// Returns those of the `common` bytes at which the old access does not happen before the new one.
inline u32 unordered_bytes(const Stamp& old, u32 common, const SectorVisit& visit) {
    const Stamp& now = visit.stamp;
    const Knowledge& known = visit.order.known(now.warp);
    if (old.cluster != now.cluster) {
        // Only a plain load can find a stale line in L1.
        const bool needs_fence = !(now.flags & (kWrites | kStrong));
        return covers(visit, needs_fence ? known.acquired : known.observed, old) ? 0 : common;
    }
    if (old.agent != now.agent) return old.time > known.clock[old.agent] ? common : 0;
    return visit.order.is_warp(now.agent) ? unordered_among_lanes(old, common, visit) : 0;
}

// Whether every access of the cluster from now on comes after it.
inline bool is_settled(const Stamp& old, const SectorVisit& visit) {
    const Order& order = visit.order;
    return old.cluster == visit.stamp.cluster && old.time <= order.floor()[old.agent] &&
           (!visit.keeps_unproxied || !(old.flags & kWrites) || !order.is_warp(old.agent) ||
            order.is_proxied(order.floor(), old.moment()));
}

}  // namespace

u32 Shadow::allocate() {
    if (free_) return std::exchange(free_, at(free_).next);
    if (used_ == kNone) throw std::bad_alloc();
    if (used_ / kChunkStamps == chunks_.size())
        chunks_.push_back(std::make_unique_for_overwrite<Stamp[]>(kChunkStamps));
    return used_++;
}

[[gnu::noinline]] void Shadow::check(const Stamp& old, u32 common, u32 unordered,
                                     const SectorVisit& visit) {
    const Stamp& now = visit.stamp;
    const Order& order = visit.order;
    const Knowledge& known = order.known(now.warp);
    // An atomic also comes before whatever follows from a later one that saw it, as when the last
    // block resets the ticket counter.
    for (u32 n = old.flags & kAtomic ? old.next : 0; n && unordered; n = at(n).next) {
        const Stamp& later = at(n);
        if (!(~later.flags & (kAtomic | kDecides)) && may_meet(old, later, visit))
            unordered &= ~later.bytes | unordered_bytes(later, later.bytes, visit);
        if (!unordered) return;
    }
    HazardKind kind = HazardKind::kRace;
    if (!unordered) {
        if (old.cluster != now.cluster || !order.is_warp(old.agent) ||
            order.is_proxied(known.clock, old.moment()))
            return;
        kind = HazardKind::kNoProxyFence, unordered = common;
    } else if (old.cluster != now.cluster && covers(visit, known.observed, old)) {
        kind = HazardKind::kNoAcquire;
    }
    conflicts.push_back({kind, old});
    conflicts.back().old.bytes = unordered;
}

void Shadow::record(Sector& sector, SectorVisit& visit) {
    constexpr u32 kExactStamps = 2;  // of other clusters, before like ones are merged
    Stamp& now = visit.stamp;
    const bool overwrites = (now.flags & (kWrites | kStrong)) == kWrites;
    const bool leaves_stamp = !(now.flags & kOnlyChecks);
    // With no flags in the kernel, nothing that comes later is in order with another cluster.
    const bool others_are_final = visit.foreign_key != kNone;
    // The bytes that have a like stamp of another agent, or cluster; and those that have a rival.
    u32 kept = 0, foreign = 0, contested = 0, rivalled = 0, foreign_stamps = 0;
    Stamp *twin = nullptr, *merged = nullptr;  // of this warp's moment, and of other clusters
    u32* link = &sector.first;
    while (*link) {
        Stamp& old = at(*link);
        const u32 common = old.bytes & now.bytes;
        const bool settled = is_settled(old, visit), is_like = old.flags == now.flags;
        const bool is_rival = (old.flags | now.flags) & kWrites && !may_meet(old, now, visit);
        const bool is_own = old.cluster == now.cluster && old.agent == now.agent;
        if (is_rival) rivalled |= old.bytes;
        if (settled && !visit.is_global) {
            old.bytes = 0;
        } else if (common) {
            const u32 unordered = settled ? 0 : unordered_bytes(old, common, visit);
            if (is_rival && (unordered || visit.uses_proxy)) check(old, common, unordered, visit);
            if (is_rival && !settled) contested |= common;
            if (overwrites) {
                old.bytes &= ~common;
            } else if (is_like && leaves_stamp) {
                const u32 stays = is_own ? 0 : unordered & ~kept;
                for_each_lane(is_own ? unordered & 0x55555555 : 0,
                              [&](int byte) { now.lanes[byte / 2] |= Stamp::kSeveral; });
                old.bytes &= ~common | stays;
                kept |= stays;
            }
        }
        if (is_like && others_are_final && old.cluster != now.cluster && !overwrites) {
            foreign |= old.bytes;
            if (++foreign_stamps > kExactStamps && merged->pc == old.pc)
                merged->bytes |= std::exchange(old.bytes, 0), merged->is_merged = true;
            else if (old.bytes)
                merged = &old;
            else
                --foreign_stamps;
        }
        if (!old.bytes) {
            const u32 number = std::exchange(*link, old.next);
            old.next = std::exchange(free_, number);
            continue;
        }
        if (is_like && is_own && old.time == now.time && old.pc == now.pc && old.warp == now.warp)
            twin = &old;
        link = &old.next;
    }
    if (!leaves_stamp) return;

    foreign &= ~rivalled;
    const bool is_redundant = !(now.bytes & ~foreign);
    const u32 key = foreign ? visit.foreign_key : visit.key;
    const u32 saturated = foreign ? foreign : kept & ~contested;
    sector.saturated = sector.key == key && !overwrites ? sector.saturated | saturated : saturated;
    sector.key = key;
    if (is_redundant) return;
    if (!twin) return void(at(*link = allocate()) = now);
    for_each_lane((now.bytes | now.bytes >> 1) & 0x55555555, [&](int byte) {
        u8& lane = twin->lanes[byte / 2];
        const bool is_shared = twin->bytes >> byte & 3 && lane != now.lanes[byte / 2];
        lane = is_shared ? Stamp::kAnyLane : now.lanes[byte / 2];
    });
    twin->bytes |= now.bytes;
}

Sector* GlobalShadow::page(u64 number) { return pages_[number].data(); }

std::vector<Touched> GlobalShadow::touched() const {
    std::vector<u64> numbers;
    for (const auto& [number, _] : pages_) numbers.push_back(number);
    std::ranges::sort(numbers);
    constexpr u32 kWays = (kWrites | kStrong) + 1;
    std::vector<Touched> runs[kWays];
    for (u64 number : numbers) {
        u64 address = number * kPageSectors * kSectorBytes;
        for (const Sector& sector : pages_.at(number)) {
            u32 bytes[kWays] = {}, pcs[kWays] = {};
            for (u32 n = sector.first; n; n = (*this)[n].next) {
                const Stamp& stamp = (*this)[n];
                bytes[stamp.flags % kWays] |= stamp.bytes, pcs[stamp.flags % kWays] = stamp.pc;
            }
            for (u32 way = 0; way < kWays; ++way)
                for (u32 rest = bytes[way]; rest;) {
                    const u32 first = std::countr_zero(rest),
                              count = std::countr_one(rest >> first);
                    rest &= ~byte_mask(first, count);
                    if (runs[way].empty() || runs[way].back().end != address + first)
                        runs[way].push_back({address + first, address + first, pcs[way],
                                             bool(way & kWrites), bool(way & kStrong)});
                    runs[way].back().end += count;
                }
            address += kSectorBytes;
        }
    }
    for (u32 way = 1; way < kWays; ++way)
        runs[0].insert(runs[0].end(), runs[way].begin(), runs[way].end());
    return std::move(runs[0]);
}

}  // namespace drywarp
