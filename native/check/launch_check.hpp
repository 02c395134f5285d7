// The checks of one launch: which clusters they cover, what they share, and what they find.
#pragma once

#include "check/pieces.hpp"

namespace drywarp {

struct Cluster;
struct Execution;
class Checker;

// How much of a launch was checked.
struct CheckedClusters {
    u64 whole = 0, partly = 0;
    DRYWARP_FIELDS(whole, partly)
};

// The registers that an instruction reads and writes, each by its number in the warp's file.
struct RegisterUse {
    std::vector<u32> reads, writes;
    bool stores = false, is_product = false;
};

class LaunchCheck {
  public:
    LaunchCheck(Execution& execution, CheckPlan plan);
    LaunchCheck(const LaunchCheck&) = delete;
    ~LaunchCheck();

    // Gives a cluster that starts a checker if the plan covers it, and takes that back at its end.
    void begin(Cluster& cluster);
    void end(Cluster& cluster);

    // Whether the next cluster is checked whatever its number.
    bool covers_next() const { return plan.is_full || spent < plan.budget; }

    // Whether every cluster that has started has also ended, but for the current one.
    bool is_alone() const { return checked.partly == 1; }

    // Returns the instructions that have written one value to several places, and no other.
    std::vector<u32> monotonous_stores() const;
    void note_store(u32 pc, u64 address, u64 value);
    bool has_varied(u32 pc) const { return stores_[pc].has_varied; }

    // Returns a bit for each register that an instruction's quiet run reads or writes.
    const std::vector<u64>& registers_of_run(u32 pc);

    Execution& execution;
    const CheckPlan plan;
    HazardLog log;
    CheckedClusters checked;
    u64 spent = 0;

    Patterns patterns;
    GlobalShadow global;
    RemoteClocks remote;
    std::unordered_map<u64, Remote> flags;  // what each word of global memory publishes
    u32 epochs = 0;
    bool uses_proxy = false;             // TMA or the tensor cores read shared memory
    std::vector<RegisterUse> registers;  // by instruction, if anything needs them
    std::vector<Slot> unwritten;         // registers that start undefined

  private:
    struct Stored {
        u64 address = 0, value = 0;
        bool has_run = false, has_moved = false, has_varied = false;
    };
    std::vector<Stored> stores_;
    std::vector<std::vector<u64>> run_registers_;
    std::vector<std::unique_ptr<Checker>> checkers_;
    std::vector<Checker*> idle_;
};

}  // namespace drywarp
