// Records what some blocks find in memory when the whole launch runs in order, and replays it.
//
// A block's work may depend on what earlier blocks wrote: a table that fills, or a counter. A
// sample leaves those blocks out. So each sampled block is timed on a private copy of the sectors
// that it touched, as they were when its turn came.
#pragma once

#include "exec/execution.hpp"

namespace drywarp {

class Snapshots {
  public:
    // Starts to record the accesses of these blocks to the buffers at these addresses.
    Snapshots(const std::vector<u64>& blocks, const std::vector<u64>& buffers);

    // Ends the recording, and starts a replay from fresh copies.
    void replay();

    // In a replay, points an access's lanes at the block's own copies. Before, records their data.
    void redirect(Execution& execution, Mask lanes, char** pointers);

  private:
    static constexpr u64 kSectorBytes = 32;  // which no aligned access crosses
    struct Sector {
        u64 address = 0;
        char data[kSectorBytes];
    };

    // A hash table that probes linearly, and is at most half full.
    struct Sectors {
        Sector& find(u64 address);
        void reserve(std::size_t more);

        std::vector<Sector> table;
        std::size_t used = 0;
    };

    std::vector<u64> buffers_;
    std::unordered_map<u64, Sectors> recorded_, live_;  // by block
    bool is_replaying_ = false;
};

}  // namespace drywarp
