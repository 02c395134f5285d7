// What an atomic does to the bytes that it names.
#pragma once

#include "exec/addressing.hpp"

namespace drywarp {

void apply_atomic(const MemoryMode& mode, bool global, u32* words, const u32* operands);

}  // namespace drywarp
