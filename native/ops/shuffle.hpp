// Which lane each lane of a shuffle reads.
#pragma once

#include "ops/lanewise.hpp"

namespace drywarp {

// The micro-op's sources are the value, a lane or a distance, and the bounds, which hold the
// furthest lane of a segment and, from bit 8, the lane bits that name the segment. A lane whose
// source is out of bounds reads itself, and is not `within`.
inline void find_shuffle_sources(const MicroOp& op, const Frame& frame, Shuffle pattern,
                                 u32* __restrict sources, u32* __restrict within) {
    using enum Shuffle;
    const u32 *operands = frame[op.sources[1]], *bounds = frame[op.sources[2]];
    const i32 lanes = frame.lanes, lane_bits = lanes - 1;
    for (i32 lane = 0; lane < lanes; ++lane) {
        const i32 operand = operands[lane] & lane_bits, segment = bounds[lane] >> 8 & lane_bits;
        const i32 first = lane & segment, furthest = first | (bounds[lane] & lane_bits & ~segment);
        const i32 source = pattern == kIdx    ? first | (operand & ~segment)
                           : pattern == kUp   ? lane - operand
                           : pattern == kDown ? lane + operand
                                              : lane ^ operand;
        within[lane] = predicate(pattern == kUp ? source >= furthest : source <= furthest);
        sources[lane] = within[lane] ? source : lane;
    }
}

}  // namespace drywarp
