// A warp scheduler: which warps are eligible, which one issues, and why the others did not.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "core/machine.hpp"

namespace drywarp {

// Something that one instruction at a time can use.
struct Resource {
    Cycle free = 0;
    u32 cause = 0;  // the instruction that took it last
};

// A queue is full until its oldest entry leaves.
struct QueueState {
    std::vector<Resource> ring;
    u32 oldest = 0;
    Cycle last_departure = 0;
    Resource room = {};  // the oldest entry

    void enter(Cycle departure, u32 pc) {
        ring[oldest] = {last_departure = std::max(departure, last_departure), pc};
        if (++oldest == ring.size()) oldest = 0;
        room = ring[oldest];
    }
};

// Warps are known by their place, of which there are up to 64. A warp is handed over once its
// instruction and operands are there. It then contends with others of its timing class, which
// are all held up alike, so that the time spent on a cycle does not grow with the warps.
class Scheduler {
  public:
    static constexpr u32 kPlaces = 64, kClasses = 64;

    // A class's hazards are numbered: its queue, each unit it needs at issue, its dispatch port,
    // the register ports.
    static constexpr u32 kHazards = 8;

    const std::vector<Resource*> units;
    std::vector<QueueState> queues;
    Resource register_ports;
    Cycle wake = kNever;   // nothing happens before this cycle
    u32 selected = kNone;  // a warp that is to issue in that cycle

    Scheduler(const Machine& machine, u32 number, std::vector<Resource*> own_units)
        : units(std::move(own_units)),
          phase_(number),
          turn_mask_(machine.rotation - 1),
          classes_(machine.classes.size()),
          buffer_{std::vector<Resource>(machine.dispatch_buffer)},
          buffer_room_(new Resource{machine.dispatch_buffer ? 0 : kNever}) {
        for (const Queue& queue : machine.queues)
            queues.push_back({std::vector<Resource>(queue.depth)});
        for (std::size_t number = 0; number < classes_.size(); ++number) {
            const TimingClass& timing_class = machine.classes[number];
            Contenders& c = classes_[number];
            if (timing_class.queue != kNone) {
                c.queue = &queues[timing_class.queue].room;
                c.reasons[0] = machine.queues[timing_class.queue].stall;
            }
            const auto needs = [&](Either either, u32 unit) {
                c.units[c.unit_count] = either;
                c.reasons[++c.unit_count] = machine.units[unit].stall;
            };
            if (timing_class.port != kNone) c.port = units[timing_class.port];
            const Either port{c.port, buffer_room_.get(), 0};
            const bool has_port = c.port && !machine.late_ports;
            // In a rotation a warp must win its category before it can find a unit busy.
            if (has_port && turn_mask_) needs(port, timing_class.port);
            for (const UnitUse& use : timing_class.at_issue)
                needs({units[use.first], units[use.second], use.delay}, use.first);
            if (has_port && !turn_mask_) needs(port, timing_class.port);
            c.reasons[kHazards - 1] = machine.reasons.dispatch;
        }
    }

    // Of the eligible warps, the one with the lowest `rank` follows the one that issued last.
    void expect(u32 place, u32 timing_class, Cycle ready, u64 rank) {
        Place& p = places_[place];
        p.ready = ready = turn(std::max(ready, unseen_));
        p.timing_class = timing_class;
        p.rank = rank;
        if (ready == unseen_) {
            contend(place, ready);
        } else if (ready - unseen_ < kWheel) {
            wheel_[ready % kWheel] |= bit(place);
            wheel_slots_ |= bit(ready % kWheel);
        } else {
            distant_ |= bit(place);
            nearest_distant_ = std::min(nearest_distant_, ready);
        }
        wake = std::min(wake, ready);
    }

    // Picks the warp that issues in the cycle `wake`, or else moves that on.
    void select() {
        const Cycle now = wake;
        if (now >= unseen_) admit(now);
        u64 eligible = 0;
        Cycle freed = kNever;
        for_each_lane(contended_classes_, [&](u32 number) {
            Contenders& c = classes_[number];
            if (c.held_until <= now) look_for_hazard(c, now);
            if (c.held_until <= now)
                eligible |= c.warps;
            else
                freed = std::min(freed, c.held_until);
        });
        if (!eligible) {
            wake = std::min(freed == kNever ? freed : turn(freed), next_ready());
            return;
        }
        if (turn_mask_ || !(eligible & bit(last_))) last_ = lowest_rank(eligible);
        selected = last_;
    }

    void prefetch() const {
        for (const char* at = reinterpret_cast<const char*>(this);
             at < reinterpret_cast<const char*>(&places_[kUsualPlaces]); at += 64)
            __builtin_prefetch(at);
        __builtin_prefetch(units.data());
        __builtin_prefetch(queues.data());
        for_each_lane(used_classes_, [&](u32 number) {
            __builtin_prefetch(&classes_[number]);
            __builtin_prefetch(&classes_[number].held);
        });
    }

    // In a rotation, other warps may issue in the same turn.
    void issuing(Cycle now) {
        selected = kNone;
        wake = now + !turn_mask_;
    }

    // Another warp that can issue in this cycle beside the one that just has, or kNone.
    u32 select_second(Cycle now) const {
        u64 eligible = 0;
        for_each_lane(contended_classes_, [&](u32 number) {
            if (!accepts(number, now)) return;
            for_each_lane(classes_[number].warps, [&](u32 place) {
                eligible |= u64(places_[place].ready <= now) << place;
            });
        });
        return eligible ? lowest_rank(eligible) : kNone;
    }

    // Whether no hazard holds the class. This charges nothing.
    bool accepts(u32 timing_class, Cycle now) const {
        return !find_hazard(classes_[timing_class],
                            [&](u32, Cycle free, u32) { return free > now; });
    }

    // Whether an instruction of the class can cross its port, or else wait for it in the buffer.
    bool can_dispatch(u32 timing_class, Cycle now) const {
        const Resource* port = classes_[timing_class].port;
        return !port || port->free <= now || buffer_room_->free <= now;
    }

    void wait_in_buffer(Cycle until, u32 pc) {
        buffer_.enter(until, pc);
        *buffer_room_ = buffer_.room;
    }

    // Takes a warp back, calling `charge(cycles, reason, cause)` for each hazard that held it.
    template <class F>
    void withdraw(u32 place, Cycle now, F charge) {
        Place& p = places_[place];
        Contenders& c = classes_[p.timing_class];
        if (!(c.warps & bit(place))) {
            wheel_[p.ready % kWheel] &= ~bit(place);
            distant_ &= ~bit(place);
            return;
        }
        if (!(c.warps &= ~bit(place))) contended_classes_ &= ~bit(p.timing_class);
        if (c.total == p.total_before) return;
        const Tally held = c.held_by(now);
        for (u32 hazard = 0; hazard < kHazards; ++hazard)
            if (const u32 cycles = held[hazard] - p.held_before[hazard])
                charge(cycles, c.reasons[hazard], c.causes[hazard]);
    }

  private:
    static constexpr Cycle kWheel = 64, kUsualPlaces = 16;
    using Tally = std::array<u32, kHazards>;

    struct Either {
        const Resource *first, *second;
        u32 delay;
    };

    struct alignas(64) Contenders {
        u64 warps = 0;
        Cycle held_until = 0, total = 0;
        u32 hazard = 0, unit_count = 0;
        const Resource* queue = nullptr;
        std::array<Either, kHazards - 2> units;
        const Resource* port = nullptr;
        Tally held = {}, reasons = {}, causes = {};  // `held` and `total` run up to `held_until`

        Cycle still_to_come(Cycle now) const { return std::max(held_until, now) - now; }
        Tally held_by(Cycle now) const {
            const u32 rest = u32(still_to_come(now));
            Tally so_far;
            for (u32 h = 0; h < kHazards; ++h) so_far[h] = held[h] - (h == hazard ? rest : 0);
            return so_far;
        }
    };

    struct alignas(64) Place {
        Cycle ready = 0, total_before = 0;
        u64 rank = 0;
        u32 timing_class = 0;
        Tally held_before = {};
    };

    Cycle turn(Cycle from) const { return from + ((phase_ - from) & turn_mask_); }
    static u64 bit(u64 number) { return u64(1) << number; }

    u32 lowest_rank(u64 warps) const {
        u32 best = std::countr_zero(warps);
        for_each_lane(warps & (warps - 1), [&](u32 place) {
            best = places_[place].rank < places_[best].rank ? place : best;
        });
        return best;
    }

    // The one place that decides whether a warp with its operands ready is eligible. It asks
    // `holds(hazard, free, cause)` of each in turn.
    template <class F>
    bool find_hazard(const Contenders& c, F holds) const {
        const auto ask = [&](u32 hazard, const Resource& resource, Cycle delay = 0) {
            return holds(hazard, std::max(resource.free, delay) - delay, resource.cause);
        };
        if (c.queue && ask(0, *c.queue)) return true;
        for (u32 n = 0; n < c.unit_count; ++n) {
            const auto [first, second, delay] = c.units[n];
            if (ask(1 + n, second->free < first->free ? *second : *first, delay)) return true;
        }
        return ask(kHazards - 1, register_ports);
    }

    void look_for_hazard(Contenders& c, Cycle now) {
        find_hazard(c, [&](u32 hazard, Cycle free, u32 cause) {
            if (free <= now) return false;
            c.held_until = free;
            c.total += free - now;
            c.held[c.hazard = hazard] += u32(free - now);
            c.causes[hazard] = cause;
            return true;
        });
    }

    void admit(Cycle now) {
        u64 due = std::exchange(wheel_[now % kWheel], 0);
        wheel_slots_ &= ~bit(now % kWheel);
        unseen_ = now + 1;
        if (nearest_distant_ <= now) {
            nearest_distant_ = kNever;
            for_each_lane(distant_, [&](u32 place) {
                if (places_[place].ready <= now)
                    due |= bit(place);
                else
                    nearest_distant_ = std::min(nearest_distant_, places_[place].ready);
            });
            distant_ &= ~due;
        }
        for_each_lane(due, [&](u32 place) { contend(place, now); });
    }

    void contend(u32 place, Cycle from) {
        Place& p = places_[place];
        Contenders& c = classes_[p.timing_class];
        c.warps |= bit(place);
        contended_classes_ |= bit(p.timing_class);
        used_classes_ |= bit(p.timing_class);
        p.total_before = c.total - c.still_to_come(from);
        p.held_before = c.held;
        if (c.held_until > from) p.held_before = c.held_by(from);
    }

    Cycle next_ready() const {
        if (!wheel_slots_) return nearest_distant_;
        const Cycle ahead = std::countr_zero(std::rotr(wheel_slots_, int(unseen_ % kWheel)));
        return std::min(nearest_distant_, unseen_ + ahead);
    }

    const Cycle phase_, turn_mask_;
    std::vector<Contenders> classes_;
    QueueState buffer_;                      // between selection and the ports
    std::unique_ptr<Resource> buffer_room_;  // it stays in place when the scheduler is moved
    u64 contended_classes_ = 0, used_classes_ = 0;
    u32 last_ = 0;
    Cycle unseen_ = 0;  // the first cycle that has not been looked at

    // Warps that are not ready yet: those due soon by their cycle, and the others.
    u64 wheel_slots_ = 0, distant_ = 0;
    Cycle nearest_distant_ = kNever;
    std::array<u64, kWheel> wheel_ = {};
    std::array<Place, kPlaces> places_;
};

}  // namespace drywarp
