// A kernel as the engine holds it: what each instruction computes, and what it costs.
#pragma once

#include <span>
#include <vector>

#include "core/micro_op.hpp"

namespace drywarp {

constexpr u32 kNone = ~0u;

struct Instruction {
    u32 first_op = 0, end_op = 0;
    Slot guard = kNone;
    bool guard_negated = false;
    bool uniform = false;
    bool unmasked = false;  // it executes even if the warp's mask enables no lane
    u16 idle_run = 0;       // unguarded instructions from here on that compute nothing
    u16 extra_steps = 0;    // of its micro-ops

    // Unguarded instructions from here on that have micro-ops of only one kind. Untimed,
    // they run in one call, which spares an indirect call for each.
    u16 batch_run = 0;
    Batch batch = nullptr;

    // What executing it adds to timing it, in steps. Those are longer than an untimed run's.
    u32 timed_steps() const { return idle_run ? 0 : 1 + extra_steps / 4; }
};

struct Program {
    std::vector<Instruction> instructions;  // the last one stops a warp that runs off the end
    std::vector<MicroOp> ops;
    std::vector<Slot> operands;
    Instruction entry;  // it sets up a warp. If it has ops, a mask says which lanes take part.
    std::vector<u32> offsets;  // in bytes, ascending
    std::vector<u32> pool;     // slots of values that are fixed for the launch
    u32 warp_slots = 0, temporary_slots = 0;
    bool polls_global_memory = false;

    std::span<const Slot> results(const MicroOp& op) const {
        const bool is_listed = op.listed != MicroOp::kUnlisted;
        return {is_listed ? operands.data() + op.listed : op.results, op.result_count};
    }
    std::span<const Slot> sources(const MicroOp& op) const {
        const bool is_listed = op.listed != MicroOp::kUnlisted;
        return {is_listed ? operands.data() + op.listed + op.result_count : op.sources,
                op.source_count};
    }
};

enum class Flow : u8 {
    kNext,
    kBranch,
    kIndirect,
    kExit,
    kBarrier,
    kReconverge,
    kFence,
    kSleep,
    kInvalidate,
    kCommit,
    kAwait
};
enum class AccessKind : u8 { kNone, kLoad, kStore, kAtomic, kReduction };

constexpr int kMaxScoreboards = 8, kMaxBanks = 4, kOperandSlots = 4;

struct BankRead {
    u8 slot, bank;
    u16 reg;
    bool keep;
};

struct Cost {
    u32 offset;
    u32 timing_class;
    float work;
    bool is_float;  // of an atomic
    u32 stall;
    bool yields;
    u32 write_scoreboard, read_scoreboard;  // or kNone
    u32 wait_mask;
    u32 counted_scoreboard, counted_limit;  // the next instruction waits for this count, or kNone
    u32 counts[2];  // it waits until only so many of scoreboards 0 and 1 are outstanding, or kNone
    Flow flow;
    u32 constant;        // the address of an operand in the constant caches, or kNone
    u32 barrier_charge;  // the instruction that is charged when a warp is held before this one
    u32 registers;       // that a memory access moves
    u32 bank_cycles;     // that these take of every register bank
    u32 read_count;
    BankRead reads[kOperandSlots];
};

}  // namespace drywarp
