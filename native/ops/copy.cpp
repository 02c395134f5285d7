// Micro-ops that copy between global and shared memory, and those that wait for them.
//
// The data moves at once, unless there is a seed. The timing and the checker decide when it counts
// as having landed.
#include "check/checker.hpp"
#include "exec/mbarrier.hpp"
#include "exec/tensor_map.hpp"
#include "ops/atomic.hpp"

namespace drywarp {
namespace {

constexpr u32 kPiece = 16;  // bytes in which bulk copies are aligned and swizzled

// After the global address come the shared one, its offset, and whether to read at all.
void copy_async(const MicroOp& op, const Frame& frame, const MemoryMode& mode) {
    Execution& e = *frame.execution;
    const u32 size = mode.bytes;
    const u32 *low = frame[op.sources[0]], *high = frame[op.sources[1]];
    const i32 offset = i32(*frame[op.sources[2]]);
    Places from, to;
    e.access.begin(AccessKind::kStore, size);
    MemoryMode in_shared = mode;
    in_shared.space = Space::kShared;
    resolve_lanes(frame, in_shared, frame[op.sources[3]], high, i32(*frame[op.sources[4]]), to);
    LateCopies& late = e.warp->block->cluster->late_copies;
    for_each_lane(e.seed ? frame.active : 0, [&](int lane) { late.note(to[lane], size); });
    if (mode.tracks_gaps)
        for_each_lane(frame.active, [&](int lane) {
            track_gaps(e, mode, AccessKind::kStore, {*e.warp->block, e.access.offsets[lane]}, size);
        });

    e.access.kind = AccessKind::kLoad;
    e.access.coherent = mode.coherent;
    e.access.whole_rows = true;
    Frame whole = frame;
    whole.active &= true_lanes(frame[op.sources[5]], frame.lanes);
    Mask partial = 0;
    if (mode.zero_fills)
        for_each_lane(whole.active,
                      [&](int lane) { partial |= Mask((low[lane] + offset) % size != 0) << lane; });
    if (whole.active &= ~partial) resolve_lanes(whole, mode, low, high, offset, from);
    if (Checker* checker = e.warp->block->checker) checker->copy_by_threads();
    const bool is_usual = size == kPiece && whole.active == frame.active && to.base && from.base;
    if (!mode.skips_data && is_usual && !e.memory.watched)
        for_each_lane(frame.active,
                      [to = to.base, from = from.base, at = to.offsets, of = from.offsets](
                          int lane) { std::memcpy(to + at[lane], from + of[lane], kPiece); });
    else if (!mode.skips_data)
        for_each_lane(frame.active, [&](int lane) {
            static constexpr char kZeros[32] = {};
            e.memory.write(to[lane], whole.active >> lane & 1 ? from[lane] : kZeros, size);
        });
    if (partial) e.access.origin = 0;
    for_each_lane(partial, [&](int lane) {
        const u64 marked = frame.wide(op.sources, lane) + offset;
        const u64 address = e.access.addresses[lane] = marked & -u64(size);
        const u32 bytes = size - marked % size;
        e.access.global |= Mask(1) << lane;
        const Buffer& buffer = global_range(e, lane, mode, address, bytes);
        if (!mode.skips_data)
            e.memory.write(to[lane], buffer.readable(address - buffer.start), bytes);
    });
    if (e.seed) late.hold_for_warp(e.memory, *e.warp);
}

// A bulk copy in progress. Its sources are the same in all lanes.
struct Bulk {
    enum Source { kLow, kHigh, kShared, kBarrier, kReceivers, kExtent, kCoordinates };

    Bulk(const MicroOp& op, const Frame& frame, const MemoryMode& mode)
        : e(*frame.execution), op(op), lane(frame.first_lane()), mode(mode) {
        e.landings.clear();
        const AccessKind writing = mode.reduces ? AccessKind::kReduction : AccessKind::kStore;
        e.access.begin(mode.route == Route::kToGlobal ? writing : AccessKind::kLoad, kPiece);
        e.access.coherent = e.access.bulk = true;
        e.access.rows.clear();
    }

    u32 operator[](int source) const { return e.frame[op.sources[source]][lane]; }
    u64 global() const { return e.frame.wide(op.sources, lane); }

    void put(char* to, const char* from, u32 bytes, const MemoryMode& how) const {
        if (!mode.reduces) return e.memory.write(to, from, bytes);
        u32 words[8] = {}, operands[16] = {};
        std::memcpy(words, to, bytes);
        std::memcpy(operands, from, bytes);
        apply_atomic(how, true, words, operands);
        e.memory.write(to, words, bytes);
    }

    // Calls `fill` with each block's place for the data, and has its mbarrier count the bytes,
    // without any `padding` among them.
    template <class F>
    void deliver(u32 bytes, u32 alignment, F fill, u32 padding = 0) const {
        const u32 receivers = (*this)[kReceivers], address = (*this)[kShared];
        // A copy takes longer than the products before it, which may race with it and still win.
        e.warp->block->cluster->pending.move_data();
        for_each_lane(receivers ? receivers : 1, [&](u32 rank) {
            const auto at = [&](u32 own) {
                return receivers ? rank << kRankShift | (own & kOffsetMask) : own;
            };
            const SharedPlace place = cluster_shared(e, lane, at(address), bytes, alignment);
            const u32 named = (*this)[kBarrier], odd = mode.signals_pair << kRankShift;
            const u32 barrier = (at(named) & ~odd) | (named & odd);
            LateCopies& late = place.block.cluster->late_copies;
            const bool is_late = e.seed && !mode.reduces;
            if (is_late) late.note(place.data(), bytes);
            if (!mode.skips_data) fill(place);
            if (is_late) late.hold_for_barrier(e.memory, barrier);
            if (mode.tracks_gaps) track_gaps(e, mode, AccessKind::kStore, place, bytes);
            if (Checker* checker = place.block.checker)
                checker->write_range(place, bytes, Agent::kMbarrier, barrier, mode.reduces);
            change_barrier(e, lane, barrier, {0, -i64(bytes - padding), 0, true});
            e.access.copied_bytes += bytes;
        });
    }

    SharedPlace source(u32 address, u32 bytes, u32 alignment) const {
        const SharedPlace place = own_shared(e, lane, address, bytes, alignment);
        if (Checker* checker = place.block.checker)
            checker->store_in_bulk(place, bytes, mode.route == Route::kToGlobal);
        e.access.copied_bytes += bytes;
        return place;
    }

    Execution& e;
    const MicroOp& op;
    const int lane;
    const MemoryMode& mode;
};

// The extent counts pieces. Between blocks, the low word is the address of the source.
void copy_bulk(const MicroOp& op, const Frame& frame, const MemoryMode& mode) {
    const Bulk bulk(op, frame, mode);
    Execution& e = bulk.e;
    const u32 bytes = (bulk[Bulk::kExtent] & 0xFFFF) * kPiece;
    if (mode.route == Route::kBetweenBlocks) {
        const SharedPlace from = bulk.source(bulk[Bulk::kLow], bytes, kPiece);
        const std::vector<char> data(from.data(), from.data() + bytes);
        e.access.remote = frame.active;
        return bulk.deliver(bytes, kPiece, [&](const SharedPlace& to) {
            for (u32 at = 0; at < bytes; at += kPiece)
                bulk.put(to.data() + at, &data[at], kPiece, mode);
        });
    }
    const u64 address = bulk.global();
    if (address % kPiece) throw e.stop("misaligned", bulk.lane, Space::kGlobal, address, kPiece);
    if (!bytes) return;
    Buffer& buffer = global_range(e, bulk.lane, mode, address, bytes);
    const u64 first = address - buffer.start;
    e.access.rows.push_back({address, bytes});
    if (mode.route == Route::kToShared)
        return bulk.deliver(bytes, kPiece, [&](const SharedPlace& to) {
            for (u32 at = 0; at < bytes; at += kPiece)
                e.memory.write(to.data() + at, buffer.readable(first + at), kPiece);
        });
    const SharedPlace from = bulk.source(bulk[Bulk::kShared], bytes, kPiece);
    for (u32 at = 0; at < bytes && !mode.skips_data; at += kPiece)
        bulk.put(buffer.writable(first + at), from.data() + at, kPiece, mode);
}

// The address is a tensor map's, and the extent holds im2col's offsets.
void copy_tensor(const MicroOp& op, const Frame& frame, const MemoryMode& mode) {
    constexpr u32 kAlignment = 128;
    const Bulk bulk(op, frame, mode);
    Execution& e = bulk.e;
    const int count = op.source_count - Bulk::kCoordinates;
    const TensorMap map(e, bulk.lane, bulk.global(), count, mode.traversal);
    TensorMap::Corner corner{
        {}, mode.traversal == Traversal::kIm2col ? bulk[Bulk::kExtent] & 0xFFFF : 0};
    for (int d = 0; d < std::min(count, TensorMap::kMaxDimensions); ++d)
        corner.coordinates[d] = i32(bulk[Bulk::kCoordinates + d]);
    if (i64(corner.coordinates[0]) * map.element_bits % (8 * map.piece_bytes))
        throw e.broken_rule(bulk.lane, "tensor-corner");
    const bool stores = mode.route == Route::kToGlobal;
    if (stores && std::ranges::min(corner.coordinates) < 0)
        throw e.broken_rule(bulk.lane, "tensor-negative");

    // Calls `f` with the offset in the box, the data in the tensor if any, and its bytes. A row
    // that is all inside goes to `takes_row` first.
    const auto for_each_piece = [&](auto takes_row, auto f) {
        map.for_each_row(corner, [&](u32 row, u64 address, u32 first, u32 end) {
            Buffer* buffer = first < end ? e.memory.nearest(address + first) : nullptr;
            if (buffer && end - first == map.tensor_row_bytes &&
                takes_row(row, *buffer, address - buffer->start))
                return;
            for (u32 at = 0; at < map.tensor_row_bytes; at += map.piece_bytes, row += kPiece) {
                const u32 bytes = at < first || at >= end ? 0 : std::min(map.piece_bytes, end - at);
                f(row, buffer, bytes ? address + at - buffer->start : 0, bytes);
            }
        });
    };
    const auto skips_row = [](auto&&...) { return false; };
    const u32 bytes = map.box_bytes;
    Buffer* last = nullptr;
    map.for_each_row(corner, [&](u32, u64 address, u32 first, u32 end) {
        if (first >= end) return;
        const u64 start = address + first;
        if (last && last->holds(start, end - first) && !e.coverage)
            last->mark(start - last->start, end - first, stores ? Touch::kWritten : Touch::kRead);
        else
            last = &global_range(e, bulk.lane, mode, start, end - first);
        e.access.rows.push_back({start, end - first});
    });
    if (stores) {
        const SharedPlace from = bulk.source(bulk[Bulk::kShared], bytes, kAlignment);
        const MemoryMode how = mode.reduces ? map.reduction(e, bulk.lane, mode) : mode;
        if (mode.skips_data) return;
        return for_each_piece(skips_row, [&](u32 at, Buffer* buffer, u64 offset, u32 inside) {
            char piece[kPiece];
            std::memcpy(piece, from.block.shared.data() + map.swizzled(from.offset + at), kPiece);
            map.store(piece, from.offset + at);
            if (map.piece_bytes == 12 && inside) buffer->join_pages(offset, inside, true);
            if (inside) bulk.put(buffer->writable(offset), piece, inside, how);
        });
    }
    const auto fill = [&](const SharedPlace& to) {
        char* const shared = to.block.shared.data();
        const auto load_row = [&](u32 row, const Buffer& buffer, u64 offset) {
            const char* from =
                map.loads_unchanged() && !e.memory.watched ? buffer.flat(false) : nullptr;
            const u32 first = to.offset + row, end = first + map.row_bytes;
            for (u32 at = first; from && at < end; at += kPiece)
                std::memcpy(shared + map.swizzled(at), from + offset + (at - first), kPiece);
            return from != nullptr;
        };
        for_each_piece(load_row, [&](u32 at, Buffer* buffer, u64 offset, u32 inside) {
            char piece[kPiece];
            if (map.piece_bytes == 12 && inside) buffer->join_pages(offset, inside, false);
            map.load(piece, to.offset + at, inside ? buffer->readable(offset) : nullptr, inside);
            e.memory.write(shared + map.swizzled(to.offset + at), piece, kPiece);
        });
    };
    bulk.deliver(bytes, kAlignment, fill, bytes / kPiece * (kPiece - map.piece_bytes));
}

// Asks for the work of a cluster that has not started. The answer has its first block's x, its y
// and z in one word, and whether there was one. With receivers, all of the cluster's blocks get it.
void claim_cluster(const MicroOp& op, const Frame& frame, const MemoryMode& mode) {
    const Bulk bulk(op, frame, mode);
    Execution& e = bulk.e;
    u32 answer[4] = {};
    if (const auto work = e.claim(*e.warp->block->cluster)) {
        const auto& grid = e.geometry.grid;
        const u64 block = e.geometry.block_of(*work, 0), row = block / grid[0];
        answer[0] = u32(block % grid[0]), answer[1] = u32(row % grid[1] | row / grid[1] << 16);
        answer[2] = 1;
    }
    bulk.deliver(kPiece, kPiece,
                 [&](const SharedPlace& to) { e.memory.write(to.data(), answer, kPiece); });
}

// Fills shared memory with zeros. Sources: its address, and a count of 8 bytes each.
void clear_shared(const MicroOp& op, const Frame& frame, const MemoryMode& mode) {
    Execution& e = *frame.execution;
    const int lane = frame.first_lane();
    const u32 bytes = 8 * std::min(frame[op.sources[1]][lane], kOffsetMask);
    const SharedPlace place = own_shared(e, lane, frame[op.sources[0]][lane], bytes, 8);
    constexpr u64 kZeros = 0;
    for (u32 at = 0; at < bytes; at += 8) e.memory.write(place.data() + at, &kZeros, 8);
    if (mode.tracks_gaps) track_gaps(e, mode, AccessKind::kStore, place, bytes);
    if (place.block.checker) place.block.checker->write_range(place, bytes, Agent::kWarp);
}

// Closes a group of copies or products, which the scoreboard then counts.
void commit_group(const MicroOp&, const Frame& frame, u32 scoreboard) {
    Warp& warp = *frame.execution->warp;
    const u32 queue = scoreboard % Order::kQueues;
    if (warp.block->checker) warp.block->checker->commit(queue);
    if (frame.execution->seed) warp.block->cluster->late_copies.commit(warp, queue);
    if (queue != Order::kProductQueue) return;
    ++warp.products;
    wake_warpgroup(warp);
}

// The source is the number of groups that may stay in flight.
void await_groups(const MicroOp& op, const Frame& frame, u32 scoreboard) {
    Warp& warp = *frame.execution->warp;
    const u32 queue = scoreboard % Order::kQueues, pending = *frame[op.sources[0]];
    if (warp.block->checker) warp.block->checker->await(queue, pending);
    if (Execution& e = *frame.execution; e.seed && queue != Order::kProductQueue)
        warp.block->cluster->late_copies.await(e.memory, warp, queue, pending);
    if (queue == Order::kProductQueue && warp.products > pending)
        await_products(warp, warp.products - pending);
}

}  // namespace

void add_copy_ops(Operations& table) {
    table["copy_async"] = operation<copy_async>(Effect::kCopy, 0, kAddressSources + 3);
    table["copy_bulk"] = operation<copy_bulk>(Effect::kCopy, 0, Bulk::kExtent + 1);
    table["copy_tensor"] = operation<copy_tensor>(Effect::kCopy, 0, kAny);
    table["claim_cluster"] = operation<claim_cluster>(Effect::kControl, 0, Bulk::kExtent);
    table["clear_shared"] = operation<clear_shared>(Effect::kControl, 0, 2);
    table["commit_group"] = operation<commit_group>(Effect::kControl, 0, 0);
    table["await_groups"] = operation<await_groups>(Effect::kControl, 0, 1);
}

}  // namespace drywarp
