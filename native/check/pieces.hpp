// Divides the lanes of an access among the sectors that they touch.
//
// An instruction mostly repeats its pattern at other addresses, so the last one is kept.
#pragma once

#include "check/shadow.hpp"

namespace drywarp {

// The part of an access that lies in one sector.
struct Piece {
    i32 sector;  // counted from the first lane's
    u32 bytes;
    Mask lanes;
    Stamp::Lanes owners;
    bool overlaps;  // two lanes touch one byte
};

// Each lane's address is `base` plus its offset. `base` is that of a sector.
struct LaneAddresses {
    Mask lanes;
    u64 base;
    const u32* offsets;
    u32 bytes;

    u64 of(int lane) const { return base + offsets[lane]; }
    u64 sector_of(const Piece& piece) const {
        return of(std::countr_zero(lanes)) / kSectorBytes + piece.sector;
    }
};

class Patterns {
  public:
    // The pieces last until the next call.
    std::span<const Piece> pieces_of(const LaneAddresses& access, u32 key, int warp_lanes);

  private:
    struct Pattern {
        Mask lanes = 0;
        u32 bytes = 0;
        u32 offsets[kMaxLanes] = {};  // from the start of the first lane's sector
        std::vector<Piece> pieces;
    };
    static void divide(Pattern& pattern);

    std::vector<Pattern> recent_ = std::vector<Pattern>(256);
};

}  // namespace drywarp
