#include "exec/warp.hpp"

#include "check/checker.hpp"

namespace drywarp {

void Warp::reset(Mask lanes) {
    pc = 0;
    active = alive = enabled = lanes;
    state = WarpState::kRunning;
    executed = has_called = 0;
    parked.clear();
    arrival = {};
    polling = false;
    poll = {};
    poll_history = {};
    voters = votes = yields = 0;
    yield_limit = kMaxYieldLimit;
    awaited = {};
    not_before = nullptr;
    timed_out = false;
    cluster_ticket = products = waits = 0;
}

void Warp::suspend(const Await& what) {
    awaited = what;
    state = WarpState::kAtBarrier;
}

void Warp::wake() {
    awaited = {};
    state = WarpState::kRunning;
    block->released |= u64(1) << index;
}

// The usual cases need no search: the group is all here, or its other part was parked last.
void Warp::reconverge(Mask lanes, Slot barrier) {
    const Mask absent = slot(barrier)[std::countr_zero(lanes)] & alive & ~lanes;
    if (lanes == active && !parked.empty()) {
        Split& last = parked.back();
        if (!absent) return;
        if (last.wait == Wait::kNothing && last.lanes & absent) {
            const Split next = std::exchange(last, {lanes, pc, Wait::kReconverge, barrier});
            pc = next.pc, active = next.lanes;
            return;
        }
        if (last.wait == Wait::kReconverge && last.object == barrier && last.pc == pc &&
            last.lanes == absent) {
            active |= absent;
            return parked.pop_back();
        }
    }
    wait(lanes, Wait::kReconverge, barrier);
}

void Warp::wait(Mask lanes, Wait what, u64 object, u32 collective) {
    parked.push_back({lanes, pc, what, object, collective});
    active &= ~lanes;
}

void Warp::yield(bool release) {
    if (release) abandon_reconvergence();
    parked.insert(parked.begin(), {active, pc});
    active = 0;
}

void Warp::reschedule() {
    if (!alive) {
        state = WarpState::kDone;
        return block->retire(*this);
    }
    if (parked.size() == 1 && parked[0].wait == Wait::kBarrier)
        return block->arrive(*this, u32(parked[0].object));
    if (release_reconverged() || release_synchronised()) {
        resume_ready();
        return;
    }
    if (resume_ready()) return;
    // Lanes that wait to reconverge with lanes at a barrier must go on alone.
    if (abandon_reconvergence() && resume_ready()) return;

    const u64 number = parked.front().object;
    const auto at_barrier = [&](const Split& s) {
        return s.wait == Wait::kBarrier && s.object == number;
    };
    if (std::all_of(parked.begin(), parked.end(), at_barrier))
        block->arrive(*this, u32(number));
    else
        state = WarpState::kStuck;
}

// A convergence barrier holds, in each lane, the lanes that this one entered the region with.
bool Warp::release_reconverged() {
    for (const Split& split : parked) {
        if (split.wait != Wait::kReconverge) continue;
        const Mask group =
            (slot(Slot(split.object))[std::countr_zero(split.lanes)] & alive) | split.lanes;
        Mask arrived = 0;
        for (const Split& other : parked)
            if (other.wait == Wait::kReconverge && other.object == split.object &&
                other.lanes & group)
                arrived |= other.lanes;
        if (!(group & ~arrived)) {
            release(arrived, false);
            return true;
        }
    }
    return false;
}

bool Warp::release_synchronised() {
    const auto synchronising = [](const Split& s) {
        return s.wait == Wait::kWarpSync || s.wait == Wait::kCollective;
    };
    for (const Split& split : parked) {
        if (!synchronising(split)) continue;
        Mask arrived = 0, awaited = 0;
        bool collective = true;
        for (const Split& other : parked) {
            if (!synchronising(other) || !(other.lanes & split.object)) continue;
            if (other.wait == split.wait && other.collective != split.collective) continue;
            arrived |= other.lanes;
            awaited |= other.object;
            collective &= other.wait == Wait::kCollective;
        }
        if (!(awaited & alive & ~arrived)) {
            release(arrived, collective);
            return true;
        }
    }
    return false;
}

bool Warp::abandon_reconvergence() {
    Mask leaving = 0;
    for (const Split& split : parked)
        if (split.wait == Wait::kReconverge) leaving |= split.lanes;
    for (const Split& split : parked) {
        if (split.wait != Wait::kReconverge) continue;
        u32* groups = slot(Slot(split.object));
        for (int lane = 0; lane < block->lanes; ++lane) groups[lane] &= ~u32(split.lanes);
    }
    release(leaving, false);
    return leaving != 0;
}

// Makes the splits within `lanes` the next to run. It merges those at one address, or all.
void Warp::release(Mask lanes, bool as_one) {
    Mask freed[kMaxLanes];
    u32 pcs[kMaxLanes], count = 0;
    auto kept = parked.begin();
    for (const Split& split : parked) {
        if (!(split.lanes & lanes)) {
            *kept++ = split;
            continue;
        }
        u32 same = 0;
        while (same < count && !as_one && pcs[same] != split.pc) ++same;
        if (same == count) freed[count] = 0, pcs[count++] = split.pc;
        freed[same] |= split.lanes;
    }
    for (u32 n = 0; n < count; ++n) *kept++ = {freed[n], pcs[n]};
    parked.erase(kept, parked.end());
}

void Warp::pass_barrier() {
    if (parked.size() == 1)
        parked[0].wait = Wait::kNothing;
    else
        release(alive, false);
    resume_ready();
}

bool Warp::resume_ready() {
    for (auto split = parked.end(); split != parked.begin();) {
        if ((--split)->wait != Wait::kNothing) continue;
        pc = split->pc;
        active = split->lanes;
        state = WarpState::kRunning;
        parked.erase(split);
        return true;
    }
    return false;
}

Block::Block(int lanes, u32 warp_count, u32 warp_slots, u32 shared_bytes, u32 local_bytes,
             u32 ordinal)
    : lanes(lanes),
      ordinal(ordinal),
      warps(warp_count),
      shared(shared_bytes),
      registers(u64(warp_count) * warp_slots * lanes + 16) {
    if (local_bytes) local = std::make_unique<ZeroPages>(u64(local_bytes) * warp_count * lanes);
    char* file = reinterpret_cast<char*>(registers.data());
    file += -reinterpret_cast<std::uintptr_t>(file) % 64;
    for (u32 w = 0; w < warp_count; ++w) {
        warps[w].registers = file + u64(w) * warp_slots * lanes * sizeof(u32);
        warps[w].block = this;
        warps[w].index = w;
        warps[w].ordinal = ordinal * warp_count + w;
    }
}

void Block::start(u64 block_index, u32 threads, u32 register_limit) {
    index = block_index;
    live_warps = u32(warps.size());
    released = unmoved = spare_registers = 0;
    barriers = {};
    phases.clear();
    gaps.clear();
    tensor_memory.reset();
    std::fill(shared.begin(), shared.end(), 0);
    for (Warp& warp : warps) {
        warp.reset(~Mask(0) >> (64 - std::min<u32>(lanes, threads - warp.index * lanes)));
        warp.register_limit = register_limit;
    }
}

void Block::arrive(Warp& warp, u32 number) {
    Barrier& barrier = barriers[number];
    const u32 expected = (warp.arrival.threads + lanes - 1) / lanes;
    barrier.expected = expected == warps.size() ? 0 : expected;
    barrier.arrived += 1;
    barrier.voters += warp.arrival.voters;
    barrier.votes += warp.arrival.votes;
    if (checker) checker->arrive(warp, number);
    if (warp.arrival.blocks) {
        barrier.waiting |= u64(1) << warp.index;
        warp.state = WarpState::kAtBarrier;
    } else {
        warp.pass_barrier();
    }
    open_if_complete(number);
}

void Block::retire(Warp& warp) {
    if (checker) checker->exit(warp);
    if (--live_warps)
        for (u32 number = 0; number < kBarriers; ++number)
            if (barriers[number].arrived) open_if_complete(number);
    if (!live_warps && tensor_memory.allocated) {
        const auto [pc, thread] = tensor_memory.owners[std::countr_zero(tensor_memory.allocated)];
        throw Stop{"rule:tensor-leak", pc, index, thread};
    }
    cluster->retire(warp);
}

void Block::open_if_complete(u32 number) {
    Barrier& barrier = barriers[number];
    if (barrier.arrived < (barrier.expected ? barrier.expected : live_warps)) return;
    for_each_lane(barrier.waiting, [&](int w) {
        Warp& warp = warps[w];
        warp.voters = barrier.voters;
        warp.votes = barrier.votes;
        warp.pass_barrier();
    });
    if (checker) checker->open_barrier(*this, number, barrier);
    released |= barrier.waiting;
    unmoved |= barrier.waiting;
    barrier = {};
}

}  // namespace drywarp
