#include "memory_path.hpp"

#include <cmath>

namespace drywarp {
namespace {

constexpr u32 kL1Ways = 8;
constexpr std::size_t kAtomicPlaces = 1 << 14;

Cycle whole(double time) { return Cycle(std::ceil(time)); }

}  // namespace

SharedLevels::SharedLevels(const MemoryTiming& timing, SectorCache* cache, u64 dirty_sectors,
                           std::vector<L2Rates> rates)
    : timing_(timing),
      cache_(cache),
      dirty_room_(dirty_sectors),
      rates_(std::move(rates)),
      credits_(rates_.size()),
      atomic_free_(kAtomicPlaces) {}

u32 SharedLevels::Credit::draw(double& credit, u32 most) {
    const u32 drawn = u32(std::min<double>(most, credit));
    credit -= drawn;
    return drawn;
}

void SharedLevels::begin(const Request& request, u32 sectors) {
    if (cache_) return;
    credits_[request.pc].misses += rates_[request.pc].misses * sectors;
    credits_[request.pc].writebacks += rates_[request.pc].writebacks * sectors;
}

// When the sectors are in L2, for a request that it has `served`.
double SharedLevels::fetch(const Request& request, u64 number, u32 sectors, double served) {
    const auto from_dram = [&](u32 count) {
        request.counters.dram_reads += count;
        return std::max(served,
                        dram.serve(now, count * request.weight * timing_.dram_read_cycles)) +
               timing_.dram_latency;
    };
    if (cache_) {
        SectorCache::Line& line = cache_->visit(number);
        if (const u32 missing = sectors & ~line.valid)
            line.ready = whole(from_dram(std::popcount(missing)));
        line.valid |= sectors;
        // SMs reach here out of order, so a request may come before the one that set the time.
        return std::clamp<double>(line.ready, served,
                                  std::max(served, dram.free) + timing_.dram_latency + 1);
    }
    Credit& credit = credits_[request.pc];
    const u32 count = std::popcount(sectors);
    if (credit.misses >= count) return from_dram(Credit::draw(credit.misses, count));
    credit.late += rates_[request.pc].late;
    return Credit::draw(credit.late, 1) ? from_dram(0) : served;
}

// When L2 has taken the sectors. Once it is full of written data, each new one pushes one out.
double SharedLevels::store(const Request& request, u64 number, u32 sectors, double sent) {
    const u32 count = std::popcount(sectors);
    request.counters.l2_writes += count;
    request.counters.l2_write_requests += 1;
    const double cycles = timing_.l2_write_request_cycles + count * timing_.l2_write_cycles;
    double taken = std::max(sent, l2.serve(now, cycles * request.weight));
    u32 written_back;
    if (cache_) {
        SectorCache::Line& line = cache_->visit(number);
        const u32 dirtied = std::popcount(sectors & ~line.dirty),
                  kept = u32(std::min<u64>(dirtied, dirty_room_));
        line.valid |= sectors;
        line.dirty |= sectors;
        dirty_room_ -= kept;
        written_back = dirtied - kept;
    } else {
        written_back = Credit::draw(credits_[request.pc].writebacks, count);
    }
    if (written_back) {
        request.counters.dram_writes += written_back;
        taken = std::max(
            taken, dram.serve(now, written_back * request.weight * timing_.dram_write_cycles));
    }
    drained_ = std::max(drained_, taken);
    return taken;
}

double SharedLevels::read(const Request& request, u64 line, u32 sectors, double sent) {
    const u32 count = std::popcount(sectors);
    request.counters.l2_reads += count;
    const double served =
        std::max(sent, l2.serve(now, count * request.weight * timing_.l2_read_cycles));
    return fetch(request, line, sectors, served) + timing_.l2_latency;
}

double SharedLevels::write(const Request& request, u64 line, u32 sectors, double sent) {
    return store(request, line, sectors, sent) + timing_.l2_latency;
}

double SharedLevels::change(const Request& request, const Footprint::Line& line, double sent) {
    const double there = fetch(request, line.number, line.sectors, sent);
    const double taken = std::max(there, store(request, line.number, line.sectors, sent));
    double rivals = 1;
    if (!cache_) {
        credits_[request.pc].contended += rates_[request.pc].contended;
        if (Credit::draw(credits_[request.pc].contended, 1)) rivals = request.weight;
    }
    double& free = atomic_free_[mix(line.number, 0) % kAtomicPlaces];
    const double turn = std::max(free, now), cycles = line.repeats * timing_.atomic_cycles;
    free = turn + cycles * rivals;
    drained_ = std::max(drained_, free);
    return std::max(taken, turn + cycles) + timing_.l2_latency;
}

L1::L1(const MemoryTiming& timing, const MemoryShape& shape, SharedLevels& levels)
    : timing_(timing), levels_(levels), cache_(timing.l1_bytes / shape.line_bytes, kL1Ways) {}

L1::Times L1::access(const Request& request, const Footprint& footprint, Cycle start, u32 latency) {
    const u32 passes =
        (footprint.bytes + timing_.l1_bytes_per_cycle - 1) / timing_.l1_bytes_per_cycle;
    const u32 wavefronts = std::max(1u, footprint.wavefronts + passes);
    double last = data_.serve(start, wavefronts) - 1;  // the cycle of its last wavefront
    if (!footprint.line_count) return {whole(last + 1 - wavefronts), whole(last + latency)};

    levels_.begin(request, footprint.global_sectors + footprint.local_sectors);
    double time = last + 1 - wavefronts, done = 0;
    for (u32 i = 0; i < footprint.line_count; ++i) {
        const Footprint::Line& line = footprint.lines[i];
        time = tags_.serve(time, timing_.tag_cycles) - timing_.tag_cycles;
        done = std::max(done, footprint.kind == AccessKind::kLoad
                                  ? load(request, line, footprint.coherent, time)
                                  : send(request, line, footprint.kind, time));
    }
    time = std::floor(tags_.free - timing_.tag_cycles);
    last = std::max(last, time);
    if (footprint.kind == AccessKind::kStore || footprint.kind == AccessKind::kReduction) {
        writes_done = std::max(writes_done, whole(done));
        done = 0;
    }
    return {whole(time), whole(std::max(done, last + latency))};
}

// With too much in flight the tag stage stops, and the queues behind it fill.
double L1::make_room(double time, u32 sectors) {
    while (!pending_.empty() && (pending_.front().first <= time ||
                                 pending_sectors_ + sectors > timing_.pending_sectors)) {
        time = std::max(time, pending_.front().first);
        pending_sectors_ -= pending_.front().second;
        pending_.pop_front();
    }
    pending_sectors_ += sectors;
    tags_.free = std::max(tags_.free, time + timing_.tag_cycles);
    return time;
}

double L1::load(const Request& request, const Footprint::Line& wanted, bool coherent, double time) {
    SectorCache::Line bypass{};
    SectorCache::Line& line = coherent ? bypass : cache_.visit(wanted.number);
    const u32 missing = wanted.sectors & ~line.valid, count = std::popcount(missing);
    request.counters.l1_hits += std::popcount(wanted.sectors) - count;
    if (!missing) return line.ready;
    time = make_room(time, count);
    // The link's own time is part of L2's latency; only waiting for it adds.
    const double link_cycles = count * timing_.link_read_cycles;
    const double sent = inbound_.serve(time, link_cycles) - link_cycles;
    const double arrived = levels_.read(request, wanted.number, missing, sent);
    pending_.emplace_back(arrived, count);
    line.valid |= missing;
    line.ready = std::max(line.ready, whole(arrived));
    return line.ready;
}

// Writes go through to L2. A plain store also leaves its data here.
double L1::send(const Request& request, const Footprint::Line& line, AccessKind kind, double time) {
    const u32 count = std::popcount(line.sectors);
    time = make_room(time, count);
    const double sent = outbound_.serve(time, count * timing_.link_write_cycles);
    if (kind == AccessKind::kStore) cache_.visit(line.number).valid |= line.sectors;
    const double answered = kind == AccessKind::kStore
                                ? levels_.write(request, line.number, line.sectors, sent)
                                : levels_.change(request, line, sent);
    pending_.emplace_back(answered, count);
    return answered;
}

}  // namespace drywarp
