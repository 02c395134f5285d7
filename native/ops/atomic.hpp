// What an atomic does to the bytes that it names.
#pragma once

#include "exec/addressing.hpp"

namespace drywarp {

// In the order of `isa/memory_mode.py`.
enum AtomicType : u32 { kU32, kI32, kU64, kI64, kHalf, kBrainFloat, kF32, kF32Flushed, kF64 };

void apply_atomic(MemoryMode mode, bool global, u32* words, const u32* operands);

}  // namespace drywarp
