// A coarse model of a launch, in which a block is a few amounts of work and has no instructions.
//
// It places every block of a launch in a small share of the issue loop's time, and so tells how
// unequal blocks pile up and which of them ends last. Its amounts are fitted to a timed sample.
#pragma once

#include <vector>

#include "core/machine.hpp"

namespace drywarp {

// In cycles. With a `count` above 1, these are the sums over that many blocks, one after another.
struct BlockDemand {
    double latency;          // with an SM to itself
    double issue, l1;        // of its SM
    double memory, atomics;  // of what all SMs share, in the order of asking
    double rounds;           // the most pieces in which it can ask for those
    double dispatches;       // turns of the dispatcher
    double count;
    double sm;  // on which it is known to run, or -1
    DRYWARP_ARRAY_FIELDS(latency, issue, l1, memory, atomics, rounds, dispatches, count, sm)
};

struct Placement {
    double start, end;
    u64 sm;
    DRYWARP_ARRAY_FIELDS(start, end, sm)
};

struct ModelGpu {
    u32 sms, blocks_per_sm;
    double block_interval, turnover, sm_interval;  // as in `Machine`; the last between starts

    // Schedulers prefer the oldest block, but queues serve all alike. This is the queues' part.
    double fairness = 0.5;
    DRYWARP_FIELDS(sms, blocks_per_sm, block_interval, turnover, sm_interval, fairness)
};

// Blocks start in their order, on whichever SM has room first. A `seed` of 0 leaves out chance.
std::vector<Placement> place_blocks(const std::vector<BlockDemand>& blocks, const ModelGpu& gpu,
                                    u64 seed);

}  // namespace drywarp
