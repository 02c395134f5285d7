// Micro-ops whose results depend on other lanes. Masks of lanes are one word wide.
#include "ops/floating.hpp"
#include "ops/shuffle.hpp"

namespace drywarp {
namespace {

// The second result tells which lanes' sources are within bounds.
void shuffle(const MicroOp& op, const Frame& frame, Shuffle pattern) {
    const u32* values = frame[op.sources[0]];
    u32 sources[kMaxLanes], taken[kMaxLanes], within[kMaxLanes];
    find_shuffle_sources(op, frame, pattern, sources, within);
    for (i32 lane = 0; lane < frame.lanes; ++lane) taken[lane] = values[sources[lane]];
    store_lanes(frame, op.results[0], taken);
    store_lanes(frame, op.results[1], within);
}

void ballot(const MicroOp& op, const Frame& frame) {
    const Mask votes = true_lanes(frame[op.sources[0]], frame.lanes);
    store_broadcast(frame, op.results[0], u32(votes & frame.active));
}

// Tests whether each lane is one of those that a mask names.
void is_member(const MicroOp& op, const Frame& frame) {
    const u32* masks = frame[op.sources[0]];
    u32 members[kMaxLanes];
    for (int lane = 0; lane < frame.lanes; ++lane)
        members[lane] = -u32(u64(masks[lane]) >> lane & 1);
    store_lanes(frame, op.results[0], members);
}

// Gives each lane the active lanes that hold the same word.
void match(const MicroOp& op, const Frame& frame) {
    const u32* values = frame[op.sources[0]];
    u32 peers[kMaxLanes] = {};
    for_each_lane(frame.active, [&](int other) {
        const u32 value = values[other], bit = u32(Mask(1) << other);
        for (int lane = 0; lane < frame.lanes; ++lane)
            peers[lane] |= predicate(values[lane] == value) & bit;
    });
    store_lanes(frame, op.results[0], peers);
}

// Folds the active lanes from the lowest up, and gives every lane the result.
template <class M = NoMode, class F>
Operation reduction(F) {
    const Handler handler = [](const MicroOp& op, const Frame& frame) {
        if (!frame.active) return;
        const u32* values = frame[op.sources[0]];
        u32 total = values[frame.first_lane()];
        for_each_lane(frame.active & (frame.active - 1),
                      [&](int lane) { total = F{}(total, values[lane], op.mode<M>()); });
        store_broadcast(frame, op.results[0], total);
    };
    return {handler, Effect::kPure, M{}, 1, 1};
}

}  // namespace

void add_cross_lane_ops(Operations& table) {
    table["shuffle"] = operation<shuffle>(Effect::kPure, 2, 3);
    table["ballot"] = operation<ballot>(Effect::kPure, 1, 1);
    table["is_member"] = operation<is_member>(Effect::kPure, 1, 1);
    table["match"] = operation<match>(Effect::kPure, 1, 1);
    table["first_active"] = reduction([](u32 a, u32, NoMode) { return a; });
    table["reduce_add"] = reduction([](u32 a, u32 b, NoMode) { return a + b; });
    table["reduce_and"] = reduction([](u32 a, u32 b, NoMode) { return a & b; });
    table["reduce_or"] = reduction([](u32 a, u32 b, NoMode) { return a | b; });
    table["reduce_xor"] = reduction([](u32 a, u32 b, NoMode) { return a ^ b; });
    table["reduce_extreme"] = reduction<ExtremeMode>([](u32 a, u32 b, ExtremeMode m) {
        return (m.is_signed ? i32(a) < i32(b) : a < b) == m.least ? a : b;
    });
    table["reduce_extreme_f32"] = reduction<ExtremeMode>([](u32 a, u32 b, ExtremeMode m) {
        return bits_of(
            extreme(std::bit_cast<float>(a), std::bit_cast<float>(b), m.least, m.keeps_nan));
    });
}

}  // namespace drywarp
