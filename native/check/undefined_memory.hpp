// Which bytes of a cluster's shared or local memory hold nothing that the kernel has defined.
#pragma once

#include "check/shadow.hpp"
#include "memory/global_memory.hpp"

namespace drywarp {

class UndefinedMemory {
  public:
    // A byte that is undefined, though something wrote it: it was computed from such bytes.
    struct Derived {
        u8 difference;  // between its value and its shadow value
        u32 origin;
    };

    explicit UndefinedMemory(u64 sectors) : masks_(sectors * sizeof(u32)) {}

    void clear() {
        for (u64 sector : touched_) defined(sector) = 0;
        touched_.clear(), derived_.clear();
    }

    u32 undefined(u64 sector, u32 bytes) const { return bytes & ~defined(sector); }

    void define(u64 sector, u32 bytes) {
        if (!defined(sector)) touched_.push_back(sector);
        defined(sector) |= bytes;
    }
    void define_range(u64 address, u64 bytes) {
        for_each_sector(address, bytes, [&](u64 sector, u32 mask) { define(sector, mask); });
    }

    bool is_defined(u64 address) const {
        return defined(address / kSectorBytes) >> address % kSectorBytes & 1;
    }
    void derive(u64 address, Derived value) {
        defined(address / kSectorBytes) &= ~(1u << address % kSectorBytes);
        derived_[address] = value;
        // Undefining a sector again and again must not make the list grow.
        if (touched_.size() > 2 * distinct_ + 1024) drop_repeats();
    }

    // Returns null if an undefined byte has never been written.
    const Derived* derived(u64 address) const {
        const auto found = derived_.find(address);
        return found == derived_.end() ? nullptr : &found->second;
    }

  private:
    u32& defined(u64 sector) const { return reinterpret_cast<u32*>(masks_.data())[sector]; }
    void drop_repeats() {
        std::ranges::sort(touched_);
        touched_.erase(std::unique(touched_.begin(), touched_.end()), touched_.end());
        distinct_ = touched_.size();
    }

    ZeroPages masks_;
    std::vector<u64> touched_;
    std::size_t distinct_ = 0;
    std::unordered_map<u64, Derived> derived_;
};

}  // namespace drywarp
