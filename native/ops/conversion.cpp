// Conversions between number formats.
#include "ops/floating.hpp"

namespace drywarp {
namespace {

// Above its rounding, a mode has these bits.
constexpr int kSignedBit = 2, kSaturateBit = 2, kNanToZeroBit = 3;

// A format is in the mode too: exponent bits at 8, fraction bits at 12, specials at 16.
NarrowFormat format_of(Mode mode) {
    return {std::clamp(mode.bits >> 8 & 15, 1u, 8u), mode.bits >> 12 & 15, mode.bits >> 16};
}

template <class F>
F integral(F a, Mode mode) {
    const F nearest = std::nearbyint(a);
    const u32 rounding = mode.bits & 3;
    const bool down = (rounding == kDown) | ((rounding == kTowardZero) & (a > 0));
    const bool up = (rounding == kUp) | ((rounding == kTowardZero) & (a < 0));
    const F step = (down & (nearest > a) ? F(-1) : F(0)) + (up & (nearest < a) ? F(1) : F(0));
    return std::copysign(nearest + step, a);
}

template <class Unsigned, class F>
Operation from_integer() {
    return rounded([](Unsigned a, Mode m) {
        const F value = m.mask(kSignedBit) ? F(std::make_signed_t<Unsigned>(a)) : F(a);
        return a ? value : F(0);  // some hosts' unsigned conversions give -0 when rounding down
    });
}

// Saturates. A NaN gives zero or the top bit alone.
template <class F, class Unsigned>
Operation to_integer() {
    return lanewise([](F a, Mode m) {
        constexpr Unsigned kTop = Unsigned(1) << (8 * sizeof(Unsigned) - 1);
        constexpr F kHalf = F(kTop);
        const bool is_signed = m.mask(kSignedBit);
        const F low = is_signed ? -kHalf : 0, end = is_signed ? kHalf : 2 * kHalf;
        const F whole = integral(a, m);
        const F inside = (whole >= low) & (whole < end) ? whole : low;
        const Unsigned top = inside >= kHalf ? kTop : 0;
        const Unsigned value =
            std::make_signed_t<Unsigned>(inside >= kHalf ? inside - kHalf : inside);
        const Unsigned largest = is_signed ? kTop - 1 : ~Unsigned(0);
        const Unsigned of_nan = m.mask(kNanToZeroBit) ? 0 : kTop;
        return a != a ? of_nan : whole >= end ? largest : value | top;
    });
}

}  // namespace

void add_conversion_ops(Operations& table) {
    table["widen_to_f32"] = lanewise([](u32 a, u32 position, Mode m) {
        return canonical(widen(a >> (position & 31), format_of(m)));
    });
    table["narrow_from_f32"] = lanewise(
        [](float a, Mode m) { return narrow(a, format_of(m), m.bits & 3, m.mask(kSaturateBit)); });
    table["widen_fnuz"] = lanewise([](u32 a, Mode m) { return widen_fnuz(a, format_of(m)); });
    table["narrow_fnuz"] =
        lanewise([](float a, Mode m) { return narrow_fnuz(a, format_of(m), m.bits & 3); });
    table["f32_to_f64"] = lanewise([](float a) { return double(a); });
    table["f64_to_f32"] = rounded([](double a) { return float(a); });

    table["integral_f32"] = lanewise([](float a, Mode m) { return canonical(integral(a, m)); });
    table["integral_f64"] = lanewise([](double a, Mode m) { return integral(a, m); });

    table["i32_to_f32"] = from_integer<u32, float>();
    table["i32_to_f64"] = from_integer<u32, double>();
    table["i64_to_f32"] = from_integer<u64, float>();
    table["i64_to_f64"] = from_integer<u64, double>();
    table["f32_to_i32"] = to_integer<float, u32>();
    table["f32_to_i64"] = to_integer<float, u64>();
    table["f64_to_i32"] = to_integer<double, u32>();
    table["f64_to_i64"] = to_integer<double, u64>();
}

}  // namespace drywarp
