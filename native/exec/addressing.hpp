// Turns the addresses of a memory micro-op into checked pointers.
#pragma once

#include "exec/execution.hpp"
#include "memory/places.hpp"

namespace drywarp {

// The high words of addresses that a buffer descriptor drops, and of those that are not modelled.
constexpr u32 kOutOfRange = ~0u, kStraddlesRange = ~1u, kSwizzled = ~2u;

inline Space space_of(u64 generic_address) {
    const u32 high = generic_address >> 32;
    return high == kSharedWindow  ? Space::kShared
           : high == kLocalWindow ? Space::kLocal
                                  : Space::kGlobal;
}

// Fills `execution.access`, and `places` unless the data is skipped.
void resolve(const MicroOp& op, const Frame& frame, AccessKind kind, Places& places);

// Returns the bytes that a scalar load reads.
const char* resolve_scalar(const MicroOp& op, const Frame& frame);

// Does the work of `resolve` for one side of an access that has begun, and tells no checker.
void resolve_lanes(const Frame& frame, const MemoryMode& mode, const u32* low, const u32* high,
                   i32 offset, Places& places);

// Returns the buffer that holds all of these bytes, which the current access reads or writes.
Buffer& global_range(Execution& execution, int lane, const MemoryMode& mode, u64 address,
                     u32 bytes);

// An offset in one block's shared memory.
struct SharedPlace {
    Block& block;
    u32 offset;

    char* data() const { return block.shared.data() + offset; }
    u32 address() const { return block.rank << kRankShift | offset; }  // in the cluster
};

// These check a range of shared memory: in the block that the address names, or in the warp's own.
SharedPlace cluster_shared(Execution& execution, int lane, u32 address, u32 bytes, u32 alignment);
SharedPlace own_shared(Execution& execution, int lane, u32 address, u32 bytes, u32 alignment);

// A sliced program may skip some writes to shared memory and not others. This notes the bytes that
// it skips, which are the gaps, and stops the program if it needs one of them.
void track_gaps(Execution& execution, const MemoryMode& mode, AccessKind kind, SharedPlace place,
                u32 bytes);

// Tells the warp what the active lanes read, so that it notices when it polls.
void note_poll(const Frame& frame, const Places& places);

}  // namespace drywarp
