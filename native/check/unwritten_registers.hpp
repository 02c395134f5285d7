// Finds the registers that a kernel may read before it has written them.
#pragma once

#include "core/program.hpp"

namespace drywarp {

// A write under a guard counts, and paths end at calls and indirect jumps. So few are found in a
// correct kernel, and following them costs little.
std::vector<Slot> unwritten_registers(const Program& program);

}  // namespace drywarp
