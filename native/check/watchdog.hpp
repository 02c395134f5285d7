// Finds out whether running blocks can ever finish.
#pragma once

#include "exec/execution.hpp"

namespace drywarp {

// Runs the blocks for about `budget` steps, calling `step` for each. If their whole state
// repeats they can never finish, and the result says where each warp is. Otherwise it is empty.
std::vector<Waiter> find_repetition(Execution& execution, const std::vector<Block*>& blocks,
                                    u64 budget, const std::function<void(Warp&)>& step);

// Adds what the lanes that are not running wait for.
void add_blocked_lanes(const Block& block, std::vector<Waiter>& waiters);

}  // namespace drywarp
