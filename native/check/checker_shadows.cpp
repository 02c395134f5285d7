// Takes accesses to the shadows sector by sector, and turns their conflicts into hazards.
#include "check/checker.hpp"

namespace drywarp {

SectorVisit Checker::visit_of(u8 flags, bool is_global, Agent agent, u32 barrier) {
    const u32 warp = id(*e_.warp);
    const Order::Moment now = order_.now(warp, agent, barrier);
    const u32 pc = is_global && !(flags & Stamp::kWrites) ? facts().like : e_.pc;
    const bool is_async = agent != Agent::kWarp;
    SectorVisit visit{{0, 0, number_, now.time, pc, flags, u16(now.agent), u16(warp), false, {}},
                      order_,
                      launch_.remote,
                      warps_,
                      is_global,
                      e_.program.has_exec_mask(),
                      is_async && !(flags & Stamp::kWrites) && !is_global && plan_.has_async,
                      launch_.uses_proxy,
                      order_.epoch() << 8 | flags,
                      is_global && !plan_.has_global_flags && launch_.is_alone() ? flags : kNone};
    visit.stamp.lanes.fill(Stamp::kAnyLane);
    return visit;
}

inline void Checker::touch(u64 number, u32 bytes, const Stamp::Lanes* owners, SectorVisit& visit) {
    Sector& own = sector(visit.is_global, number);
    if (visit.skips(own, bytes)) return;
    Shadow& shadow = visit.is_global ? launch_.global : shadow_;
    visit.stamp.bytes = bytes;
    if (owners) visit.stamp.lanes = *owners;
    shadow.record(own, visit);
    ++launch_.spent;
    if (!shadow.conflicts.empty()) report_conflicts(shadow, number, visit);
}

// Without `has_owners`, the lanes act as one. `store` is given if its sources are the data.
std::span<const Piece> Checker::touch_lanes(const LaneAddresses& access, SectorVisit& visit,
                                            bool has_owners, const MicroOp* store) {
    const u32 key = 2 * e_.pc + visit.is_global;
    const auto pieces =
        launch_.patterns.pieces_of(access, key, access.lanes >> kChunk ? kMaxLanes : kChunk);
    // Scattered sectors, and then their stamps, are fetched side by side.
    constexpr std::size_t kScattered = 8;
    if (visit.is_global && pieces.size() > kScattered) {
        Sector* sectors[2 * kMaxLanes];
        for (std::size_t n = 0; n < pieces.size(); ++n)
            __builtin_prefetch(sectors[n] = &launch_.global.sector(access.sector_of(pieces[n])));
        for (std::size_t n = 0; n < pieces.size(); ++n)
            if (sectors[n]->first && !visit.skips(*sectors[n], pieces[n].bytes))
                __builtin_prefetch(&launch_.global[sectors[n]->first]);
    }
    launch_.spent += pieces.size() / 4;
    const u64 first = pieces.empty() ? 0 : access.sector_of({});
    for (const Piece& piece : pieces) {
        if (piece.overlaps && store) [[unlikely]]
            report_overlap(piece, access, visit.is_global, *store);
        touch(first + piece.sector, piece.bytes, has_owners ? &piece.owners : nullptr, visit);
    }
    return pieces;
}

void Checker::touch_range(u64 address, u64 bytes, SectorVisit& visit) {
    for_each_sector(address, bytes,
                    [&](u64 number, u32 mask) { touch(number, mask, nullptr, visit); });
}

void Checker::locate(Hazard& hazard, bool is_global, u64 address) const {
    const u64 block_bytes = tensor_begin_ / cluster_->blocks.size();
    hazard.region = is_global                 ? Region::kGlobal
                    : address < tensor_begin_ ? Region::kShared
                                              : Region::kTensor;
    hazard.address = is_global ? address
                     : address < tensor_begin_
                         ? address % block_bytes
                         : (address - tensor_begin_) / 4 % TensorMemory::kColumns;
}

std::array<char, kSectorBytes> Checker::contents(bool is_global, u64 sector) const {
    std::array<char, kSectorBytes> data = {};
    const u64 address = sector * kSectorBytes,
              block_bytes = tensor_begin_ / cluster_->blocks.size();
    for (u32 n = 0; n < kSectorBytes; ++n)
        if (!is_global) {
            const std::vector<char>& shared = cluster_->blocks[address / block_bytes]->shared;
            if (address % block_bytes + n < shared.size())
                data[n] = shared[address % block_bytes + n];
        } else if (const Buffer* buffer = e_.memory.nearest(address + n);
                   buffer && buffer->holds(address + n, 1)) {
            data[n] = *buffer->readable(address + n - buffer->start);
        }
    return data;
}

void Checker::report_conflicts(Shadow& shadow, u64 sector, const SectorVisit& visit) {
    const u32 lanes = e_.geometry.lanes;
    for (const auto& [kind, old] : shadow.conflicts) {
        const u32 byte = std::countr_zero(old.bytes);
        const auto lane_of = [&](const Stamp& it, int otherwise) {
            return it.lanes[byte / 2] == Stamp::kAnyLane ? otherwise
                                                         : it.lanes[byte / 2] % Stamp::kSeveral;
        };
        const Site first{old.pc, kNone, e_.geometry.block_of(old.cluster, old.warp / warps_),
                         old.warp % warps_ * lanes + lane_of(old, 0),
                         bool(old.flags & Stamp::kWrites)};
        Hazard hazard{kind, first, e_.site(lane_of(visit.stamp, e_.frame.first_lane()))};
        hazard.first.is_vague = old.is_merged;
        hazard.second.writes = visit.stamp.flags & Stamp::kWrites;
        locate(hazard, visit.is_global, sector * kSectorBytes + byte);
        const bool may_agree = first.writes && hazard.second.writes &&
                               hazard.region != Region::kTensor &&
                               !((old.flags | visit.stamp.flags) & Stamp::kAtomic) &&
                               e_.access.kind != AccessKind::kNone && !e_.access.bulk;
        if (may_agree)
            collisions_.push_back({hazard, sector, old.bytes, contents(visit.is_global, sector)});
        else
            launch_.log.add(hazard);
    }
    shadow.conflicts.clear();
}

void Checker::judge_collisions() {
    for (Collision& it : collisions_) {
        const auto after = contents(it.hazard.region == Region::kGlobal, it.sector);
        bool agrees = true;
        for_each_lane(it.bytes, [&](int byte) { agrees &= after[byte] == it.before[byte]; });
        if (agrees) it.hazard.kind = HazardKind::kSameValue;
        launch_.log.add(it.hazard);
    }
    launch_.spent += 4 * collisions_.size();
    collisions_.clear();
}

// Several lanes of one store write the same bytes.
void Checker::report_overlap(const Piece& piece, const LaneAddresses& access, bool is_global,
                             const MicroOp& store) {
    const u32 bytes = e_.access.bytes, kept = bytes < 4 ? (1u << 8 * bytes) - 1 : ~0u;
    std::optional<Hazard> found;
    u8 writers[kSectorBytes];
    std::fill_n(writers, kSectorBytes, Stamp::kAnyLane);
    for_each_lane(piece.lanes, [&](int lane) {
        const int other = std::exchange(writers[access.of(lane) % kSectorBytes], u8(lane));
        if (other == Stamp::kAnyLane) return;
        bool agrees = true;
        for (u32 word = 0; word < (bytes + 3) / 4; ++word) {
            const u32* data = e_.frame[store.sources[kAddressSources + word]];
            agrees &= !((data[lane] ^ data[other]) & kept);
        }
        if (found && (agrees || found->kind == HazardKind::kRace)) return;
        found = {agrees ? HazardKind::kSameValue : HazardKind::kRace, e_.site(other),
                 e_.site(lane)};
        found->first.writes = found->second.writes = true;
        locate(*found, is_global, access.of(lane));
    });
    if (found) launch_.log.add(*found);
}

}  // namespace drywarp
