#include "timing/gpu.hpp"

namespace drywarp {
namespace {

constexpr Cycle kShortestTurn = 48, kLongestTurn = 2048;
constexpr std::size_t kCachedSms = 16;  // whose state fits in the host's nearer caches

}  // namespace

Gpu::Gpu(Timing setup, Feed& feed, std::unique_ptr<L2Dram> shared, u32 sms,
         std::vector<TimedBlock> planned)
    : timing(std::move(setup)),
      levels(std::move(shared)),
      blocks(std::move(planned)),
      feed_(feed),
      occupants_(sms * timing.blocks_per_sm),
      running_(occupants_.size()),
      open_(sms) {
    for (u32 die = 0; die < std::min(levels->dies(), sms); ++die) next_.push_back(die);
    timing.counters.resize(timing.costs.size());
    timing.stalls.resize(timing.costs.size() * timing.machine.reasons.count);
    timing.causes.resize(timing.stalls.size());
    timing.charges.resize(timing.costs.size());
    timing.unit_busy.resize(timing.machine.units.size());
    for (u32 sm = 0; sm < sms * timing.cluster_size; ++sm)
        sms_.push_back(std::make_unique<Sm>(timing, feed, *levels, sm));
    for (u32 dies = levels->dies(), sm = dies; sm < sms_.size(); ++sm)
        sms_[sm]->share_caches_with(*sms_[sm - dies], sm / dies);
    for (u32 sm = 0; sm < sms; ++sm)
        for (u32 block_slot = 0; block_slot < timing.blocks_per_sm; ++block_slot)
            vacancies_.push({0, block_slot, sm});
}

// Of its die's SMs that have room, a block goes to the one with the most.
void Gpu::dispatch(Cycle horizon) {
    for (; !vacancies_.empty() && vacancies_.top().from < horizon; vacancies_.pop())
        open_[vacancies_.top().sm].push_back(vacancies_.top());
    for (std::size_t die = 0, dies = next_.size(); die < dies; ++die)
        for (std::size_t& next = next_[die]; next < blocks.size(); next += dies) {
            std::deque<Vacancy>* roomiest = &open_[die];
            for (std::size_t sm = die; sm < open_.size(); sm += dies)
                if (open_[sm].size() > roomiest->size()) roomiest = &open_[sm];
            if (roomiest->empty()) break;
            start(next, roomiest->front());
            roomiest->pop_front();
        }
}

void Gpu::start(std::size_t number, const Vacancy& vacancy) {
    TimedBlock& block = blocks[number];
    block.block_slot = vacancy.sm * timing.blocks_per_sm + vacancy.block_slot;
    occupant(vacancy.sm, vacancy.block_slot) = number;
    ++started_;
    const u64 wave = 1 + number / occupants_.size();
    running_[block.block_slot] = timing.cluster_size;
    const Cycle offered = std::max(vacancy.from, now_);
    for (u32 rank = 0; rank < timing.cluster_size; ++rank)
        block.start =
            skipped_cycles +
            member(vacancy.sm, rank).start_block(vacancy.block_slot, block, wave, offered);
}

Cycle Gpu::next_dispatch() const {
    return started_ == blocks.size() || vacancies_.empty() ? kNever : vacancies_.top().from;
}

// SMs run in turns, since one that keeps the host's caches to itself runs several times as fast.
// They affect one another only through L2, DRAM and the dispatcher. So a turn can be long while
// those are idle, and as long as it is a sliver of a block's life.
Cycle Gpu::next_turn() {
    const double served = std::max(levels->l2.busy - l2_before_, levels->dram.busy - dram_before_);
    const double use = served / turn_;
    l2_before_ = levels->l2.busy;
    dram_before_ = levels->dram.busy;
    if (feed_.blocks_may_talk()) return kShortestTurn;
    const double life = started_ == blocks.size() ? kNever : finished ? lives_ / finished : now_;
    const double longest = std::min({2.0 * turn_, life / 200, kShortestTurn / (use * use + 1e-9)});
    return Cycle(std::clamp<double>(longest, kShortestTurn, kLongestTurn));
}

void Gpu::wake_peers() {
    for (const Wakening& it : feed_.wakenings)
        sms_[it.block_slot / timing.blocks_per_sm]->release(
            it.block_slot % timing.blocks_per_sm, it.warps,
            it.time + timing.machine.barrier_latency, it.cause);
    feed_.wakenings.clear();
}

void Gpu::collect_ended(u32 sm) {
    const u32 group = sm / timing.cluster_size;
    for (u32 block_slot : sms_[sm]->vacated) {
        if (--running_[group * timing.blocks_per_sm + block_slot]) continue;
        feed_.end_block(sm * timing.blocks_per_sm + block_slot);
        double end = 0;
        for (u32 rank = 0; rank < timing.cluster_size; ++rank)
            end = std::max<double>(end, member(group, rank).block_slots[block_slot].end);
        TimedBlock& block = blocks[occupant(group, block_slot)];
        block.end = end + skipped_cycles;
        block.backlog = std::max(0.0, levels->drained() - end);
        // The dispatcher learns of one end at a time, and the launch lasts until the last.
        const double cycles = timing.machine.block_interval * block.weight * timing.cluster_size;
        const double noticed =
            std::max(end, dispatcher_.serve(now_ - cycles / 2, cycles) - cycles / 2);
        last_end_ = std::max(last_end_, noticed + skipped_cycles);
        lives_ += block.end - block.start;
        ++finished;
        vacancies_.push({Cycle(noticed) + timing.machine.block_turnover, block_slot, group});
    }
    sms_[sm]->vacated.clear();
}

bool Gpu::advance(u64 instructions) {
    for (const u64 end = timing.issued + instructions;
         finished < blocks.size() && timing.issued < end;) {
        const Cycle horizon = now_ + (turn_ = next_turn());
        levels->begin_turn(double(now_), finished == 0);
        if (next_dispatch() < horizon) dispatch(horizon);
        for (u32 sm = 0; sm < sms_.size(); ++sm) {
            if (sms_.size() > kCachedSms) sms_[(sm + 1) % sms_.size()]->prefetch();
            sms_[sm]->run(horizon);
            wake_peers();
            if (!sms_[sm]->vacated.empty()) collect_ended(sm);
        }
        Cycle wake = next_dispatch();
        for (const auto& sm : sms_) wake = std::min(wake, sm->wake());
        if (wake == kNever && finished < blocks.size()) feed_.give_up();
        now_ = wake == kNever ? horizon : std::max(horizon, wake);
    }
    return finished == blocks.size();
}

void Gpu::skip(double ratio) {
    const auto for_each_resident = [&](auto f) {
        for (u32 place = 0; place < running_.size(); ++place)
            if (running_[place]) f(place / timing.blocks_per_sm, place % timing.blocks_per_sm);
    };
    u64 resident_issued = 0, skipped = 0;
    for_each_resident([&](u32 sm, u32 block_slot) {
        double window = 0, left = double(blocks[occupant(sm, block_slot)].instructions);
        for (u32 rank = 0; rank < timing.cluster_size; ++rank) {
            window += member(sm, rank).window_instructions(block_slot);
            left -= member(sm, rank).block_slots[block_slot].instructions;
        }
        if (window) ratio = std::min(ratio, (left - window) / window - 0.5);
        resident_issued += u64(window);
    });
    // A window in which a block ended, or the first, says nothing about the pace to come.
    if (resident_issued != timing.issued - issued_before_window_ || window_start_ == 0) ratio = 0;
    for_each_resident([&](u32 sm, u32 block_slot) {
        std::vector<u64> skips;
        for (u32 rank = 0; rank < timing.cluster_size; ++rank)
            member(sm, rank).end_window(block_slot, std::max(ratio, 0.0), skips);
        const u32 first_block_slot = sm * timing.cluster_size * timing.blocks_per_sm + block_slot;
        const u64 instructions = feed_.skip(first_block_slot, std::move(skips));
        member(sm, 0).block_slots[block_slot].instructions += instructions;
        skipped += instructions;
        for (u32 rank = 0; instructions && rank < timing.cluster_size; ++rank)
            member(sm, rank).resume(block_slot, now_);
    });
    const double repeats = skipped ? double(skipped) / resident_issued : 0;
    skipped_cycles += repeats * (now_ - window_start_);
    levels->dirty_sectors += repeats * (levels->dirty_sectors - dirty_before_window_);
    dirty_before_window_ = levels->dirty_sectors;
    skipped_instructions += skipped;
    window_start_ = now_;
    issued_before_window_ = timing.issued;
}

std::pair<double, double> Gpu::l1_busy() const {
    std::pair<double, double> total;
    for (const auto& sm : sms_) total.first += sm->l1.busy(), total.second += sm->l1.lds_busy();
    return total;
}

}  // namespace drywarp
