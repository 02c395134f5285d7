// Turns a function of one lane into a micro-op.
//
//     table["add"] = lanewise([](u32 a, u32 b) { return a + b; });
//
// A number of four bytes takes one source, and one of eight takes two, the low word first. A last
// parameter of any other type receives the mode. The result fills one slot for each four bytes.
// The function also runs on whatever inactive lanes hold, so it must be defined for every input.
#pragma once

#include <array>
#include <utility>

#include "core/micro_op.hpp"

namespace drywarp {

// A mode that is a plain number.
struct Literal {
    u32 value;
};

inline u32 predicate(bool holds) { return -u32(holds); }

namespace detail {

template <class T>
constexpr int kWords = std::is_arithmetic_v<T> ? sizeof(T) / 4 : 0;

template <class T, class M>
inline T argument(const u32* const* sources, int lane, const M& mode) {
    if constexpr (kWords<T> == 0)
        return T{mode};
    else if constexpr (kWords<T> == 1)
        return std::bit_cast<T>(sources[0][lane]);
    else
        return std::bit_cast<T>(u64(sources[1][lane]) << 32 | sources[0][lane]);
}

template <class F, class Call = decltype(&F::operator())>
struct Lanewise;

template <class F, class R, class... A>
struct Lanewise<F, R (F::*)(A...) const> {
    using Last = std::tuple_element_t<sizeof...(A) - 1, std::tuple<A...>>;
    using M = std::conditional_t<kWords<Last> != 0, NoMode,
                                 std::conditional_t<std::is_same_v<Last, Literal>, u32, Last>>;
    static constexpr int kResults = sizeof(R) / 4, kSources = (kWords<A> + ... + 0);
    static constexpr auto kFirstSource = [] {
        std::array<int, sizeof...(A)> first{};
        int index = 0, next = 0;
        ((first[index++] = next, next += kWords<A>), ...);
        return first;
    }();

    template <std::size_t... I>
    static R call(const u32* const* sources, int lane, const M& mode, std::index_sequence<I...>) {
        return F{}(argument<A>(sources + kFirstSource[I], lane, mode)...);
    }

    // A result may lie on a source, since a lane reads only itself, and before it writes.
    static void compute(const MicroOp& op, const Frame& frame, int first, u32* const* results) {
        const u32* sources[kSources + 1];
        for (int s = 0; s < kSources; ++s) sources[s] = frame[op.sources[s]] + first;
        const M mode = op.mode<M>();
#ifndef __clang__
#pragma GCC ivdep
#endif
        for (int lane = 0; lane < kChunk; ++lane) {
            const R result = call(sources, lane, mode, std::index_sequence_for<A...>{});
            if constexpr (kResults == 1) {
                results[0][lane] = std::bit_cast<u32>(result);
            } else if constexpr (std::is_arithmetic_v<R>) {
                results[0][lane] = u32(std::bit_cast<u64>(result));
                results[1][lane] = u32(std::bit_cast<u64>(result) >> 32);
            } else {
                for (int r = 0; r < kResults; ++r) results[r][lane] = result[r];
            }
        }
    }

    // Masked lanes go through a buffer.
    [[gnu::flatten, gnu::noinline]] static void run_masked(const MicroOp& op, const Frame& frame) {
        for (int first = 0; first < frame.lanes; first += kChunk) {
            alignas(32) u32 buffer[kResults][kChunk];
            u32* results[kResults];
            for (int r = 0; r < kResults; ++r) results[r] = buffer[r];
            compute(op, frame, first, results);
            for (int r = 0; r < kResults; ++r)
                store_chunk(frame[op.results[r]] + first, buffer[r], u32(frame.written >> first));
        }
    }

    [[gnu::flatten, gnu::noinline]] static void run(const MicroOp& op, const Frame& frame) {
        if (~frame.written << (kMaxLanes - frame.lanes)) return run_masked(op, frame);
        int first = 0;
        do {
            u32* results[kResults];
            for (int r = 0; r < kResults; ++r) results[r] = frame[op.results[r]] + first;
            compute(op, frame, first, results);
        } while ((first += kChunk) < frame.lanes);
    }

    static void run_several(const MicroOp* ops, u32 count, const Frame& frame) {
        for (u32 i = 0; i < count; ++i) run(ops[i], frame);
    }
};

}  // namespace detail

// Several results of one lane.
template <int N>
using Words = std::array<u32, N>;

template <class F>
Operation lanewise(F) {
    using L = detail::Lanewise<F>;
    return {L::run, Effect::kPure, typename L::M{}, L::kResults, L::kSources, L::run_several};
}

}  // namespace drywarp
