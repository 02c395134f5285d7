// Turns a function of one lane into a micro-op.
//
//     table["add"] = lanewise([](u32 a, u32 b) { return a + b; });
//
// A parameter of four bytes takes one source and one of eight takes two, the low word first. A
// `Mode` takes none. The result fills one slot for each four bytes. The function also runs on
// whatever inactive lanes hold, so it must be defined for every input.
#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "core/micro_op.hpp"

namespace drywarp {

struct Mode {
    u32 bits;

    u32 mask(int bit) const { return -(bits >> bit & 1); }  // all ones if that bit is set
};

inline u32 predicate(bool holds) { return -u32(holds); }

namespace detail {

template <class T>
constexpr int kWords = std::is_same_v<T, Mode> ? 0 : sizeof(T) / 4;

template <class T>
inline T argument(const u32* const* sources, int lane, u32 mode) {
    if constexpr (kWords<T> == 0)
        return Mode{mode};
    else if constexpr (kWords<T> == 1)
        return std::bit_cast<T>(sources[0][lane]);
    else
        return std::bit_cast<T>(u64(sources[1][lane]) << 32 | sources[0][lane]);
}

template <class F, class Call>
struct Lanewise;

template <class F, class R, class... A>
struct Lanewise<F, R (F::*)(A...) const> {
    static constexpr int kResults = kWords<R>, kSources = (kWords<A> + ... + 0);
    static constexpr auto kFirstSource = [] {
        std::array<int, sizeof...(A)> first{};
        int index = 0, next = 0;
        ((first[index++] = next, next += kWords<A>), ...);
        return first;
    }();

    template <std::size_t... I>
    static R call(const u32* const* sources, int lane, u32 mode, std::index_sequence<I...>) {
        return F{}(argument<A>(sources + kFirstSource[I], lane, mode)...);
    }

    // A result may lie on a source, since a lane reads only itself, and before it writes.
    static void compute(const MicroOp& op, const Frame& frame, int first, u32* const* results) {
        const u32* sources[kSources + 1];
        for (int s = 0; s < kSources; ++s) sources[s] = frame[op.sources[s]] + first;
        const u32 mode = op.mode;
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
    using L = detail::Lanewise<F, decltype(&F::operator())>;
    return {L::run, L::kResults, L::kSources, L::run_several};
}

}  // namespace drywarp
