// The micro-ops of `tcgen05`, but for its products: allocation, loads, stores, copies and commits.
#include "check/checker.hpp"
#include "exec/mbarrier.hpp"
#include "exec/tensor_access.hpp"
#include "matrix/shared_matrix.hpp"

namespace drywarp {
namespace {

constexpr u32 kLanes = 32, kGroupLanes = TensorMemory::kGroupLanes;

// Looks for as many free units as the source says, aligned to their number. The results are whether
// it found them, and the first.
void allocate(const MicroOp& op, const Frame& frame, bool is_paired) {
    Execution& e = *frame.execution;
    const int lane = frame.first_lane();
    const auto blocks = blocks_of(e, is_paired);
    const u32 count = frame[op.sources[0]][lane];
    if (count - 1 >= TensorMemory::kUnits) throw e.broken_rule(lane, "tensor-columns");
    if (!e.warp->block->tensor_memory.may_allocate) throw e.broken_rule(lane, "tensor-permit");
    u32 taken = 0, first = 0;
    for (const auto& block : blocks) taken |= block->tensor_memory.allocated;
    const u32 units = (1u << count) - 1;
    while (taken & units << first) first += std::bit_ceil(count);
    const bool found = first + count <= TensorMemory::kUnits;
    for (const auto& block : blocks.first(found ? blocks.size() : 0)) {
        block->tensor_memory.allocated |= units << first;
        std::fill_n(block->tensor_memory.owners + first, count,
                    TensorMemory::Owner{e.pc, e.warp->index * kLanes + lane});
    }
    store_broadcast(frame, op.results[0], found ? ~0u : 0);
    store_broadcast(frame, op.results[1], found ? first : 0);
}

// The source has a bit for each unit that stays allocated.
void deallocate(const MicroOp& op, const Frame& frame) {
    Execution& e = *frame.execution;
    Block& block = *blocks_of(e, false)[0];
    const u32 freed = block.tensor_memory.allocated & ~frame[op.sources[0]][frame.first_lane()];
    for_each_lane(freed, [&](u32 unit) {
        constexpr u32 kColumns = TensorMemory::kUnitColumns;
        check_tensor_access(e, block, {TensorMemory::kAllGroups, unit * kColumns, kColumns}, true,
                            Agent::kWarp);
    });
    block.tensor_memory.allocated &= ~freed;
}

void relinquish(const MicroOp&, const Frame& frame) {
    frame.execution->warp->block->tensor_memory.may_allocate = false;
}

// A warp's load or store, of its own quarter of the lanes.
class Transfer {
  public:
    // If it moves data, the micro-op has so many `results`, and `sources` after the address.
    Transfer(const MicroOp& op, const Frame& frame, TensorAccess mode, u32 results, u32 sources)
        : mode_(mode), memory_(frame.execution->warp->block->tensor_memory) {
        Execution& e = *frame.execution;
        if (op.result_count != !mode.skips_data * results ||
            op.source_count != 1 + !mode.skips_data * sources)
            throw e.stop("refused", 0);
        if (frame.active != e.all_lanes) throw e.broken_rule(frame.first_lane(), "whole-warp");
        const u32 address = *frame[e.program.sources(op)[0]];
        const bool is_full = mode.shape == TensorShape::kFull32;
        group_ = e.warp->index % 4 * 2 + (is_full ? 0 : TensorMemory::half_of(address));
        column_ = TensorMemory::column_of(address);
        const u32 columns = mode.registers << mode.packs << !(is_full || has_half_warp());
        check_tensor_access(e, *blocks_of(e, false)[0],
                            {(is_full ? 3u : 1u) << group_, column_, columns}, !results,
                            results ? Agent::kWarp : Agent::kCopies);
        if (!mode.skips_data) e.extra_steps += mode.registers / 4;
    }

    bool has_half_warp() const { return mode_.shape >= TensorShape::kLowThreads; }

    // Calls `f` with each lane that takes part in a register, and its word of tensor memory. With
    // `packs`, the next column's word is `kGroupLanes` further on.
    void for_each_word(u32 number, auto f) const {
        const auto each = [&](u32 first, u32 count, u32 group, auto row, auto column) {
            const Tile words = memory_.at(group, column_);
            for (u32 n = 0; n < count; ++n) f(first + n, &words[column(n) << mode_.packs][row(n)]);
        };
        const auto own_row = [](u32 n) { return n; };
        const auto same_column = [=](u32) { return number; };
        switch (mode_.shape) {
            case TensorShape::kFull32:
                each(0, kGroupLanes, group_, own_row, same_column);
                return each(kGroupLanes, kGroupLanes, group_ + 1, own_row, same_column);
            case TensorShape::kHalf64:
                return each(
                    0, kLanes, group_, [](u32 n) { return n / 4 + n % 2 * 8; },
                    [=](u32 n) { return n / 2 % 2 + 2 * number; });
            case TensorShape::kHalf128:
                return each(
                    0, kLanes, group_, [=](u32 n) { return n / 4 + number % 2 * 8; },
                    [=](u32 n) { return n % 4 + number / 2 * 4; });
            case TensorShape::kHalf256:
                return each(
                    0, kLanes, group_, [=](u32 n) { return n / 4 + number / 2 % 2 * 8; },
                    [=](u32 n) { return n % 4 * 2 + number % 2 + number / 4 * 8; });
            default:
                return each(mode_.shape == TensorShape::kLowThreads ? 0 : kGroupLanes, kGroupLanes,
                            group_, own_row, same_column);
        }
    }

  private:
    const TensorAccess mode_;
    TensorMemory& memory_;
    u32 group_, column_;
};

// Sources: the address and, if only half of the warp loads, the results as they were.
void load(const MicroOp& op, const Frame& frame, TensorAccess mode) {
    const bool keeps_half = mode.shape >= TensorShape::kLowThreads;
    const Transfer transfer(op, frame, mode, mode.registers, keeps_half * mode.registers);
    const Program& program = frame.execution->program;
    for (u32 n = 0; n < op.result_count; ++n) {
        u32* to = frame[program.results(op)[n]];
        if (keeps_half) std::memmove(to, frame[program.sources(op)[1 + n]], kLanes * sizeof(u32));
        if (mode.packs)
            transfer.for_each_word(n, [&](u32 lane, const u32* word) {
                to[lane] = (word[0] & 0xFFFF) | word[kGroupLanes] << 16;
            });
        else
            transfer.for_each_word(n, [&](u32 lane, const u32* word) { to[lane] = *word; });
    }
}

// Sources: the address and the data.
void store(const MicroOp& op, const Frame& frame, TensorAccess mode) {
    const Transfer transfer(op, frame, mode, 0, mode.registers);
    for (u32 n = 0; n + 1 < op.source_count; ++n) {
        const u32* from = frame[frame.execution->program.sources(op)[1 + n]];
        if (mode.packs)
            transfer.for_each_word(n, [&](u32 lane, u32* word) {
                word[0] = from[lane] & 0xFFFF, word[kGroupLanes] = from[lane] >> 16;
            });
        else
            transfer.for_each_word(n, [&](u32 lane, u32* word) { *word = from[lane]; });
    }
}

void land_copy(const TensorCopy& mode, const SharedMatrix& from, Block& block, u32 column) {
    for (u32 lane = 0; lane < 128; ++lane) {
        const u32 row = mode.repeats_nearby ? lane / 64 * 32 + lane % 32 : lane % mode.rows;
        for (u32 piece = 0; piece < mode.row_bytes / kPieceBytes; ++piece) {
            u32 words[4];
            from.fetch(block, from.piece_of(row, piece), words, mode.element_bits % 8);
            const Tile to = block.tensor_memory.at(lane / kGroupLanes, column + 4 * piece);
            for (u32 n = 0; n < 4; ++n) to[n][lane % kGroupLanes] = words[n];
        }
    }
}

// Sources: the address in tensor memory, and the two words of the source's descriptor.
void copy(const MicroOp& op, const Frame& frame, TensorCopy mode) {
    Execution& e = *frame.execution;
    const int lane = frame.first_lane();
    const auto blocks = blocks_of(e, mode.is_paired);
    const SharedMatrix from(frame.wide(op.sources + 1, lane), mode.row_bytes);
    const u32 column = TensorMemory::column_of(frame[op.sources[0]][lane]);
    const TensorRange range{TensorMemory::kAllGroups, column, mode.row_bytes / 4u};
    for (const auto& block : blocks) {
        from.check(e, *block, 0, mode.rows, Agent::kTensorCore);
        check_tensor_access(e, *block, range, true, Agent::kTensorCore);
    }
    if (mode.skips_data) return defer(e, {});
    defer(e, [=] {
        for (const auto& block : blocks) land_copy(mode, from, *block, column);
    });
}

bool is_awaited(const SharedPlace& place) {
    return std::ranges::any_of(place.block.warps, [&](const Warp& warp) {
        return warp.awaited.what == Await::kPhase && warp.awaited.object == place.offset;
    });
}

// Arrives at an mbarrier once the earlier products and copies have landed. Sources: its address,
// and a mask of the blocks in which to arrive, or 0 for the one that the address names.
void commit(const MicroOp& op, const Frame& frame) {
    Execution& e = *frame.execution;
    const int lane = frame.first_lane();
    const u32 address = frame[op.sources[0]][lane], receivers = frame[op.sources[1]][lane] & 0xFFFF;
    const auto for_each_barrier = [&](auto f) {
        for_each_lane(receivers ? receivers : 1, [&](u32 rank) {
            f(receivers ? rank << kRankShift | (address & kOffsetMask) : address);
        });
    };
    bool lands_now = false;
    for_each_barrier([&](u32 barrier) {
        const SharedPlace place = cluster_shared(e, lane, barrier, 8, 8);
        lands_now |= is_awaited(place);
        if (Checker* checker = place.block.checker) {
            const Sync arrivals{Sync::kArrivals, place.address()};
            checker->release(*e.warp, arrivals), checker->release_tensor_core(arrivals);
        }
    });
    PendingEffects& pending = e.warp->block->cluster->pending;
    lands_now ? pending.land(e) : pending.make_room(e);
    e.landings.clear();
    for_each_barrier([&](u32 barrier) {
        if (lands_now)
            change_barrier(e, lane, barrier, {.arrivals = 1, .lands = true, .commits = true});
        else
            e.landings.push_back(
                &pending.add({.pc = e.pc, .barrier = barrier, .time = e.clock}).time);
    });
}

}  // namespace

void add_tensor_memory_ops(Operations& table) {
    table["tensor_allocate"] = operation<allocate>(Effect::kControl, 2, 1);
    table["tensor_deallocate"] = operation<deallocate>(Effect::kControl, 0, 1);
    table["tensor_relinquish"] = operation<relinquish>(Effect::kControl, 0, 0);
    table["tensor_commit"] = operation<commit>(Effect::kControl, 0, 2);
    table["tensor_load"] = operation<load>(Effect::kTensorMemory, kListed, kListed);
    table["tensor_store"] = operation<store>(Effect::kTensorMemory, kListed, kListed);
    table["tensor_copy"] = operation<copy>(Effect::kTensorMemory, 0, 3);
    table["tensor_load"].address_sources = table["tensor_store"].address_sources = 1;
    table["tensor_copy"].address_sources = 3;
}

}  // namespace drywarp
