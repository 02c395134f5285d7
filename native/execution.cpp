#include "execution.hpp"

#include <algorithm>

namespace drywarp {

Execution::Execution(Program code, const Geometry& geometry, GlobalMemory& memory,
                     std::vector<ConstantBank> banks)
    : program(std::move(code)),
      geometry(geometry),
      memory(memory),
      banks(std::move(banks)),
      all_lanes(~Mask(0) >> (64 - geometry.lanes)),
      pool_(program.pool.size() * geometry.lanes * sizeof(u32)),
      temporaries_(program.temporary_slots * geometry.lanes * sizeof(u32)) {
    u32* pool = reinterpret_cast<u32*>(pool_.data());
    for (u32 value : program.pool) pool = std::fill_n(pool, geometry.lanes, value);
    frame.files[kPoolFile] = pool_.data() - kPoolFile;
    frame.files[kTemporaryFile] = temporaries_.data() - kTemporaryFile;
    frame.lanes = geometry.lanes;
    frame.execution = this;

    for (u32 thread = 0; thread < geometry.warps() * geometry.lanes; ++thread) {
        thread_ids[0].push_back(thread % geometry.block[0]);
        thread_ids[1].push_back(thread / geometry.block[0] % geometry.block[1]);
        thread_ids[2].push_back(thread / geometry.block[0] / geometry.block[1]);
    }
}

Block* Execution::start_block(u64 index, u32 sm) {
    if (idle_blocks_.empty()) {
        blocks_.push_back(std::make_unique<Block>(geometry.lanes, geometry.warps(),
                                                  program.warp_slots, geometry.shared_end + 32,
                                                  geometry.local_bytes, u32(blocks_.size())));
        idle_blocks_.push_back(blocks_.back().get());
    }
    Block* block = idle_blocks_.back();
    idle_blocks_.pop_back();
    block->start(index, geometry.threads());
    block->sm = sm;
    return block;
}

Stop Execution::stop(const char* kind, int lane, Space space, u64 address, u32 bytes) const {
    const u32 thread = warp->index * geometry.lanes + lane;
    return {kind, pc, warp->block->index, thread, space, address, bytes, {}, warp->caller(lane)};
}

void Execution::polled(u64 signature, u64 address, bool global) {
    constexpr u64 kReadsPerPoll = 1 << 14;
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
        global_polls += global && ++global_reads_ % kReadsPerPoll == 0;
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
    if (address >> 32 == kSharedWindow) return within(block.shared.data(), geometry.shared_end);
    if (address >> 32 == kLocalWindow && block.local && thread < geometry.threads())
        return within(block.local->data() + u64(thread) * geometry.local_bytes,
                      geometry.local_bytes);
    std::string text;
    const Buffer* buffer = memory.nearest(address);
    for (; buffer && buffer->holds(address, 1) && text.size() < bytes; ++address)
        text += *buffer->readable(address - buffer->start);
    return text;
}

}  // namespace drywarp
