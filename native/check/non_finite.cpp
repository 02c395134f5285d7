#include "check/non_finite.hpp"

namespace drywarp {

NonFiniteValues::NonFiniteValues(LaunchCheck& launch)
    : launch_(launch),
      e_(launch.execution),
      warps_(e_.geometry.cluster_size() * e_.geometry.warps()) {}

void NonFiniteValues::start() {
    for (auto& registers : warps_) registers.assign(e_.program.warp_slots, {});
    tested_.assign(warps_.size(), {});
}

// A double is judged by its high word.
NonFiniteValues::Kinds NonFiniteValues::kinds_in(const Warp& warp, u32 number,
                                                 FloatFormat format) const {
    constexpr u32 kInfinities[] = {0, 0x7C000000, 0x7F800000, 0x7F800000, 0x7FF00000};
    const u32 infinity = kInfinities[u8(format)], lanes = warp.block->lanes;
    const u32* words = warp.slot(number * lanes * sizeof(u32));
    Kinds found;
    for_each_eight(lanes, [&](int lane) {
        const auto add = [&](Eight magnitudes) {
            found.nan |= Mask(true_lanes(Eight(magnitudes > infinity))) << lane;
            found.infinite |= Mask(true_lanes(Eight(magnitudes == infinity))) << lane;
        };
        const Eight own = eight(words + lane);
        if (format >= FloatFormat::kF32) return add(own & 0x7FFFFFFF);
        add(own & 0x7FFF0000), add(own << 16 & 0x7FFF0000);
    });
    return found;
}

void NonFiniteValues::begin(const Warp& warp, u32 id) {
    const auto format = FloatFormat(launch_.plan.facts[warp.pc].source_format);
    inputs_ = {}, inherited_ = {};
    for (u32 number : launch_.registers[warp.pc].reads) {
        if (format != FloatFormat::kNone) {
            const Kinds own = kinds_in(warp, number, format);
            inputs_.nan |= own.nan, inputs_.infinite |= own.infinite;
        }
        const Made& made = warps_[id][number];
        if (made.lanes & warp.active && (!inherited_.lanes || inherited_.is_constant))
            inherited_ = made;
    }
}

void NonFiniteValues::end(u32 id) {
    const InstructionFacts& facts = launch_.plan.facts[e_.pc];
    const RegisterUse& use = launch_.registers[e_.pc];
    const Mask active = e_.frame.active;
    if (!active) return;
    if (const Mask stored = use.stores ? inherited_.lanes & active : 0;
        stored && (e_.access.global || !(inherited_.is_constant || e_.access.local)))
        launch_.log.add({HazardKind::kNonFinite, inherited_.site, e_.site(std::countr_zero(stored)),
                         Region::kNone, inherited_.is_nan});

    // A division's slow path tests its operands, and then makes a NaN from nothing.
    if (facts.writes_predicate && inherited_.lanes && !inherited_.is_constant)
        tested_[id] = inherited_;
    if (use.reads.empty() && facts.result_format && tested_[id].lanes & active)
        inherited_ = tested_[id];

    const auto computed = FloatFormat(facts.result_format);
    const bool computes = computed != FloatFormat::kNone;
    const FloatFormat format = computes           ? computed
                               : inherited_.lanes ? inherited_.format
                                                  : FloatFormat(facts.constant_format);
    if (use.is_product && inputs_.any()) inputs_.nan = e_.all_lanes;
    for (std::size_t n = 0; n < use.writes.size(); ++n) {
        Made& made = warps_[id][use.writes[n]];
        made.lanes &= ~e_.frame.written;
        const bool is_low_word = computed == FloatFormat::kF64 && (use.writes.size() - n) % 2 == 0;
        if (format == FloatFormat::kNone || is_low_word || e_.access.kind != AccessKind::kNone ||
            facts.writes_predicate)
            continue;
        const Kinds result = kinds_in(*e_.warp, use.writes[n], format);
        const Mask lanes = result.any() & e_.frame.written, kept = made.lanes;
        const Mask fresh =
            lanes & ((result.nan & ~inputs_.nan) | (result.infinite & ~inputs_.any()));
        const bool inherits = inherited_.lanes && !(computes && fresh & ~inherited_.lanes) &&
                              !(computes && fresh && inherited_.is_constant);
        if (!lanes || !(inherits || fresh)) continue;
        const int lane = std::countr_zero(inherits ? lanes : fresh);
        made = inherits ? inherited_
                        : Made{0, e_.site(lane), format, bool(result.nan >> lane & 1), !computes};
        made.lanes = kept | (inherits ? lanes : fresh), made.format = format;
    }
}

}  // namespace drywarp
