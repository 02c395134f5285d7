// A sample of each instruction's requests to shared memory, on which other layouts can be tried.
#pragma once

#include <map>

#include "core/counters.hpp"

namespace drywarp {

struct SharedRequest {
    u32 pc, bytes, is_load, whole_rows;
    u32 low, high;  // the bytes that all requests of the instruction lie in
    Mask lanes;
    std::array<u32, kMaxLanes> offsets;
    DRYWARP_ARRAY_FIELDS(pc, bytes, is_load, whole_rows, low, high, lanes, offsets)
};

class SharedLog {
  public:
    void note(u32 pc, const Access& access) {
        constexpr u64 kKept = 6;
        Seen& seen = seen_[pc];
        for_each_lane(access.shared, [&](int lane) {
            seen.low = std::min(seen.low, access.offsets[lane]);
            seen.high = std::max(seen.high, access.offsets[lane] + access.bytes);
        });
        if (seen.count++ < kKept) seen.kept.emplace_back();
        const u64 place =
            seen.count <= kKept ? seen.count - 1 : uniform(seen.count, pc) * seen.count;
        if (place >= kKept) return;
        SharedRequest& request = seen.kept[place] = {pc,
                                                     access.bytes,
                                                     access.kind == AccessKind::kLoad,
                                                     access.whole_rows,
                                                     0,
                                                     0,
                                                     access.shared,
                                                     {}};
        for_each_lane(access.shared,
                      [&](int lane) { request.offsets[lane] = access.offsets[lane]; });
    }

    std::vector<SharedRequest> requests() const {
        std::vector<SharedRequest> all;
        for (const auto& [pc, seen] : seen_)
            for (SharedRequest request : seen.kept) {
                request.low = seen.low;
                request.high = seen.high;
                all.push_back(request);
            }
        return all;
    }

  private:
    struct Seen {
        u64 count = 0;
        u32 low = ~0u, high = 0;
        std::vector<SharedRequest> kept;
    };
    std::map<u32, Seen> seen_;
};

inline std::vector<u32> count_wavefronts(const MemoryShape& shape,
                                         const std::vector<SharedRequest>& requests, int lanes) {
    const Coalescer coalescer(shape, 0);
    Access access;
    std::vector<u32> counts;
    for (const SharedRequest& request : requests) {
        access.begin(request.is_load ? AccessKind::kLoad : AccessKind::kStore, request.bytes);
        access.whole_rows = request.whole_rows;
        access.shared = request.lanes;
        std::ranges::copy(request.offsets, access.offsets);
        counts.push_back(coalescer.wavefronts(access, lanes));
    }
    return counts;
}

}  // namespace drywarp
