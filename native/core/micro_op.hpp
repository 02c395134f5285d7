// Micro-ops: operations on whole warps, and the table that names them.
#pragma once

#include <cstring>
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

    u32* operator[](Slot slot) const { return reinterpret_cast<u32*>(files[slot & 3] + slot); }

    // Returns one lane's 64-bit value, whose low word is in the first of two slots.
    u64 wide(const Slot* slots, int lane) const {
        return u64((*this)[slots[1]][lane]) << 32 | (*this)[slots[0]][lane];
    }
    int first_lane() const { return std::countr_zero(active); }
};

struct MicroOp;
using Handler = void (*)(const MicroOp&, const Frame&);
using Batch = void (*)(const MicroOp*, u32 count, const Frame&);

// A linked micro-op. A result may share a source's slot, so a handler reads before it writes.
struct MicroOp {
    static constexpr int kMaxResults = 8, kMaxSources = 14;
    static constexpr u32 kUnlisted = ~0u;
    Handler handler;
    char mode_bytes[8];  // the mode, or if it is larger a pointer into `Program::large_modes`
    u16 result_count, source_count;
    u32 listed;  // where `Program::operands` has its results and sources, if they do not fit here
    Slot results[kMaxResults];  // the unused ones name a spare slot, so no handler can stray
    Slot sources[kMaxSources];

    template <class M>
    const M& mode() const {
        if constexpr (sizeof(M) <= sizeof mode_bytes)
            return *reinterpret_cast<const M*>(mode_bytes);
        else
            return **reinterpret_cast<const M* const*>(mode_bytes);
    }
};
static_assert(sizeof(MicroOp) <= 112, "every step reads these, so they must stay small");

// What a micro-op does besides computing its results from its sources. Slicing keeps or drops a
// micro-op by this alone.
DRYWARP_ENUM(Effect, u8,
             kControl,  // it changes what runs next, synchronises, or stops the launch
             kPure, kMatrixProduct,
             kReadsState,     // it reads where its warp is in the launch, or which lanes are alive
             kReadsSchedule,  // its result depends on when or where its block runs
             kLoadConstant, kLoad, kStore, kAtomic, kCopy)

// A load's, store's or atomic's first sources are the low and high words of the address, and a
// signed offset that is the same in all lanes.
constexpr int kAddressSources = 3;

// Operand counts for a micro-op that has no fixed number: as many as fit in a `MicroOp`, or more,
// which `Program::operands` holds.
constexpr int kAny = -1, kListed = -2;

// An entry in the table of micro-ops. `operation` and `lanewise` make them.
struct Operation {
    Operation() = default;
    Operation(Handler handler, Effect effect, Mode mode, int results, int sources,
              Batch batch = {});

    Handler handler;
    Effect effect;
    Mode default_mode;  // the micro-op takes only modes of this type
    int results, sources;
    int address_sources = 0;  // the leading sources, which say what memory it touches
    Batch batch;              // runs several in one call, if it is lane-wise
    u16 extra_steps = 0;      // if it takes as long as many ordinary instructions
};

template <class M>
std::decay_t<M> mode_type(void (*)(const MicroOp&, const Frame&, M));
NoMode mode_type(Handler);

// Declares a micro-op. Its function's third parameter, if it has one, receives the mode.
template <auto kFunction>
Operation operation(Effect effect, int results, int sources) {
    using M = decltype(mode_type(kFunction));
    const Handler handler = [](const MicroOp& op, const Frame& frame) {
        if constexpr (std::is_same_v<M, NoMode>)
            kFunction(op, frame);
        else
            kFunction(op, frame, op.mode<M>());
    };
    return {handler, effect, M{}, results, sources};
}

using Operations = std::map<std::string, Operation>;
const Operations& operations();

template <class F>
inline void for_each_lane(Mask mask, F&& f) {
    for (; mask; mask &= mask - 1) f(std::countr_zero(mask));
}

// Copies the lanes of one chunk that `mask` names.
inline void store_chunk(u32* __restrict to, const u32* __restrict from, u32 mask) {
    if (mask == ~0u) {
        // The stores are as wide as the loads that follow, so that the host can forward them.
        typedef u32 Eight __attribute__((vector_size(32), aligned(4)));
        for (int i = 0; i < kChunk / 8; ++i)
            reinterpret_cast<Eight*>(to)[i] = reinterpret_cast<const Eight*>(from)[i];
        return;
    }
    for (u32 lane = 0; lane < kChunk; ++lane) {
        const u32 keep = (mask >> lane & 1) - 1;
        to[lane] = (to[lane] & keep) | (from[lane] & ~keep);
    }
}

inline void store_lanes(const Frame& frame, Slot slot, const u32* values) {
    for (int first = 0; first < frame.lanes; first += kChunk)
        store_chunk(frame[slot] + first, values + first, u32(frame.written >> first));
}

inline void store_broadcast(const Frame& frame, Slot slot, u32 value) {
    u32 values[kMaxLanes];
    for (u32& lane : values) lane = value;
    store_lanes(frame, slot, values);
}

// Returns the lanes in which a predicate holds.
Mask true_lanes(const u32* predicate, int lanes);

}  // namespace drywarp
