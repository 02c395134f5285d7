// The checks that every use of tensor memory goes through.
#pragma once

#include "check/order.hpp"
#include "exec/execution.hpp"

namespace drywarp {

// Returns the blocks that an operation reaches: the warp's own, or it and its peer, the even first.
std::span<const std::unique_ptr<Block>> blocks_of(Execution& execution, bool is_paired);

// Checks that a range is allocated, and tells the checker. A write that `adds` also reads.
void check_tensor_access(Execution& execution, const Block& block, const TensorRange& range,
                         bool writes, Agent agent, bool adds = false);

// Queues what the tensor cores will do. `land` may be empty.
void defer(Execution& execution, std::function<void()> land);

}  // namespace drywarp
