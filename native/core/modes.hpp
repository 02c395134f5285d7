// A micro-op's mode holds the parameters that the instruction's encoding fixes. It is nothing, a
// flag, a number, an enum, or one of the descriptors here, which are immutable classes in Python.
#pragma once

#include <algorithm>
#include <bit>
#include <variant>

#include "core/record.hpp"

namespace drywarp {

DRYWARP_ENUM(Rounding, u8, kNearestEven, kDown, kUp, kTowardZero)
DRYWARP_ENUM(Shuffle, u8, kIdx, kUp, kDown, kBfly)
DRYWARP_ENUM(Space, u8, kGeneric, kGlobal, kShared, kLocal, kConstant)
DRYWARP_ENUM(Route, u8, kToShared, kToGlobal, kBetweenBlocks)
DRYWARP_ENUM(AtomicType, u8, kU32, kS32, kU64, kS64, kF16, kBF16, kF32, kF32Ftz, kF64)

// `kPopc` adds the lanes on one address in a single step. `kArrive` arrives at an Ampere mbarrier.
DRYWARP_ENUM(AtomicOp, u8, kAdd, kMin, kMax, kInc, kDec, kAnd, kOr, kXor, kExch, kCas, kPopc,
             kArrive)

// The format of a matrix's elements. The FNUZ formats are AMD's FP8 and BF8.
DRYWARP_ENUM(NumberFormat, u8, kF16, kBF16, kTF32, kF32, kF64, kE4M3, kE5M2, kE4M3Fnuz, kE5M2Fnuz,
             kS32, kS8, kU8, kS4, kU4, kB1)

constexpr u32 element_bits(NumberFormat format) {
    constexpr u8 kBits[] = {16, 16, 32, 32, 64, 8, 8, 8, 8, 32, 8, 8, 4, 4, 1};
    return kBits[u32(format)];
}

// What a texture or surface instruction addresses in each layer: 1D, 2D, 3D or a cubemap.
DRYWARP_ENUM(TextureGeometry, u8, kLine, kPlane, kVolume, kCube)

// What a surface access does out of range, as `cudaSurfaceBoundaryMode` says.
DRYWARP_ENUM(SurfaceBoundary, u8, kZero, kClamp, kTrap)

// A load, store, atomic or copy. The first group of flags comes from lifting, and the second from
// the analyses in `isa/dataflow`.
struct MemoryMode {
    u8 bytes = 4;  // for each lane
    Space space = Space::kGeneric;
    AtomicOp atomic_op = AtomicOp::kAdd;
    AtomicType atomic_type = AtomicType::kU32;
    Route route = Route::kToShared;  // of a copy
    u8 matrices = 0;                 // that LDSM or STSM moves

    TextureGeometry geometry = TextureGeometry::kLine;
    SurfaceBoundary boundary = SurfaceBoundary::kTrap;
    u8 channel = 0;        // that a texture gather reads
    bool layered = false;  // the texture or surface has layers

    bool sign_extends = false, transposes = false;
    bool zero_fills = false;  // the low bits of a copy's address count trailing bytes of zeros
    bool reduces = false;     // a bulk copy applies `atomic_op` at its destination
    bool coherent = false;    // it bypasses L1
    bool ordered = false;     // it is volatile or atomic, at any scope
    bool publishes = false;   // it writes a tensor map, which copies will read
    bool allows_unaligned = false;
    bool scalar = false;     // one lane makes it, through AMD's scalar cache
    bool paired = false;     // the instruction makes two accesses of the same pattern
    bool bounded = false;    // its addresses may drop lanes, as those from `buffer_address` do
    bool uncounted = false;  // the instruction is timed by its other access

    bool steers = false;       // its value reaches an address or a branch
    bool polls = false;        // a loop might be waiting for that value to change
    bool skips_data = false;   // only its addresses are worked out
    bool tracks_gaps = false;  // see `track_gaps`

    DRYWARP_FIELDS(bytes, space, atomic_op, atomic_type, route, matrices, sign_extends, transposes,
                   zero_fills, reduces, coherent, ordered, publishes, allows_unaligned, scalar,
                   paired, bounded, uncounted, steers, polls, skips_data, tracks_gaps, geometry,
                   boundary, channel, layered)
    bool is_valid() const {
        return (bytes == 12 || (std::has_single_bit(bytes) && bytes <= 32)) && matrices <= 4 &&
               channel < 4;
    }
};

// One warp's part of a product on NVIDIA's tensor cores: m x k times k x n.
struct MmaShape {
    u16 m, n, k;
    NumberFormat a, b, accumulator;
    bool saturates = false, negates = false, transposes_a = false, transposes_b = false;
    bool uses_xor = false;  // in place of AND, to multiply bits
    bool a_is_shared = false, skips_data = false;
    u8 step = 0;  // of Volta's m8n8k4
    DRYWARP_FIELDS(m, n, k, a, b, accumulator, saturates, negates, transposes_a, transposes_b,
                   uses_xor, a_is_shared, skips_data, step)

    // A slice is the part of k of which four lanes hold one word, or one fp64 element, each.
    u32 slice_depth() const { return 128 / std::min(element_bits(a), 32u); }
    u32 slices() const { return k * std::min(element_bits(a), 32u) / 128; }
    u32 a_words() const { return m * k * element_bits(a) / 1024; }  // in each lane
    u32 b_words() const { return n * k * element_bits(b) / 1024; }
    u32 accumulator_words() const { return m * n * element_bits(accumulator) / 1024; }
    bool is_valid() const {
        using enum NumberFormat;
        const bool has_slices = k % slice_depth() == 0 && slices() - 1 < 4;
        return (m == 8 || m == 16) && n % 8 == 0 && n / 8u - 1 < 32 && k <= 256 && step < 4 &&
               (has_slices || (k == 4 && a == kF16)) && element_bits(a) == element_bits(b) &&
               (a == kF64 ? accumulator == kF64
                          : accumulator == kF16 || accumulator == kF32 || accumulator == kS32);
    }
};

// An MFMA on AMD's matrix cores: `blocks` independent products of m x k times k x m.
struct MfmaShape {
    static constexpr u32 kMaxElements = 8, kMaxWords = 32;
    u8 m, k, blocks;
    NumberFormat a, b;
    u8 cbsz = 0, abid = 0;  // each group of 2^cbsz blocks takes A from its block number `abid`
    u8 blgp = 0;            // the pattern in which lanes swap their parts of B
    bool flushes = false;   // subnormal inputs and results become zero
    DRYWARP_FIELDS(m, k, blocks, a, b, cbsz, abid, blgp, flushes)

    u32 elements() const { return m * k * blocks / 64; }  // of A in each lane, and as many of B
    u32 input_words() const { return elements() * element_bits(a) / 32; }
    u32 sums() const { return m * m * blocks / 64; }
    u32 accumulator_words() const { return sums() * (a == NumberFormat::kF64 ? 2 : 1); }
    bool is_valid() const {
        const bool fills_lanes = m == 4 ? blocks == (a == NumberFormat::kF64 ? 4 : 16)
                                        : (m == 16 || m == 32) && m * blocks <= 64;
        return fills_lanes && std::has_single_bit(elements()) && elements() <= kMaxElements &&
               std::has_single_bit(blocks) && element_bits(a) == element_bits(b) && input_words() &&
               accumulator_words() <= kMaxWords && cbsz < 8 && abid < 16 && blgp < 8;
    }
};

// A floating-point format narrower than fp32, and how to round to it. A value sits in the low bits
// of a word: sign, exponent, fraction.
struct NarrowFloat {
    u8 exponent_bits, fraction_bits;
    u16 specials = 0;  // codes above the largest finite one: 1 is a NaN, more start with infinity
    Rounding rounding = Rounding::kNearestEven;
    bool saturates = false;  // no result is infinite
    DRYWARP_FIELDS(exponent_bits, fraction_bits, specials, rounding, saturates)

    constexpr u32 sign() const { return 1u << (exponent_bits + fraction_bits); }
    constexpr u32 largest() const { return sign() - 1 - specials; }
    constexpr u32 rebias() const { return 128 - (1u << (exponent_bits - 1)); }  // against fp32's
    bool is_valid() const { return exponent_bits - 1u < 8 && fraction_bits < 16; }
};

// A conversion among fp32, fp64 and integers.
struct Conversion {
    Rounding rounding = Rounding::kNearestEven;
    bool is_signed = false, nan_to_zero = false;
    DRYWARP_FIELDS(rounding, is_signed, nan_to_zero)
};

// The outcomes for which a comparison is true.
struct Comparison {
    bool less = false, equal = false, greater = false, unordered = false, is_signed = false;
    DRYWARP_FIELDS(less, equal, greater, unordered, is_signed)
};

// A sum of up to three sources and a constant. To negate a source is to invert it and add one.
struct AddMode {
    bool inverts_a = false, inverts_b = false, inverts_c = false;
    u8 addend = 0;
    DRYWARP_FIELDS(inverts_a, inverts_b, inverts_c, addend)
};

// A shift of 64 bits. Its count is held to `width`, or with `wraps` is taken modulo that.
struct ShiftMode {
    u8 width = 64;
    bool wraps = false, is_signed = false;
    DRYWARP_FIELDS(width, wraps, is_signed)
};

// A dot product of the bytes or halves of `a` with the bytes of `b`.
struct DotMode {
    bool a_is_signed = false, b_is_signed = false, a_has_halves = false;
    DRYWARP_FIELDS(a_is_signed, b_is_signed, a_has_halves)
};

// A reduction to the greatest or the least of the active lanes.
struct ExtremeMode {
    bool least = false, is_signed = false, keeps_nan = false;
    DRYWARP_FIELDS(least, is_signed, keeps_nan)
};

// An access through an AMD buffer descriptor, whose range limits either its offset or its index.
struct BufferMode {
    u8 bytes = 4;
    bool checks_index = false;
    DRYWARP_FIELDS(bytes, checks_index)
};

// A test of which space a generic address lies in.
struct SpaceQuery {
    Space space = Space::kGlobal;
    bool whole_cluster = false;  // the shared memory of other blocks counts too
    DRYWARP_FIELDS(space, whole_cluster)
};

// A WARPSYNC. Lanes that wait for the same collective operation go on together at one address.
struct WarpSyncMode {
    bool exclusive = false;  // lanes with different masks go on apart
    u8 collective = 0;       // the number of that operation, from 1
    DRYWARP_FIELDS(exclusive, collective)
};

using NoMode = std::monostate;
using Mode = std::variant<NoMode, bool, u32, Rounding, Shuffle, MemoryMode, MmaShape, MfmaShape,
                          NarrowFloat, Conversion, Comparison, AddMode, ShiftMode, DotMode,
                          ExtremeMode, BufferMode, SpaceQuery, WarpSyncMode>;

// Whether the engine can run a mode safely. One that has no `is_valid` is safe with any values.
template <class M>
bool is_valid(const M& mode) {
    if constexpr (requires { mode.is_valid(); }) return mode.is_valid();
    return true;
}

}  // namespace drywarp
