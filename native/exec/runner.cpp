#include "exec/runner.hpp"

#include <unordered_map>

#include "check/checker.hpp"
#include "check/watchdog.hpp"
#include "sampling/affine_check.hpp"

namespace drywarp {
namespace {

constexpr u64 kTurn = 4096;             // instructions, so that no warp starves the others
constexpr u64 kFirstWatch = 1 << 18;    // steps with no block finishing
constexpr u64 kWatchShare = 16;         // a watch costs this fraction of the steps before it
constexpr u64 kLongestWatch = 1 << 23;  // steps, so that Ctrl-C is not kept waiting
constexpr u64 kCyclesPerStep = 4;       // only so that a kernel that reads the clock sees it move

inline void step(Execution& e, Warp& warp) {
    if (Checker* checker = warp.block->checker) return checker->step(warp);
    e.affine_check ? e.affine_check->step(warp) : e.step(warp);
}

}  // namespace

u64 run_turn(Execution& e, Warp& warp, u64 limit, Tally* tally, Tally::Traffic& traffic) {
    const Instruction* instructions = e.program.instructions.data();
    const u64 end = warp.executed + limit;
    Block& block = *warp.block;
    u64 steps = 0;
    e.ends_turn = false;
    // On a GPU, warps leave a barrier together. Programs that race often count on all of them
    // getting to their next loads before any overwrites what they read.
    const auto is_ahead = [&](const Instruction& next) {
        return next.is_first_store && block.unmoved & ~(u64(1) << warp.index) &&
               e.memory.commits() && !e.seed;
    };
    const auto goes_on = [&] { return warp.state == WarpState::kRunning && !e.ends_turn; };
    if (tally) tally->begin_turn(warp);
    while (block.checker && goes_on() && warp.executed < end && !is_ahead(instructions[warp.pc]))
        steps += block.checker->advance(warp);
    if (!tally && !e.affine_check && !block.checker)
        while (goes_on()) {
            const Instruction& next = instructions[warp.pc];
            if (warp.executed + next.straight_run > end || is_ahead(next)) break;
            steps += next.straight_steps;
            e.run(warp, next.straight_run, HotRuns::kStraight);
        }
    while (goes_on() && warp.executed < end) {
        const Instruction& next = instructions[warp.pc];
        if (is_ahead(next)) break;
        if (tally && tally->must_wait(warp.pc)) break;
        if (tally && next.private_steps && !e.affine_check && tally->private_steps(warp.pc) &&
            warp.executed + next.private_run <= end) {
            steps += tally->private_steps(warp.pc);
            tally->add_run(warp.pc, next.private_run, warp.active & warp.enabled, true);
            e.run_private(warp, next);
            continue;
        }
        ++steps;
        if (next.idle_run) {
            if (tally) tally->add_run(warp.pc, next.idle_run, warp.active & warp.enabled, false);
            warp.pc += next.idle_run;
            warp.executed += next.idle_run;
        } else if (tally) {
            step(e, warp);
            tally->add_step(e, traffic);
            steps += next.extra_steps;
        } else if (next.batch_run) {
            for (u32 left = next.batch_run; left--;) e.step(warp);
            steps += next.batch_run - 1;
        } else {
            step(e, warp);
        }
    }
    block.unmoved &= ~(u64(1) << warp.index);
    if (tally) tally->end_turn(warp);
    return steps + std::exchange(e.extra_steps, 0);
}

Runner::Runner(Execution& execution, RunPlan plan, Tally* tally)
    : execution_(execution),
      plan_(std::move(plan)),
      tally_(tally),
      in_plan_(plan_.blocks.begin(), plan_.blocks.end()),
      planned_(plan_.whole_launch ? std::min(plan_.end, execution.geometry.clusters())
                                  : plan_.blocks.size()),
      watch_after_(kFirstWatch * plan_.width) {
    if (!plan_.whole_launch) return;
    next_awaited_ = planned_;
    next_ = std::min(plan_.first, planned_);
}

bool Runner::advance(u64 budget) {
    for (const u64 end = steps + budget; steps < end && !done();) {
        if (cursor_ == 0) {
            while (resident_.size() < plan_.width && admit_planned()) {
            }
            if (tally_) tally_->begin_round();
        }
        if (cursor_ + 1 < resident_.size()) resident_[cursor_ + 1]->blocks[0]->prefetch();
        const bool skips_round =
            plan_.staggered && uniform(rounds_, resident_[cursor_]->index) < 0.5;
        round_was_busy_ |= skips_round || run_block(cursor_);
        if (resident_[cursor_]->live_warps || !retire(cursor_)) ++cursor_;
        if (cursor_ == resident_.size()) end_round();
    }
    return done();
}

bool Runner::run_awaited_blocks() {
    constexpr u64 kBudget = 1 << 22;
    next_ = planned_;
    while (resident_.size() + planned_ < plan_.capacity && admit_awaited()) {
    }
    const u64 end = steps + kBudget;
    // A block that stops polling runs on to its next wait, and must poll there to count as idle.
    for (bool busy = true; busy && steps < end;) {
        busy = false;
        for (std::size_t slot = 0; slot < resident_.size();) {
            busy |= run_block(slot);
            if (resident_[slot]->live_warps || !retire(slot))
                ++slot;
            else
                admit_awaited();
        }
    }
    return steps < end;
}

void Runner::wind_down() {
    if (plan_.whole_launch) next_awaited_ = next_;
    plan_.runs_awaited_blocks = true;
    planned_ = next_;
}

bool Runner::admit_planned() {
    if (next_ == planned_) return false;
    if (execution_.seed && plan_.whole_launch) return admit(next_shuffled(), true), true;
    const std::vector<u64>& listed = plan_.whole_launch ? plan_.opening : plan_.blocks;
    admit(next_ < listed.size() ? listed[next_] : next_, true);
    ++next_;
    return true;
}

// Blocks are shuffled only within a wave, since many kernels wait for those with lower numbers.
u64 Runner::next_shuffled() {
    for (u64 index = next_,
             end = shuffled_.empty() ? std::min<u64>(next_ + plan_.capacity, planned_) : 0;
         index < end;)
        shuffled_.push_back(index++);
    ++next_;
    std::swap(shuffled_.back(), shuffled_[execution_.random() % shuffled_.size()]);
    const u64 index = shuffled_.back();
    return shuffled_.pop_back(), index;
}

bool Runner::admit_awaited() {
    while (in_plan_.contains(next_awaited_)) ++next_awaited_;
    if (next_awaited_ >= execution_.geometry.clusters() || !plan_.runs_awaited_blocks) return false;
    admit(next_awaited_++, false);
    ++awaited_blocks;
    return true;
}

void Runner::admit(u64 index, bool planned) {
    const u32 first_sm = u32(admitted_++ % plan_.sms) * execution_.geometry.cluster_size();
    resident_.push_back(execution_.start_cluster(index, first_sm));
    block_slots_.push_back({planned});
    planned_resident_ += planned;
}

// Doubles the number of running blocks, as far as the GPU has room. Returns whether any started.
bool Runner::admit_more() {
    const std::size_t before = resident_.size(), most = std::min<u64>(2 * before, plan_.capacity);
    while (resident_.size() < most && (admit_planned() || admit_awaited())) {
    }
    widened |= resident_.size() > before;
    return resident_.size() > before;
}

// Gives each warp a turn. Returns false if the block only polls, at least partly in global memory.
bool Runner::run_block(std::size_t slot) {
    Execution& e = execution_;
    Cluster& cluster = *resident_[slot];
    BlockSlot& own = block_slots_[slot];
    const u64 polls_before = e.global_polls, lines_before = own.traffic.effort;
    bool runnable = false, busy = false;
    for (const auto& block : cluster.blocks) {
        if (tally_) tally_->begin_visit();
        for (Warp& warp : block->warps) {
            if (warp.state != WarpState::kRunning) {
                block->unmoved &= ~(u64(1) << warp.index);  // `watch` may have moved it
                continue;
            }
            // With a seed, most warps sit a round out, and turns are of all lengths.
            const u64 draw = e.seed ? e.random() : 0;
            runnable = true;
            if (draw % 4) {
                busy |= !warp.polling;
                continue;
            }
            const u64 before = warp.executed, turn = kTurn >> draw / 4 % std::bit_width(kTurn);
            e.sleep_cycles = 0;
            const u64 taken = run_turn(e, warp, turn, tally_, own.traffic);
            steps += std::max<u64>(taken, 1);  // so that `advance` returns in any case
            own.steps += taken;
            instructions += warp.executed - before;
            e.clock += taken * kCyclesPerStep + e.sleep_cycles;
            busy |= !warp.polling || warp.executed - before >= kTurn ||
                    warp.state != WarpState::kRunning;
        }
    }
    lines += own.traffic.effort - lines_before;
    if (!runnable && cluster.live_warps && !cluster.time_out()) {
        std::vector<Waiter> waiters;
        for (const auto& block : cluster.blocks) add_blocked_lanes(*block, waiters);
        throw Stop{.kind = "stuck", .waiters = std::move(waiters)};
    }
    return busy || e.global_polls == polls_before;
}

// Returns false if the slot stays filled, as the cluster starts again for work that it left.
bool Runner::retire(std::size_t slot) {
    Cluster* cluster = resident_[slot];
    BlockSlot& own = block_slots_[slot];
    steps_at_last_finish_ = steps;
    instructions_at_last_finish = instructions;
    u64 longest_warp = 0;
    for (const auto& block : cluster->blocks)
        for (const Warp& warp : tally_ ? std::span(block->warps) : std::span<Warp>{})
            own.instructions += warp.executed, longest_warp = std::max(longest_warp, warp.executed);
    own.longest_warps += longest_warp;
    if (const auto left = execution_.end_cluster(cluster)) {
        resident_[slot] = execution_.start_cluster(cluster->index, cluster->blocks[0]->sm, left);
        return false;
    }
    if (own.planned) {
        --planned_resident_;
        ++finished;
    }
    if (own.planned && tally_) {
        BlockWork& w = work.emplace_back(BlockWork{cluster->index, own.instructions, own.steps});
        w.longest_warp = float(own.longest_warps);
        w.memory = float(own.traffic.memory);
        w.lines = float(own.traffic.effort);
        tally_->finish_block(*cluster, w);
    }
    resident_.erase(resident_.begin() + slot);
    block_slots_.erase(block_slots_.begin() + slot);
    return true;
}

void Runner::end_round() {
    cursor_ = 0;
    ++rounds_;
    if (!std::exchange(round_was_busy_, false)) admit_more();
    if (!resident_.empty() && steps - steps_at_last_finish_ > watch_after_) watch();
}

// Looks for a deadlock, after no block has finished for a long time.
void Runner::watch() {
    std::unordered_map<const Cluster*, std::size_t> slot_of;
    for (std::size_t slot = 0; slot < resident_.size(); ++slot) slot_of[resident_[slot]] = slot;
    const auto counted_step = [&](Warp& warp) {
        BlockSlot& own = block_slots_[slot_of.at(warp.block->cluster)];
        if (tally_) tally_->begin_turn(warp);
        step(execution_, warp);
        ++instructions;
        if (tally_) tally_->add_step(execution_, own.traffic), tally_->end_turn(warp);
    };
    std::vector<Block*> blocks;
    for (Cluster* cluster : resident_)
        for (const auto& block : cluster->blocks) blocks.push_back(block.get());
    const u64 polls_before = execution_.global_polls, reads_before = execution_.global_reads;
    auto waiters = find_repetition(
        execution_, blocks, std::min(watch_after_ / kWatchShare, kLongestWatch), counted_step);
    if (waiters.empty()) {
        watch_after_ += watch_after_ / 2;
        // A wait for another block need not repeat its state, so let others start in any case.
        if (execution_.global_polls > polls_before || execution_.global_reads > reads_before)
            admit_more();
        return;
    }
    const bool polls = std::any_of(waiters.begin(), waiters.end(), [](const Waiter& w) {
        return w.what == "poll" || w.what == "scan";
    });
    if (polls && admit_more()) {
        while (admit_more()) {
        }
        return;
    }
    if (polls && !plan_.whole_launch && resident_.size() < execution_.geometry.clusters())
        throw Stop{"needs-other-blocks"};
    throw Stop{.kind = "stuck", .waiters = std::move(waiters)};
}

}  // namespace drywarp
