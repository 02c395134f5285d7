// What Python tells the checker of a kernel, beyond its micro-ops. `isa/check_facts.py` finds it.
#pragma once

#include "core/program.hpp"

namespace drywarp {

// The mode of `note_fence`.
DRYWARP_ENUM(Fence, u8,
             kBlock,    // at the scope of the block
             kRelease,  // earlier writes become visible to the whole GPU
             kAcquire,  // L1 is invalidated
             kProxy)    // earlier writes become visible to TMA and the tensor cores

// The mode of `note_collective`. If the mask is not known, the running lanes stand for it.
DRYWARP_ENUM(Collective, u8, kUnknownMask, kConverges, kSyncwarp, kExchange)

DRYWARP_ENUM(FloatFormat, u8, kNone, kF16, kBF16, kF32, kF64)

struct InstructionFacts {
    // A memory access, in the terms of the PTX memory model.
    bool is_strong;        // it is volatile, relaxed or stronger
    bool is_block_scoped;  // and only towards its own block
    bool reads_data;       // it is volatile, but what it reads is no flag
    bool polls;            // it may be waiting for a store that the machine code does not mark
    bool may_signal;       // it may be such a store
    u32 begin, end;        // the shared variable that its address comes from; 0 and 0 if unknown

    u32 like;  // the first access of its kind on its source line

    // Of a branch around code that only computes: where its paths meet again. Otherwise 0.
    u32 rejoins;

    u32 syncthreads;  // a number for each `__syncthreads()` of the source, and otherwise 0

    // AMD's `vmcnt` and `lgkmcnt`: a bit for each that counts it, and an `s_waitcnt`'s limits.
    u8 counters;
    bool returns_out_of_order;
    std::array<u32, 2> limits;

    u8 source_format, result_format;  // each a `FloatFormat`, of floating-point arithmetic
    u8 constant_format;               // of an infinity or a NaN among its immediates
    bool writes_predicate;

    DRYWARP_ARRAY_FIELDS(is_strong, is_block_scoped, reads_data, polls, may_signal, begin, end,
                         like, rejoins, syncthreads, counters, returns_out_of_order, limits,
                         source_format, result_format, constant_format, writes_predicate)
};

struct CheckPlan {
    std::vector<InstructionFacts> facts;
    u32 user_begin, user_end;  // the rest of shared memory is the driver's
    bool has_async;            // copies or products go on beside the warps
    bool has_flags;            // a thread may wait for a flag, lock or counter in memory
    bool has_global_flags;

    // A full check covers every cluster, with global memory, the stack and `s_waitcnt`.
    bool is_full = false;
    bool finds_non_finite = false;
    u32 stack_begin = 0, stack_end = kNone;  // the local addresses that a GPU would give

    // Any other covers the clusters that start within `budget`, the last, and one in `stride`. It
    // gives up on one that takes over `patience`. A unit is about one warp instruction.
    u64 budget = 0, patience = 0, stride = 0;

    DRYWARP_FIELDS(facts, user_begin, user_end, has_async, has_flags, has_global_flags, is_full,
                   finds_non_finite, stack_begin, stack_end, budget, patience, stride)
};

}  // namespace drywarp
