// Helpers that the floating-point micro-ops share.
#pragma once

#include <cfenv>
#include <cmath>

#include "ops/lanewise.hpp"
#include "ops/narrow_float.hpp"

namespace drywarp {

inline u32 bits_of(float x) { return std::bit_cast<u32>(x); }
inline u64 bits_of(double x) { return std::bit_cast<u64>(x); }

// A GPU gives one fp32 NaN, whatever went in.
inline float canonical(float x) { return std::bit_cast<float>(x == x ? bits_of(x) : ~kSignBit); }

// Flushes a number to a zero of the same sign, if the bits of its magnitude are less than `least`.
inline float flush(float x, u32 least = 1 << 23) {
    const u32 kept = kSignBit | predicate(i32(bits_of(x) & ~kSignBit) >= i32(least));
    return std::bit_cast<float>(bits_of(x) & kept);
}

// Returns the minimum or maximum. -0 is less than +0. Unless `keep_nan`, a number beats a NaN.
inline float extreme(float a, float b, bool least, bool keep_nan) {
    const auto rank = [](float x) { return i32(bits_of(x) ^ (u32(i32(bits_of(x)) >> 31) >> 1)); };
    const float of_numbers = (rank(a) < rank(b)) == least ? a : b;
    const float with_nan = (a != a) == keep_nan ? a : b;
    return canonical((a != a) | (b != b) ? with_nan : of_numbers);
}

// On x86-64 only the vector unit rounds anything here, and the x87's mode is slow to change.
inline void set_rounding(int mode) {
#ifdef __AVX2__
    __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~(FE_TOWARDZERO << 3)) | mode << 3);
#else
    std::fesetround(mode);
#endif
}

// Runs a handler in the host's rounding mode of the same name. Calling it through a volatile
// pointer keeps the compiler from moving its arithmetic across the change.
inline void run_directed(Handler handler, Rounding rounding, const MicroOp& op,
                         const Frame& frame) {
    static constexpr int kHostModes[] = {FE_TONEAREST, FE_DOWNWARD, FE_UPWARD, FE_TOWARDZERO};
    const volatile Handler opaque = handler;
    set_rounding(kHostModes[u32(rounding)]);
    opaque(op, frame);
    set_rounding(FE_TONEAREST);
}

// Like `lanewise`, for a function that rounds. Its mode is a `Rounding`, unless it takes a
// `Conversion`.
template <class F>
Operation rounded(F function) {
    using L = detail::Lanewise<F>;
    static constexpr bool kConverts = std::is_same_v<typename L::M, Conversion>;
    static constexpr auto run = [](const MicroOp& op, const Frame& frame) {
        const Rounding rounding = kConverts ? op.mode<Conversion>().rounding : op.mode<Rounding>();
        if (rounding == Rounding::kNearestEven) [[likely]]
            return L::run(op, frame);
        run_directed(L::run, rounding, op, frame);
    };
    Operation operation = lanewise(function);
    if (!kConverts) operation.default_mode = Rounding::kNearestEven;
    operation.handler = run;
    operation.batch = [](const MicroOp* ops, u32 count, const Frame& frame) {
        for (u32 i = 0; i < count; ++i) run(ops[i], frame);
    };
    return operation;
}

}  // namespace drywarp
