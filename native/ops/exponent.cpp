// Micro-ops that take floating-point numbers apart, and the steps of AMD's exact division.
#include <limits>

#include "ops/floating.hpp"

namespace drywarp {
namespace {

template <class F>
struct Format {
    using Limits = std::numeric_limits<F>;
    static constexpr int kFraction = Limits::digits - 1, kBias = Limits::max_exponent - 1;
    static constexpr int kStep = sizeof(F) == 4 ? 64 : 128;  // by which a division is scaled
    static int exponent(F x) { return bits_of(std::fabs(x)) >> kFraction; }
};

#ifdef __SIZEOF_FLOAT128__
using Quad = __float128;
#else
using Quad = long double;
#endif

// Returns the powers of two, for divisor and dividend, that keep a division in the normal range.
template <class F>
std::pair<int, int> scales(F divisor, F dividend) {
    using T = Format<F>;
    const bool is_huge = std::fabs(divisor) > 1 / T::Limits::min();
    const bool underflows = std::fabs(dividend / divisor) < T::Limits::min();
    if (T::exponent(dividend) - T::exponent(divisor) >= (T::kBias + 1) / 4 * 3)
        return {T::kStep, 0};
    if (T::exponent(divisor) == 0) return {T::kStep, T::kStep};
    if (is_huge) return {-T::kStep, underflows ? 0 : -T::kStep};
    if (underflows) return {0, T::kStep};
    const int both = T::exponent(dividend) <= T::kFraction + (sizeof(F) == 8) ? T::kStep : 0;
    return {both, both};
}

template <class F>
void add_ops_of(Operations& table, const std::string& type) {
    using T = Format<F>;
    table["division_scale_" + type] = lanewise([](F which, F divisor, F dividend) {
        if (divisor == 0 || dividend == 0) return T::Limits::quiet_NaN();
        const auto [below, above] = scales(divisor, dividend);
        const int power = which == divisor ? below : above;
        return power ? std::ldexp(which, power) : which;
    });
    table["division_is_scaled_" + type] = lanewise([](F divisor, F dividend) {
        const auto [below, above] = scales(divisor, dividend);
        return predicate(below != above && divisor != 0 && dividend != 0);
    });
    // This last step undoes the scaling and rounds once.
    table["division_fma_" + type] = lanewise([](F a, F b, F c, u32 is_scaled) {
        if (!is_scaled) return std::fma(a, b, c);
        const double scale = std::ldexp(1.0, T::exponent(c) > T::kBias ? T::kStep : -T::kStep);
        return F((Quad(a) * b + c) * scale);
    });
    table["division_fix_" + type] = lanewise([](F quotient, F divisor, F dividend) {
        const auto is_plain = [](F x) { return x != 0 && std::isfinite(x); };
        if (!is_plain(divisor) || !is_plain(dividend)) return dividend / divisor;
        const int apart = T::exponent(dividend) - T::exponent(divisor);
        const F size = apart < -T::kBias - T::kFraction ? 0
                       : std::isfinite(quotient)        ? std::fabs(quotient)
                                                        : T::Limits::infinity();
        return std::signbit(divisor) == std::signbit(dividend) ? size : -size;
    });

    table["scale_" + type] = lanewise([](F a, i32 power) { return std::ldexp(a, power); });
    table["significand_" + type] = lanewise([](F a) {
        int exponent;
        return std::frexp(a, &exponent);
    });
    table["exponent_" + type] =
        lanewise([](F a) { return a != 0 && std::isfinite(a) ? std::ilogb(a) + 1 : 0; });
}

// Gives a number's class as one bit: signalling NaN, quiet NaN, and then from -infinity up to
// +infinity. The sources are the number's top word, moved up to bit 31, and the rest of it.
constexpr auto classify = [](u32 top, u32 rest, Literal exponent_bits) {
    const u32 unit = 1u << (31 - exponent_bits.value % 32),
              magnitude = (top & ~kSignBit) | (rest != 0);
    const u32 infinity = kSignBit - unit;
    const u32 size = (magnitude != 0) + (magnitude >= unit) + (magnitude >= infinity);
    if (magnitude > infinity) return magnitude & unit >> 1 ? 2u : 1u;
    return top >> 31 ? 32u >> size : 64u << size;
};

// 2 / pi, to the 1,201 bits that the hardware has.
constexpr u64 kTwoOverPi[] = {
    0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
    0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b0000};

// This is V_TRIG_PREOP: one of the 53-bit pieces of 2 / pi that matter for reducing an angle.
constexpr auto two_over_pi = [](double angle, u32 piece) {
    const int exponent = Format<double>::exponent(angle);
    const u32 skipped = piece % 32 * 53 + std::max(exponent - 1077, 0), at = skipped / 64;
    const auto word = [](u32 n) { return n < std::size(kTwoOverPi) ? kTwoOverPi[n] : 0; };
    const u64 bits = word(at) << skipped % 64 | word(at + 1) >> 1 >> (63 - skipped % 64);
    return std::ldexp(double(bits >> 11), -53 - int(skipped) + 128 * (exponent >= 1968));
};

}  // namespace

void add_exponent_ops(Operations& table) {
    add_ops_of<float>(table, "f32");
    add_ops_of<double>(table, "f64");
    table["classify"] = lanewise(classify);
    table["two_over_pi"] = lanewise(two_over_pi);
}

}  // namespace drywarp
