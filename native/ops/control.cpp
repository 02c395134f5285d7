// Micro-ops for branches, calls, convergence, barriers and the registers that name a thread.
#include "check/checker.hpp"
#include "ops/lanewise.hpp"

namespace drywarp {
namespace {

u32 scalar(const Frame& frame, Slot slot) { return frame[slot][frame.first_lane()]; }
Mask active_where(const Frame& frame, Slot slot) {
    // A wave with an EXEC mask goes one way as a whole.
    if (slot % 4 == kPoolFile || frame.execution->program.has_exec_mask())
        return *frame[slot] >> 31 ? frame.active : 0;
    return frame.active & true_lanes(frame[slot], frame.lanes);
}

// Calls `f` with each distinct key among the active lanes, and the lanes that have it.
template <class Key, class F>
void for_each_group(const Frame& frame, Key key, F f) {
    for (Mask rest = frame.active; rest;) {
        const auto value = key(std::countr_zero(rest));
        Mask group = 0;
        for_each_lane(rest, [&](int lane) { group |= Mask(key(lane) == value) << lane; });
        f(value, group);
        rest &= ~group;
    }
}

void take_branch(Execution& e, Mask lanes, u32 target) {
    e.diverged |= lanes && (lanes & e.active) != e.active;
    e.warp->jump(lanes, target);
}

// The source is a condition besides the guard. The target is an instruction's index.
void branch(const MicroOp& op, const Frame& frame, u32 target) {
    Execution& e = *frame.execution;
    Warp& warp = *e.warp;
    const Mask before = warp.active;
    take_branch(e, active_where(frame, op.sources[0]), target);
    if (warp.active != before && e.seed && e.random() % 2) [[unlikely]]
        std::swap(warp.pc, warp.parked.back().pc), std::swap(warp.active, warp.parked.back().lanes);
}

// Tests whether some live lane of a mask is not running, or a predicate fails in a running one.
void is_divergent(const MicroOp& op, const Frame& frame) {
    const Warp& warp = *frame.execution->warp;
    const Mask present = warp.active & true_lanes(frame[op.sources[1]], frame.lanes);
    const Mask missing = ((scalar(frame, op.sources[0]) & warp.alive) | warp.active) & ~present;
    store_broadcast(frame, op.results[0], missing ? ~0u : 0);
}

void any_lane(const MicroOp& op, const Frame& frame) {
    store_broadcast(frame, op.results[0],
                    predicate(frame.active & true_lanes(frame[op.sources[0]], frame.lanes)));
}

void jump_to(Execution& e, u64 address, Mask lanes) {
    if (const auto entry = e.entry_points.find(address); entry != e.entry_points.end())
        address = u64(kCodeWindow) << 32 | entry->second;
    const auto& offsets = e.program.offsets;
    const auto found = std::lower_bound(offsets.begin(), offsets.end(), u32(address));
    if (address >> 32 != kCodeWindow || found == offsets.end() || *found != u32(address))
        throw e.stop("bad-jump", std::countr_zero(lanes), Space::kGeneric, address);
    take_branch(e, lanes, u32(found - offsets.begin()));
}

void jump(const MicroOp& op, const Frame& frame) {
    for_each_group(
        frame, [&](int lane) { return frame.wide(op.sources, lane); },
        [&](u64 address, Mask lanes) { jump_to(*frame.execution, address, lanes); });
}

// Has Python answer some lanes' call. Its arguments are `count` words from `arguments` on.
void ask_host(const Frame& frame, u32 function, Mask lanes, const Slot* arguments, int count,
              u32 (&value)[2][kMaxLanes]) {
    Execution& e = *frame.execution;
    lanes &= e.warp->enabled;
    HostCall request{&e, function, {}};
    for_each_lane(lanes, [&](int lane) {
        auto& [thread, words] = request.threads.emplace_back();
        thread = e.warp->index * frame.lanes + lane;
        for (int w = 0; w < count; ++w) words.push_back(frame[arguments[w]][lane]);
    });
    const std::vector<u64> answers = e.call_host(request);
    std::size_t next = 0;
    for_each_lane(lanes, [&](int lane) {
        value[0][lane] = u32(answers.at(next));
        value[1][lane] = u32(answers.at(next++) >> 32);
    });
}

// Calls a function of the device runtime. After its number come its arguments.
void call_runtime(const MicroOp& op, const Frame& frame) {
    u32 value[2][kMaxLanes] = {};
    ask_host(frame, scalar(frame, op.sources[0]), frame.active, op.sources + 1,
             MicroOp::kMaxSources - 1, value);
    for (int word = 0; word < 2; ++word) store_lanes(frame, op.results[word], value[word]);
}

// Jumps, or calls a driver function such as `vprintf` in Python. After the address come that
// function's arguments. The results are its value, or else the first two arguments unchanged.
void call(const MicroOp& op, const Frame& frame) {
    Execution& e = *frame.execution;
    u32 value[2][kMaxLanes];
    for (int word = 0; word < 2; ++word)
        std::copy_n(frame[op.sources[2 + word]], frame.lanes, value[word]);
    const auto call_group = [&](u64 address, Mask lanes) {
        if (address >> 32 != kHostWindow) return jump_to(e, address, lanes);
        ask_host(frame, u32(address), lanes, op.sources + 2, HostCall::kWords, value);
    };
    for_each_group(frame, [&](int lane) { return frame.wide(op.sources, lane); }, call_group);
    for (int word = 0; word < 2; ++word) store_lanes(frame, op.results[word], value[word]);
}

// Remembers a call from the user's code, so that a fault in library code can be reported there.
void note_call(const MicroOp&, const Frame& frame) {
    Execution& e = *frame.execution;
    e.warp->has_called |= frame.active;
    for_each_lane(frame.active, [&](int lane) { e.warp->callers[lane] = e.pc; });
}

void exit_lanes(const MicroOp& op, const Frame& frame) {
    frame.execution->warp->exit(active_where(frame, op.sources[0]));
}

void trap(const MicroOp&, const Frame& frame) {
    throw frame.execution->stop("trap", frame.first_lane());
}

void refuse(const MicroOp&, const Frame& frame) {
    throw frame.execution->stop("refused", frame.first_lane());
}

// Gives the value with which BSSY sets up a convergence barrier.
void active_lanes(const MicroOp& op, const Frame& frame) {
    store_broadcast(frame, op.results[0], u32(frame.active));
}

Slot convergence_barrier(const MicroOp& op, const Frame& frame) {
    if (op.sources[0] % 4 != kWarpFile) refuse(op, frame);
    return op.sources[0];
}

void reconverge(const MicroOp& op, const Frame& frame) {
    Warp& warp = *frame.execution->warp;
    if (frame.active != warp.alive) warp.reconverge(frame.active, convergence_barrier(op, frame));
}

// Takes the lanes in which the second source holds out of a convergence barrier.
void leave(const MicroOp& op, const Frame& frame) {
    const u32 leaving = u32(active_where(frame, op.sources[1]));
    u32* groups = frame[convergence_barrier(op, frame)];
    for (int lane = 0; lane < frame.lanes; ++lane) groups[lane] &= ~leaving;
}

// Waits for the lanes of a mask.
void warp_sync(const MicroOp& op, const Frame& frame, WarpSyncMode mode) {
    Warp& warp = *frame.execution->warp;
    const u32* masks = frame[op.sources[0]];
    if (!mode.exclusive && !mode.collective) {
        if (frame.active == warp.alive) return;
        Mask awaited = frame.active;
        for_each_lane(frame.active, [&](int lane) { awaited |= masks[lane]; });
        return warp.wait(frame.active, Wait::kWarpSync, awaited);
    }
    const Wait what = mode.collective ? Wait::kCollective : Wait::kWarpSync;
    const u32 kind = 1 + mode.collective;  // a plain WARPSYNC has 0, and pairs with neither
    for_each_group(
        frame, [&](int lane) { return masks[lane]; },
        [&](u32 mask, Mask lanes) { warp.wait(lanes, what, mask | lanes, kind); });
}

// Divergent lanes take turns only when the running ones seem to wait for something, so that a
// warp stays as converged as it can. With `release`, lanes give up waiting to reconverge.
void yield(const MicroOp&, const Frame& frame, bool release) {
    Warp& warp = *frame.execution->warp;
    if (warp.parked.empty() || warp.state != WarpState::kRunning) return;
    if (++warp.yields >= warp.yield_limit)
        warp.yield_limit = std::max(warp.yield_limit / 4, Warp::kMinYieldLimit);
    else if (!warp.polling)
        return;
    warp.polling = false;
    warp.yields = 0;
    warp.yield(release);
}

// The source is the time, in nanoseconds or in cycles.
void sleep(const MicroOp& op, const Frame& frame, bool in_cycles) {
    constexpr u32 kLongestNanoseconds = 1'000'000;
    Execution& e = *frame.execution;
    const u32 time = std::min(scalar(frame, op.sources[0]), kLongestNanoseconds);
    e.sleep_cycles = in_cycles ? time : u64(time / e.nanoseconds_per_cycle);
    e.ends_turn = true;
}

// Sources: the barrier's number, its threads (0 for all) and a vote.
void barrier(const MicroOp& op, const Frame& frame, bool only_arrives) {
    Warp& warp = *frame.execution->warp;
    const auto at_barrier = [](const Split& split) { return split.wait == Wait::kBarrier; };
    if (std::none_of(warp.parked.begin(), warp.parked.end(), at_barrier)) warp.arrival = {};
    warp.arrival.threads = scalar(frame, op.sources[1]) & 0xFFF;
    warp.arrival.blocks = !only_arrives;
    if (warp.block->checker) warp.block->checker->reach_barrier();
    warp.arrival.voters += std::popcount(frame.active);
    warp.arrival.votes += std::popcount(active_where(frame, op.sources[2]));
    warp.wait(frame.active, Wait::kBarrier, scalar(frame, op.sources[0]) % Block::kBarriers);
    warp.poll_history = {};
    warp.polling = false;
}

// Arrives at the cluster's barrier, or waits for it.
void cluster_barrier(const MicroOp&, const Frame& frame, bool waits) {
    Execution& e = *frame.execution;
    Cluster& cluster = *e.warp->block->cluster;
    waits ? cluster.wait(*e.warp) : cluster.arrive(*e.warp, e.clock + e.remote_cycles / 2);
}

// A warp's registers come from, and go to, those that others of its block have given up. The
// result says whether there were enough.
void set_register_limit(const MicroOp& op, const Frame& frame) {
    Execution& e = *frame.execution;
    u32 &spare = e.warp->block->spare_registers, &limit = e.warp->register_limit;
    const u32 wanted = scalar(frame, op.sources[0]);
    const bool enough = wanted <= limit + spare;
    if (enough) spare += std::exchange(limit, wanted) - wanted;
    e.ends_turn |= !enough;
    store_broadcast(frame, op.results[0], enough ? ~0u : 0);
}

// Gives the number of true votes at the last barrier, and whether all and whether any were true.
void barrier_votes(const MicroOp& op, const Frame& frame) {
    const Warp& warp = *frame.execution->warp;
    store_broadcast(frame, op.results[0], warp.votes);
    store_broadcast(frame, op.results[1], warp.votes == warp.voters ? ~0u : 0);
    store_broadcast(frame, op.results[2], warp.votes ? ~0u : 0);
}

void thread_index(const MicroOp& op, const Frame& frame, u32 axis) {
    const Execution& e = *frame.execution;
    store_lanes(frame, op.results[0], &e.thread_ids[axis % 3][e.warp->index * frame.lanes]);
}

void block_index(const MicroOp& op, const Frame& frame, u32 axis) {
    store_broadcast(frame, op.results[0], frame.execution->warp->block->coordinates[axis % 3]);
}

// Gives the lane's number, its bit, and the bits of the lanes below it.
void lane_index(const MicroOp& op, const Frame& frame) {
    u32 values[3][kMaxLanes];
    for (u32 lane = 0; lane < kMaxLanes; ++lane) {
        values[0][lane] = lane;
        values[1][lane] = 1u << lane % 32;
        values[2][lane] = values[1][lane] - 1;
    }
    for (int r = 0; r < 3; ++r) store_lanes(frame, op.results[r], values[r]);
}

// Gives the warp's number in its block, and the block's rank in its cluster.
void placement(const MicroOp& op, const Frame& frame) {
    const Warp& warp = *frame.execution->warp;
    store_broadcast(frame, op.results[0], warp.index);
    store_broadcast(frame, op.results[1], warp.block->rank);
}

void sm_index(const MicroOp& op, const Frame& frame) {
    store_broadcast(frame, op.results[0], frame.execution->warp->block->sm);
}

// Reads the time in ticks of so many nanoseconds, or with 0 in cycles.
void clock(const MicroOp& op, const Frame& frame, u32 tick_ns) {
    Execution& e = *frame.execution;
    const u64 time = tick_ns ? u64(e.clock * e.nanoseconds_per_cycle / tick_ns) : e.clock;
    e.clock_was_read = e.ends_turn = true;
    store_broadcast(frame, op.results[0], u32(time));
    store_broadcast(frame, op.results[1], u32(time >> 32));
}

}  // namespace

void add_control_ops(Operations& table) {
    table["branch"] = frequent_operation<branch>(Effect::kControl, 0, 1);
    table["is_divergent"] = operation<is_divergent>(Effect::kReadsState, 1, 2);
    table["any_lane"] = operation<any_lane>(Effect::kPure, 1, 1);
    table["jump"] = operation<jump>(Effect::kControl, 0, 2);
    table["call"] = operation<call>(Effect::kControl, 2, 2 + HostCall::kWords);
    table["call_runtime"] = operation<call_runtime>(Effect::kControl, 2, MicroOp::kMaxSources);
    table["note_call"] = operation<note_call>(Effect::kControl, 0, 0);
    table["exit"] = frequent_operation<exit_lanes>(Effect::kControl, 0, 1);
    table["trap"] = operation<trap>(Effect::kControl, 0, 0);
    table["refuse"] = operation<refuse>(Effect::kControl, 0, 0);
    table["active_lanes"] = frequent_operation<active_lanes>(Effect::kReadsState, 1, 0);
    table["reconverge"] = frequent_operation<reconverge>(Effect::kControl, 0, 1);
    table["leave"] = operation<leave>(Effect::kControl, 0, 2);
    table["warp_sync"] = operation<warp_sync>(Effect::kControl, 0, 1);
    table["yield"] = operation<yield>(Effect::kControl, 0, 0);
    table["sleep"] = operation<sleep>(Effect::kControl, 0, 1);
    table["barrier"] = operation<barrier>(Effect::kControl, 0, 3);
    table["barrier_threads"] = lanewise([](u32 packed) { return packed >> 16; });
    table["is_zero"] = lanewise([](u32 a) { return a ? 0 : ~0u; });
    table["barrier_votes"] = operation<barrier_votes>(Effect::kReadsState, 3, 0);
    table["thread_index"] = frequent_operation<thread_index>(Effect::kReadsState, 1, 0);
    table["block_index"] = frequent_operation<block_index>(Effect::kReadsState, 1, 0);
    table["lane_index"] = operation<lane_index>(Effect::kReadsState, 3, 0);
    table["placement"] = operation<placement>(Effect::kReadsState, 2, 0);
    table["sm_index"] = operation<sm_index>(Effect::kReadsSchedule, 1, 0);
    table["cluster_barrier"] = operation<cluster_barrier>(Effect::kControl, 0, 0);
    table["set_register_limit"] = operation<set_register_limit>(Effect::kControl, 1, 1);
    table["clock"] = operation<clock>(Effect::kReadsSchedule, 2, 0);
}

}  // namespace drywarp
