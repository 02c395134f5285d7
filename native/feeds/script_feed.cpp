#include "feeds/script_feed.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace drywarp {
namespace {

constexpr u32 kSectors = 4;  // of a line

u32 draw(double& credit, double due, u32 least, u32 most) {
    credit += due;
    const u32 drawn = u32(std::clamp<double>(credit, least, most));
    credit -= drawn;
    return drawn;
}

u64 bit(u32 warp) { return u64(1) << warp; }

}  // namespace

ScriptFeed::ScriptFeed(Script script) : script_(std::move(script)) {
    for (const Habit& habit : script_.habits) {
        access_numbers_.push_back(u32(credits_.size()));
        if (habit.requests > 0) credits_.emplace_back();
    }
    credits_.emplace_back();
}

void ScriptFeed::start_block(u32 number, u64 index, u32, u32) {
    const u32 warps = script_.warps;
    if (index >= script_.warp_steps.size() / warps) throw std::out_of_range("a block has no path");
    if (number >= seats_.size()) seats_.resize(number + 1);
    Seat& seat = seats_[number];
    seat.block = index;
    seat.live = ~u64(0) >> (64 - warps);
    seat.held = seat.awaiting = 0;
    seat.last_issue = kNever;
    seat.actors.resize(warps);
    seat.visits.assign(credits_.size() * warps, 0);
    seat.led = seat.visits;
    seat.requests.assign(credits_.size(), 0);
    seat.landings.clear();
    seat.awaits.clear();
    seat.barriers = {};
    for (u32 w = 0; w < warps; ++w) {
        const u64 at = index * warps + w;
        seat.actors[w] = {0, 1, script_.warp_steps[at], script_.warp_needs[at]};
        advance(seat, w);
    }
}

WarpPosition ScriptFeed::position(u32 seat, u32 warp) const {
    const Actor& actor = seats_[seat].actors[warp];
    return {actor.pc, actor.state, actor.not_before};
}

inline void ScriptFeed::advance(Seat& seat, u32 warp) {
    Actor& actor = seat.actors[warp];
    if (++actor.pc < actor.end) return;
    if (actor.steps.first == actor.steps.end) {
        actor.state = WarpState::kDone;
        seat.live &= ~bit(warp);
        return;
    }
    const Span step = script_.steps[actor.steps.first++];
    actor.pc = step.first;
    actor.end = step.end;
}

Issued ScriptFeed::issue(u32 number, u32 warp, Cycle now, Counters& counters) {
    Seat& seat = seats_[number];
    Actor& actor = seat.actors[warp];
    const u32 pc = actor.pc;
    const Habit& habit = script_.habits[pc];
    ++counters.executed;
    if (now > seat.last_issue) {
        lived += i64(now - seat.last_issue);
        stretched += i64(now - seat.last_issue) * habit.stretch;
    }
    if (now > seat.last_issue || seat.last_issue == kNever) seat.last_issue = now;

    Footprint* footprint = habit.requests > 0 ? access(seat, warp, pc) : nullptr;
    if (footprint) counters.add_access(*footprint);
    advance(seat, warp);
    u64 released = 0;
    if (actor.state == WarpState::kDone || habit.sync) {
        if (actor.state != WarpState::kDone) synchronise(seat, warp, habit, now);
        if (habit.sync != Habit::kTransfer) released = release(seat);
    }
    return {position(number, warp), footprint, u64(habit.pause), released,
            habit.divergent > 0 && uniform(++draws_, 0) < habit.divergent};
}

void ScriptFeed::synchronise(Seat& seat, u32 warp, const Habit& habit, Cycle now) {
    Actor& actor = seat.actors[warp];
    if (habit.sync == Habit::kBarrier || habit.sync == Habit::kArrive) {
        // A barrier whose number is in a register is taken to join neighbouring warps.
        const u32 group = habit.barrier_warps ? warp / habit.barrier_warps : 0;
        Barrier& barrier = seat.barriers[habit.barrier < 16 ? habit.barrier : 16 + group];
        ++barrier.arrived;
        barrier.expected = habit.barrier_warps;
        if (habit.sync == Habit::kArrive) return;
        barrier.waiting |= bit(warp);
    } else if (habit.sync == Habit::kAwait && actor.needs.first < actor.needs.end) {
        actor.awaited = script_.needs[actor.needs.first++];
        if (actor.awaited.signals) seat.awaits.push_back(now);
        seat.awaiting |= bit(warp);
    } else {
        return;
    }
    seat.held |= bit(warp);
    actor.state = WarpState::kAtBarrier;
}

u64 ScriptFeed::transferred(u32 number, u32 pc, Cycle landed) {
    if (script_.habits[pc].sync != Habit::kTransfer) return 0;
    std::vector<Cycle>& landings = seats_[number].landings;
    landings.push_back(std::max(landed, landings.empty() ? 0 : landings.back()));
    return release(seats_[number]);
}

u64 ScriptFeed::release(Seat& seat) {
    if (!seat.held) return 0;
    u64 released = 0;
    const u32 live = std::popcount(seat.live);
    for (Barrier& barrier : seat.barriers) {
        const u32 expected = barrier.expected ? barrier.expected : live;
        if (barrier.arrived < expected || !barrier.waiting) continue;
        barrier.arrived -= expected;
        released |= std::exchange(barrier.waiting, 0);
    }
    for_each_lane(seat.awaiting, [&](u32 warp) {
        Actor& actor = seat.actors[warp];
        const Need& need = actor.awaited;
        if (need.transfers > seat.landings.size() || need.awaits > seat.awaits.size()) return;
        actor.not_before = std::max(need.transfers ? seat.landings[need.transfers - 1] : 0,
                                    need.awaits ? seat.awaits[need.awaits - 1] : 0);
        released |= bit(warp);
    });
    // The paths are a guess and the real launch did end, so a block that is stuck goes on.
    if (!released && seat.held == seat.live) {
        released = seat.held;
        seat.barriers = {};
    }
    seat.held &= ~released;
    seat.awaiting &= ~released;
    for_each_lane(released, [&](u32 warp) { seat.actors[warp].state = WarpState::kRunning; });
    return released;
}

u32 ScriptFeed::draw_misses(Seat& seat, u32 warp, u32 pc, u32 sectors) {
    constexpr double kOften = 0.2;  // loads that miss this often do so on different trips
    const Habit& habit = script_.habits[pc];
    const u32 access = access_numbers_[pc], own = access * script_.warps;
    if (habit.early > 0)
        return seat.requests[access]++ + uniform(seat.block, 6) < habit.early ? sectors : 0;
    // Of the warps that share the data, the first to ask for it takes the miss.
    const u32 visit = seat.visits[own + warp];
    u32& led = seat.led[own + warp / habit.sharers];
    const bool leads = AccessKind(habit.kind) != AccessKind::kLoad || visit > led;
    led = std::max(led, visit);
    if (!habit.bunched) return draw(credits_[access].misses, habit.misses, 0, leads ? sectors : 0);
    const double share = habit.misses * habit.sharers / habit.sectors;
    const double phase = (visit + (share > kOften) * access) * share + uniform(seat.block, 5);
    return leads && phase - std::floor(phase) < share ? sectors : 0;
}

// Line numbers are made up. Requests get the same ones where they are taken to share data, so
// that a hit waits for the miss that fetches it.
Footprint* ScriptFeed::access(Seat& seat, u32 warp, u32 pc) {
    const Habit& habit = script_.habits[pc];
    const u32 warps = script_.warps, own = access_numbers_[pc] * warps;
    Credit& credit = credits_[access_numbers_[pc]];
    u32 visit = ++seat.visits[own + warp];
    if (!draw(credit.requests, habit.requests, 0, 1)) return nullptr;

    Footprint& f = footprint_;
    f.kind = AccessKind(habit.kind);
    f.given = true;
    f.bulk = habit.bulk;
    f.scattered = habit.scattered;
    f.passes = draw(credit.passes, habit.passes, 0, 1024);
    f.wavefronts = draw(credit.wavefronts, habit.wavefronts, 0, 1024);
    f.constant_count = habit.constants;
    for (u32 i = 0; i < habit.constants; ++i) f.constants[i] = habit.targets;
    f.line_count = f.global_lines = draw(credit.lines, habit.lines, 0, Footprint::kMaxLines);
    f.global_sectors = draw(credit.sectors, habit.sectors, f.line_count, kSectors * f.line_count);

    f.partial = habit.partial;

    const u32 group = warp / habit.sharers;
    u32 misses = draw_misses(seat, warp, pc, f.global_sectors);
    if (habit.leader != pc) visit = seat.visits[access_numbers_[habit.leader] * warps + warp];
    const u64 base = mix(mix(seat.block, habit.leader), u64(visit) << 8 | group) >> 8;
    const bool changes = f.kind == AccessKind::kAtomic || f.kind == AccessKind::kReduction;
    for (u32 i = 0, left = f.global_sectors; i < f.line_count; ++i) {
        const u32 count = left / (f.line_count - i), missing = std::min(count, misses);
        const u32 sectors = (1u << count) - 1;
        const u64 number =
            changes && habit.targets ? (mix(++draws_, 0) >> 32) % habit.targets : base + i;
        const u32 turns = changes ? draw(credit.changes, habit.changes * count, count, 64) : 0;
        f.lines[i] = {number, sectors, sectors >> missing << missing, u16(habit.repeats),
                      u16(turns)};
        left -= count;
        misses -= missing;
    }
    return &f;
}

void ScriptFeed::give_up() { throw std::logic_error("a script cannot be stuck"); }

}  // namespace drywarp
