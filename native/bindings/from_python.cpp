#include "bindings/from_python.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

namespace nb = nanobind;

namespace drywarp {
namespace {

// Converts to whatever it is assigned to. None becomes kNone.
struct Field {
    nb::object value;

    template <class T>
    operator T() const {
        if constexpr (std::is_same_v<T, u32>)
            if (value.is_none()) return kNone;
        return nb::cast<T>(value);
    }
};

struct Record {
    nb::handle object;
    Field operator[](const char* name) const { return {object.attr(name)}; }

    template <class F>
    auto each(const char* name, F read) const {
        std::vector<decltype(read(*this))> all;
        for (nb::handle item : nb::object(object.attr(name))) all.push_back(read(Record{item}));
        return all;
    }
};

constexpr u32 kLongestRun = 1024, kMostListed = 512;

void mark_runs(std::vector<Instruction>& instructions) {
    u32 length = 0;
    const Instruction* next = &instructions.back();
    for (auto it = instructions.rbegin(); it != instructions.rend(); ++it) {
        const bool idle = it->first_op == it->end_op && it->guard == kNone;
        it->idle_run = u16(length = idle ? length % kLongestRun + 1 : 0);
        if (it->batch && it->guard == kNone && !it->uniform && !it->unmasked)
            it->batch_run = (next->batch == it->batch ? next->batch_run % kLongestRun : 0) + 1;
        next = &*it;
    }
}

}  // namespace

void require(bool condition, const char* what) {
    if (!condition) throw std::invalid_argument(what);
}

// A value comes as its number in its file, times four, plus the file.
Program read_program(nb::handle object, int lanes) {
    const Record record{object};
    Program program;
    program.offsets = nb::cast<std::vector<u32>>(object.attr("offsets"));
    program.pool = nb::cast<std::vector<u32>>(object.attr("pool"));
    program.warp_slots = record["warp_slots"];
    program.temporary_slots = record["temporary_slots"];
    program.polls_global_memory = record["polls_global_memory"];
    const u32 sizes[kFiles] = {program.warp_slots, u32(program.pool.size()),
                               program.temporary_slots};
    const auto slot = [&](u32 value) -> Slot {
        require(value % 4 < kFiles && value / 4 < sizes[value % 4], "a slot is out of range");
        return value / 4 * lanes * u32(sizeof(u32)) + value % 4;
    };
    const Slot spare = program.temporary_slots++ * lanes * u32(sizeof(u32)) + kTemporaryFile;
    const u32 count = u32(program.offsets.size());

    const auto read_instruction = [&](nb::handle item) {
        const Record in{item};
        Instruction instruction;
        const u32 guard = in["guard"];
        instruction.guard = guard == kNone ? kNone : slot(guard);
        instruction.guard_negated = in["guard_negated"];
        instruction.uniform = in["uniform"];
        instruction.unmasked = in["unmasked"];
        instruction.first_op = u32(program.ops.size());
        for (nb::handle fields : nb::object(item.attr("ops"))) {
            const auto name = nb::cast<std::string>(fields[0]);
            auto results = nb::cast<std::vector<u32>>(fields[1]),
                 sources = nb::cast<std::vector<u32>>(fields[2]);
            const auto found = operations().find(name);
            const auto fits = [](std::size_t given, int wanted, std::size_t most) {
                if (wanted == Operation::kListed) return given <= kMostListed;
                return given <= most && (wanted == Operation::kAny || given == std::size_t(wanted));
            };
            if (found == operations().end() ||
                !fits(results.size(), found->second.results, MicroOp::kMaxResults) ||
                !fits(sources.size(), found->second.sources, MicroOp::kMaxSources))
                throw std::invalid_argument("no micro-op " + name + " with these operands");
            const bool is_listed = found->second.results == Operation::kListed;
            MicroOp op{found->second.handler,
                       nb::cast<u32>(fields[3]),
                       u16(results.size()),
                       u16(sources.size()),
                       is_listed ? u32(program.operands.size()) : MicroOp::kUnlisted,
                       {},
                       {}};
            require(name != "branch" || op.mode < count, "a branch leaves the program");
            if (is_listed)
                for (auto* values : {&results, &sources}) {
                    std::ranges::transform(*values, std::back_inserter(program.operands), slot);
                    values->clear();
                }
            std::fill(std::transform(results.begin(), results.end(), op.results, slot),
                      std::end(op.results), spare);
            std::fill(std::transform(sources.begin(), sources.end(), op.sources, slot),
                      std::end(op.sources), spare);
            const Batch batch = op.mode % 4 ? nullptr : found->second.batch;
            const bool is_first = program.ops.size() == instruction.first_op;
            instruction.batch = is_first || batch == instruction.batch ? batch : nullptr;
            instruction.extra_steps += found->second.extra_steps;
            program.ops.push_back(op);
        }
        instruction.end_op = u32(program.ops.size());
        return instruction;
    };
    program.entry = read_instruction(nb::object(object.attr("entry")));
    for (nb::handle item : nb::object(object.attr("instructions")))
        program.instructions.push_back(read_instruction(item));
    require(count && program.instructions.size() == count, "each instruction needs an offset");
    const Instruction& last = program.instructions.back();
    require(last.guard == kNone && last.unmasked && last.first_op < last.end_op &&
                program.ops[last.first_op].handler == operations().at("refuse").handler,
            "a program must end in a refusal");
    mark_runs(program.instructions);
    return program;
}

std::vector<Cost> read_costs(nb::handle records, std::size_t instructions) {
    std::vector<Cost> costs;
    for (nb::handle item : records) {
        const Record r{item};
        Cost cost{r["offset"],
                  r["timing_class"],
                  r["work"],
                  r["is_float"],
                  r["stall"],
                  r["yields"],
                  r["write_scoreboard"],
                  r["read_scoreboard"],
                  r["wait_mask"],
                  r["counted_scoreboard"],
                  r["counted_limit"],
                  {r["first_count"], r["second_count"]},
                  Flow(u32(r["flow"])),
                  r["constant"],
                  r["barrier_charge"],
                  r["registers"],
                  r["bank_cycles"],
                  0,
                  {}};
        for (nb::handle fields : nb::object(item.attr("reads"))) {
            const auto [slot, bank, reg, keep] = nb::cast<std::array<u32, 4>>(fields);
            require(cost.read_count < kOperandSlots && slot < kOperandSlots && bank < kMaxBanks,
                    "a register read is out of range");
            cost.reads[cost.read_count++] = {u8(slot), u8(bank), u16(reg), keep != 0};
        }
        for (u32 number : {cost.write_scoreboard, cost.read_scoreboard, cost.counted_scoreboard})
            require(number == kNone || number < kMaxScoreboards, "a scoreboard is out of range");
        require(cost.wait_mask >> kMaxScoreboards == 0 && cost.barrier_charge < instructions &&
                    cost.work > 0 && cost.work <= 1024,
                "a cost is out of range");
        costs.push_back(cost);
    }
    require(costs.size() == instructions, "each instruction needs a cost");
    return costs;
}

Geometry read_geometry(nb::handle object) {
    const Record r{object};
    using Dims = std::array<u32, 3>;
    const Geometry geometry{nb::cast<Dims>(object.attr("grid")),
                            nb::cast<Dims>(object.attr("block")),
                            r["lanes"],
                            r["shared_begin"],
                            r["shared_end"],
                            r["local_bytes"],
                            nb::cast<Dims>(object.attr("cluster")),
                            r["registers"]};
    for (int axis = 0; axis < 3; ++axis)
        require(
            geometry.cluster[axis] - 1 < 16 && geometry.grid[axis] % geometry.cluster[axis] == 0,
            "clusters must divide the grid");
    require(geometry.cluster_size() <= 16 && geometry.shared_end < kOffsetMask,
            "a cluster is too large");
    require(geometry.lanes == 32 || geometry.lanes == 64, "a warp has 32 or 64 lanes");
    require(geometry.blocks() && geometry.warps() && geometry.warps() <= Block::kMaxWarps,
            "a block has 1 to 64 warps");
    return geometry;
}

std::vector<ConstantBank> read_banks(nb::handle records) {
    std::vector<ConstantBank> banks;
    const auto bytes = [](nb::handle field) {
        const auto data = nb::cast<nb::bytes>(field);
        return std::vector<char>(data.c_str(), data.c_str() + data.size());
    };
    for (nb::handle item : records) {
        banks.push_back({bytes(item.attr("data")), bytes(item.attr("known"))});
        require(banks.back().data.size() == banks.back().known.size(),
                "each constant byte needs a flag");
    }
    return banks;
}

MemoryShape read_shape(nb::handle object) {
    const Record r{object};
    const MemoryShape shape{r["line_bytes"], r["sector_bytes"], r["banks"],
                            r["bank_bytes"], r["has_lds"],      r["quad_phases"]};
    for (u32 size : {shape.line_bytes, shape.sector_bytes, shape.banks, shape.bank_bytes})
        require(std::has_single_bit(size), "lines, sectors and banks come in powers of two");
    require(shape.line_bytes / shape.sector_bytes - 1 < 16, "a line has 1 to 16 sectors");
    return shape;
}

// None stands for an SM whose code has no memory accesses.
static MemoryTiming read_memory(nb::handle object) {
    if (object.is_none()) return {.read_ahead = 1, .slices = 1, .partitions = 1};
    const Record m{object};
    return {m["l1_bytes"],
            m["pending_lines"],
            m["pending_writes"],
            m["pending_atomics"],
            m["read_ahead"],
            m["wavefront_cycles"],
            m["tag_cycles"],
            m["write_tag_cycles"],
            m["link_request_cycles"],
            m["link_read_cycles"],
            m["link_write_cycles"],
            m["slices"],
            m["partitions"],
            m["l2_latency"],
            m["far_latency"],
            m["remote_latency"],
            m["latency_spread"],
            m["atomic_sector_cycles"],
            m["atomic_cycles"],
            m["float_atomic_cycles"],
            m["scattered_sectors"],
            m["dram_latency"],
            m["dram_queue_cycles"],
            m["refresh_share"],
            m["refresh_cycles"],
            m["write_buffer_cycles"],
            m["turnaround"],
            m["merged_share"],
            m["l2_request_cycles"],
            m["l2_read_cycles"],
            m["l2_write_request_cycles"],
            m["l2_write_cycles"],
            m["dram_read_cycles"],
            m["dram_write_cycles"],
            m["lds_cycles"],
            m["write_latency"],
            m["private_l2"],
            m["last_level_latency"],
            m["last_level_cycles"]};
}

Machine read_machine(nb::handle object) {
    const Record r{object};
    const nb::object reasons = object.attr("reasons");
    const Record why{reasons};
    const auto use = [](Record u) {
        return UnitUse{u["first"], u["second"], u["cycles"], u["delay"]};
    };
    const auto cache = [](Record c) {
        return FrontCacheShape{c["bytes"],          c["line_bytes"],    c["per_sm"],
                               c["miss_cycles"],    c["stream_cycles"], c["preloaded_bytes"],
                               c["preload_cycles"], c["shared_by"]};
    };
    Machine machine{{why["total"], why["selected"], why["not_selected"], why["wait"], why["branch"],
                     why["fetch"], why["barrier"], why["fence"], why["sleep"], why["drain"],
                     why["constant"], why["dispatch"]},
                    r["schedulers"],
                    r["rotation"],
                    r["read_window"],
                    r["transfer_cycles"],
                    Policy(u32(r["policy"])),
                    Pairing(u32(r["pairing"])),
                    r["late_ports"],
                    r["dispatch_buffer"],
                    r["branch_resolve"],
                    r["branch_fetch"],
                    r["divergence"],
                    r["reconvergence"],
                    r["barrier_latency"],
                    r["barrier_takeover"],
                    r.each("units", [](Record u) { return Unit{u["per_sm"], u["stall"]}; }),
                    r.each("queues", [](Record q) { return Queue{q["depth"], q["stall"]}; }),
                    r.each("classes",
                           [&](Record c) {
                               return TimingClass{c.each("at_issue", use),
                                                  c.each("after_queue", use),
                                                  c["port"],
                                                  c["port_cycles"],
                                                  c["queue"],
                                                  c["latency"],
                                                  c["read_latency"],
                                                  c["stall"],
                                                  c["stall_rank"],
                                                  c["stretches_all"]};
                           }),
                    r.each("instruction_caches", cache),
                    r.each("constant_caches", cache),
                    read_shape(object.attr("shape")),
                    read_memory(object.attr("memory")),
                    r["block_interval"],
                    r["block_turnover"],
                    r["sm_block_interval"],
                    r["warp_interval"]};
    require(machine.schedulers - 1 < 8 && machine.memory.read_ahead && machine.memory.slices &&
                machine.memory.partitions,
            "a machine needs schedulers and an L2");
    require(std::has_single_bit(machine.rotation), "a rotation is a power of two");
    require(machine.classes.size() <= Scheduler::kClasses, "a machine has at most 64 classes");
    for (const TimingClass& entry : machine.classes)
        require(entry.at_issue.size() + 3 <= Scheduler::kHazards, "a class takes too many units");
    for (const Queue& queue : machine.queues) require(queue.depth, "a queue needs a depth");
    return machine;
}

Script read_script(nb::handle object) {
    const Record r{object};
    Script script{r["warps"],
                  items_of<Habit>(r["habits"]),
                  items_of<Span>(r["steps"]),
                  items_of<Need>(r["needs"]),
                  items_of<Span>(r["warp_steps"]),
                  items_of<Span>(r["warp_needs"])};
    const auto within = [](const std::vector<Span>& spans, u32 shortest, std::size_t end) {
        return std::ranges::all_of(
            spans, [&](Span s) { return u64(s.first) + shortest <= s.end && s.end <= end; });
    };
    const std::size_t count = script.habits.size();
    require(script.warps - 1 < 64 && count, "a script needs instructions and 1 to 64 warps");
    require(within(script.steps, 1, count - 1) &&
                within(script.warp_steps, 1, script.steps.size()) &&
                within(script.warp_needs, 0, script.needs.size()) &&
                script.warp_needs.size() == script.warp_steps.size(),
            "a path is out of range");
    for (const Habit& h : script.habits) {
        require(h.leader < count && h.sharers && h.constants <= kMaxLanes &&
                    h.kind <= u32(AccessKind::kReduction),
                "a habit is out of range");
        for (double rate : {h.lines, h.sectors, h.misses, h.wavefronts, h.passes, h.changes,
                            h.pause / 16, h.repeats})
            require(rate >= 0 && rate <= 1 << 20, "a habit's rate is out of range");
    }
    return script;
}

RunPlan read_run_plan(nb::handle object) {
    const Record r{object};
    const nb::object blocks = object.attr("blocks");
    RunPlan plan{{}, blocks.is_none(), r["width"], r["capacity"], r["sms"], r["helped"]};
    if (!plan.whole_launch) plan.blocks = nb::cast<std::vector<u64>>(blocks);
    std::tie(plan.first, plan.end) = nb::cast<std::pair<u64, u64>>(object.attr("part"));
    plan.opening = nb::cast<std::vector<u64>>(object.attr("opening"));
    plan.staggered = r["staggered"];
    require(plan.width && plan.capacity && plan.sms, "a plan needs room for a block");
    return plan;
}

}  // namespace drywarp
