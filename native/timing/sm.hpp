// The issue loop of one SM.
#pragma once

#include "caches/l1.hpp"
#include "feeds/feed.hpp"
#include "timing/scheduler.hpp"
#include "timing/what_if.hpp"

namespace drywarp {

// One instruction's way through the SM, for a timeline.
struct Event {
    u64 block, warp, scheduler, pc;
    u64 reason, cause;                                 // of the longest part of its wait
    Cycle waiting, issued, dispatched, started, done;  // started: on its units
    DRYWARP_ARRAY_FIELDS(block, warp, scheduler, pc, reason, cause, waiting, issued, dispatched,
                         started, done)
};

struct Charge {
    u32 waiting, cause;
    u64 reason;
    double cycles;
    DRYWARP_ARRAY_FIELDS(waiting, cause, reason, cycles)
};

// What the SMs of a timed launch have in common, and where they write their findings.
struct Timing {
    Machine machine;
    std::vector<Cost> costs;
    u32 warps_per_block, blocks_per_sm, cluster_size;
    std::size_t most_events;  // of the first SM

    std::vector<WhatIfOverride> what_ifs = {};  // by instruction, in a what-if
    WhatIfApplier what_if_applier = {};
    std::vector<Counters> counters = {};
    std::vector<double> stalls = {}, causes = {};  // warp cycles, by instruction and then by reason
    // The same by both: for each instruction, the few that it waited for.
    std::vector<std::vector<Charge>> charges = {};
    std::vector<u64> unit_busy = {};
    std::vector<Event> events = {};
    u64 issued = 0;

    void charge(u32 waiting, u32 cause, u32 reason, double cycles) {
        std::vector<Charge>& own = charges[waiting];
        for (Charge& it : own)
            if (it.cause == cause && it.reason == reason) return void(it.cycles += cycles);
        add_charge(own, {waiting, cause, reason, cycles});
    }

    // Of a waiting instruction's many causes, only the first few are told apart.
    [[gnu::noinline]] void add_charge(std::vector<Charge>& own, const Charge& charge) {
        constexpr std::size_t kMostCauses = 12;
        if (own.size() < kMostCauses) return own.push_back(charge);
        stalls[charge.waiting * machine.reasons.count + charge.reason] += charge.cycles;
        causes[charge.cause * machine.reasons.count + charge.reason] += charge.cycles;
    }

    // `stalls` or `causes`, with the charges that were told apart.
    std::vector<double> with_charges(std::vector<double> all, u32 Charge::* instruction) const {
        for (const auto& own : charges)
            for (const Charge& it : own)
                all[it.*instruction * machine.reasons.count + it.reason] += it.cycles;
        return all;
    }
};

class Sm {
  public:
    struct BlockSlot {
        bool taken = false;
        const TimedBlock* block = nullptr;
        u32 live_warps = 0;
        Cycle end = 0, barrier_opens = 0;
        u64 age = 0;               // the blocks that the SM started before
        u64 instructions = 0;      // before the current window
        Cycle gathering = kNever;  // since when warps wait at a barrier
    };

    Sm(Timing& timing, Feed& feed, L2Dram& levels, u32 index);

    void share_caches_with(const Sm& before, u32 position) {
        instruction_caches_.share_with(before.instruction_caches_, position);
        constant_caches_.share_with(before.constant_caches_, position);
    }

    // Gives the time at which it starts, which is no earlier than `offered`.
    Cycle start_block(u32 block_slot, const TimedBlock& block, u64 wave, Cycle offered);

    // Issues until `horizon`. Seats whose blocks end are added to `vacated`.
    void run(Cycle horizon);

    // Ends a window of timing, and adds `ratio` times what each warp issued in it to `skips`.
    void end_window(u32 block_slot, double ratio, std::vector<u64>& skips);

    // Goes on from where the feed has taken the warps meanwhile.
    void resume(u32 block_slot, Cycle now);

    // `delayer` is what the last warp to arrive was busy with, if that is known.
    void release(u32 block_slot, u64 warps, Cycle when, u32 cause, u32 delayer = kNone);

    u64 window_instructions(u32 block_slot) const;
    Cycle wake() const;
    void prefetch() const;

    std::vector<BlockSlot> block_slots;
    std::vector<u32> vacated;
    L1 l1;

  private:
    struct Scoreboard {
        Cycle clear = 0;
        const TimingClass* source = nullptr;
        u32 cause = 0, count = 0;
    };
    static constexpr u32 kHistory = 64;
    using History = std::array<Resource, kHistory>;  // when the latest instructions release one

    struct TimedWarp {
        u32 pc, previous;
        double share;
        Cycle cursor;  // its cycles before this one are charged
        Cycle last_issue, stores_sent, copies_landed;
        u32 block_slot, index, scheduler, place;
        u32 fetched_line;
        Cycle fetch_asked;  // for the line after that
        bool held, gone;    // by a barrier; from the SM
        u64 window_instructions;
        struct {
            Cycle cycles;
            u32 reason, cause;
        } longest;  // wait since its last issue
        // What it was doing in a random one of the cycles in which others waited for it.
        u32 delayer;
        Cycle next_blame_sample;
        Dice dice;
        Scoreboard scoreboards[kMaxScoreboards];
        std::vector<History> histories;  // only if the program waits for counts
    };

    struct RegisterFile {
        Cycle bank_free[kMaxBanks] = {};
        Cycle bus_free[2] = {};  // to L1, and from it
        u32 reusable[kMaxBanks][kOperandSlots] = {};
    };

    static constexpr u32 kVisits = 127;

    Visit& visit(const TimedWarp& warp, bool is_bulk);
    void withdraw(TimedWarp& warp, Cycle now);
    bool issue(Scheduler& scheduler, TimedWarp& warp, Cycle now);
    void issue_under_hypotheses(Scheduler& scheduler, TimedWarp& warp, Cycle now);
    bool can_follow(const TimedWarp& warp, Cycle now) const;
    Cycle cross_port(Scheduler& scheduler, const TimedWarp& warp, Cycle now);
    Cycle take(Scheduler& scheduler, const UnitUse& use, Cycle from, u32 pc, u32 cycles);
    void read_registers(Scheduler& scheduler, const TimedWarp& warp, const Cost& cost, Cycle now);
    L1::Times access(TimedWarp& warp, const Footprint& footprint, Cycle now, Cycle start);
    std::pair<Cycle, Cycle> dispatch(Scheduler& scheduler, TimedWarp& warp,
                                     const Footprint* footprint, Cycle now);
    void finish_flow(TimedWarp& warp, const Issued& issued, Cycle stalled, Cycle done);
    void hold(TimedWarp& warp, Cycle until, u32 reason, u32 waiting, u32 cause);
    void move_on(TimedWarp& warp, u32 pc, WarpState state);
    void hold_own(TimedWarp& warp, Cycle until, u32 reason);
    void await_count(TimedWarp& warp, u32 number, u32 limit, u32 waiting);
    void await_scoreboards(TimedWarp& warp);
    void await_operands(TimedWarp& warp, bool jumped);
    void set_scoreboard(TimedWarp& warp, u32 number, Cycle clear);
    bool pass_over(TimedWarp& warp);
    void relieve(u32 pc, Issued& issued);
    void record(const TimedWarp& warp, Cycle now, Cycle sent, Cycle started, Cycle done);
    void begin_gathering(u32 block_slot, Cycle now);
    void sample_barrier_blame(TimedWarp& warp, Cycle now);
    void contend(const TimedWarp& warp);
    void retire(TimedWarp& warp);
    u32 feed_block_slot(u32 block_slot) const {
        return index_ * timing_.blocks_per_sm + block_slot;
    }
    TimedWarp& warp_at(u32 block_slot, u32 warp);

    Timing& timing_;
    const Machine& machine_;
    Feed& feed_;
    const u32 index_;
    const bool is_what_if_ = !timing_.what_ifs.empty();
    u64 events_left_ = index_ ? 0 : timing_.most_events;
    u64 started_ = 0;
    Cycle next_start_ = 0;
    Cycle lead_ = machine_.barrier_latency;
    std::vector<TimedWarp> warps_;
    std::vector<Resource> units_;
    std::vector<Scheduler> schedulers_;
    std::vector<RegisterFile> register_files_;
    std::vector<Visit> visits_;  // by seat and instruction, hashed
    FrontCaches instruction_caches_, constant_caches_;
};

}  // namespace drywarp
