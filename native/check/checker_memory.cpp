// What each kind of access means for the order, the shadows and the undefined values.
#include "check/checker.hpp"

namespace drywarp {
namespace {

using enum Stamp::Flag;

const MicroOp* plain_store(const MicroOp& op, u8 flags) {
    static const auto kStore = operations_named("store");
    return is_any_of(op, kStore) && !(flags & kStrong) ? &op : nullptr;
}

// Marks bytes of global memory as written, or else returns those that have not been.
u32 use_defined(Buffer& buffer, u64 sector, u32 bytes, bool writes) {
    constexpr u64 kGather = 0x0102040810204080;  // moves each byte's low bit to the top byte
    const u64 first = sector * kSectorBytes - buffer.start;
    char* flags = buffer.defined + first;
    u32 defined = 0;
    if (first < buffer.size && buffer.size - first >= kSectorBytes) {
        if (writes && bytes == ~0u) return std::memset(flags, 1, kSectorBytes), 0;
        for (u32 n = 0; n < kSectorBytes; n += 8) {
            u64 word;
            std::memcpy(&word, flags + n, sizeof word);
            defined |= u32(word * kGather >> 56) << n;
        }
    }
    u32 undefined = 0;
    for_each_lane(bytes & ~defined, [&](int byte) {
        if (first + byte >= buffer.size) return;
        if (writes) flags[byte] = 1;
        undefined |= u32(!flags[byte]) << byte;
    });
    return undefined;
}

}  // namespace

u8 Checker::flags_of(const MemoryMode& mode, bool has_result) const {
    const AccessKind kind = e_.access.kind;
    const InstructionFacts& it = facts();
    const u8 scope = it.is_block_scoped * kBlockScoped;
    if (kind == AccessKind::kStore) return kWrites | it.is_strong * kStrong | scope;
    if (kind != AccessKind::kLoad)
        return kWrites | kStrong | kAtomic | (mode.atomic_op == AtomicOp::kCas) * kRetries |
               (mode.steers && has_result) * kDecides | scope;
    return it.is_strong * kStrong | it.reads_data * kData | it.polls * kPolls |
           mode.steers * kRetries | scope;
}

void Checker::access(const MicroOp& op, const Frame& frame, const Places& places) {
    if (undefined_.is_rehearsing) return;
    const Access& access = e_.access;
    const MemoryMode& mode = op.mode<MemoryMode>();
    const u8 flags = flags_of(mode, op.result_count);
    const bool writes = flags & kWrites;
    const bool is_flag = plan_.has_flags && (flags & (kStrong | kPolls) || facts().may_signal);
    if (is_flag && mode.steers) use_flags(op, false);
    Mask outside = 0;
    bool reads_undefined = false;
    if (access.shared) reads_undefined |= shared_lanes(op, flags, outside);
    if (access.global && plan_.is_full) reads_undefined |= global_lanes(op, flags);
    if (access.local) reads_undefined |= local_lanes();
    if (reads_undefined || outside || undefined_.has_undefined_data())
        undefined_.rehearse_access(op, frame, places, outside);
    launch_.spent += flags & kAtomic ? frame.lanes / 2 : 2;
    if (!writes) return;
    // The rehearsal has seen the bytes as they were. It marks those that stay undefined.
    for (const auto& [memory, number, bytes] : written_) memory->define(number, bytes);
    written_.clear();
    if (access.shared | access.global)
        convergence_.note_store(mode.matrices ? e_.frame.active : access.shared | access.global);
    if (plain_store(op, flags) && !access.local && !launch_.has_varied(e_.pc)) note_values(op);
    if (is_flag) use_flags(op, true);
}

void Checker::note_values(const MicroOp& op) {
    const Access& access = e_.access;
    for_each_lane(access.shared | access.global, [&](int lane) {
        u64 value = 0;
        for (int n = kAddressSources; n < op.source_count; ++n)
            value = mix(value, e_.frame[op.sources[n]][lane]);
        launch_.note_store(
            e_.pc, access.global >> lane & 1 ? access.addresses[lane] : access.offsets[lane],
            value);
    });
}

// The next three return whether a lane reads undefined bytes.
bool Checker::shared_lanes(const MicroOp& op, u8 flags, Mask& outside) {
    const Access& access = e_.access;
    const MemoryMode& mode = op.mode<MemoryMode>();
    const Block& own = *e_.warp->block;
    const InstructionFacts& it = facts();
    const bool writes = flags & kWrites, reads = access.kind != AccessKind::kStore;
    Mask lanes = access.shared;
    alignas(32) u32 addresses[kMaxLanes];
    const u32 base = u32(undefined_.shared_address(own, 0));
    Mask past_end = 0;  // reads that --allow-overread lets through
    for_each_eight(e_.frame.lanes, [&](int first) {
        const Eight offsets = eight(access.offsets + first) & kOffsetMask;
        eight(addresses + first) = offsets + base;
        past_end |= Mask(true_lanes(Eight(offsets >= e_.geometry.shared_end))) << first;
        // The compiler merges accesses to neighbouring variables, so one byte inside is enough.
        if (it.end)
            outside |=
                Mask(true_lanes(Eight((offsets >= it.end) | (offsets + access.bytes <= it.begin))))
                << first;
    });
    lanes &= ~past_end, outside &= lanes;
    if (outside && writes) {
        const int lane = std::countr_zero(std::exchange(outside, 0));
        launch_.log.add({HazardKind::kOutsideVariable,
                         {},
                         e_.site(lane),
                         Region::kShared,
                         access.offsets[lane] & kOffsetMask});
    }
    lanes &= ~outside;
    const Block* last = nullptr;
    for_each_lane(access.remote, [&](int lane) {
        const SharedPlace place{*cluster_->blocks[access.offsets[lane] >> kRankShift],
                                access.offsets[lane] & kOffsetMask};
        addresses[lane] = u32(undefined_.shared_address(place.block, place.offset));
        if (std::exchange(last, &place.block) != &place.block) reach_block(place, lane, writes);
    });

    const bool is_copy = mode.uncounted && wait_counts_;  // AMD's load straight to LDS
    SectorVisit visit = visit_of(flags, false, is_copy ? Agent::kCopies : Agent::kWarp);
    // A histogram's lanes have no pattern, but soon have nothing left to record either.
    for_each_lane(flags & kAtomic ? lanes : 0, [&](int lane) {
        const u32 number = addresses[lane] / kSectorBytes,
                  bytes = byte_mask(addresses[lane] % kSectorBytes, access.bytes);
        const bool is_idle =
            visit.skips(sectors_[number], bytes) && !undefined_.shared.undefined(number, bytes);
        lanes &= ~(Mask(is_idle) << lane);
    });
    const LaneAddresses where{lanes, 0, addresses, access.bytes};
    u32 undefined = 0;
    for (const Piece& piece : touch_lanes(where, visit, !mode.matrices, plain_store(op, flags))) {
        const u32 unset = undefined_.shared.undefined(where.sector_of(piece), piece.bytes);
        if (reads) undefined |= unset;
        if (writes && unset)
            written_.push_back({&undefined_.shared, where.sector_of(piece), piece.bytes});
    }
    return undefined;
}

// Another block's shared memory exists only from when that block starts until it exits.
void Checker::reach_block(const SharedPlace& place, int lane, bool writes) {
    if (place.offset < plan_.user_begin || place.offset >= plan_.user_end) return;
    const u32 warp = id(*e_.warp), rank = place.block.rank;
    Site site = e_.site(lane);
    site.writes = writes;
    const u32* times = order_.known(warp).clock.data() + rank * warps_;
    if (!place.block.live_warps) launch_.log.add({HazardKind::kBlockExited, {}, site});
    if (std::ranges::max(std::span(times, warps_)) == 0)
        launch_.log.add({HazardKind::kBlockNotStarted, {}, site});
    remote_accesses_[rank * cluster_->blocks.size() * warps_ + warp] = {
        order_.now(warp, Agent::kWarp, 0), site};
}

// Calls `f` with the access's lanes in each buffer, and that buffer.
template <class F>
void Checker::for_each_global_part(F f) {
    constexpr u64 kReach = u64(1) << 30;
    const Access& access = e_.access;
    for (Mask rest = access.global; rest;) {
        const u64 first = access.addresses[std::countr_zero(rest)];
        Buffer* buffer = e_.memory.nearest(first);
        if (access.origin)
            return f({rest, access.origin, access.above_origin, access.bytes}, *buffer);
        alignas(32) u32 offsets[kMaxLanes] = {};
        LaneAddresses part{0, (first & -u64(kSectorBytes)) - kReach, offsets, access.bytes};
        for_each_lane(rest, [&](int lane) {
            const u64 offset = access.addresses[lane] - part.base;
            if (offset >= 2 * kReach || e_.memory.nearest(access.addresses[lane]) != buffer) return;
            offsets[lane] = u32(offset), part.lanes |= Mask(1) << lane;
        });
        rest &= ~part.lanes;
        if (buffer) f(part, *buffer);
    }
}

bool Checker::global_lanes(const MicroOp& op, u8 flags) {
    SectorVisit visit = visit_of(flags, true, Agent::kWarp);
    const bool changes = flags & kAtomic && op.mode<MemoryMode>().atomic_op != AtomicOp::kExch;
    u32 undefined = 0;
    for_each_global_part([&](const LaneAddresses& part, Buffer& buffer) {
        const auto pieces = touch_lanes(part, visit, true, plain_store(op, flags));
        for (const Piece& piece : pieces.first(buffer.defined ? pieces.size() : 0)) {
            const u64 number = part.sector_of(piece);
            if (const u32 unset = changes ? use_defined(buffer, number, piece.bytes, false) : 0) {
                const Site site = e_.site(std::countr_zero(piece.lanes));
                launch_.log.add({HazardKind::kUndefinedOutput, site, site, Region::kGlobal,
                                 number * kSectorBytes + std::countr_zero(unset)});
            }
            undefined |= use_defined(buffer, number, piece.bytes, flags & kWrites);
        }
    });
    return undefined;
}

bool Checker::local_lanes() {
    const Access& access = e_.access;
    const Warp& warp = *e_.warp;
    const bool reads = access.kind != AccessKind::kStore, writes = access.kind != AccessKind::kLoad;
    u32 undefined = 0;
    Mask overflowing = 0;
    for_each_lane(access.local, [&](int lane) {
        const u32 offset = access.offsets[lane], thread = warp.index * e_.frame.lanes + lane;
        overflowing |= Mask(offset < plan_.stack_begin || offset >= plan_.stack_end) << lane;
        for_each_sector(undefined_.local_address(*warp.block, thread, offset), access.bytes,
                        [&](u64 number, u32 bytes) {
                            const u32 unset = undefined_.local.undefined(number, bytes);
                            if (reads) undefined |= unset;
                            if (writes && unset)
                                written_.push_back({&undefined_.local, number, bytes});
                        });
    });
    if (overflowing)
        launch_.log.add({HazardKind::kStackOverflow,
                         {},
                         e_.site(std::countr_zero(overflowing)),
                         Region::kLocal});
    launch_.spent += 4;
    return undefined;
}

// A strong read of a flag acquires what the writes to it have released.
void Checker::use_flags(const MicroOp& op, bool releases) {
    const Access& access = e_.access;
    const MemoryMode& mode = op.mode<MemoryMode>();
    const u32 warp = id(*e_.warp), own = e_.warp->block->rank << kRankShift;
    const bool is_atomic = access.kind != AccessKind::kLoad && access.kind != AccessKind::kStore;
    const bool is_guess = !is_atomic && releases && !facts().is_strong;
    const auto address_of = [&](int lane) -> u64 {
        if (access.global >> lane & 1) return access.addresses[lane] & ~u64(3);
        return (access.offsets[lane] | (access.remote >> lane & 1 ? 0 : own)) & ~7u;
    };
    const Mask lanes = access.shared | access.global;
    bool is_one_word = true;
    for_each_lane(is_guess ? lanes : 0, [&](int lane) {
        is_one_word &= address_of(lane) == address_of(std::countr_zero(lanes));
    });
    if (!is_one_word) return;
    u64 last = ~u64(0);
    for_each_lane(lanes, [&](int lane) {
        const u64 address = address_of(lane);
        if (std::exchange(last, address) == address) return;
        const Sync flag{Sync::kFlag, address};
        const bool is_global = access.global >> lane & 1;
        if (is_global && !plan_.has_global_flags) return;
        const bool goes_far = is_global && plan_.is_full && !facts().is_block_scoped;
        if (releases) {
            // AMD's LDS serves all waves in order, and an mbarrier's arrival needs no fence.
            if (mode.atomic_op == AtomicOp::kArrive || (e_.program.has_exec_mask() && !is_global))
                order_.release(warp, flag);
            else
                order_.release_fenced(warp, flag);
            if (!goes_far) return;
            if (const Remote& published = order_.published(warp))
                launch_.remote.join(launch_.flags[address], published);
            return;
        }
        order_.acquire(warp, flag);
        const auto found = goes_far ? launch_.flags.find(address) : launch_.flags.end();
        if (found == launch_.flags.end()) return;
        // The programming guide's last block takes its ticket and reads on, with no fence.
        const AtomicOp change = mode.atomic_op;
        const bool counts =
            change == AtomicOp::kAdd || change == AtomicOp::kInc || change == AtomicOp::kDec;
        order_.observe(warp, found->second,
                       is_atomic && counts && e_.frame[op.sources[kAddressSources]][lane]);
    });
}

void Checker::scalar_access(u64 address, const MemoryMode& mode) {
    if (!plan_.is_full || undefined_.is_rehearsing) return;
    // The compiler widens such loads, so only the first word is sure to be wanted.
    SectorVisit visit = visit_of(flags_of(mode, true), true, Agent::kWarp);
    touch_range(address, sizeof(u32), visit);
}

void Checker::copy_by_threads() {
    const Access& access = e_.access;
    const Block& block = *e_.warp->block;
    const LaneAddresses to{access.shared, undefined_.shared_address(block, 0), access.offsets,
                           access.bytes};
    SectorVisit write = visit_of(kWrites, false, Agent::kCopies);
    for (const Piece& piece : touch_lanes(to, write, false))
        undefined_.shared.define(to.sector_of(piece), piece.bytes);
    const InstructionFacts& it = facts();
    for_each_lane(it.end ? access.shared : 0, [&](int lane) {
        if (access.offsets[lane] < it.begin || access.offsets[lane] >= it.end)
            launch_.log.add({HazardKind::kOutsideVariable,
                             {},
                             e_.site(lane),
                             Region::kShared,
                             access.offsets[lane]});
    });
    if (!plan_.is_full) return;
    SectorVisit read = visit_of(0, true, Agent::kWarp);
    for_each_global_part([&](const LaneAddresses& part, Buffer& buffer) {
        const auto pieces = touch_lanes(part, read, false);
        for (const Piece& piece : pieces.first(buffer.defined ? pieces.size() : 0)) {
            const u32 unset = use_defined(buffer, part.sector_of(piece), piece.bytes, false);
            for_each_lane(unset ? piece.lanes : 0, [&](int lane) {
                for (u32 byte = 0; byte < access.bytes; ++byte)
                    if (const u64 from = part.of(lane) + byte; unset >> from % kSectorBytes & 1)
                        undefined_.copy_undefined(block, access.offsets[lane] + byte, 1, from,
                                                  lane);
            });
        }
    });
}

void Checker::write_range(const SharedPlace& place, u32 bytes, Agent agent, u32 barrier,
                          bool reduces) {
    const u64 address = undefined_.shared_address(place.block, place.offset);
    SectorVisit visit = visit_of(kWrites | reduces * (kStrong | kAtomic), false, agent, barrier);
    touch_range(address, bytes, visit);
    undefined_.shared.define_range(address, bytes);
    if (agent == Agent::kMbarrier && e_.access.bulk) bulk_places_.push_back({place, bytes});
}

void Checker::store_in_bulk(const SharedPlace& from, u32 bytes, bool to_global) {
    // Between blocks, the receiver's mbarrier tells when the source has been read.
    SectorVisit visit = visit_of(to_global ? 0 : kOnlyChecks, false, Agent::kCopies);
    touch_range(undefined_.shared_address(from.block, from.offset), bytes, visit);
    if (!to_global) return;
    bulk_stores_[id(*e_.warp)] = {visit.stamp.moment(), e_.site(e_.frame.first_lane())};
    bulk_places_.push_back({from, bytes});
}

// Definedness passes through a bulk load only if all of it is undefined, and out through a store
// only if the tensor's edge cuts nothing off.
void Checker::end_bulk_copy(const MemoryMode& mode) {
    const bool stores = mode.route == Route::kToGlobal;
    const u8 flags = stores * kWrites | mode.reduces * (kStrong | kAtomic);
    // TMA reads from L2, as a strong load does.
    SectorVisit visit =
        visit_of(stores ? flags : kStrong | kData, true, stores ? Agent::kCopies : Agent::kWarp);
    u64 moved = 0, unset = 0;
    for (const auto& [address, bytes] : e_.access.rows) {
        moved += bytes;
        if (!plan_.is_full) continue;
        touch_range(address, bytes, visit);
        Buffer* buffer = e_.memory.nearest(address);
        for_each_sector(address, buffer->defined ? bytes : 0, [&](u64 number, u32 mask) {
            unset += std::popcount(use_defined(*buffer, number, mask, stores));
        });
    }
    for (const auto& [place, bytes] : bulk_places_) {
        if (!stores && moved && unset == moved)
            undefined_.copy_undefined(place.block, place.offset, bytes, e_.access.rows[0].first,
                                      e_.frame.first_lane());
        const u64 first = undefined_.shared_address(place.block, place.offset);
        u64 found = 0;
        for_each_sector(first, stores && moved == bytes ? bytes : 0, [&](u64 number, u32 mask) {
            if (const u32 undefined = undefined_.shared.undefined(number, mask);
                undefined && !found)
                found = 1 + number * kSectorBytes + std::countr_zero(undefined);
        });
        if (found) undefined_.put_out(place.block, u32(found - 1 - first + place.offset));
    }
}

// Every use of an mbarrier must come after its initialisation.
void Checker::use_mbarrier(const SharedPlace& place) {
    const u64 address = undefined_.shared_address(place.block, place.offset);
    SectorVisit visit = visit_of(kOnlyChecks, false, Agent::kWarp);
    touch_range(address, sizeof(u64), visit);
}

void Checker::define(u32 thread, Space space, u32 offset, u32 bytes) {
    const Block& block = *e_.warp->block;
    if (space == Space::kShared)
        return undefined_.shared.define_range(undefined_.shared_address(block, offset), bytes);
    undefined_.local.define_range(undefined_.local_address(block, thread, offset), bytes);
}

// With `is_repeat`, another warp of the warpgroup has named the same rows.
void Checker::read_rows(const Block& block, std::span<const u32> offsets, u32 bytes, Agent agent,
                        bool is_repeat) {
    if (undefined_.is_rehearsing) return;
    u32 addresses[kMaxLanes] = {};
    Mask rows = 0;
    for (u32 n = 0; n < offsets.size(); ++n) {
        if (u64(offsets[n]) + bytes > e_.geometry.shared_end) continue;
        const u32 address = addresses[n] = u32(undefined_.shared_address(block, offsets[n]));
        rows |= Mask(1) << n, ++operand_rows_;
        if (!undefined_.shared.undefined(address / kSectorBytes,
                                         byte_mask(address % kSectorBytes, bytes)))
            continue;
        ++undefined_rows_, undefined_row_ = offsets[n];
        if (agent == Agent::kProducts) undefined_.add_row(block, offsets[n], bytes);
    }
    if (is_repeat) return;
    SectorVisit visit = visit_of(0, false, agent);
    touch_lanes({rows, 0, addresses, bytes}, visit, false);
}

void Checker::end_operand() {
    if (undefined_rows_ && undefined_rows_ == operand_rows_) undefined_operand_ = undefined_row_;
    operand_rows_ = undefined_rows_ = 0;
}

void Checker::begin_product(const MicroOp& op) {
    undefined_operand_ = kNone;
    if (!undefined_.is_rehearsing) undefined_.rehearse_product(op);
}

// A word of the shadow stands for 16 lanes of a column.
void Checker::tensor_access(const Block& block, const TensorRange& range, bool writes, Agent agent,
                            bool adds) {
    if (!e_.geometry.uses_tensor_memory) return;
    SectorVisit visit = visit_of(writes * kWrites, false, agent);
    visit.uses_proxy = false;
    for_each_lane(range.groups, [&](u32 group) {
        const u64 word = (block.rank * TensorMemory::kGroups + group) * TensorMemory::kColumns;
        touch_range(tensor_begin_ + 4 * (word + range.first), 4 * range.count, visit);
    });
    if (!writes && agent == Agent::kWarp) loaded_columns_ = range;
    if (!writes || agent == Agent::kWarp) return;
    undefined_.write_columns(block, range, adds);
    if (undefined_operand_ != kNone) undefined_.spoil_columns(block, range, undefined_operand_);
}

}  // namespace drywarp
