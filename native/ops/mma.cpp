// The micro-ops of NVIDIA's tensor cores, whose matrices are spread over a warp's registers.
//
// A register holds 8 rows of a matrix, each in four neighbouring lanes. Products are exact, and
// floats are summed in order, in fp32 or fp64.
#include <cmath>

#include "exec/addressing.hpp"
#include "ops/narrow_float.hpp"

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace drywarp {
namespace {

using Type = NumberFormat;
constexpr u32 kLanes = 32, kMaxRows = 16, kMaxDepth = 256;
constexpr u32 kDescriptors = 4;  // the first sources of `wgmma`: two words each, of A and B

// The accumulator words that each lane has of one tile of 8 columns.
u32 tile_words(const MmaShape& shape) { return shape.m * element_bits(shape.accumulator) / 128; }

void unpack(Type type, const void* data, u32 count, float* __restrict out) {
    const auto expand = [&]<class Stored>(Stored, auto f) {
        const Stored* __restrict stored = static_cast<const Stored*>(data);
        for (u32 i = 0; i < count; ++i) out[i] = f(stored[i]);
    };
    if (type == Type::kF16) {
#ifdef __F16C__
        const auto* eights = static_cast<const __m128i*>(data);
        for (u32 i = 0; i < count; i += 8)
            _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128(eights + i / 8)));
#else
        expand(u16{}, [](u32 x) { return widen(x, kF16); });
#endif
        return;
    }
    if (type == Type::kBF16)
        return expand(u16{}, [](u32 x) { return std::bit_cast<float>(x << 16); });
    if (type == Type::kE4M3) return expand(u8{}, [](u32 x) { return widen(x, {4, 3, 1}); });
    if (type == Type::kE5M2) return expand(u8{}, [](u32 x) { return widen(x, {5, 2, 4}); });
    if (type == Type::kTF32)
        return expand(u32{}, [](u32 x) { return std::bit_cast<float>(x & ~0x1FFFu); });
    std::fill_n(out, count, 0.0f);
}

void unpack(Type type, const void* data, u32 count, i32* out) {
    const u32 width = std::min(element_bits(type), 8u);
    const bool is_signed = type == Type::kS8 || type == Type::kS4;
    for (u32 i = 0; i < count; ++i) {
        const u32 top = u32(static_cast<const u8*>(data)[i * width / 8])
                        << (32 - width - i * width % 8);
        out[i] = is_signed ? i32(top) >> (32 - width) : i32(top >> (32 - width));
    }
}

void unpack(Type, const void* data, u32 count, double* out) { std::memcpy(out, data, count * 8); }

// One 8 by 8 tile of sums holds its even columns and then its odd ones, as two registers do.
constexpr u32 column_place(u32 column) { return column % 2 * 4 + column / 2; }

// Holds A and one tile of B, unpacked to the type of the sums, and adds their product to a tile.
template <class T>
class Product {
  public:
    Product(const MmaShape& shape, const Frame& frame)
        : shape_(shape), frame_(frame), depth_(shape.k) {}

    void a_from_registers(const Slot* slots) {
        const u32 halves = shape_.m / 8;
        with_slice_depth([&](auto length) {
            for (u32 slice = 0; slice < shape_.slices(); ++slice)
                for (u32 half = 0; half < halves; ++half, slots += kWords) {
                    const T* values = fragment(shape_.a, slots);
                    for (u32 row = 0; row < 8; ++row)
                        std::memcpy(&a_[(half * 8 + row) * depth_ + slice * length],
                                    values + row * length, length * sizeof(T));
                }
        });
    }

    void b_from_registers(const Slot* slots) {
        with_slice_depth([&](auto length) {
            for (u32 slice = 0; slice < shape_.slices(); ++slice) {
                const T* values = fragment(shape_.b, slots + slice * kWords);
                for (u32 column = 0; column < 8; ++column)
                    for (u32 k = 0; k < length; ++k)
                        b_[(slice * length + k) * 8 + column_place(column)] = *values++;
            }
        });
    }

    // Takes 8 rows of A or 8 columns of B, which come as 16 pieces of 16 bytes.
    void from_pieces(bool b, u32 first_row, const char* pieces) {
        unpack(b ? shape_.b : shape_.a, pieces, 8 * depth_, scratch_);
        const bool transposes = b ? shape_.transposes_b : shape_.transposes_a;
        const u32 across = transposes ? 1 : depth_, along = transposes ? 8 : 1;
        for (u32 n = 0; n < 8; ++n)
            for (u32 k = 0; k < depth_; ++k)
                (b ? b_[k * 8 + column_place(n)] : a_[(first_row + n) * depth_ + k]) =
                    scratch_[n * across + k * along];
    }

    void negate() {
        for (u32 i = 0; i < shape_.m * depth_; ++i) a_[i] = -a_[i];
    }

    // Without `addends` the sums start from zero.
    void add_tile(const Slot* addends, const Slot* results) {
        alignas(64) T sums[kMaxRows][8] = {};
        const u32 halves = shape_.m / 8, words = tile_words(shape_) / halves;
        for (u32 h = 0; addends && h < halves; ++h) read_sums(addends + h * words, sums + 8 * h);
        for (u32 h = 0; h < halves; ++h) accumulate(&a_[8 * h * depth_], sums + 8 * h);
        for (u32 h = 0; h < halves; ++h) write_sums(results + h * words, sums + 8 * h);
    }

  private:
    static constexpr u32 kWords = sizeof(T) / 4;  // of a sum, and of a lane's part of a slice

    // For 16-bit elements the depth is a constant, so that the compiler unrolls the copies.
    void with_slice_depth(auto f) {
        shape_.slice_depth() == 8 ? f(std::integral_constant<u32, 8>{}) : f(shape_.slice_depth());
    }

    const T* fragment(Type type, const Slot* slots) {
        u32 pairs[2 * kLanes];
        const u32* data = frame_[slots[0]];
        if (kWords == 2) {
            for (u32 n = 0; n < 2 * kLanes; ++n) pairs[n] = frame_[slots[n % 2]][n / 2];
            data = pairs;
        }
        unpack(type, data, 8 * shape_.slice_depth(), scratch_);
        return scratch_;
    }

    void accumulate(const T* a, T (*sums)[8]) const {
        if constexpr (std::is_same_v<T, float>) {
            typedef float Row __attribute__((vector_size(32), aligned(4)));
            Row rows[8];
            for (u32 r = 0; r < 8; ++r) rows[r] = *reinterpret_cast<const Row*>(sums[r]);
            for (u32 k = 0; k < depth_; ++k)
                for (u32 r = 0; r < 8; ++r)
                    rows[r] += a[r * depth_ + k] * *reinterpret_cast<const Row*>(&b_[k * 8]);
            for (u32 r = 0; r < 8; ++r) *reinterpret_cast<Row*>(sums[r]) = rows[r];
        } else if constexpr (std::is_same_v<T, double>) {
            for (u32 r = 0; r < 8; ++r)
                for (u32 k = 0; k < depth_; ++k)
                    for (u32 c = 0; c < 8; ++c)
                        sums[r][c] = std::fma(a[r * depth_ + k], b_[k * 8 + c], sums[r][c]);
        } else {
            const bool differences = shape_.uses_xor;
            for (u32 r = 0; r < 8; ++r) {
                i32 row[8] = {};
                for (u32 k = 0; k < depth_; ++k)
                    for (u32 c = 0; c < 8; ++c) {
                        const i32 x = a[r * depth_ + k], y = b_[k * 8 + c];
                        row[c] += differences ? x ^ y : x * y;
                    }
                for (u32 c = 0; c < 8; ++c) {
                    const i64 sum = i64(sums[r][c]) + row[c];
                    sums[r][c] =
                        i32(shape_.saturates ? std::clamp<i64>(sum, INT32_MIN, INT32_MAX) : sum);
                }
            }
        }
    }

    void read_sums(const Slot* slots, T (*sums)[8]) const {
        if (shape_.accumulator == Type::kF16) {
            const u32* pairs = frame_[slots[0]];
            for (u32 n = 0; n < 2 * kLanes; ++n)
                sums[n / 8][column_place(n % 8)] = T(widen(pairs[n / 2] >> n % 2 * 16, kF16));
            return;
        }
        for_each_run(slots, sums,
                     [](u32* word, char* sum, u32 bytes) { std::memcpy(sum, word, bytes); });
    }

    void write_sums(const Slot* slots, T (*sums)[8]) const {
        if (shape_.accumulator == Type::kF16) {
            u32* pairs = frame_[slots[0]];
            for (u32 n = 0; n < kLanes; ++n)
                pairs[n] = narrow(float(sums[n / 4][n % 4]), kF16) |
                           narrow(float(sums[n / 4][4 + n % 4]), kF16) << 16;
            return;
        }
        for_each_run(slots, sums,
                     [](u32* word, char* sum, u32 bytes) { std::memcpy(word, sum, bytes); });
    }

    // Calls `f` with the pieces that lie together both in a register and among the sums.
    template <class F>
    void for_each_run(const Slot* slots, T (*sums)[8], F f) const {
        constexpr u32 kRun = kWords == 1 ? 4 : 1;
        for (u32 slot = 0; slot < 2 * kWords; ++slot) {
            u32* words = frame_[slots[slot]];
            for (u32 lane = 0; lane < kLanes; lane += kRun) {
                T* sum = &sums[lane / 4][slot / kWords * 4 + lane % 4];
                f(words + lane, reinterpret_cast<char*>(sum) + slot % kWords * 4, 4 * kRun);
            }
        }
    }

    const MmaShape shape_;
    const Frame& frame_;
    const u32 depth_;
    alignas(32) T a_[kMaxRows * kMaxDepth], b_[kMaxDepth * 8], scratch_[8 * kMaxDepth];
};

template <class F>
void with_product(const MmaShape& shape, const Frame& frame, F f) {
    constexpr u32 kStepsPerTile = 6;
    frame.execution->extra_steps += kStepsPerTile * shape.n / 8u;
    if (shape.accumulator == Type::kF64) return f(Product<double>(shape, frame));
    if (shape.accumulator == Type::kS32) return f(Product<i32>(shape, frame));
    f(Product<float>(shape, frame));
}

// Checks the operand counts and the lanes. Returns the results, which the sources follow.
const Slot* operands(const MicroOp& op, const Frame& frame, bool fits, u32 results, u32 sources) {
    Execution& e = *frame.execution;
    if (!fits || frame.lanes != kLanes || op.result_count != results || op.source_count != sources)
        throw e.stop("refused", 0);
    if (frame.active != e.all_lanes) throw e.broken_rule(frame.first_lane(), "whole-warp");
    return &e.program.operands[op.listed];
}

// Sources: A, B and the addends.
void mma(const MicroOp& op, const Frame& frame, const MmaShape& shape) {
    const u32 sums = shape.accumulator_words(), b_words = shape.b_words();
    const bool fits = shape.n == 8 && shape.slices();
    const Slot* results = operands(op, frame, fits, sums, shape.a_words() + b_words + sums);
    const Slot *a = results + sums, *b = a + shape.a_words();
    with_product(shape, frame, [&](auto&& product) {
        product.a_from_registers(a);
        product.b_from_registers(b);
        product.add_tile(b + b_words, results);
    });
}

// A matrix in shared memory, 32 bytes deep, as a descriptor of 64 bits lays it out.
class SharedMatrix {
  public:
    SharedMatrix(const Frame& frame, const Slot* words, bool transposed)
        : e_(*frame.execution), transposed_(transposed) {
        const u32 low = *frame[words[0]], high = *frame[words[1]];
        start_ = (low & 0x3FFF) << 4;
        leading_ = (low >> 16 & 0x3FFF) << 4;
        stride_ = (high & 0x3FFF) << 4;
        phase_ = high >> 17 & 7;
        pitch_ = high >> 30 ? 256 >> (high >> 30) : 16;
    }

    // Gathers 8 rows. Transposed, each piece holds all of them at one depth.
    void read(u32 tile, char* pieces) const {
        Block& block = *e_.warp->block;
        for (u32 n = 0; n < 16; ++n) {
            u32 at = start_ + offset(tile, n);
            at ^= ((at >> 7) - phase_) << 4 & (pitch_ - 1);
            std::memcpy(pieces + 16 * n, own_shared(e_, 0, at, 16, 16).data(), 16);
            if (block.races)
                block.races->record(*e_.warp, block.rank, at, 16,
                                    {e_.pc, 0, RaceAccess::kProducts});
        }
    }

  private:
    u32 offset(u32 tile, u32 n) const {
        const u32 across = pitch_ / 16;
        if (!transposed_)
            return tile * stride_ + n / 2 * pitch_ + n % 2 * (across > 1 ? 16 : leading_);
        if (across == 1) return tile * stride_ + n % 8 * 16 + n / 8 * leading_;
        return tile % across * 16 + tile / across * leading_ + n % 8 * pitch_ + n / 8 * stride_;
    }

    Execution& e_;
    const bool transposed_;
    u32 start_, leading_, stride_, phase_, pitch_;
};

// Computes this warp's 16 rows of its warpgroup's product. Sources: the descriptors of A and B and,
// unless the data is skipped, whether to add, A if it is not shared, and the addends.
void wgmma(const MicroOp& op, const Frame& frame, const MmaShape& shape) {
    Execution& e = *frame.execution;
    const u32 sums = shape.skips_data ? 0 : shape.accumulator_words();
    const u32 a_words = shape.a_is_shared ? 0 : shape.a_words();
    const u32 bits = element_bits(shape.a);
    const bool fits = shape.m == 16 && shape.k * bits == 256 &&
                      (bits == 16 || !(shape.transposes_a || shape.transposes_b));
    const Slot* results =
        operands(op, frame, fits, sums, kDescriptors + (sums ? 1 + a_words + sums : 0));
    if ((e.warp->index | (kWarpgroup - 1)) >= e.geometry.threads() / kLanes)
        throw e.broken_rule(0, "whole-warpgroup");
    if (!sums && !e.warp->block->races) return;

    const Slot *descriptors = results + sums, *adds = descriptors + kDescriptors;
    const SharedMatrix a(frame, descriptors, shape.transposes_a);
    const SharedMatrix b(frame, descriptors + 2, shape.transposes_b);
    with_product(shape, frame, [&](auto&& product) {
        alignas(32) char pieces[256];
        if (!shape.a_is_shared && sums) product.a_from_registers(adds + 1);
        for (u32 half = 0; shape.a_is_shared && half < 2; ++half) {
            a.read(e.warp->index % kWarpgroup * 2 + half, pieces);
            if (sums) product.from_pieces(false, 8 * half, pieces);
        }
        if (sums && shape.negates) product.negate();
        const Slot* addends = sums && *frame[*adds] ? adds + 1 + a_words : nullptr;
        for (u32 tile = 0; tile < shape.n / 8u; ++tile) {
            b.read(tile, pieces);
            if (!sums) continue;
            product.from_pieces(true, 0, pieces);
            const u32 first = tile * tile_words(shape);
            product.add_tile(addends ? addends + first : nullptr, results + first);
        }
    });
}

// Does one step of four 8 x 8 x 4 products of fp16, each in lanes 4n to 4n + 3 and those 16 above.
// Sources: two words each of A, B and the addends.
void mma_884(const MicroOp& op, const Frame& frame, const MmaShape& shape) {
    const Slot* results = operands(op, frame, true, 2, 6);
    const Slot *sources = results + 2, *addends = sources + 4;
    const auto half = [&](const Slot* words, u32 lane, u32 n) {
        return widen(frame[words[n / 2]][lane] >> n % 2 * 16, kF16);
    };
    const bool is_wide = shape.accumulator == Type::kF32;
    const u32 count = is_wide ? 2 : 4;
    u32 out[2][kMaxLanes] = {};
    for (u32 lane = 0; lane < kLanes; ++lane) {
        // A lane holds a row of A or a column of B. Transposed, it holds four of them at one depth.
        const auto element = [&](bool b, u32 n, u32 k) {
            const u32 first = (lane & 12) + n / 4 * 16;
            const bool transposes = b ? shape.transposes_b : shape.transposes_a;
            return transposes ? half(sources + 2 * b, first + k, n % 4)
                              : half(sources + 2 * b, first + n % 4, k);
        };
        for (u32 n = 0; n < count; ++n) {
            const u32 i = shape.step * count % 8 + n;
            const u32 row = (is_wide ? (lane & 1) + (i & 2) : lane % 4) + lane / 16 * 4;
            const u32 column = is_wide ? (i & 5) + (lane & 2) : i;
            float sum =
                is_wide ? std::bit_cast<float>(frame[addends[n]][lane]) : half(addends, lane, n);
            for (u32 k = 0; k < 4; ++k) sum += element(false, row, k) * element(true, column, k);
            if (is_wide)
                out[n][lane] = std::bit_cast<u32>(sum);
            else
                out[n / 2][lane] |= narrow(sum, kF16) << n % 2 * 16;
        }
    }
    for (int w = 0; w < 2; ++w) store_lanes(frame, results[w], out[w]);
}

}  // namespace

void add_mma_ops(Operations& table) {
    table["mma"] = operation<mma>(Effect::kMatrixProduct, kListed, kListed);
    table["wgmma"] = operation<wgmma>(Effect::kMatrixProduct, kListed, kListed);
    table["wgmma"].address_sources = kDescriptors;
    table["mma_884"] = operation<mma_884>(Effect::kMatrixProduct, kListed, kListed);
}

}  // namespace drywarp
