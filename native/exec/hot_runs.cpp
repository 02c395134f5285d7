#include "exec/hot_runs.hpp"

#include "exec/execution.hpp"
#include "exec/liveness.hpp"
#include "exec/straight_runs.hpp"

namespace drywarp {
namespace {

// A micro-op of a run, with its instruction.
struct Step {
    MicroOp op;
    u32 pc;
    const Instruction* instruction;
    bool is_needed = true;
};

// Follows the slots that hold the same as others, and has micro-ops read the originals.
class Copies {
  public:
    Copies(const Program& program, bool is_masked) : program_(program), is_masked_(is_masked) {}

    void apply(MicroOp& op, const Instruction& in) {
        static const auto kMove = operations_named("move"), kToMask = operations_named("to_mask"),
                          kFromMask = operations_named("from_mask");
        substitute(op, in);
        const bool is_plain = in.guard == kNone, is_whole = !is_masked_ || in.uniform;
        // AMD's carries and conditions go through a mask, which holds them for the active lanes.
        if (is_any_of(op, kFromMask) && (!is_masked_ || !in.uniform) && mask_.predicate != kNone &&
            op.sources[0] == mask_.low && op.sources[1] == mask_.high) {
            op.handler = (op.operation = kMove[0])->handler;
            op.sources[0] = mask_.predicate, op.source_count = 1;
            op.routines = op.operation->routines(op);
        }
        for (Slot slot : program_.results(op)) forget(slot);
        if (op.operation->effect == Effect::kControl) copies_.clear(), mask_.predicate = kNone;
        if (is_any_of(op, kMove) && is_plain && op.results[0] != op.sources[0])
            remember({op.results[0], op.sources[0], is_whole});
        if (is_any_of(op, kToMask) && is_plain && op.sources[0] != op.results[0] &&
            op.sources[0] != op.results[1])
            mask_ = {op.sources[0], op.results[0], op.results[1]};
    }

  private:
    struct Copy {
        Slot to, from;
        bool is_whole;  // or else only the active lanes are the same
    };

    void substitute(MicroOp& op, const Instruction& in) const {
        const Effect effect = op.operation->effect;
        if (effect == Effect::kControl || op.listed != MicroOp::kUnlisted) return;
        const bool reads_own_lanes = op.operation->routines && !in.uniform;
        for (Slot& source : std::span(op.sources, op.source_count)) {
            const auto found = std::ranges::find(copies_, source, &Copy::to);
            if (found != copies_.end() && (found->is_whole || reads_own_lanes))
                source = found->from;
        }
    }

    void forget(Slot slot) {
        std::erase_if(copies_, [&](const Copy& it) { return it.to == slot || it.from == slot; });
        if (slot == mask_.predicate || slot == mask_.low || slot == mask_.high)
            mask_.predicate = kNone;
    }

    void remember(const Copy& copy) {
        constexpr std::size_t kMostCopies = 24;
        if (copies_.size() == kMostCopies) copies_.erase(copies_.begin());
        copies_.push_back(copy);
    }

    const Program& program_;
    const bool is_masked_;
    std::vector<Copy> copies_;
    struct {
        Slot predicate = kNone, low = 0, high = 0;
    } mask_;
};

// Calls `f` with each step, from the last, and whether anything needs its results.
template <class F>
void follow_needs(const Program& program, std::vector<Step>& steps, u32 last_pc, bool is_masked,
                  bool is_wide, F f) {
    const Liveness& liveness = Liveness::of(program, is_wide);
    SlotSet live = last_pc == kNone ? liveness.at_start() : liveness.after(last_pc);
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
        f(*step, live.has_any(program.results(step->op)));
        if (!step->is_needed) continue;
        liveness.step_back(live, *step->instruction, step->op, !is_masked);
        if (step->instruction->guard != kNone) live.add(step->instruction->guard);
    }
}

}  // namespace

HotRuns::HotRuns(const Execution& execution)
    : execution_(execution), entries_(kKeys * (execution.program.instructions.size() + 1)) {}

const u64* HotRuns::prepare(Key key, const Warp& warp) {
    constexpr u64 kMostWords = 1 << 22;  // past this, a warp's copy is made anew for each use
    constexpr u32 kMostWarps = 128;      // more warps' copies would not stay in the host's caches
    Entry& entry = entries_[key.number()];
    if (++entry.executions == execution_.hot_after && !entry.run) entry.run = optimise(key);
    if (!entry.run) return nullptr;
    const bool keeps = words_ < kMostWords && warp.ordinal < kMostWarps;
    std::vector<u64>& code = keeps ? copies_.emplace_back() : unkept_;
    entry.run->code.copy_for(warp.registers, code);
    if (!keeps) return code.data();
    std::vector<const u64*>& by_warp = entry.run->by_warp;
    if (by_warp.size() <= warp.ordinal) by_warp.resize(warp.ordinal + 1);
    entry.by_warp = by_warp.data(), entry.warps = u32(by_warp.size());
    words_ += code.size() + 8;
    return by_warp[warp.ordinal] = code.data();
}

HotRuns::Run* HotRuns::optimise(Key key) {
    const u32 first = key.pc;
    const bool is_masked = key.is_masked;
    const Program& program = execution_.program;
    const bool is_entry = first == entry();
    const Instruction& start = program.instructions[is_entry ? 0 : first];
    const u32 lengths[] = {start.straight_run, start.private_run, start.quiet_run};
    const u32 end = first + (is_entry ? 1 : lengths[key.kind]);
    // Runs overlap where warps enter them at many places, and their memory needs a bound.
    if ((instructions_ += end - first) > 4 * program.instructions.size() + (1 << 16))
        return nullptr;
    Instruction set_up = program.entry;
    set_up.uniform = set_up.unmasked = true;
    std::vector<Step> steps;
    Copies copies(program, is_masked);
    for (u32 pc = first; pc < end; ++pc) {
        const Instruction& in = is_entry ? set_up : program.instructions[pc];
        for (const MicroOp& op : program.ops_of(in))
            copies.apply(steps.emplace_back(Step{op, is_entry ? 0 : pc, &in}).op, in);
    }
    const u32 last = is_entry ? kNone : end - 1;
    follow_needs(program, steps, last, is_masked, false, [](Step& step, bool is_used) {
        step.is_needed = is_used || !is_private(step.op);
    });
    if (program.has_exec_mask())
        follow_needs(program, steps, last, is_masked, true,
                     [](Step& step, bool is_used) { step.op.is_narrow = !is_used; });
    std::erase_if(steps, [](const Step& step) { return !step.is_needed; });

    Run& run = runs_.emplace_back();
    for (const Step& step : steps) run.ops.push_back(step.op);
    for (std::size_t begin = 0, next = 0; begin < steps.size(); begin = next) {
        while (next < steps.size() && steps[next].pc == steps[begin].pc) ++next;
        run.code.add(execution_, *steps[begin].instruction, steps[begin].pc,
                     std::span(run.ops).subspan(begin, next - begin), is_masked);
    }
    return &run;
}

}  // namespace drywarp
