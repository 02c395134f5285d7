#include "check/undefined.hpp"

#include "exec/liveness.hpp"
#include "exec/straight_runs.hpp"

namespace drywarp {
namespace {

using enum HazardKind;

// A shadow value differs in these bits from a word that was never written, which holds zeros. They
// make a huge number, a NaN or -1, and a huge negative number, so that few operations hide all.
constexpr u32 kPoisons[] = {0x7F7F7F7F, 0xFFFFFFFF, 0x7F7F7F7F, 0xFEFEFEFE};
constexpr u32 kDefined = kNone, kUnwritten = kNone - 1;

bool is_poison(u32 difference) {
    return std::ranges::find(kPoisons, difference) != std::end(kPoisons);
}

}  // namespace

UndefinedValues::UndefinedValues(LaunchCheck& launch)
    : launch_(launch),
      e_(launch.execution),
      warps_per_block_(e_.geometry.warps()),
      slot_shift_(std::countr_zero(e_.geometry.lanes * sizeof(u32))),
      shared_bytes_((e_.geometry.shared_end / kSectorBytes + 2) * kSectorBytes),
      shared(e_.geometry.cluster_size() * shared_bytes_ / kSectorBytes),
      local(u64(e_.geometry.cluster_size()) * warps_per_block_ * e_.geometry.lanes *
                e_.geometry.local_bytes / kSectorBytes +
            1),
      warps_(e_.geometry.cluster_size() * warps_per_block_) {}

void UndefinedValues::start(const Cluster& cluster) {
    shared.clear(), local.clear();
    const CheckPlan& plan = launch_.plan;
    for (u32 rank = 0; rank < e_.geometry.cluster_size(); ++rank) {
        shared.define_range(rank * shared_bytes_, plan.user_begin);
        shared.define_range(rank * shared_bytes_ + plan.user_end, shared_bytes_ - plan.user_end);
    }
    for (Registers& file : warps_)
        if (std::exchange(file.count, 0))
            std::ranges::fill(file.states, Registers::State{}), std::ranges::fill(file.bits, 0),
                file.detours.clear();
    const u32 columns = e_.geometry.uses_tensor_memory * TensorMemory::kColumns;
    columns_.assign(e_.geometry.cluster_size() * TensorMemory::kGroups * columns, kUnwritten);
    origins_.clear(), origin_numbers_.clear();
    for (const auto& block : cluster.blocks)
        for (Warp& warp : launch_.unwritten.empty() ? std::span<Warp>{} : std::span(block->warps)) {
            e_.warp = &warp;
            for (Slot slot : launch_.unwritten) {
                u32* shadow = shadow_of(slot);
                for (int lane = 0; lane < block->lanes; ++lane)
                    warp.slot(slot)[lane] = 0, shadow[lane] = kPoisons[(lane + warp.index) % 4];
                set_state(slot, e_.all_lanes, kUnwritten);
            }
        }
}

bool UndefinedValues::run_meets_undefined(const Warp& warp) {
    const std::vector<u64>&used = launch_.registers_of_run(warp.pc), &undefined = of(warp).bits;
    for (std::size_t w = 0; w < used.size(); ++w)
        if (used[w] & undefined[w]) return true;
    return !of(warp).detours.empty();
}

// A register that nothing has written has its origin where it is first read.
u32 UndefinedValues::resolved(u32 origin, int lane) {
    return origin == kUnwritten ? origin_at(lane, Region::kRegister, 0) : origin;
}

void UndefinedValues::note_folded(Slot slot) {
    constexpr u32 kQuietNan = 0x7FC00000;
    const Mask lanes = e_.frame.written & ~other_lanes(e_.frame[slot], e_.frame.lanes, kQuietNan);
    if (!lanes || slot % 4 != kWarpFile) return;
    // Whatever is computed from a NaN is one, so a number stands for it.
    for_each_lane(lanes, [&](int lane) { shadow_of(slot)[lane] = std::bit_cast<u32>(1.0f); });
    set_state(slot, state_of(slot).lanes | lanes,
              origin_at(std::countr_zero(lanes), Region::kFolded, 0));
}

UndefinedValues::Registers& UndefinedValues::file_of(Slot slot) {
    const bool is_register = slot % 4 == kWarpFile;
    Registers& file = is_register ? const_cast<Registers&>(of(*e_.warp)) : temporaries_;
    if (file.states.empty()) {
        file.states.resize(1 + (is_register ? e_.program.warp_slots : e_.program.temporary_slots));
        file.bits.resize(file.states.size() / 64 + 1);
        file.values.resize(file.states.size() * e_.geometry.lanes);
    }
    return file;
}

UndefinedValues::Registers::State UndefinedValues::state_of(Slot slot) {
    return slot % 4 == kPoolFile ? Registers::State{} : file_of(slot).states[slot >> slot_shift_];
}

void UndefinedValues::set_state(Slot slot, Mask lanes, u32 origin) {
    if (slot % 4 == kPoolFile) return;
    Registers& file = file_of(slot);
    Registers::State& state = file.states[slot >> slot_shift_];
    file.count += bool(lanes) - bool(state.lanes);
    state = {lanes, origin};
    const u32 number = slot >> slot_shift_;
    u64& word = file.bits[number / 64];
    word = (word & ~(u64(1) << number % 64)) | u64(lanes != 0) << number % 64;
}

u32* UndefinedValues::shadow_of(Slot slot) { return file_of(slot).values.data() + slot / 4; }

// Gives a register's defined lanes, and `real_lanes`, their real values as shadow values.
void UndefinedValues::fill_shadow(Slot slot, Mask real_lanes) {
    if (slot % 4 == kPoolFile) return;
    const Mask kept = state_of(slot).lanes & ~real_lanes;
    u32* shadow = shadow_of(slot);
    const u32* real = e_.frame[slot];
    for_each_eight(e_.frame.lanes, [&](int lane) {
        eight(shadow + lane) =
            blend(as_predicates(u32(kept >> lane)), eight(shadow + lane), eight(real + lane));
    });
}

u32 UndefinedValues::origin_at(int lane, Region region, u64 address) {
    const auto [known, is_new] = origin_numbers_.try_emplace({e_.pc, region}, origins_.size());
    if (is_new) origins_.push_back({e_.site(lane), region, address});
    return known->second;
}

u32 UndefinedValues::origin_of_byte(const UndefinedMemory& memory, u64 at, int lane, Region region,
                                    u64 address) {
    const UndefinedMemory::Derived* derived = memory.derived(at);
    return derived ? derived->origin : origin_at(lane, region, address);
}

// It is the same for all of a double, and varies with the place and the block.
u8 UndefinedValues::poison(u64 address) const {
    return u8(kPoisons[(address / 8 * 0x9E3779B1 >> 13) % 4 ^ e_.warp->block->index % 4]);
}

void UndefinedValues::report(HazardKind kind, u32 origin, int lane) {
    origin = resolved(origin, lane);
    const Origin& it = origins_[origin];
    launch_.log.add({kind, it.site, e_.site(lane), it.region, it.address});
}

bool UndefinedValues::report_any(HazardKind kind, std::span<const Slot> slots, Mask lanes) {
    for (Slot slot : slots)
        if (const auto state = state_of(slot); state.lanes & lanes)
            return report(kind, state.origin, std::countr_zero(state.lanes & lanes)), true;
    return false;
}

// Bytes that were never written and are copied among defined ones are taken for a struct's padding.
void UndefinedValues::report_output(const MicroOp& op, Mask lanes) {
    const auto data = e_.program.sources(op).subspan(kAddressSources);
    const u32 bytes = op.mode<MemoryMode>().bytes;
    for_each_lane(lanes, [&](int lane) {
        u32 origin = kNone, poisoned = 0, derived = 0;
        for (u32 byte = 0; byte < std::min<u32>(bytes, 4 * data.size()); ++byte) {
            const Slot slot = data[byte / 4];
            const auto state = state_of(slot);
            if (!(state.lanes >> lane & 1)) continue;
            const u8 difference =
                u8((shadow_of(slot)[lane] ^ e_.frame[slot][lane]) >> byte % 4 * 8);
            if (difference)
                origin = state.origin, ++(is_poison(difference * 0x01010101u) ? poisoned : derived);
        }
        const bool is_padding = !derived && (bytes > 4 ? poisoned < bytes : poisoned == 3);
        if (origin != kNone && !is_padding) report(kUndefinedOutput, origin, lane);
    });
}

void UndefinedValues::spoil(Slot slot, Mask lanes, u32 origin) {
    for_each_lane(lanes, [&](int lane) { shadow_of(slot)[lane] = ~e_.frame[slot][lane]; });
    set_state(slot, state_of(slot).lanes | lanes, origin);
}

void UndefinedValues::branch_on(Registers::State condition) {
    const u32 rejoins = launch_.plan.facts[e_.pc].rejoins;
    const int lane = std::countr_zero(condition.lanes);
    if (!rejoins) return report(kUndefinedBranch, condition.origin, lane);
    Registers& file = file_of(kWarpFile);
    if (rejoins <= e_.pc) return;  // in a math subroutine, whose result is undefined anyway
    const auto known = std::ranges::find(file.detours, e_.pc, &Detour::branch);
    if (known != file.detours.end()) return void(known->lanes |= condition.lanes);
    file.detours.push_back({e_.pc, condition.lanes, resolved(condition.origin, lane)});
    ++file.count;
}

// Where the paths meet, all that either of them computes is undefined.
void UndefinedValues::end_detours() {
    Registers& file = file_of(kWarpFile);
    for (Detour& it : file.detours) {
        const Mask lanes =
            launch_.plan.facts[it.branch].rejoins == e_.pc ? it.lanes & e_.active : 0;
        it.lanes &= ~lanes;
        for (u32 pc = it.branch + 1; lanes && pc < e_.pc; ++pc) {
            const Instruction& passed = e_.program.instructions[pc];
            for (const MicroOp& op : e_.program.ops_of(passed))
                for (Slot slot : e_.program.results(op))
                    if (slot % 4 == kWarpFile && !passed.uniform &&
                        op.operation->effect != Effect::kReadsState)
                        spoil(slot, lanes, it.origin);
        }
    }
    file.count -= u32(std::erase_if(file.detours, [](const Detour& it) { return !it.lanes; }));
}

// Arithmetic under an undefined guard gives undefined results. Anything else is a branch.
void UndefinedValues::begin_instruction(const Instruction& instruction) {
    guard_ = {};
    if (is_clean(*e_.warp)) return;
    if (!of(*e_.warp).detours.empty()) end_detours();
    if (instruction.guard == kNone) return;
    guard_ = state_of(instruction.guard);
    if (!(guard_.lanes &= e_.active)) return;
    guard_.origin = resolved(guard_.origin, std::countr_zero(guard_.lanes));
    const auto only_computes = [](const MicroOp& op) {
        return is_private(op) || op.operation->effect == Effect::kLoad ||
               op.operation->effect == Effect::kLoadConstant;
    };
    if (!std::ranges::all_of(e_.program.ops_of(instruction), only_computes))
        branch_on(std::exchange(guard_, {}));
}

void UndefinedValues::end_instruction(const Instruction& instruction) {
    bool may_branch = false;
    for (const MicroOp& op : e_.program.ops_of(instruction)) {
        may_branch |= op.operation->effect == Effect::kControl;
        for (Slot slot : e_.program.results(op)) {
            if (slot % 4 == kTemporaryFile && temporaries_.count) set_state(slot, 0, 0);
            if (slot % 4 == kWarpFile && guard_.lanes)
                spoil(slot, instruction.uniform ? e_.all_lanes : guard_.lanes, guard_.origin);
        }
    }
    if (may_branch && !is_clean(*e_.warp)) drop_dead_registers();
}

void UndefinedValues::drop_dead_registers() {
    const SlotSet live = Liveness::of(e_.program, false).after(e_.pc);
    const Mask lanes = e_.program.has_exec_mask() ? e_.all_lanes : e_.active | ~e_.warp->alive;
    const auto& states = of(*e_.warp).states;
    for (u32 number = 0; number < e_.program.warp_slots; ++number)
        if (const Slot slot = number << slot_shift_; states[number].lanes && !live.contains(slot))
            set_state(slot, states[number].lanes & ~lanes, states[number].origin);
}

void UndefinedValues::follow(const MicroOp& op) {
    static const auto kCall = operations_named("call"), kWgmma = operations_named("wgmma");
    static const auto kUnfollowed =
        operations_named("call_runtime", "note_collective", "note_folded");
    const Operation& operation = *op.operation;
    const Effect effect = operation.effect;
    const auto sources = e_.program.sources(op);
    const auto undefined = [&](Slot slot) { return state_of(slot).lanes != 0; };
    if (std::ranges::none_of(sources, undefined) || is_any_of(op, kUnfollowed)) return;
    const Mask active = e_.frame.active;
    if (effect == Effect::kControl) {
        for (Slot slot : is_any_of(op, kCall) ? sources.first(2) : sources)
            if (const auto state = state_of(slot); state.lanes & active)
                return branch_on({state.lanes & active, state.origin});
        return;
    }

    const std::size_t addresses = std::min<std::size_t>(operation.address_sources, sources.size());
    Mask reaching = active;
    if (addresses && std::holds_alternative<MemoryMode>(operation.default_mode) &&
        op.mode<MemoryMode>().bounded)
        reaching &= other_lanes(e_.frame[op.sources[1]], e_.frame.lanes, kOutOfRange) |
                    state_of(op.sources[1]).lanes;
    report_any(kUndefinedAddress, sources.first(addresses), reaching);
    const auto data = sources.subspan(addresses);
    const auto first = std::ranges::find_if(data, undefined);
    if (first == data.end()) return;
    origin_ = resolved(state_of(*first).origin, std::countr_zero(state_of(*first).lanes));
    if (addresses || is_any_of(op, kWgmma)) return void(has_undefined_data_ = true);
    if (effect != Effect::kPure && effect != Effect::kMatrixProduct &&
        effect != Effect::kReadsState)
        return;
    rehearse(op, active);
    if (is_rehearsed_) flip_comparison(op);
}

// A word that is wholly undefined could make a comparison go either way.
void UndefinedValues::flip_comparison(const MicroOp& op) {
    static const auto kComparisons = operations_named("compare", "compare_f32");
    if (!is_any_of(op, kComparisons)) return;
    for (Slot slot : {op.sources[0], op.sources[1]})
        for_each_lane(
            slot == op.results[0] ? 0 : state_of(slot).lanes & e_.frame.active, [&](int lane) {
                flipped_ |= Mask(is_poison(shadow_of(slot)[lane] ^ e_.frame[slot][lane])) << lane;
            });
}

// Executes a micro-op on the shadow values of its sources, and of the bytes in `spans_`.
void UndefinedValues::rehearse(const MicroOp& op, Mask lanes) {
    const auto sources = e_.program.sources(op);
    const std::size_t addresses =
        std::min<std::size_t>(op.operation->address_sources, sources.size());
    for (Slot slot : sources) fill_shadow(slot);
    for (Slot slot : e_.program.results(op)) fill_shadow(slot);
    for (Slot slot : sources.first(addresses)) {
        fill_shadow(slot, e_.all_lanes);
        set_state(slot, 0, 0);
    }
    Frame frame = e_.frame;
    frame.active = lanes;
    frame.files[kWarpFile] = reinterpret_cast<char*>(shadow_of(kWarpFile));
    frame.files[kTemporaryFile] =
        reinterpret_cast<char*>(shadow_of(kTemporaryFile)) - kTemporaryFile;

    Warp& warp = *e_.warp;
    const auto kept = std::tuple(e_.extra_steps, e_.ends_turn, e_.polls, e_.global_polls,
                                 e_.memory.changes, warp.polling, warp.poll_history);
    std::optional<Access> access;
    if (!spans_.empty()) access = e_.access;
    for (const Span& it : spans_)
        if (it.real != it.shadow) std::memcpy(it.data, it.shadow.data(), it.bytes);
    is_rehearsing = true;
    try {
        op.handler(op, frame);
        is_rehearsed_ = true;
    } catch (const Stop&) {
        report(kUndefinedAddress, origin_, frame.first_lane());  // a register's index
    }
    is_rehearsing = false;
    for (Span& it : spans_) std::memcpy(it.shadow.data(), it.data, it.bytes);
    for (const Span& it : spans_)
        if (std::memcmp(it.data, it.real.data(), it.bytes))
            std::memcpy(it.data, it.real.data(), it.bytes);
    if (access) e_.access = std::move(*access);
    std::tie(e_.extra_steps, e_.ends_turn, e_.polls, e_.global_polls, e_.memory.changes,
             warp.polling, warp.poll_history) = kept;
    launch_.spent += 4 + spans_.size() / 2;
}

void UndefinedValues::compare_results(const MicroOp& op) {
    for (Slot slot : e_.program.results(op)) {
        const auto before = state_of(slot);
        if (!is_rehearsed_) {
            static const auto kFills = operations_named("to_mask", "read_lane");
            const Mask written = is_any_of(op, kFills) ? e_.all_lanes : e_.frame.written;
            if (before.lanes) set_state(slot, before.lanes & ~written, before.origin);
            continue;
        }
        u32 *shadow = shadow_of(slot), *real = e_.frame[slot];
        for_each_lane(flipped_, [&](int lane) { shadow[lane] = ~real[lane]; });
        Mask lanes = 0;
        for_each_eight(e_.frame.lanes, [&](int lane) {
            lanes |= Mask(true_lanes(Eight(eight(shadow + lane) != eight(real + lane)))) << lane;
        });
        set_state(slot, lanes, lanes & e_.frame.written ? origin_ : before.origin);
    }
    for (const Span& it : keeps_spans_ ? std::span(spans_) : std::span<Span>{}) {
        it.memory->define_range(it.address, it.bytes);
        for (u32 byte = 0; byte < it.bytes; ++byte)
            if (const u8 difference = it.shadow[byte] ^ u8(it.data[byte]))
                it.memory->derive(it.address + byte, {difference, origin_});
    }
    spans_.clear();
    has_undefined_data_ = keeps_spans_ = false;
    flipped_ = 0;
    origin_ = kNone;
}

void UndefinedValues::read_absent_lanes(const MicroOp& op, Mask lanes, u32 source) {
    const Slot slot = op.results[0];
    if (slot % 4 == kPoolFile) return;
    for_each_lane(lanes, [&](int lane) {
        shadow_of(slot)[lane] = e_.frame[slot][lane] ^ kPoisons[lane % 4];
    });
    const u32 origin = origin_at(std::countr_zero(lanes), Region::kLane, source);
    set_state(slot, state_of(slot).lanes | lanes, origin);
}

void UndefinedValues::add_span(char* data, UndefinedMemory* memory, u64 address, u32 bytes) {
    Span& span = spans_.emplace_back(Span{data, memory, address, bytes, {}, {}});
    std::memcpy(span.real.data(), data, bytes);
    span.shadow = span.real;
}

// Gives a span's undefined bytes their shadow values. Its first is at `address` of the `region`.
void UndefinedValues::shade_span(Span& span, int lane, Region region, u64 address) {
    const Buffer* buffer = span.memory ? nullptr : e_.memory.nearest(address);
    for (u32 byte = 0; byte < span.bytes; ++byte) {
        const u64 at = span.address + byte;
        const bool is_outside = region == Region::kPastVariable;
        if (span.memory ? !is_outside && span.memory->is_defined(at) : buffer->is_defined(at))
            continue;
        const auto* derived = span.memory && !is_outside ? span.memory->derived(at) : nullptr;
        span.shadow[byte] ^= derived ? derived->difference : poison(at);
        if (origin_ == kNone)
            origin_ = derived ? derived->origin : origin_at(lane, region, address + byte);
    }
}

void UndefinedValues::rehearse_access(const MicroOp& op, const Frame& frame, const Places& places,
                                      Mask outside) {
    const Access& access = e_.access;
    const bool reads = access.kind != AccessKind::kStore, writes = access.kind != AccessKind::kLoad;
    if (writes && has_undefined_data_ && access.global) report_output(op, access.global);
    const Block& own = *e_.warp->block;
    for_each_lane(access.shared | access.local | (writes ? 0 : access.global), [&](int lane) {
        u64 address = access.offsets[lane] & kOffsetMask;
        Region region = outside >> lane & 1 ? Region::kPastVariable : Region::kShared;
        if (access.global >> lane & 1) {
            address = access.addresses[lane], region = Region::kGlobal;
            const Buffer* buffer = e_.memory.nearest(address);
            if (!buffer || !buffer->defined || !buffer->holds(address, access.bytes)) return;
            add_span(places[lane], nullptr, address, access.bytes);
        } else if (access.local >> lane & 1) {
            address = access.offsets[lane], region = Region::kLocal;
            const u32 thread = e_.warp->index * frame.lanes + lane;
            add_span(places[lane], &local, local_address(own, thread, u32(address)), access.bytes);
        } else {
            if (address + access.bytes > e_.geometry.shared_end + kSectorBytes / 2) return;
            const bool is_remote = access.remote >> lane & 1;
            const Block& block =
                is_remote ? *own.cluster->blocks[access.offsets[lane] >> kRankShift] : own;
            add_span(places[lane], &shared, shared_address(block, u32(address)), access.bytes);
        }
        if (reads) shade_span(spans_.back(), lane, region, address);
    });
    if (spans_.empty() || origin_ == kNone) return spans_.clear();
    keeps_spans_ = writes;
    const bool moves_rows = op.mode<MemoryMode>().matrices;
    rehearse(op, moves_rows ? e_.frame.active : frame.active & ~(writes ? access.global : 0));
}

void UndefinedValues::add_row(const Block& block, u32 offset, u32 bytes) {
    char* data = const_cast<char*>(block.shared.data()) + offset;
    add_span(data, &shared, shared_address(block, offset), bytes);
    shade_span(spans_.back(), e_.frame.first_lane(), Region::kShared, offset);
}

void UndefinedValues::rehearse_product(const MicroOp& op) {
    if (has_undefined_data_ || !spans_.empty()) rehearse(op, e_.frame.active);
}

void UndefinedValues::copy_undefined(const Block& block, u32 offset, u32 bytes, u64 from,
                                     int lane) {
    const u32 origin = origin_at(lane, Region::kGlobal, from);
    for (u64 at = shared_address(block, offset); bytes--; ++at)
        shared.derive(at, {poison(at), origin});
}

void UndefinedValues::put_out(const Block& block, u32 offset) {
    const int lane = e_.frame.first_lane();
    const u64 at = shared_address(block, offset);
    report(kUndefinedOutput, origin_of_byte(shared, at, lane, Region::kShared, offset), lane);
}

u32& UndefinedValues::column(const Block& block, u32 group, u32 number) {
    return columns_.at((block.rank * TensorMemory::kGroups + group) * TensorMemory::kColumns +
                       number);
}

void UndefinedValues::write_columns(const Block& block, const TensorRange& range, bool adds) {
    for_each_lane(columns_.empty() ? 0 : range.groups, [&](u32 group) {
        for (u32 number = range.first; number < range.first + range.count; ++number) {
            u32& state = column(block, group, number);
            if (!adds) state = kDefined;
            if (state == kUnwritten)
                state = origin_at(e_.frame.first_lane(), Region::kTensor, number);
        }
    });
}

void UndefinedValues::spoil_columns(const Block& block, const TensorRange& range,
                                    u32 shared_offset) {
    const u32 origin = origin_of_byte(shared, shared_address(block, shared_offset),
                                      e_.frame.first_lane(), Region::kShared, shared_offset);
    for_each_lane(columns_.empty() ? 0 : range.groups, [&](u32 group) {
        std::fill_n(&column(block, group, range.first), range.count, origin);
    });
}

// Unless each register takes one column, the load is undefined only if all that it reads is.
void UndefinedValues::load_columns(const MicroOp& op, const TensorRange& range,
                                   bool is_column_each) {
    const Block& block = *e_.warp->block;
    const auto results = e_.program.results(op);
    const u32 group = std::countr_zero(range.groups);
    const u32* first = columns_.empty() ? nullptr : &column(block, group, range.first);
    if (!first || (!is_column_each && std::count(first, first + range.count, kDefined))) return;
    for (u32 n = 0; n < results.size(); ++n) {
        const u32 number = range.first + (is_column_each ? n : 0);
        const u32 low = column(block, group, number);
        const u32 high = is_column_each ? column(block, group + 1, number) : low;
        const Mask lanes = (low == kDefined ? 0 : 0xFFFF) | (high == kDefined ? 0 : 0xFFFF0000);
        if (!lanes) continue;
        const u32 state = low == kDefined ? high : low;
        for_each_lane(lanes, [&](int lane) {
            shadow_of(results[n])[lane] = e_.frame[results[n]][lane] ^ kPoisons[lane % 4];
        });
        const int lane = std::countr_zero(lanes);
        set_state(results[n], lanes,
                  state == kUnwritten ? origin_at(lane, Region::kTensor, number) : state);
    }
}

}  // namespace drywarp
