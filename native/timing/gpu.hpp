// Several SMs on one clock, and the dispatcher that hands them blocks.
//
// Where a launch has clusters, the SMs form groups of their size, and each counts as one SM here.
#pragma once

#include <queue>

#include "timing/sm.hpp"

namespace drywarp {

class Gpu {
  public:
    Gpu(Timing timing, Feed& feed, std::unique_ptr<L2Dram> levels, u32 sms,
        std::vector<TimedBlock> blocks);
    Gpu(const Gpu&) = delete;

    // Issues about this many more instructions. True when all blocks have ended.
    bool advance(u64 instructions);

    // Assumes that the pace since the last skip goes on for up to `ratio` times as long, and runs
    // the resident blocks that far untimed. It stops short of any block's end.
    void skip(double ratio);

    double cycles() const { return std::max(last_end_, levels->drained() + skipped_cycles); }
    std::size_t started() const { return started_; }
    double now() const { return now_ + skipped_cycles; }
    std::pair<double, double> l1_busy() const;  // and that of LDS

    Timing timing;
    const std::unique_ptr<L2Dram> levels;
    std::vector<TimedBlock> blocks;
    double skipped_cycles = 0;
    u64 skipped_instructions = 0, finished = 0;

  private:
    struct Vacancy {
        Cycle from;
        u32 block_slot, sm;
        auto operator<=>(const Vacancy&) const = default;
    };

    void dispatch(Cycle horizon);
    void start(std::size_t number, const Vacancy& vacancy);
    Cycle next_dispatch() const;
    Cycle next_turn();
    void wake_peers();
    void collect_ended(u32 sm);
    Sm& member(u32 sm, u32 rank) { return *sms_[sm * timing.cluster_size + rank]; }
    std::size_t& occupant(u32 sm, u32 block_slot) {
        return occupants_[sm * timing.blocks_per_sm + block_slot];
    }

    Feed& feed_;
    std::vector<std::unique_ptr<Sm>> sms_;
    std::vector<std::size_t> occupants_;
    std::vector<u32> running_;  // the blocks of each occupant that have not ended
    std::priority_queue<Vacancy, std::vector<Vacancy>, std::greater<>> vacancies_;
    std::vector<std::deque<Vacancy>> open_;  // those whose time has come, by SM
    Server dispatcher_;
    std::size_t started_ = 0;
    std::vector<std::size_t> next_;  // of `blocks`, for each die; they take turns
    Cycle now_ = 0, turn_ = 1, window_start_ = 0;
    u64 issued_before_window_ = 0;
    double dirty_before_window_ = 0;
    double last_end_ = 0, lives_ = 0, l2_before_ = 0, dram_before_ = 0;
};

}  // namespace drywarp
