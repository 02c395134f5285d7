// Turns the addresses of a memory micro-op into checked pointers.
#pragma once

#include "execution.hpp"

namespace drywarp {

// The mode of a memory micro-op; `isa/memory_mode.py` builds it. The first three sources are the
// low and high words of the address, and a signed offset that is the same in all lanes.
struct MemoryMode {
    static constexpr int kAddressSources = 3;
    u32 bits;

    u32 bytes() const { return 1u << (bits & 7) % 6; }
    Space space() const { return Space(bits >> 3 & 3); }
    bool sign_extends() const { return bits >> 5 & 1; }
    bool coherent() const { return bits >> 6 & 1; }
    bool steers() const { return bits >> 7 & 1; }  // the value reaches an address or a branch
    bool polls() const { return bits >> 8 & 1; }   // and a loop might be waiting for it to change
    bool skips_data() const { return bits >> 9 & 1; }  // only the addresses matter
    u32 operation() const { return bits >> 10 & 15; }
    u32 type() const { return bits >> 14 & 15; }
};

// Fills `execution.access`, and `pointers` unless the data is skipped. Every lane gets a pointer
// that can be read; those of active lanes can be written if the access writes.
void resolve(const MicroOp& op, const Frame& frame, AccessKind kind, char** pointers);

// Tells the warp what the active lanes read, so that it notices when it polls.
void note_poll(const Frame& frame, char* const* pointers);

}  // namespace drywarp
