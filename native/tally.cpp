#include "tally.hpp"

namespace drywarp {

Tally::Tally(const Execution& execution, std::vector<Cost> costs, const MemoryShape& shape,
             SectorCache* l2)
    : costs_(std::move(costs)),
      waits_(costs_.size()),
      counters_(costs_.size()),
      idle_edges_(costs_.size() + 1),
      coalescer_(shape, costs_.size()),
      l2_(l2),
      atomic_owners_(l2 ? 1 << 14 : 0) {
    for (std::size_t pc = costs_.size(); pc--;) {
        waits_[pc] = costs_[pc].wait_mask;
        if (execution.program.instructions[pc].idle_run > 1) waits_[pc] |= waits_[pc + 1];
    }
}

u32 Tally::add_access(const Execution& execution) {
    const Footprint& footprint = coalescer_.measure(execution);
    Counters& counters = counters_[execution.pc];
    counters.add_access(footprint);
    if (l2_ && footprint.line_count) {
        visit_l2(footprint, execution.warp->block->sm, counters);
        const u32 scoreboard = costs_[execution.pc].write_scoreboard;
        if (scoreboard != kNone) awaited_ |= 1u << scoreboard;
    }
    return footprint.wavefronts + footprint.line_count;
}

// L1 is left out: it changes how often L2 is asked, but hardly what L2 has to fetch.
void Tally::visit_l2(const Footprint& footprint, u32 sm, Counters& counters) {
    for (u32 i = 0; i < footprint.line_count; ++i) {
        const auto& [number, sectors, repeats] = footprint.lines[i];
        SectorCache::Line& line = l2_->visit(number);
        if (footprint.kind != AccessKind::kStore) {
            const u32 missing = sectors & ~line.valid;
            counters.dram_reads += std::popcount(missing);
            if (line.ready == round_) counters.l2_late_hits += std::popcount(sectors & line.valid);
            if (missing) line.ready = round_;
        }
        line.valid |= sectors;
        if (footprint.kind == AccessKind::kLoad) continue;
        counters.l2_dirtied += std::popcount(sectors & ~line.dirty);
        line.dirty |= sectors;
        if (footprint.kind == AccessKind::kStore) continue;
        AtomicOwner& owner = atomic_owners_[mix(number, 0) % atomic_owners_.size()];
        owner = {number, sm, owner.line == number && (owner.contended || owner.sm != sm)};
        counters.atomic_lines += 1;
        counters.contended_lines += owner.contended;
    }
}

std::vector<Counters> Tally::counters() const {
    std::vector<Counters> all = counters_;
    u64 executed = 0, threads = 0;
    for (std::size_t pc = 0; pc < all.size(); ++pc) {
        executed += idle_edges_[pc].first;
        threads += idle_edges_[pc].second;
        all[pc].executed += executed;
        all[pc].threads += threads;
        all[pc].threads_true += threads;
    }
    return all;
}

}  // namespace drywarp
