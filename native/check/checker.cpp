#include "check/checker.hpp"

#include "ops/shuffle.hpp"

namespace drywarp {

Checker::Checker(LaunchCheck& launch)
    : launch_(launch),
      plan_(launch.plan),
      e_(launch.execution),
      warps_(e_.geometry.warps()),
      tensor_begin_(u64(e_.geometry.cluster_size()) * (e_.geometry.shared_end / kSectorBytes + 2) *
                    kSectorBytes),
      order_(launch.remote, launch.epochs, e_.geometry.cluster_size(), warps_, plan_),
      undefined_(launch),
      convergence_(launch) {
    if (plan_.is_full && e_.program.has_exec_mask()) wait_counts_.emplace(launch, order_);
    if (plan_.finds_non_finite) non_finite_.emplace(launch);
}

void Checker::start(Cluster& cluster) {
    constexpr u64 kTensorBytes = TensorMemory::kGroups * TensorMemory::kColumns * sizeof(u32);
    const u64 blocks = cluster.blocks.size();
    cluster_ = &cluster;
    number_ = u32(cluster.work);
    spent_at_start_ = launch_.spent;
    for (const auto& block : cluster.blocks) block->checker = this;
    order_.start(number_);
    shadow_.clear();
    sectors_.assign(
        (tensor_begin_ + e_.geometry.uses_tensor_memory * blocks * kTensorBytes) / kSectorBytes,
        {});
    undefined_.start(cluster);
    convergence_.start();
    if (wait_counts_) wait_counts_->start();
    if (non_finite_) non_finite_->start();
    bulk_stores_.assign(blocks * warps_, {});
    remote_accesses_.assign(blocks > 1 ? blocks * blocks * warps_ : 0, {});
    barriers_.resize(blocks);
    launch_.spent += blocks * warps_ + sectors_.size() / 64;
}

void Checker::detach() {
    for (const auto& block : cluster_->blocks) block->checker = nullptr;
}

u32 Checker::advance(Warp& warp) {
    const Instruction& next = e_.program.instructions[warp.pc];
    const u64 extra_steps = e_.extra_steps;
    const bool runs = next.quiet_run && undefined_.can_skip_run(warp) && !non_finite_;
    const u32 count = runs ? next.quiet_run : 1;
    if (runs) {
        if (wait_counts_) wait_counts_->pass(warp, id(warp), count);
        e_.run(warp, count, HotRuns::kQuiet);
    } else {
        step(warp);
    }
    launch_.spent += count + (e_.extra_steps - extra_steps);
    if (!plan_.is_full && launch_.spent - spent_at_start_ > plan_.patience && cluster_->live_warps)
        detach();
    return count;
}

void Checker::step(Warp& warp) {
    const Instruction& instruction = e_.program.instructions[warp.pc];
    if (wait_counts_) wait_counts_->pass(warp, id(warp), 1);
    if (non_finite_) non_finite_->begin(warp, id(warp));
    e_.enter(warp, 1);
    undefined_.begin_instruction(instruction);
    if (e_.enable(instruction)) {
        for (const MicroOp& op : e_.program.ops_of(instruction)) apply(op);
        if (non_finite_) non_finite_->end(id(warp));
    }
    undefined_.end_instruction(instruction);
    if (!warp.active) warp.reschedule();
}

void Checker::apply(const MicroOp& op) {
    static const auto kShuffle = operations_named("shuffle");
    Mask absent = 0;  // the lanes whose source takes no part
    u32 sources[kMaxLanes], within[kMaxLanes];
    if (has_absent_lanes_ && is_any_of(op, kShuffle)) {
        find_shuffle_sources(op, e_.frame, op.mode<Shuffle>(), sources, within);
        for_each_lane(u32(e_.frame.active), [&](int lane) {
            const Mask present = e_.frame.active & (members_[lane] | Mask(1) << lane);
            absent |= (~present >> sources[lane] & 1) << lane;
        });
    }
    undefined_.begin(op);
    op.handler(op, e_.frame);
    undefined_.end(op);
    if (absent) undefined_.read_absent_lanes(op, absent, sources[std::countr_zero(absent)]);
    if (op.operation->effect == Effect::kCopy && e_.access.bulk)
        end_bulk_copy(op.mode<MemoryMode>());
    bulk_places_.clear();
    if (!collisions_.empty()) judge_collisions();
    if (op.operation->effect != Effect::kTensorMemory) return;
    undefined_operand_ = kNone;
    if (const auto range = std::exchange(loaded_columns_, {})) {
        const TensorAccess& mode = op.mode<TensorAccess>();
        undefined_.load_columns(op, *range, mode.shape == TensorShape::kFull32 && !mode.packs);
    }
}

void Checker::reach_barrier() {
    barriers_[e_.warp->block->rank] = e_.site(e_.frame.first_lane());
    if (facts().syncthreads) convergence_.reach_syncthreads(facts().syncthreads);
}

void Checker::arrive(const Warp& warp, u32 barrier) {
    order_.release(id(warp), {Sync::kBarrier, warp.block->rank << kRankShift | barrier});
}

void Checker::open_barrier(const Block& block, u32 number, const Barrier& barrier) {
    const Sync sync{Sync::kBarrier, block.rank << kRankShift | number};
    if (block.live_warps < warps_) order_.merge(sync, {Sync::kExits, block.rank});
    for_each_lane(barrier.waiting, [&](int w) { order_.acquire(block.rank * warps_ + w, sync); });
    const bool holds_all = u32(std::popcount(barrier.waiting)) == block.live_warps;
    if (holds_all && cluster_->blocks.size() == 1) order_.set_floor(sync);
    if (holds_all && !barrier.expected)
        convergence_.open_barrier(block, barriers_[block.rank].pc, barriers_[block.rank].thread);
    order_.forget(sync);
    launch_.spent += 2 * barrier.arrived;
}

// A block's shared memory ends with its last warp, so all that uses it must have been waited for.
void Checker::exit(const Warp& warp) {
    const Block& block = *warp.block;
    const u32 blocks = u32(cluster_->blocks.size());
    order_.release(id(warp), {Sync::kExits, block.rank});
    if (blocks > 1) order_.release(id(warp), {Sync::kClusterArrivals});
    if (block.live_warps > 1) return;
    const Clock& known = order_.clock_of({Sync::kExits, block.rank});
    const auto report = [&](HazardKind kind, std::span<const Pending> all) {
        for (const Pending& it : all)
            if (it.moment.time > known[it.moment.agent]) launch_.log.add({kind, {}, it.site});
    };
    report(HazardKind::kBulkStoreUnread,
           std::span(bulk_stores_).subspan(block.rank * warps_, warps_));
    if (blocks > 1)
        report(HazardKind::kBlockExited,
               std::span(remote_accesses_).subspan(block.rank * blocks * warps_, blocks * warps_));
}

// Lanes that exchange values have converged as they do at a `__syncwarp()`.
void Checker::collective(const MicroOp& op, const Frame& frame, Collective kind) {
    const Warp& warp = *e_.warp;
    const u32* masks = frame[op.sources[0]];
    const bool is_known = kind != Collective::kUnknownMask;
    has_absent_lanes_ = false;
    if (frame.lanes != kChunk) return;
    for (Mask rest = frame.active; rest;) {
        const u32 given = masks[std::countr_zero(rest)];
        const Mask lanes = is_known ? rest & ~other_lanes(masks, kChunk, given) : rest;
        const u32 mask = is_known ? given : u32(lanes);
        if (is_known && kind != Collective::kConverges)
            convergence_.reach_collective(lanes, mask, kind == Collective::kExchange);
        order_.converge(id(warp), mask & warp.enabled, !(warp.alive & ~mask));
        if ((mask & frame.active) != e_.all_lanes) {
            has_absent_lanes_ = true;
            for_each_lane(lanes, [&](int lane) { members_[lane] = mask; });
        } else {
            std::fill_n(members_, kChunk, mask);
        }
        rest &= ~lanes;
    }
}

void Checker::fence(Fence kind) {
    if (kind == Fence::kProxy || plan_.has_flags) order_.fence(id(*e_.warp), kind);
}

namespace {

void note_fence(const MicroOp&, const Frame& frame, u32 kind) {
    if (Checker* checker = frame.execution->warp->block->checker) checker->fence(Fence(kind));
}

// The source is a register that may have been given a NaN for lack of a value.
void note_folded(const MicroOp& op, const Frame& frame) {
    if (Checker* checker = frame.execution->warp->block->checker)
        checker->note_folded(op.sources[0]);
}

// The source is the mask.
void note_collective(const MicroOp& op, const Frame& frame, u32 kind) {
    if (Checker* checker = frame.execution->warp->block->checker)
        checker->collective(op, frame, Collective(kind));
}

}  // namespace

void add_checker_ops(Operations& table) {
    table["note_fence"] = frequent_operation<note_fence>(Effect::kNote, 0, 0);
    table["note_folded"] = operation<note_folded>(Effect::kNote, 0, 1);
    table["note_collective"] = frequent_operation<note_collective>(Effect::kNote, 0, 1);
}

}  // namespace drywarp
