// Checks what Python hands over, so that no record can make the engine touch memory out of bounds.
// A failed check raises ValueError.
#pragma once

#include "caches/statistical_l2.hpp"
#include "check/plan.hpp"
#include "exec/runner.hpp"
#include "feeds/script_feed.hpp"
#include "timing/gpu.hpp"

namespace drywarp {

// A micro-op as Python names it. An operand is its number in its file, times four, plus the `File`.
struct EncodedOp {
    std::string name;
    std::vector<u32> results, sources;
    Mode mode;  // `NoMode` stands for the micro-op's default
};

struct EncodedInstruction {
    std::vector<EncodedOp> ops;
    u32 guard = kNone;  // an operand; the rest is as in `Instruction`
    bool guard_negated = false, uniform = false, unmasked = false;
    DRYWARP_FIELDS(ops, guard, guard_negated, uniform, unmasked)
};

// The input of `link_program`.
struct EncodedProgram {
    std::vector<EncodedInstruction> instructions;
    EncodedInstruction entry;
    std::vector<u32> offsets;
    u32 lanes, warp_slots, pool_slots, temporary_slots;
    bool polls_global_memory;
    DRYWARP_FIELDS(instructions, entry, offsets, lanes, warp_slots, pool_slots, temporary_slots,
                   polls_global_memory)
};

// The blocks that a `Gpu` times, and the SMs that it has for them.
struct TimingPlan {
    u32 sms, blocks_per_sm, warps_per_block;
    std::vector<TimedBlock> blocks;
    std::vector<L2Rates> rates = {};            // whole tables, unless L2's tags are simulated
    u64 dirty_sectors = 0;                      // that the caches hold before they write to DRAM
    double fill_share = 0;                      // see `WriteBack`
    u32 most_events = 0;                        // of the timeline
    std::vector<WhatIfOverride> what_ifs = {};  // by instruction, in a what-if
    DRYWARP_FIELDS(sms, blocks_per_sm, warps_per_block, blocks, rates, dirty_sectors, fill_share,
                   most_events, what_ifs)
};

void require(bool condition, const char* what);

// Resolves names to handlers, and operands to slots.
Program link_program(const EncodedProgram& encoded);

void check(const CheckPlan& plan, const Execution& execution);
void check(const Geometry& geometry);
void check(const MemoryShape& shape);
void check(const Machine& machine);
void check(const Script& script);
void check(const std::vector<Cost>& costs, std::size_t instructions, const Machine& machine);
void check(const TimingPlan& plan, std::size_t instructions, const Machine& machine);

}  // namespace drywarp
