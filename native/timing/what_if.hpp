// A what-if: how an instruction is spared some of its cost. What it computes stays the same.
#pragma once

#include "caches/footprint.hpp"

namespace drywarp {

struct WhatIfOverride {
    double passed;      // the share of its executions that take no time
    double wavefronts;  // the share of them that it keeps
    double sectors;     // likewise; below 1, they become neighbours
    double misses;      // of L1, by those neighbours
    u32 keeps_traffic;  // even where it takes no time
    u32 halve_latency;  // its result comes in half the time
    u32 unqueued;       // its atomics wait for no others
    u32 converged;      // its warp pays nothing for a split
    DRYWARP_ARRAY_FIELDS(passed, wavefronts, sectors, misses, keeps_traffic, halve_latency,
                         unqueued, converged)
};

// Its throws spread evenly, with no period.
struct Dice {
    u32 state = 0;
    double roll() { return (state += 0x9E3779B9) / 4294967296.0; }
};

class WhatIfApplier {
  public:
    void apply(const WhatIfOverride& what_if, const MemoryShape& shape, Footprint& f) {
        if (f.wavefronts) f.wavefronts = scaled(f.wavefronts, what_if.wavefronts);
        for (u32 i = 0; what_if.unqueued && i < f.line_count; ++i)
            f.lines[i].repeats = f.lines[i].changes = 0;
        if (what_if.sectors < 1 && f.global_sectors && !f.bulk) coalesce(what_if, shape, f);
    }

  private:
    u32 scaled(u32 count, double share) {
        return std::clamp(u32(count * share + rounding_.roll()), 1u, count);
    }

    void coalesce(const WhatIfOverride& what_if, const MemoryShape& shape, Footprint& f) {
        const u32 per_line = shape.line_bytes / shape.sector_bytes;
        const bool hits = f.kind == AccessKind::kLoad && missing_.roll() >= what_if.misses;
        u32 left = f.global_sectors = scaled(f.global_sectors, what_if.sectors);
        f.passes = std::min(f.passes,
                            (left * shape.sector_bytes - 1) / (shape.banks * shape.bank_bytes) + 1);
        for (f.line_count = 0; left && f.line_count < f.lines.size();
             left -= std::min(left, per_line)) {
            const u32 sectors = ~0u >> (32 - std::min(left, per_line));
            f.lines[f.line_count++] = {next_line_++, sectors, hits * sectors, 0, 0};
        }
        f.given = true;
        f.scattered = f.partial = false;
    }

    Dice rounding_, missing_;
    u64 next_line_ = u64(1) << 50;  // beyond all memory
};

}  // namespace drywarp
