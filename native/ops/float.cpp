// Floating-point arithmetic. A name that ends in `_ftz` flushes subnormal sources and results.
#include <numbers>

#include "ops/floating.hpp"

namespace drywarp {
namespace {

// An fp64 NaN keeps the payload of a source. The last one listed takes precedence.
template <class... Sources>
double propagated(double result, Sources... sources) {
    u64 nan = 0xfff8000000000000;
    ((nan = sources != sources ? bits_of(sources) | u64(1) << 51 : nan), ...);
    return result == result ? result : std::bit_cast<double>(nan);
}

// Rounding to odd truncates, and sets the last bit if that lost anything. A later rounding to at
// least two bits fewer is then as good as a single one.
template <class F>
F to_odd(F nearest, bool inexact, bool too_large) {
    return std::bit_cast<F>((bits_of(nearest) - too_large) | inexact);
}

template <class F>
F sum_to_odd(F a, F b) {
    const F sum = a + b, part = sum - a;
    const F error = (a - (sum - part)) + (b - part);  // exact, or a NaN if the sum is not finite
    const F outward = sum < 0 ? -error : error;
    return to_odd(sum, (outward < 0) | (outward > 0), outward < 0);
}

// A product of two f16 is exact in fp32.
u32 fma_f16(u32 a, u32 b, u32 c) {
    return narrow(sum_to_odd(widen(a, kF16) * widen(b, kF16), widen(c, kF16)), kF16);
}

// A product of two bf16 needs the range of fp64.
u32 fma_bf16(u32 a, u32 b, u32 c) {
    const double sum =
        sum_to_odd<double>(double(widen(a, kBF16)) * widen(b, kBF16), widen(c, kBF16));
    const double whole = std::fabs(sum), kept = std::fabs(float(sum));
    return narrow(to_odd(float(sum), (kept < whole) | (kept > whole), kept > whole), kBF16);
}

template <u32 (*fma)(u32, u32, u32)>
Operation in_each_half() {
    return lanewise(
        [](u32 a, u32 b, u32 c) { return fma(a, b, c) | fma(a >> 16, b >> 16, c >> 16) << 16; });
}

template <class F>
Operation comparison() {
    return lanewise([](F a, F b, Comparison m) {
        return (predicate(a < b) & predicate(m.less)) | (predicate(a == b) & predicate(m.equal)) |
               (predicate(a > b) & predicate(m.greater)) |
               (predicate((a != a) | (b != b)) & predicate(m.unordered));
    });
}

// Working in fp64 makes the rounded result all but independent of the host's library.
template <class F>
Operation approximation(F) {
    return lanewise([](float a) { return canonical(flush(float(F{}(double(flush(a)))))); });
}

// Approximates a function of fp64 from the high word of its argument, and gives a high word.
template <class F>
Operation high_word_approximation(F) {
    return lanewise([](u32 a) {
        const auto flushed = [](u32 high) { return high & 0x7ff00000 ? high : high & kSignBit; };
        const double result = F{}(std::bit_cast<double>(u64(flushed(a)) << 32));
        return result == result ? flushed(u32(bits_of(result) >> 32)) : ~kSignBit;
    });
}

// Folds the angle into the quarter turns either side of zero, so that the zeros are exact.
double sine_of_turns(double turns) {
    const double near = std::fabs(turns) <= 0.5 ? turns : turns - std::round(turns);
    const double folded = std::fabs(near) <= 0.25 ? near : std::copysign(0.5, near) - near;
    return std::sin(2 * std::numbers::pi * folded);
}

}  // namespace

void add_float_ops(Operations& table) {
    table["add_f32"] = rounded([](float a, float b) { return canonical(a + b); });
    table["multiply_f32"] = rounded([](float a, float b) { return canonical(a * b); });
    table["fma_f32"] =
        rounded([](float a, float b, float c) { return canonical(std::fma(a, b, c)); });
    table["add_f32_ftz"] =
        rounded([](float a, float b) { return canonical(flush(flush(a) + flush(b))); });
    table["multiply_f32_ftz"] =
        rounded([](float a, float b) { return canonical(flush(flush(a) * flush(b))); });
    table["fma_f32_ftz"] = rounded([](float a, float b, float c) {
        return canonical(flush(std::fma(flush(a), flush(b), flush(c))));
    });
    // With a power of two for `scale`, it rounds once.
    table["scaled_multiply_f32"] = rounded(
        [](float a, float b, float scale) { return canonical(float(double(a) * b * scale)); });

    table["add_f64"] = rounded([](double a, double b) { return propagated(a + b, a, b); });
    table["multiply_f64"] = rounded([](double a, double b) { return propagated(a * b, a, b); });
    table["fma_f64"] = rounded(
        [](double a, double b, double c) { return propagated(std::fma(a, b, c), a, c, b); });

    // This takes widened f16 values, and its result is to be narrowed again.
    table["fma_to_odd_f32"] =
        lanewise([](float a, float b, float c) { return sum_to_odd(a * b, c); });
    table["fma_f16x2"] = in_each_half<fma_f16>();
    table["fma_bf16x2"] = in_each_half<fma_bf16>();

    table["compare_f32"] = comparison<float>();
    table["compare_f64"] = comparison<double>();
    table["extreme_f32"] = lanewise(
        [](float a, float b, u32 least, bool keep_nan) { return extreme(a, b, least, keep_nan); });
    table["extreme_f64"] = lanewise([](double a, double b, u32 least) {
        const bool less = a < b || (a == b && std::signbit(a));
        return a != a ? b : b != b || less == bool(least) ? a : b;
    });
    table["flush_f32"] = lanewise([](float a, u32 least) { return flush(a, least); });
    table["saturate_f32"] = lanewise([](float a) { return a > 0 ? (a < 1 ? a : 1.0f) : 0.0f; });

    const auto reciprocal = [](double a) { return 1 / a; };
    const auto reciprocal_root = [](double a) { return 1 / std::sqrt(a); };
    table["reciprocal_f32"] = approximation(reciprocal);
    table["reciprocal_root_f32"] = approximation(reciprocal_root);
    table["reciprocal_f64_high"] = high_word_approximation(reciprocal);
    table["reciprocal_root_f64_high"] = high_word_approximation(reciprocal_root);
    table["reciprocal_f64"] = lanewise(reciprocal);
    table["reciprocal_root_f64"] = lanewise(reciprocal_root);
    table["root_f64"] = lanewise([](double a) { return std::sqrt(a); });
    table["root_f32"] = approximation([](double a) { return std::sqrt(a); });
    table["exp2_f32"] = approximation([](double a) { return std::exp2(a); });
    table["log2_f32"] = approximation([](double a) { return std::log2(a); });
    table["sine_of_turns_f32"] = approximation([](double a) { return sine_of_turns(a); });
    table["cosine_of_turns_f32"] =
        approximation([](double a) { return sine_of_turns(0.25 - std::fabs(a - std::round(a))); });
    table["tanh_f32"] = lanewise([](float a) { return canonical(float(std::tanh(double(a)))); });
    for (const char* name :
         {"exp2_f32", "log2_f32", "sine_of_turns_f32", "cosine_of_turns_f32", "tanh_f32"})
        table[name].extra_steps = 10;  // each lane calls the host's library
}

}  // namespace drywarp
