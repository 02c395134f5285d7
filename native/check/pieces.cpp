#include "check/pieces.hpp"

#include "memory/places.hpp"

namespace drywarp {

std::span<const Piece> Patterns::pieces_of(const LaneAddresses& access, u32 key, int warp_lanes) {
    if (!access.lanes) return {};
    Pattern& known = recent_[key % recent_.size()];
    const u32 start = access.offsets[std::countr_zero(access.lanes)] & -kSectorBytes;
    const bool is_whole = is_every_lane(access.lanes, warp_lanes);
    Eight differs = {};
    for_each_eight(warp_lanes, [&](int lane) {
        Eight own = eight(access.offsets + lane) - start;
        if (!is_whole) own &= as_predicates(u32(access.lanes >> lane));
        differs |= own ^ eight(known.offsets + lane);
        eight(known.offsets + lane) = own;
    });
    if (!is_zero(differs) || known.lanes != access.lanes || known.bytes != access.bytes) {
        known.lanes = access.lanes, known.bytes = access.bytes;
        divide(known);
    }
    return known.pieces;
}

void Patterns::divide(Pattern& pattern) {
    constexpr u8 kUnset = Stamp::kAnyLane - 1;
    Piece pieces[2 * kMaxLanes], *end = pieces, *last = nullptr;
    bool is_seen[256] = {};  // by a hash of the sector
    const u32 bytes = pattern.bytes;
    const auto add = [&](i32 sector, u32 first, u32 count, int lane) {
        if (!last || last->sector != sector) {
            bool& known = is_seen[u32(sector) * 0x9E3779B1 >> 24];
            last = known ? std::ranges::find(pieces, end, sector, &Piece::sector) : end;
            if (last == end) {
                *end++ = {sector, 0, 0, {}, false};
                last->owners.fill(kUnset);
                known = true;
            }
        }
        const u32 mask = byte_mask(first, count);
        last->overlaps |= last->bytes & mask;
        last->bytes |= mask, last->lanes |= Mask(1) << lane;
        for (u32 half = first / 2; half <= (first + count - 1) / 2; ++half) {
            u8& owner = last->owners[half];
            owner = owner == kUnset ? u8(lane)
                    : bytes == 1    ? Stamp::kAnyLane
                                    : owner | Stamp::kSeveral;
        }
    };
    for_each_lane(pattern.lanes, [&](int lane) {
        const i32 sector = i32(pattern.offsets[lane]) >> std::countr_zero(kSectorBytes);
        const u32 first = pattern.offsets[lane] % kSectorBytes;
        const u32 count = std::min(bytes, kSectorBytes - first);
        add(sector, first, count, lane);
        if (count < bytes) add(sector + 1, 0, bytes - count, lane);
    });
    pattern.pieces.assign(pieces, end);
}

}  // namespace drywarp
