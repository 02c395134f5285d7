// Micro-ops: operations on whole warps, and the table that names them.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <string>

#include "core/modes.hpp"

namespace drywarp {

using Mask = u64;  // one bit for each lane
constexpr int kMaxLanes = 64;
constexpr int kChunk = 32;  // lanes that the vector loops take at once

// A value lives in a slot: one word for each lane. A `Slot` is its byte offset in its file, plus
// the `File` in the two low bits. The pool holds the values that are fixed for the launch.
enum File : u32 { kWarpFile, kPoolFile, kTemporaryFile, kFiles };
using Slot = u32;

struct Execution;

// A frame says where one instruction of one warp finds its values.
struct Frame {
    char* files[kFiles];  // each base minus its `File`, so that adding a `Slot` gives an address
    Mask active;          // the lanes that take part
    Mask written;         // the lanes that get results: all of them for a uniform instruction
    int lanes;
    Execution* execution;  // for operations with effects

    u32* operator[](Slot slot) const {
        char* words = files[slot & 3] + slot;
        asm("" : "+r"(words));  // or GCC adds the pointers up in vectors, which takes far longer
        return reinterpret_cast<u32*>(words);
    }

    // Returns one lane's 64-bit value, whose low word is in the first of two slots.
    u64 wide(const Slot* slots, int lane) const {
        return u64((*this)[slots[1]][lane]) << 32 | (*this)[slots[0]][lane];
    }
    int first_lane() const { return std::countr_zero(active); }
};

struct MicroOp;
struct Operation;
using Handler = void (*)(const MicroOp&, const Frame&);

// Threaded code is a row of entries, each a `Routine` followed by its operands. The routine takes
// the address of its operands. It returns that of the next entry, or else goes on to that itself.
using Routine = const u64* (*)(const u64* operands, const Frame&);

[[gnu::always_inline]] inline const u64* run_entry(const u64* entry, const Frame& frame) {
    return reinterpret_cast<Routine>(*entry)(entry + 1, frame);
}

// The routines of a lane-wise micro-op, for one chunk. Their operands are the mode, and the
// addresses of the results and sources. `masked` has one more: that of a predicate for the lanes to
// write.
struct Routines {
    Routine whole, masked;
};

// A linked micro-op. A result may share a source's slot, so a handler reads before it writes.
struct MicroOp {
    static constexpr int kMaxResults = 8, kMaxSources = 14;
    static constexpr u32 kUnlisted = ~0u;
    Handler handler;
    const Operation* operation;
    Routines routines;   // if it is lane-wise
    char mode_bytes[8];  // the mode, or if it is larger a pointer into `Program::large_modes`
    u16 result_count, source_count;
    u32 listed;  // where `Program::operands` has its results and sources, if they do not fit here
    Slot results[kMaxResults];  // the unused ones name a spare slot, so no handler can stray
    Slot sources[kMaxSources];
    bool is_narrow = false;  // in an optimised run, only its first chunk of lanes is needed

    template <class M>
    const M& mode() const {
        if constexpr (sizeof(M) <= sizeof mode_bytes)
            return *reinterpret_cast<const M*>(mode_bytes);
        else
            return **reinterpret_cast<const M* const*>(mode_bytes);
    }
};

// What a micro-op does besides computing its results from its sources. Slicing keeps or drops a
// micro-op by this alone.
DRYWARP_ENUM(Effect, u8,
             kControl,  // it changes what runs next, synchronises, or stops the launch
             kPure, kMatrixProduct,
             kReadsState,     // it reads where its warp is in the launch, or which lanes are alive
             kReadsSchedule,  // its result depends on when or where its block runs
             kLoadConstant, kLoad, kStore, kAtomic, kCopy,
             kTensorMemory,  // it reads or writes that, as a load, store, copy or product
             kNote           // it tells the checker what the machine code leaves unsaid
)

// A load's, store's or atomic's first sources are the low and high words of the address, and a
// signed offset that is the same in all lanes.
constexpr int kAddressSources = 3;

// Operand counts for a micro-op that has no fixed number: as many as fit in a `MicroOp`, or more,
// which `Program::operands` holds.
constexpr int kAny = -1, kListed = -2;

// An entry in the table of micro-ops. `operation` and `lanewise` make them.
struct Operation {
    Operation() = default;
    Operation(Handler handler, Effect effect, Mode mode, int results, int sources);

    Handler handler;
    Effect effect;
    Mode default_mode;  // the micro-op takes only modes of this type
    int results, sources;
    int address_sources = 0;  // the leading sources, which say what memory it touches
    u16 extra_steps = 0;      // if it takes as long as many ordinary instructions

    // If it is lane-wise, this picks the quickest routines that its mode allows.
    std::function<Routines(const MicroOp&)> routines;
    bool rounds = false;  // in the `Rounding` that its mode starts with

    // If it is not, this may pick a routine that takes a `Call`, for runs that nothing observes.
    Routine (*unobserved)(const MicroOp&) = nullptr;
};

template <class M>
std::decay_t<M> mode_type(void (*)(const MicroOp&, const Frame&, M));
NoMode mode_type(Handler);

template <auto kFunction>
void handle(const MicroOp& op, const Frame& frame) {
    using M = decltype(mode_type(kFunction));
    if constexpr (std::is_same_v<M, NoMode>)
        kFunction(op, frame);
    else
        kFunction(op, frame, op.mode<M>());
}

// Declares a micro-op. Its function's third parameter, if it has one, receives the mode.
template <auto kFunction>
Operation operation(Effect effect, int results, int sources) {
    return {handle<kFunction>, effect, decltype(mode_type(kFunction)){}, results, sources};
}

using Operations = std::map<std::string, Operation>;
const Operations& operations();

template <class... Names>
auto operations_named(Names... names) {
    return std::array{&operations().at(names)...};
}

inline bool is_any_of(const MicroOp& op, const auto& named) {
    return std::ranges::find(named, op.operation) != named.end();
}

template <class F>
inline void for_each_lane(Mask mask, F&& f) {
    for (; mask; mask &= mask - 1) f(std::countr_zero(mask));
}

// Eight lanes, as wide as the host's vectors. Stores are as wide as the loads that follow them, so
// that the host can forward them.
typedef u32 Eight __attribute__((vector_size(32), aligned(4)));
inline Eight& eight(u32* lanes) { return *reinterpret_cast<Eight*>(lanes); }
inline const Eight& eight(const u32* lanes) { return *reinterpret_cast<const Eight*>(lanes); }
constexpr Eight kEightLanes = {0, 1, 2, 3, 4, 5, 6, 7};

// Makes each of the low eight bits a predicate.
inline Eight as_predicates(u32 bits) {
    constexpr Eight kBits = 1 << kEightLanes;
    return Eight(((Eight{} + bits) & kBits) == kBits);
}

// Takes `yes` in the lanes where a predicate holds, and `no` in the others.
inline Eight blend(Eight predicates, Eight yes, Eight no) {
    typedef i32 Signed __attribute__((vector_size(32)));
    return Signed(predicates) < 0 ? yes : no;
}

// Returns the lanes in which a predicate holds.
inline u32 true_lanes(Eight predicates) {
#ifdef __AVX2__
    typedef float Floats __attribute__((vector_size(32)));
    return __builtin_ia32_movmskps256(Floats(predicates));
#else
    u32 mask = 0;
    for (int lane = 0; lane < 8; ++lane) mask |= predicates[lane] >> 31 << lane;
    return mask;
#endif
}

// Calls `f` with the first lane of each group of eight.
template <class F>
[[gnu::always_inline]] inline void for_each_eight(int lanes, F f) {
#pragma GCC unroll 4
    for (int first = 0; first < kChunk; first += 8) f(first);
    if (lanes == kChunk) return;
#pragma GCC unroll 4
    for (int first = kChunk; first < kMaxLanes; first += 8) f(first);
}

inline void fill_predicates(u32* predicates, Mask mask, int lanes) {
    for_each_eight(lanes, [&](int first) {
        const Eight bits = 1 << (kEightLanes + first % kChunk);
        eight(predicates + first) =
            Eight(((Eight{} + u32(mask >> (first & -kChunk))) & bits) == bits);
    });
}

inline Mask true_lanes(const u32* predicates, int lanes) {
    Mask mask = 0;
    for_each_eight(
        lanes, [&](int first) { mask |= Mask(true_lanes(eight(predicates + first))) << first; });
    return mask;
}

// Returns the lanes whose word is not `value`.
inline Mask other_lanes(const u32* words, int lanes, u32 value) {
    Mask mask = 0;
    for_each_eight(lanes, [&](int first) {
        mask |= Mask(true_lanes(Eight(eight(words + first) != value))) << first;
    });
    return mask;
}

inline bool is_every_lane(Mask mask, int lanes) { return !(~mask << (kMaxLanes - lanes)); }

// Gives the lanes that get results their values, which `values` gives eight at a time.
template <class F>
[[gnu::always_inline]] inline void store_eights(const Frame& frame, Slot slot, F values) {
    u32* to = frame[slot];
    const Mask written = frame.written;
    if (is_every_lane(written, frame.lanes))
        return for_each_eight(frame.lanes, [&](int first) { eight(to + first) = values(first); });
    for_each_eight(frame.lanes, [&](int first) {
        const Eight tops = (Eight{} + u32(written >> first)) << (31 - kEightLanes);
        eight(to + first) = blend(tops, values(first), eight(to + first));
    });
}

inline void store_lanes(const Frame& frame, Slot slot, const u32* values) {
    store_eights(frame, slot, [&](int first) { return eight(values + first); });
}

// Gives a value to all lanes, whichever get results.
inline void fill_lanes(const Frame& frame, Slot slot, u32 value) {
    u32* to = frame[slot];
    for_each_eight(frame.lanes, [&](int first) { eight(to + first) = Eight{} + value; });
}

inline void store_broadcast(const Frame& frame, Slot slot, u32 value) {
    store_eights(frame, slot, [&](int) { return Eight{} + value; });
}

}  // namespace drywarp
