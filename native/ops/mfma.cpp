// The micro-op of AMD's matrix cores. Products are exact, and floats are summed in order.
//
// It multiplies several blocks at once. Neighbouring lanes hold the rows of A, or the columns of B,
// then come the blocks, and then the later parts of the depth.
#include <cmath>

#include "exec/execution.hpp"
#include "ops/floating.hpp"
#include "ops/narrow_float.hpp"

namespace drywarp {
namespace {

enum Type : u32 { kHalf, kBrain, kShortFloat, kE4M3, kE5M2, kFloat, kDouble, kByte };
constexpr u32 kBits[] = {16, 16, 32, 8, 8, 32, 64, 8};
constexpr u32 kMostElements = 8;  // of A in a lane

// `isa/gcn/lifters/matrix.py` builds it.
struct Shape {
    u32 bits;

    u32 side() const { return 4 << (bits & 3); }
    u32 depth() const { return 1 << (bits >> 2 & 7); }
    u32 blocks() const { return 1 << (bits >> 5 & 7); }
    Type type(bool b) const { return Type(bits >> (8 + 3 * b) & 7); }
    u32 sharing_blocks() const { return 1 << (bits >> 14 & 7); }  // that use one block of A
    u32 shared_block() const { return bits >> 17 & 15; }
    u32 lane_pattern() const { return bits >> 21 & 7; }  // of B
    bool flushes() const { return bits >> 24 & 1; }      // subnormal inputs and results, to zero

    u32 elements() const { return side() * depth() * blocks() / kMaxLanes; }
    u32 words(bool b) const { return elements() * kBits[type(b)] / 32; }
    u32 sums() const { return side() * side() * blocks() / kMaxLanes; }
};

u32 lane_of_b(u32 pattern, u32 lane) {
    if (pattern >= 4) return (pattern - 4) * 16 + lane % 16;
    return pattern == 3 ? (lane + 16) % kMaxLanes : pattern ? (pattern - 1) * 32 + lane % 32 : lane;
}

template <class T>
void unpack(const Frame& frame, const Slot* words, Type type, u32 element, T* __restrict out) {
    const u32 bit = element * kBits[type], *low = frame[words[bit / 32]];
    const auto each = [&](auto f) {
        for (int lane = 0; lane < kMaxLanes; ++lane) out[lane] = T(f(low[lane] >> bit % 32, lane));
    };
    if constexpr (std::is_same_v<T, double>) {
        const u32* high = frame[words[bit / 32 + 1]];
        each([&](u32 x, int lane) { return std::bit_cast<double>(u64(high[lane]) << 32 | x); });
    } else if constexpr (std::is_same_v<T, i32>) {
        each([](u32 x, int) { return std::int8_t(x); });
    } else if (type == kHalf) {
        each([](u32 x, int) { return widen(x, kF16); });
    } else if (type == kE4M3 || type == kE5M2) {
        each([&](u32 x, int) {
            return widen_fnuz(x, type == kE4M3 ? kE4M3Unsigned : kE5M2Unsigned);
        });
    } else {
        const u32 shift = type == kBrain ? 16 : 0, kept = type == kShortFloat ? ~0u << 13 : ~0u;
        each([&](u32 x, int) { return std::bit_cast<float>(x << shift & kept); });
    }
}

// Flushes widened numbers that are subnormal in `type`, if the instruction does.
template <class T>
void flush_subnormals(Shape shape, Type type, T* numbers, u32 count) {
    constexpr u32 kLeastHalf = 0x38800000, kLeastFloat = 1 << 23;  // bf16's is that of a float
    if constexpr (std::is_same_v<T, float>)
        if (shape.flushes())
            for (u32 i = 0; i < count; ++i)
                numbers[i] = flush(numbers[i], type == kHalf ? kLeastHalf : kLeastFloat);
}

template <class T, u32 kSide>
void multiply(const Frame& frame, Shape shape, const Slot* results, const Slot* sources) {
    constexpr u32 kWords = sizeof(T) / 4, kHeight = kWords == 2 ? 1 : 4,
                  kGroups = kMaxLanes / kSide;
    const u32 elements = shape.elements(), blocks = shape.blocks();
    T a[kMostElements][kMaxLanes], b[kMostElements][kMaxLanes], given[kMaxLanes];
    for (u32 e = 0; e < elements; ++e) {
        unpack(frame, sources, shape.type(false), e, a[e]);
        unpack(frame, sources + shape.words(false), shape.type(true), e, given);
        flush_subnormals(shape, shape.type(false), a[e], kMaxLanes);
        flush_subnormals(shape, shape.type(true), given, kMaxLanes);
        for (u32 lane = 0; lane < kMaxLanes; ++lane)
            b[e][lane] = given[lane_of_b(shape.lane_pattern(), lane)];
    }
    const Slot* addends = sources + shape.words(false) + shape.words(true);
    const u32 side_by_side = std::max(1u, kGroups * kHeight / kSide);  // blocks in a register
    const u32 registers = shape.sums() * side_by_side / blocks;        // of such blocks
    u32 out[32][kMaxLanes];
    for (u32 r = 0; r < shape.sums(); ++r)
        for (u32 group = 0; group < kGroups; ++group) {
            const u32 block = r / registers + group % side_by_side, within = r % registers;
            const u32 row =
                (within / kHeight * kGroups + group / side_by_side) * kHeight + within % kHeight;
            const u32 block_of_a =
                ((block & -shape.sharing_blocks()) + shape.shared_block()) % blocks;
            T sums[kSide];
            for (u32 j = 0; j < kSide; ++j) {
                u32 words[kWords];
                for (u32 w = 0; w < kWords; ++w)
                    words[w] = frame[addends[r * kWords + w]][group * kSide + j];
                sums[j] = std::bit_cast<T>(words);
            }
            flush_subnormals(shape, kFloat, sums, kSide);
            for (u32 first = 0; first < kMaxLanes; first += kSide * blocks)
                for (u32 e = 0; e < elements; ++e) {
                    const T factor = a[e][first + block_of_a * kSide + row % kSide];
                    const T* others = b[e] + first + block * kSide;
                    for (u32 j = 0; j < kSide; ++j)
                        if constexpr (std::is_integral_v<T>)
                            sums[j] += factor * others[j];
                        else
                            sums[j] = std::fma(factor, others[j], sums[j]);
                }
            flush_subnormals(shape, kFloat, sums, kSide);
            for (u32 j = 0; j < kSide; ++j)
                for (u32 w = 0; w < kWords; ++w)
                    out[r * kWords + w][group * kSide + j] =
                        std::bit_cast<std::array<u32, kWords>>(sums[j])[w];
        }
    for (u32 r = 0; r < shape.sums() * kWords; ++r)
        std::copy_n(out[r], kMaxLanes, frame[results[r]]);
}

template <class T>
void multiply_of(const Frame& frame, Shape shape, const Slot* results, const Slot* sources) {
    (shape.side() == 4    ? multiply<T, 4>
     : shape.side() == 16 ? multiply<T, 16>
                          : multiply<T, 32>)(frame, shape, results, sources);
}

void mfma(const MicroOp& op, const Frame& frame) {
    const Shape shape{op.mode};
    const Type type = shape.type(false);
    const u32 words = shape.sums() * (type == kDouble ? 2 : 1);
    const u32 least_blocks = shape.side() > 4 ? 1 : type == kDouble ? 4 : 16;
    if (frame.lanes != kMaxLanes || shape.side() == 8 || shape.elements() - 1 >= kMostElements ||
        shape.blocks() < least_blocks || shape.side() * shape.blocks() > kMaxLanes ||
        (shape.side() == 4 && shape.blocks() != least_blocks) ||
        kBits[type] != kBits[shape.type(true)] || !shape.words(false) || words > 32 ||
        op.result_count != words || op.source_count != 2 * shape.words(false) + words)
        throw frame.execution->stop("refused", 0);
    const Slot* results = frame.execution->program.operands.data() + op.listed;
    (type == kDouble ? multiply_of<double>
     : type == kByte ? multiply_of<i32>
                     : multiply_of<float>)(frame, shape, results, results + words);
}

}  // namespace

void add_wave_matrix_ops(Operations& table) {
    table["mfma"] = {mfma, Operation::kListed, Operation::kListed};
}

}  // namespace drywarp
