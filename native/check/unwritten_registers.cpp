#include "check/unwritten_registers.hpp"

#include <set>

namespace drywarp {

std::vector<Slot> unwritten_registers(const Program& program) {
    static const auto kBranch = operations_named("branch"), kExit = operations_named("exit");
    static const auto kEnds = operations_named("jump", "call", "call_runtime", "refuse", "trap");
    const u32 slot_bytes = program.lanes * sizeof(u32);
    using Slots = std::vector<u64>;  // a bit for each that may be unwritten
    std::vector<Slots> before(program.instructions.size());
    std::set<Slot> found;
    const auto pass = [&](const Instruction& instruction, Slots& slots) {
        for (const MicroOp& op : program.ops_of(instruction)) {
            for (Slot slot : op.operation->effect == Effect::kControl ? std::span<const Slot>{}
                                                                      : program.sources(op))
                if (const u32 n = slot / slot_bytes;
                    slot % 4 == kWarpFile && slots[n / 64] >> n % 64 & 1)
                    found.insert(slot);
            for (Slot slot : program.results(op))
                if (const u32 n = slot / slot_bytes; slot % 4 == kWarpFile)
                    slots[n / 64] &= ~(u64(1) << n % 64);
        }
    };
    std::set<u32> pending = {0};
    const auto reach = [&](u32 pc, const Slots& slots) {
        if (pc >= before.size()) return;
        before[pc].resize(slots.size());
        for (std::size_t w = 0; w < slots.size(); ++w)
            if (slots[w] & ~before[pc][w]) before[pc][w] |= slots[w], pending.insert(pc);
    };
    before[0].assign(program.warp_slots / 64 + 1, ~u64(0));
    pass(program.entry, before[0]);
    found.clear();
    while (!pending.empty()) {
        const u32 pc = pending.extract(pending.begin()).value();
        const Instruction& instruction = program.instructions[pc];
        Slots slots = before[pc];
        pass(instruction, slots);
        bool goes_on = true;
        for (const MicroOp& op : program.ops_of(instruction)) {
            if (is_any_of(op, kBranch)) reach(op.mode<u32>(), slots);
            const bool leaves =
                is_any_of(op, kEnds) || ((is_any_of(op, kBranch) || is_any_of(op, kExit)) &&
                                         op.sources[0] % 4 == kPoolFile);
            goes_on &= !leaves || instruction.guard != kNone;
        }
        if (goes_on) reach(pc + 1, slots);
    }
    return {found.begin(), found.end()};
}

}  // namespace drywarp
