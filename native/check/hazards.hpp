// What the checker finds. `execute/hazards/` groups these by source line, and words them.
#pragma once

#include <map>

#include "core/program.hpp"

namespace drywarp {

DRYWARP_ENUM(HazardKind, u8,
             // Between two accesses:
             kRace, kSameValue,
             kNoAcquire,  // the reader saw a flag that followed the write, but has no fence
             kNoProxyFence,
             // Of the `second` site alone:
             kBlockExited, kBlockNotStarted, kBulkStoreUnread, kOutsideVariable, kStackOverflow,
             kNotInMask,
             // The `first` site made a value, and the second uses it:
             kUndefinedOutput, kUndefinedAddress, kUndefinedBranch, kNotAwaited, kNonFinite,
             // The `second` site is a barrier or collective, and other threads are at the first:
             kSkippedBarrier, kOtherBarrier, kSkippedCollective)

// Where the bytes lie. `kLane` is a shuffle's source, and `kPastVariable` is shared memory outside
// the variable that the address comes from. `kFolded` is a NaN that the compiler has put for
// arithmetic on a variable with no value.
DRYWARP_ENUM(Region, u8, kNone, kShared, kGlobal, kLocal, kTensor, kLane, kPastVariable, kRegister,
             kFolded)

struct Site {
    u32 pc = kNone, caller = kNone;
    u64 block = 0;
    u32 thread = 0;
    bool writes = false;
    bool is_vague = false;  // the thread may have been another of an earlier block
    DRYWARP_FIELDS(pc, caller, block, thread, writes, is_vague)
};

struct Hazard {
    HazardKind kind;
    Site first, second;  // in the order of this run
    Region region = Region::kNone;
    u64 address = 0;  // or a lane, a mask, or a column of tensor memory
    u64 count = 1;
    DRYWARP_FIELDS(kind, first, second, region, address, count)
};

// Keeps the first example of each hazard, in the order in which they were found.
class HazardLog {
  public:
    explicit HazardLog(u32 lanes) : lanes_(lanes) {}

    [[gnu::noinline]] void add(const Hazard& it) {
        const bool in_one_block = it.first.block == it.second.block;
        const bool in_one_warp =
            in_one_block && it.first.thread / lanes_ == it.second.thread / lanes_;
        const Key key{it.first.pc, it.second.pc, it.kind, it.region, in_one_block + in_one_warp};
        if (const auto known = places_.find(key); known != places_.end())
            return void(++found[known->second].count);
        // Unrolled code has very many pairs of instructions, so each has a limit of partners.
        const u64 last = u64(it.second.pc) << 16 | u8(it.kind) << 8 | u8(it.region);
        if (seconds_[last]++ >= kMostPartners) return;
        places_[key] = found.size();
        found.push_back(it);
    }

    std::vector<Hazard> found;

  private:
    static constexpr u32 kMostPartners = 16;
    using Key = std::tuple<u32, u32, HazardKind, Region, int>;
    const u32 lanes_;
    std::map<Key, std::size_t> places_;
    std::map<u64, u32> seconds_;
};

}  // namespace drywarp
