// A block's tensor memory: 128 lanes of 512 columns of 32 bits, which it allocates by columns.
//
// Each block has all the columns to itself. Occupancy accounts for blocks that share an SM's.
#pragma once

#include "matrix/engine.hpp"
#include "memory/global_memory.hpp"

namespace drywarp {

// Some columns, in some of the eight groups of 16 lanes.
struct TensorRange {
    u32 groups = 0, first = 0, count = 0;
};

class TensorMemory {
  public:
    static constexpr u32 kColumns = 512, kGroups = 8, kGroupLanes = 16, kAllGroups = 255;
    static constexpr u32 kUnitColumns = 32, kUnits = kColumns / kUnitColumns;  // of allocation

    // An address has the lane in its high half. Each quarter of the SM reaches only its own 32
    // lanes, so all that counts is which half of those it names.
    static u32 column_of(u32 address) { return address & 0xFFFF; }
    static u32 half_of(u32 address) { return address >> 20 & 1; }

    // Returns the words of a group of lanes, from a column on.
    Tile at(u32 group, u32 column) {
        if (!words_) words_ = std::make_unique<ZeroPages>(kGroups * kColumns * sizeof(*Tile{}));
        return reinterpret_cast<Tile>(words_->data()) + group * kColumns + column;
    }

    bool holds(u32 first, u32 count) const {
        if (first >= kColumns || count > kColumns - first) return false;
        const u32 units = (2u << (first + count - 1) / kUnitColumns) - (1u << first / kUnitColumns);
        return (allocated & units) == units;
    }

    void reset() {
        allocated = 0, may_allocate = true;
        if (words_) std::memset(words_->data(), 0, kGroups * kColumns * sizeof(*Tile{}));
    }

    u32 allocated = 0;  // a bit for each unit
    bool may_allocate = true;
    struct Owner {
        u32 pc, thread;
    } owners[kUnits] = {};

  private:
    std::unique_ptr<ZeroPages> words_;
};

}  // namespace drywarp
