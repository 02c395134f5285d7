#include "exec/tensor_access.hpp"

#include "check/checker.hpp"

namespace drywarp {

std::span<const std::unique_ptr<Block>> blocks_of(Execution& e, bool is_paired) {
    const Block& own = *e.warp->block;
    const std::span all(own.cluster->blocks);
    if (e.frame.lanes != 32) throw e.stop("refused", 0);
    if (!is_paired) return all.subspan(own.rank, 1);
    if (all.size() % 2) throw e.broken_rule(e.frame.first_lane(), "tensor-pair");
    return all.subspan(own.rank & ~1u, 2);
}

void check_tensor_access(Execution& e, const Block& block, const TensorRange& range, bool writes,
                         Agent agent, bool adds) {
    if (!block.tensor_memory.holds(range.first, range.count))
        throw e.stop("tensor-unallocated", e.frame.first_lane(), Space::kGeneric, range.first,
                     range.count);
    if (block.checker) block.checker->tensor_access(block, range, writes, agent, adds);
}

void defer(Execution& e, std::function<void()> land) {
    PendingEffects& pending = e.warp->block->cluster->pending;
    pending.make_room(e);
    pending.add({e.pc, std::move(land)});
}

}  // namespace drywarp
