#include "exec/straight_runs.hpp"

namespace drywarp {
namespace {

constexpr u32 kLongestRun = 1024;

bool may_end_turn(const MicroOp& op) {
    const Operation& operation = *op.operation;
    return operation.effect == Effect::kControl || operation.effect == Effect::kReadsSchedule ||
           (std::holds_alternative<MemoryMode>(operation.default_mode) &&
            op.mode<MemoryMode>().polls);
}

bool is_observed(const MicroOp& op) {
    static const auto kShared = operations_named("wgmma", "claim_cluster", "clear_shared");
    const Effect effect = op.operation->effect;
    return effect >= Effect::kLoad || is_any_of(op, kShared);
}

bool stores(const MicroOp& op) {
    if (op.operation->effect != Effect::kStore) return false;
    const MemoryMode& mode = op.mode<MemoryMode>();
    return !mode.skips_data && mode.space != Space::kLocal;
}

// Follows the paths from each barrier, up to a store that has no guard.
void mark_first_stores(Program& program) {
    static const auto kBarrier = operations_named("barrier"), kBranch = operations_named("branch");
    const u32 count = u32(program.instructions.size());
    std::vector<u32> pending;
    std::vector<bool> is_reached(count);
    for (u32 pc = 0; pc < count; ++pc)
        for (const MicroOp& op : program.ops_of(program.instructions[pc]))
            if (is_any_of(op, kBarrier)) pending.push_back(pc + 1);
    while (!pending.empty()) {
        const u32 pc = pending.back();
        pending.pop_back();
        if (pc == count || is_reached[pc]) continue;
        is_reached[pc] = true;
        Instruction& in = program.instructions[pc];
        in.is_first_store = std::ranges::any_of(program.ops_of(in), stores);
        if (!in.is_first_store || in.guard != kNone) pending.push_back(pc + 1);
        for (const MicroOp& op : program.ops_of(in))
            if (is_any_of(op, kBranch)) pending.push_back(op.mode<u32>());
    }
}

// Returns the lane-wise handler that all of an instruction's micro-ops have, or null.
Handler batch_handler(const Program& program, const Instruction& in) {
    if (in.first_op == in.end_op) return nullptr;
    const Handler first = program.ops[in.first_op].handler;
    for (u32 n = in.first_op; n < in.end_op; ++n) {
        const MicroOp& op = program.ops[n];
        const Operation& operation = *op.operation;
        const bool has_flag = std::holds_alternative<bool>(operation.default_mode);
        if (!operation.routines || op.handler != first || (has_flag && op.mode<bool>()))
            return nullptr;
    }
    return first;
}

}  // namespace

void mark_runs(Program& program) {
    mark_first_stores(program);
    Instruction next;
    Handler next_handler = nullptr;
    for (auto it = program.instructions.rbegin(); it != program.instructions.rend(); ++it) {
        const bool is_idle = it->first_op == it->end_op && it->guard == kNone;
        it->idle_run = u16(is_idle ? next.idle_run % kLongestRun + 1 : 0);
        const Handler handler = batch_handler(program, *it);
        if (handler && it->guard == kNone && !it->uniform && !it->unmasked)
            it->batch_run = (handler == next_handler ? next.batch_run % kLongestRun : 0) + 1;
        bool is_last = next.straight_run == kLongestRun || next.is_first_store;
        for (u32 n = it->first_op; n < it->end_op; ++n) is_last |= may_end_turn(program.ops[n]);
        it->straight_run = is_last ? 1 : next.straight_run + 1;
        it->straight_steps = is_last ? 1 : next.straight_steps + (it->idle_run <= 1);
        if (std::ranges::none_of(program.ops_of(*it), is_observed))
            it->quiet_run = is_last ? 1 : next.quiet_run + 1;
        if (it->guard == kNone && std::ranges::all_of(program.ops_of(*it), is_private)) {
            const bool is_full = next.private_run == kLongestRun;
            it->private_run = 1 + (is_full ? 0 : next.private_run);
            it->private_steps = it->timed_steps() + (is_full ? 0 : next.private_steps);
        }
        next = *it, next_handler = handler;
    }
}

}  // namespace drywarp
