// Turns the addresses of a memory micro-op into checked pointers.
#pragma once

#include "exec/execution.hpp"

namespace drywarp {

// The mode of a memory micro-op; `isa/memory_mode.py` builds it. The first three sources are the
// low and high words of the address, and a signed offset that is the same in all lanes.
struct MemoryMode {
    static constexpr int kAddressSources = 3;
    u32 bits;

    u32 bytes() const { return (bits & 7) == 6 ? 12 : 1u << (bits & 7) % 6; }
    Space space() const { return Space(bits >> 3 & 3); }
    bool sign_extends() const { return bits >> 5 & 1; }
    bool coherent() const { return bits >> 6 & 1; }
    bool steers() const { return bits >> 7 & 1; }  // the value reaches an address or a branch
    bool polls() const { return bits >> 8 & 1; }   // and a loop might be waiting for it to change
    bool skips_data() const { return bits >> 9 & 1; }  // only the addresses matter
    bool minds_gaps() const { return bits >> 23 & 1; }
    bool is_loose() const { return bits >> 24 & 1; }  // it need not be aligned
    bool is_scalar() const { return bits >> 25 & 1; }
    bool is_twice() const { return bits >> 26 & 1; }
    bool is_bounded() const { return bits >> 27 & 1; }  // lanes may have one of the marks below
    bool is_uncounted() const { return bits >> 28 & 1; }
    u32 operation() const { return bits >> 10 & 15; }
    u32 type() const { return bits >> 14 & 15; }
    MemoryMode in(Space other) const { return {(bits & ~(3u << 3)) | u32(other) << 3}; }
};

// The high words of addresses that a buffer descriptor drops, and of those that are not modelled.
constexpr u32 kOutOfRange = ~0u, kStraddlesRange = ~1u, kSwizzled = ~2u;

// Fills `execution.access`, and `pointers` unless the data is skipped. Every lane gets a pointer
// that can be read; those of active lanes can be written if the access writes.
void resolve(const MicroOp& op, const Frame& frame, AccessKind kind, char** pointers);

// One lane's bytes, through the scalar cache.
const char* resolve_scalar(const MicroOp& op, const Frame& frame);

// The same for one side of an access that has begun, with no check for races.
void resolve_lanes(const Frame& frame, MemoryMode mode, const u32* low, const u32* high, i32 offset,
                   char** pointers);

// The buffer that holds all of these bytes, which the current access reads or writes.
Buffer& global_range(Execution& execution, int lane, MemoryMode mode, u64 address, u32 bytes);

struct SharedPlace {
    Block& block;
    u32 offset;

    char* data() const { return block.shared.data() + offset; }
};

// Checked bytes of shared memory: in the block that the address names, or in the warp's own.
SharedPlace cluster_shared(Execution& execution, int lane, u32 address, u32 bytes, u32 alignment);
SharedPlace own_shared(Execution& execution, int lane, u32 address, u32 bytes, u32 alignment);

// Where a sliced program skips some writes to shared memory and not others: notes the bytes that
// it skips, and stops it if it needs one of them.
void mind_gaps(Execution& execution, MemoryMode mode, AccessKind kind, SharedPlace place,
               u32 bytes);

// Tells the warp what the active lanes read, so that it notices when it polls.
void note_poll(const Frame& frame, char* const* pointers);

}  // namespace drywarp
