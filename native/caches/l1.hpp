// An SM's L1: one pipeline for global and local accesses, and the links to L2. Shared memory uses
// the same pipeline on NVIDIA, and one of its own on AMD.
#pragma once

#include <deque>

#include "caches/l2_dram.hpp"
#include "timing/scheduler.hpp"

namespace drywarp {

class L1 {
  public:
    L1(const MemoryTiming& timing, const MemoryShape& shape, L2Dram& l2_dram);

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

    u32 blamed_pc = 0;  // a recent instruction, sampled by its time in the pipeline

  private:
    void sample_blame(u32 pc, double cycles) {
        constexpr double kSampleCycles = 13.7;  // fractional, so as not to lock step with a loop
        if ((since_sample_ += cycles) < kSampleCycles) return;
        since_sample_ -= kSampleCycles * i64(since_sample_ / kSampleCycles);
        blamed_pc = pc;
    }
    double since_sample_ = 1e6;

    // A limit on outstanding requests. They retire in order.
    struct InFlight {
        u32 capacity, used = 0;
        std::deque<std::pair<double, u32>> entries = {};  // when each ends, and its size

        double make_room(double time, u32 size);  // returns when the new entry fits
    };

    double load(const Request& request, const Footprint::Line& line, double& time);
    double send(const Request& request, const Footprint::Line& line, double& time);
    Times access_lds(const Request& request, Cycle start, u32 latency);
    Times copy(const Request& request, Cycle start, u32 latency);

    const MemoryTiming timing_;
    const double sector_bytes_, wavefront_sectors_;
    L2Dram& l2_dram_;
    SectorCache cache_;
    Server pipeline_, lds_, inbound_, outbound_;
    QueueState read_ahead_;
    InFlight misses_, writes_, atomics_;  // misses count lines, and the others sectors
};

}  // namespace drywarp
