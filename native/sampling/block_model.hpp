// A coarse model of a launch, in which a block is a few amounts of work and has no instructions.
//
// It places every block of an irregular launch far faster than the issue loop could, and so tells
// how unequal blocks pile up and which ends last. `timing/sampling/block_model.py` fits its inputs.
#pragma once

#include <vector>

#include "core/machine.hpp"

namespace drywarp {

// What a block needs, in cycles. With a `count` above 1, it is that many blocks, one after another.
struct BlockDemand {
    double latency;          // its duration with an SM to itself
    double issue, l1;        // the time that it takes of its SM's schedulers and L1
    double memory, atomics;  // the same for what all SMs share, which is first come, first served
    double max_pieces;       // the most pieces into which its use of those may be split
    double dispatches;       // turns of the dispatcher
    double count;
    double sm;  // the SM on which it is known to run, or -1
    DRYWARP_ARRAY_FIELDS(latency, issue, l1, memory, atomics, max_pieces, dispatches, count, sm)
};

struct Placement {
    double start, end;
    u64 sm;
    DRYWARP_ARRAY_FIELDS(start, end, sm)
};

struct ModelGpu {
    u32 sms, blocks_per_sm;
    double block_interval, turnover, sm_interval;  // as in `Machine`; `sm_interval` is per SM

    // Schedulers prefer the oldest block, but queues serve all alike. This blends the two: 0 to 1.
    double fairness = 0.5;
    DRYWARP_FIELDS(sms, blocks_per_sm, block_interval, turnover, sm_interval, fairness)
};

// Blocks start in their order, on whichever SM has room first. A `seed` of 0 adds no noise.
std::vector<Placement> place_blocks(const std::vector<BlockDemand>& blocks, const ModelGpu& gpu,
                                    u64 seed);

}  // namespace drywarp
