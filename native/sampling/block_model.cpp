#include "sampling/block_model.hpp"

#include <cmath>
#include <deque>
#include <optional>
#include <queue>

#include "caches/l2_dram.hpp"

namespace drywarp {
namespace {

constexpr double kForever = 1e300, kSliver = 1e-9;

// A block asks for what all SMs share piece by piece, so a long one does not hold up the others.
struct Resident {
    std::size_t block;
    u64 memory_pieces, atomic_pieces, pieces, asked = 0;
    double left = 0;  // the share of the whole block that its SM has to do of the current piece
    double ready;     // when the current piece has been served, or the block may start
    double rate = 0;  // shares of the whole block a cycle
};

struct ModelSm {
    std::vector<Resident> residents;  // the oldest first
    std::vector<double> vacancies;    // when each free place can be filled
    double now = 0, next_start = 0;
};

class BlockModel {
  public:
    BlockModel(const std::vector<BlockDemand>& blocks, const ModelGpu& gpu, u64 seed)
        : placements(blocks.size()), blocks_(blocks), gpu_(gpu), seed_(seed), promised_(gpu.sms) {
        for (const BlockDemand& block : blocks) {
            mean_memory_ += block.memory / blocks.size();
            mean_atomics_ += block.atomics / blocks.size();
        }
    }

    // Brings an SM up to `now`, and gives the time of its next event.
    double advance(ModelSm& sm, u32 number, double now) {
        for (Resident& it : sm.residents) it.left -= it.rate * (now - sm.now);
        sm.now = now;
        std::erase_if(sm.residents, [&](Resident& it) { return move_on(sm, it); });
        for (auto place = sm.vacancies.begin(); place != sm.vacancies.end();)
            if (const auto block = *place <= now ? next_block(number) : std::nullopt) {
                start(sm, number, *block);
                place = sm.vacancies.erase(place);
            } else {
                ++place;
            }
        double next = share_out(sm);
        if (started_ < blocks_.size() || !promised_[number].empty())
            for (double place : sm.vacancies) next = std::min(next, place);
        return next;
    }

    std::vector<Placement> placements;

  private:
    std::optional<std::size_t> next_block(u32 sm) {
        for (; promised_[sm].empty() && started_ < blocks_.size(); ++started_) {
            const double known = blocks_[started_].sm;
            promised_[known >= 0 && known < gpu_.sms ? u32(known) : sm].push_back(started_);
        }
        if (promised_[sm].empty()) return std::nullopt;
        const std::size_t block = promised_[sm].front();
        promised_[sm].pop_front();
        return block;
    }

    void start(ModelSm& sm, u32 number, std::size_t index) {
        const BlockDemand& block = blocks_[index];
        const double start = std::max(sm.now, sm.next_start);
        sm.next_start = start + gpu_.sm_interval * block.count;
        const auto pieces = [&](double demand, double mean) {
            return u64(
                std::lround(std::max(1.0, std::min(demand / (mean + kSliver), block.rounds))));
        };
        const u64 memory = pieces(block.memory, mean_memory_);
        const u64 atomics = pieces(block.atomics, mean_atomics_);
        placements[index] = {start, start, number};
        Resident& it = sm.residents.emplace_back(
            Resident{index, memory, atomics, std::max(memory, atomics), 0, 0, start});
        move_on(sm, it);
    }

    // Asks for the block's next piece once it is through with the last. True if it has ended.
    bool move_on(ModelSm& sm, Resident& it) {
        if (it.left > kSliver / it.pieces || it.ready > sm.now) return false;
        const BlockDemand& block = blocks_[it.block];
        if (const u64 piece = it.asked++; piece < it.pieces) {
            it.left = 1.0 / it.pieces;
            const auto is_due = [&](u64 own) { return piece * own % it.pieces < own; };
            if (block.memory && is_due(it.memory_pieces)) {
                // Channels' queues differ, so blocks leave in another order than they came.
                const double luck = seed_ ? uniform(seed_, ++draws_) - 0.5 : 0;
                const double wait = std::max(0.0, memory_.free - sm.now);
                it.ready = memory_.serve(sm.now, block.memory / it.memory_pieces) + luck * wait / 2;
            }
            if (block.atomics && is_due(it.atomic_pieces))
                it.ready =
                    std::max(it.ready, atomics_.serve(sm.now, block.atomics / it.atomic_pieces));
            return false;
        }
        const double cycles = gpu_.block_interval * block.dispatches;
        const double noticed = dispatcher_.serve(sm.now - cycles / 2, cycles) - cycles / 2;
        placements[it.block].end = sm.now;
        sm.vacancies.push_back(std::max(sm.now, noticed) + gpu_.turnover * block.count);
        return true;
    }

    // Sets the pace of each block, and gives the time at which the first needs attention.
    double share_out(ModelSm& sm) const {
        const auto is_busy = [](const Resident& it) { return it.left > kSliver / it.pieces; };
        const auto alone = [](const BlockDemand& block) {
            return 1 / (std::max({block.latency, block.issue, block.l1}) + 1);
        };
        double issue_load = 0, l1_load = 0;
        for (const Resident& it : sm.residents)
            if (const BlockDemand& block = blocks_[it.block]; is_busy(it))
                issue_load += block.issue * alone(block), l1_load += block.l1 * alone(block);
        const double slowdown = std::max({1.0, issue_load, l1_load});
        double issue = 1, l1 = 1, next = kForever;  // the first two: what older blocks have left
        for (Resident& it : sm.residents) {
            const BlockDemand& block = blocks_[it.block];
            it.rate = 0;
            if (!is_busy(it)) {
                next = std::min(next, it.ready);
                continue;
            }
            // A block waits for older ones well before they take all of a resource.
            const double waits = std::max(block.issue * (1 / issue - 1), block.l1 * (1 / l1 - 1));
            const double by_age = 1 / (1 / alone(block) + waits);
            issue = std::max(kSliver, issue - by_age * block.issue);
            l1 = std::max(kSliver, l1 - by_age * block.l1);
            it.rate = std::lerp(by_age, alone(block) / slowdown, gpu_.fairness);
            // Time has to move on, however large it has grown.
            if (it.rate > 0) next = std::min(next, sm.now * (1 + 1e-15) + it.left / it.rate);
        }
        return next;
    }

    const std::vector<BlockDemand>& blocks_;
    const ModelGpu gpu_;
    const u64 seed_;
    u64 draws_ = 0;
    std::vector<std::deque<std::size_t>> promised_;  // blocks that wait for a place on their SM
    double mean_memory_ = 0, mean_atomics_ = 0;
    Server memory_, atomics_, dispatcher_;
    std::size_t started_ = 0;
};

}  // namespace

std::vector<Placement> place_blocks(const std::vector<BlockDemand>& blocks, const ModelGpu& gpu,
                                    u64 seed) {
    BlockModel model(blocks, gpu, seed);
    std::vector<ModelSm> sms(gpu.sms);
    using Event = std::pair<double, u32>;
    std::priority_queue<Event, std::vector<Event>, std::greater<>> events;
    for (u32 number = 0; number < gpu.sms; ++number) {
        // The first blocks go round the SMs in turn.
        for (u32 place = 0; place < gpu.blocks_per_sm; ++place)
            sms[number].vacancies.push_back(place * 1e-3);
        events.push({0, number});
    }
    while (!events.empty()) {
        const auto [now, number] = events.top();
        events.pop();
        if (const double next = model.advance(sms[number], number, now); next < kForever)
            events.push({next, number});
    }
    return std::move(model.placements);
}

}  // namespace drywarp
