// Takes accesses to the shadows sector by sector, and turns their conflicts into hazards.
#include "check/checker.hpp"

namespace drywarp {

SectorVisit Checker::visit_of(u8 flags, bool is_global, Agent agent, u32 barrier) {
    const u32 warp = id(*e_.warp);
    const Order::Moment now = order_.now(warp, agent, barrier);
    const bool is_async = agent != Agent::kWarp;
    SectorVisit visit{{0, 0, number_, now.time, e_.pc, flags, u16(now.agent), u16(warp), {}},
                      order_,
                      launch_.remote,
                      warps_,
                      is_global,
                      e_.program.has_exec_mask(),
                      is_async && !(flags & Stamp::kWrites) && !is_global && plan_.has_async,
                      launch_.uses_proxy,
                      order_.epoch() << 8 | flags,
                      is_global && !plan_.has_flags ? flags : kNone};
    visit.stamp.lanes.fill(Stamp::kAnyLane);
    return visit;
}

std::span<const Checker::Piece> Checker::pieces_of(Mask lanes, const u64* addresses, u32 bytes) {
    Piece *end = pieces_, *last = nullptr;
    u64 seen = 0;  // a bit for a hash of each sector
    const auto add = [&](u64 sector, u32 mask, Mask lane) {
        if (!last || last->sector != sector) {
            const u64 bit = u64(1) << (sector * 0x9E3779B97F4A7C15 >> 58);
            last = seen & bit ? std::ranges::find(pieces_, end, sector, &Piece::sector) : end;
            seen |= bit;
            if (last == end) *end++ = {sector, 0, false, 0};
        }
        last->overlaps |= last->bytes & mask;
        last->bytes |= mask, last->lanes |= lane;
    };
    const u64 whole = byte_mask(0, bytes);
    for_each_lane(lanes, [&](int lane) {
        const u64 sector = addresses[lane] / kSectorBytes,
                  mask = whole << addresses[lane] % kSectorBytes;
        add(sector, u32(mask), Mask(1) << lane);
        if (mask >> kSectorBytes) [[unlikely]]
            add(sector + 1, u32(mask >> kSectorBytes), Mask(1) << lane);
    });
    return {pieces_, end};
}

// `bytes` is 0 if the lanes act as one. `store` is given if its sources are the data.
void Checker::touch_lanes(std::span<const Piece> pieces, const u64* addresses, u32 bytes,
                          SectorVisit& visit, const MicroOp* store) {
    Shadow& shadow = visit.is_global ? launch_.global : shadow_;
    Stamp& stamp = visit.stamp;
    for (const Piece& piece : pieces) {
        Sector& own = sector(visit.is_global, piece.sector);
        if (piece.overlaps && store) [[unlikely]]
            report_overlap(piece, addresses, visit, store);
        if (visit.skips(own, piece.bytes)) continue;
        stamp.bytes = piece.bytes;
        if (bytes && !visit.is_lockstep) {
            constexpr u8 kUnset = Stamp::kAnyLane - 1;
            stamp.lanes.fill(kUnset);
            for_each_lane(piece.lanes, [&](int lane) {
                const u32 first = addresses[lane] % kSectorBytes / 2;
                if (u8& known = stamp.lanes[first]; known != kUnset)
                    for (u32 n = 0; n < (bytes + 1) / 2; ++n)
                        (&known)[n] |= bytes == 1 ? Stamp::kAnyLane : Stamp::kSeveral;
                else
                    for (u32 n = 0; n < (bytes + 1) / 2; ++n) (&known)[n] = u8(lane);
            });
        }
        shadow.record(own, visit);
        ++launch_.spent;
        if (!shadow.conflicts.empty()) report_conflicts(shadow, piece.sector, visit);
    }
}

void Checker::touch_range(u64 address, u64 bytes, SectorVisit& visit) {
    for_each_sector(address, bytes, [&](u64 number, u32 mask) {
        const Piece piece{number, mask, false, 0};
        touch_lanes({&piece, 1}, nullptr, 0, visit, nullptr);
    });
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
void Checker::report_overlap(const Piece& piece, const u64* addresses, const SectorVisit& visit,
                             const MicroOp* store) {
    const u32 bytes = e_.access.bytes, kept = bytes < 4 ? (1u << 8 * bytes) - 1 : ~0u;
    std::optional<Hazard> found;
    u8 writers[kSectorBytes];
    std::fill_n(writers, kSectorBytes, Stamp::kAnyLane);
    for_each_lane(piece.lanes, [&](int lane) {
        const int other = std::exchange(writers[addresses[lane] % kSectorBytes], u8(lane));
        if (other == Stamp::kAnyLane) return;
        bool agrees = true;
        for (u32 word = 0; word < (bytes + 3) / 4; ++word) {
            const u32* data = e_.frame[store->sources[kAddressSources + word]];
            agrees &= !((data[lane] ^ data[other]) & kept);
        }
        if (found && (agrees || found->kind == HazardKind::kRace)) return;
        found = {agrees ? HazardKind::kSameValue : HazardKind::kRace, e_.site(other),
                 e_.site(lane)};
        found->first.writes = found->second.writes = true;
        locate(*found, visit.is_global, addresses[lane]);
    });
    if (found) launch_.log.add(*found);
}

}  // namespace drywarp
