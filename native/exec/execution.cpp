#include "exec/execution.hpp"

#include "check/checker.hpp"
#include "exec/mbarrier.hpp"
#include "sampling/affine_check.hpp"

namespace drywarp {

Execution::Execution(const Program& program, const Geometry& geometry, GlobalMemory& memory,
                     std::vector<ConstantBank> banks)
    : program(program),
      geometry(geometry),
      memory(memory),
      banks(std::move(banks)),
      all_lanes(~Mask(0) >> (64 - geometry.lanes)),
      pool_(program.pool_slots * geometry.lanes * sizeof(u32)),
      temporaries_(program.temporary_slots * geometry.lanes * sizeof(u32)),
      hot_runs_(*this) {
    frame.files[kPoolFile] = pool_.data() - kPoolFile;
    frame.files[kTemporaryFile] = temporaries_.data() - kTemporaryFile;
    frame.lanes = geometry.lanes;
    frame.execution = this;
    lane_sets[Call::kAll] = all_lanes;

    for (u32 thread = 0; thread < geometry.warps() * geometry.lanes; ++thread) {
        thread_ids[0].push_back(thread % geometry.block[0]);
        thread_ids[1].push_back(thread / geometry.block[0] % geometry.block[1]);
        thread_ids[2].push_back(thread / geometry.block[0] / geometry.block[1]);
    }
}

void Execution::fill_pool(const std::vector<u32>& values) {
    u32* pool = reinterpret_cast<u32*>(pool_.data());
    for (u32 value : values) pool = std::fill_n(pool, geometry.lanes, value);
}

u64 Geometry::block_of(u64 cluster_index, u32 rank) const {
    u64 index = 0, scale = 1;
    for (int axis = 0; axis < 3; ++axis) {
        const u32 across = grid[axis] / cluster[axis];
        index += scale * (cluster_index % across * cluster[axis] + rank % cluster[axis]);
        cluster_index /= across, rank /= cluster[axis], scale *= grid[axis];
    }
    return index;
}

Cluster* Execution::start_cluster(u64 index, u32 first_sm, std::optional<u64> work) {
    const u32 size = geometry.cluster_size();
    if (idle_clusters_.empty()) {
        auto cluster = std::make_unique<Cluster>();
        for (u32 rank = 0; rank < size; ++rank)
            cluster->blocks.push_back(std::make_unique<Block>(
                geometry.lanes, geometry.warps(), program.warp_slots, geometry.shared_end + 32,
                geometry.local_bytes, u32(clusters_.size() * size + rank)));
        idle_clusters_.push_back(clusters_.emplace_back(std::move(cluster)).get());
    }
    Cluster* cluster = idle_clusters_.back();
    idle_clusters_.pop_back();
    cluster->index = index;
    cluster->work = work.value_or(index);
    cluster->pending.clear();
    cluster->live_warps = size * geometry.warps();
    cluster->suspended = 0;
    cluster->has_read = false;
    cluster->reset_barrier();
    cluster->late_copies.start(seed ? size * geometry.warps() : 0);
    for (u32 rank = 0; rank < size; ++rank) {
        Block& block = *cluster->blocks[rank];
        block.start(size == 1 ? cluster->work : geometry.block_of(cluster->work, rank),
                    geometry.threads(), geometry.registers);
        u64 rest = block.index;
        for (int axis = 0; axis < 3; ++axis)
            block.coordinates[axis] = u32(rest % geometry.grid[axis]), rest /= geometry.grid[axis];
        block.sm = first_sm + rank;
        block.rank = rank;
        block.cluster = cluster;
        block.checker = nullptr;
        if (const auto [barrier, parity] = geometry.pair_allocator; barrier) {
            preset_barrier(block, barrier, 1);
            block.shared[parity] = rank % 2 == 0;  // so the even block's first wait is over
        }
        if (program.has_exec_mask())
            for (Warp& w : block.warps) set_up(w);
    }
    if (check) check->begin(*cluster);
    return cluster;
}

void Execution::set_up(Warp& w) {
    warp = &w;
    frame.files[kWarpFile] = w.registers;
    frame.active = frame.written = w.active = w.alive = all_lanes;
    if (const u64* code = affine_check ? nullptr : hot_runs_.find({hot_runs_.entry()}, w))
        return run_code(code, frame);
    for (u32 n = program.entry.first_op; n < program.entry.end_op; ++n)
        if (const MicroOp& op = program.ops[n]; affine_check)
            affine_check->apply(op);
        else
            op.handler(op, frame);
}

void Execution::run_cold(Warp& w, u32 count) {
    while (count--) step(w);
}

std::optional<u64> Execution::claim(Cluster& cluster) {
    const u64 next = geometry.clusters() + (claims_in_order ? claimed_ : cluster.work);
    if (next >= geometry.grid_clusters()) return {};
    ++claimed_;
    return cluster.work = next;
}

std::optional<u64> Execution::end_cluster(Cluster* cluster) {
    if (check) check->end(*cluster);
    idle_clusters_.push_back(cluster);
    return claim(*cluster);
}

Site Execution::site(int lane) const {
    if (!(warp->enabled >> lane % kMaxLanes & 1)) lane = std::countr_zero(warp->enabled);
    lane %= geometry.lanes;
    return {pc, warp->caller(lane), warp->block->index, warp->index * geometry.lanes + lane};
}

Stop Execution::stop(const char* kind, int lane, Space space, u64 address, u32 bytes) const {
    const Site at = site(lane);
    return {kind, pc, at.block, at.thread, space, address, bytes, {}, at.caller};
}

void Execution::polled(u64 signature, u64 address, bool global) {
    constexpr u64 kReadsPerPoll = 1 << 14, kMaxFirstReaders = 1 << 16;
    Cluster& cluster = *warp->block->cluster;
    if (global && !std::exchange(cluster.has_read, true) && first_readers.size() < kMaxFirstReaders)
        first_readers.push_back(cluster.index);
    auto& history = warp->poll_history;
    signature = mix(signature, pc);
    warp->polling = std::find(history.begin(), history.end(), signature) != history.end();
    warp->poll = {pc, address, global};
    if (warp->polling) {
        ends_turn = true;
        polls += 1;
        global_polls += global;
    } else {
        // A wait on many places outlasts the history, and other blocks must still get to run.
        global_polls += global && ++global_reads % kReadsPerPoll == 0;
        std::shift_right(history.begin(), history.end(), 1);
        history[0] = signature;
    }
}

std::string Execution::peek(u32 thread, u64 address, u64 bytes) {
    const Block& block = *warp->block;
    const auto within = [&](const char* data, u64 size) {
        const u32 offset = u32(address);
        return offset < size ? std::string(data + offset, std::min(bytes, size - offset)) : "";
    };
    if (address >> 32 == kSharedWindow) {
        address -= block.rank << kRankShift;
        return within(block.shared.data(), geometry.shared_end);
    }
    if (address >> 32 == kLocalWindow && block.local && thread < geometry.threads())
        return within(block.local->data() + u64(thread) * geometry.local_bytes,
                      geometry.local_bytes);
    std::string text;
    const Buffer* buffer = memory.nearest(address);
    for (; buffer && buffer->holds(address, 1) && text.size() < bytes; ++address)
        text += *buffer->readable(address - buffer->start);
    return text;
}

bool Execution::poke(u32 thread, u64 address, const char* data, u32 bytes) {
    Block& block = *warp->block;
    const auto within = [&](Space space, char* to, u64 begin, u64 end) {
        const u64 offset = u32(address);
        if (offset < begin || offset + bytes > end) return false;
        std::copy_n(data, bytes, to + offset);
        if (block.checker) block.checker->define(thread, space, u32(offset), bytes);
        return true;
    };
    if (address >> 32 == kSharedWindow) {
        address -= block.rank << kRankShift;
        return within(Space::kShared, block.shared.data(), geometry.shared_begin,
                      geometry.shared_end);
    }
    if (address >> 32 == kLocalWindow && block.local && thread < geometry.threads())
        return within(Space::kLocal, block.local->data() + u64(thread) * geometry.local_bytes, 0,
                      geometry.local_bytes);
    Buffer* buffer = memory.nearest(address);
    if (!buffer || !buffer->holds(address, bytes)) return false;
    buffer->written = true;
    if (buffer->defined) std::memset(buffer->defined + (address - buffer->start), 1, bytes);
    for (u32 i = 0; i < bytes; ++i) *buffer->writable(address - buffer->start + i) = data[i];
    return true;
}

}  // namespace drywarp
