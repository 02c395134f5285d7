#include "check/launch_check.hpp"

#include "check/checker.hpp"
#include "check/unwritten_registers.hpp"

namespace drywarp {
namespace {

RegisterUse register_use(const Program& program, const Instruction& instruction) {
    static const auto kCalls = operations_named("call", "call_runtime");
    static const auto kIndexed = operations_named("read_indexed", "write_indexed");
    RegisterUse use;
    const auto add = [&](std::vector<u32>& to, std::span<const Slot> slots) {
        for (Slot slot : slots)
            if (slot % 4 == kWarpFile) to.push_back(slot / (program.lanes * sizeof(u32)));
    };
    bool has_loaded = false;  // a load of half a register then merges the other half in
    for (const MicroOp& op : program.ops_of(instruction)) {
        const Effect effect = op.operation->effect;
        // These name every register that they might use.
        if (is_any_of(op, kCalls) || is_any_of(op, kIndexed)) continue;
        if (!has_loaded || effect != Effect::kPure) add(use.reads, program.sources(op));
        add(use.writes, program.results(op));
        has_loaded |= effect == Effect::kLoad;
        use.stores |= effect == Effect::kStore || effect == Effect::kAtomic;
        use.is_product |= effect == Effect::kMatrixProduct;
    }
    return use;
}

}  // namespace

LaunchCheck::LaunchCheck(Execution& execution, CheckPlan given)
    : execution(execution),
      plan(std::move(given)),
      log(execution.geometry.lanes),
      remote(execution.geometry.grid_clusters()),
      stores_(plan.facts.size()) {
    static const auto kProxied =
        operations_named("wgmma", "tensor_mma", "tensor_copy", "copy_bulk", "copy_tensor");
    const Program& program = execution.program;
    uses_proxy =
        std::ranges::any_of(program.ops, [](const MicroOp& op) { return is_any_of(op, kProxied); });
    if (plan.is_full) unwritten = unwritten_registers(program);
    if (plan.finds_non_finite || (plan.is_full && program.has_exec_mask()))
        for (const Instruction& it : program.instructions)
            registers.push_back(register_use(program, it));
}

LaunchCheck::~LaunchCheck() = default;

void LaunchCheck::begin(Cluster& cluster) {
    const bool is_last = cluster.index + 1 == execution.geometry.clusters();
    if (!covers_next() && !is_last && !(plan.stride && cluster.index % plan.stride == 0)) return;
    if (idle_.empty())
        idle_.push_back(checkers_.emplace_back(std::make_unique<Checker>(*this)).get());
    Checker* checker = idle_.back();
    idle_.pop_back();
    checker->start(cluster);
    ++checked.partly;
}

void LaunchCheck::end(Cluster& cluster) {
    Checker* checker = cluster.blocks[0]->checker;
    if (!checker) return;
    --checked.partly, ++checked.whole;
    checker->detach();
    idle_.push_back(checker);
}

const std::vector<u64>& LaunchCheck::registers_of_run(u32 pc) {
    const Program& program = execution.program;
    run_registers_.resize(program.instructions.size());
    std::vector<u64>& bits = run_registers_[pc];
    if (!bits.empty()) return bits;
    bits.resize(program.warp_slots / 64 + 1);
    const auto add = [&](Slot slot) {
        const u32 number = slot / (program.lanes * sizeof(u32));
        if (slot % 4 == kWarpFile) bits[number / 64] |= u64(1) << number % 64;
    };
    for (const Instruction& it :
         std::span(program.instructions).subspan(pc, program.instructions[pc].quiet_run)) {
        if (it.guard != kNone) add(it.guard);
        for (const MicroOp& op : program.ops_of(it))
            std::ranges::for_each(program.sources(op), add),
                std::ranges::for_each(program.results(op), add);
    }
    return bits;
}

void LaunchCheck::note_store(u32 pc, u64 address, u64 value) {
    Stored& first = stores_[pc];
    if (!std::exchange(first.has_run, true)) first.address = address, first.value = value;
    first.has_moved |= address != first.address;
    first.has_varied |= value != first.value;
}

std::vector<u32> LaunchCheck::monotonous_stores() const {
    std::vector<u32> found;
    for (u32 pc = 0; pc < stores_.size(); ++pc)
        if (stores_[pc].has_moved && !stores_[pc].has_varied) found.push_back(pc);
    return found;
}

}  // namespace drywarp
