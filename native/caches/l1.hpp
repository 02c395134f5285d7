// An SM's L1: one pipeline for global and local accesses, and the ports to L2. Shared memory is in
// the same pipeline, or on AMD in its own.
#pragma once

#include <deque>

#include "caches/l2_dram.hpp"
#include "timing/scheduler.hpp"

namespace drywarp {

class L1 {
  public:
    L1(const MemoryTiming& timing, const MemoryShape& shape, L2Dram& levels);

    struct Times {
        Cycle read;    // its registers have been read
        Cycle passed;  // it has left its queue
        Cycle done;    // its result is usable
    };
    Times access(const Request& request, Cycle start, u32 latency);

    void invalidate() { cache_.invalidate(); }

    double busy() const { return pipeline_.busy; }
    double lds_busy() const { return lds_.busy; }
    Cycle writes_done = 0;

    u32 holder = 0;  // a recent instruction, drawn by the time for which each held the pipeline

  private:
    void note_holder(u32 pc, double cycles) {
        constexpr double kBetweenDraws = 13.7;
        if ((since_draw_ += cycles) < kBetweenDraws) return;
        since_draw_ -= kBetweenDraws * i64(since_draw_ / kBetweenDraws);
        holder = pc;
    }
    double since_draw_ = 1e6;

    // What is in flight, of which there can be only so much.
    struct Window {
        u32 capacity, used = 0;
        std::deque<std::pair<double, u32>> entries = {};  // when each ends, and its size

        double make_room(double time, u32 size);
    };

    double load(const Request& request, const Footprint::Line& line, double& time);
    double send(const Request& request, const Footprint::Line& line, double& time);
    Times access_lds(const Request& request, Cycle start, u32 latency);
    Times copy(const Request& request, Cycle start, u32 latency);

    const MemoryTiming timing_;
    const double sector_bytes_, wavefront_sectors_;
    L2Dram& levels_;
    SectorCache cache_;
    Server pipeline_, lds_, inbound_, outbound_;
    QueueState read_ahead_;
    Window misses_, writes_, atomics_;  // in lines, and the others in sectors
};

}  // namespace drywarp
