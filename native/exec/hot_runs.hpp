// Optimises the straight runs of a program that are executed often. Copies are propagated, and
// micro-ops whose results nothing needs are dropped.
#pragma once

#include <deque>

#include "exec/threaded_code.hpp"
#include "exec/warp.hpp"

namespace drywarp {

class HotRuns {
  public:
    explicit HotRuns(const Execution& execution);

    // Stands for the instruction that sets up a warp.
    u32 entry() const { return u32(entries_.size() / kKeys - 1); }

    enum Kind : u8 { kStraight, kPrivate, kQuiet };  // as `Instruction` describes them
    static constexpr u32 kKeys = 6;                  // for each instruction

    struct Key {
        u32 pc;
        bool is_masked;
        Kind kind;

        u32 number() const { return kKeys * pc + 2 * kind + is_masked; }
    };

    // Returns a warp's code for a run, or null while that is cold.
    const u64* find(Key key, const Warp& warp) {
        const Entry& entry = entries_[key.number()];
        if (warp.ordinal < entry.warps && entry.by_warp[warp.ordinal]) [[likely]]
            return entry.by_warp[warp.ordinal];
        return prepare(key, warp);
    }

  private:
    struct Run {
        std::vector<MicroOp> ops;
        ThreadedCode code;
        std::vector<const u64*> by_warp;
    };
    struct Entry {
        const u64* const* by_warp = nullptr;  // the run's
        u32 warps = 0;
        u32 executions = 0;
        Run* run = nullptr;
    };

    const u64* prepare(Key key, const Warp& warp);
    Run* optimise(Key key);

    const Execution& execution_;
    std::vector<Entry> entries_;
    std::deque<Run> runs_;
    std::deque<std::vector<u64>> copies_;
    std::vector<u64> unkept_;           // a copy for one use
    u64 instructions_ = 0, words_ = 0;  // of all runs, and of all copies
};

}  // namespace drywarp
