// Micro-ops that multiply matrices whose elements are spread over a warp's registers.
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

// In the order of `isa/matrix_mode.py`, which builds the mode.
enum class Type : u32 {
    kF16,
    kBF16,
    kTF32,
    kE4M3,
    kE5M2,
    kF32,
    kF64,
    kS8,
    kU8,
    kS4,
    kU4,
    kBit,
    kS32
};
constexpr u32 kBits[16] = {16, 16, 32, 8, 8, 32, 64, 8, 8, 4, 4, 1, 32, 32, 32, 32};
constexpr u32 kLanes = 32, kMostRows = 16, kMostDepth = 256;

struct MatrixMode {
    u32 bits;

    u32 rows() const { return bits & 1 ? 8 : 16; }
    bool saturates() const { return bits >> 1 & 1; }
    bool negates() const { return bits >> 2 & 1; }
    bool counts_differences() const { return bits >> 3 & 1; }
    bool transposes(bool b) const { return bits >> (4 + b) & 1; }
    bool a_is_shared() const { return bits >> 6 & 1; }
    bool skips_data() const { return MemoryMode{bits}.skips_data(); }
    Type type(bool b) const { return Type(bits >> (10 + 4 * b) & 15); }
    Type sum() const { return Type(bits >> 18 & 15); }
    u32 tiles() const { return (bits >> 22 & 31) + 1; }  // of 8 columns
    u32 steps() const { return (bits >> 27 & 3) + 1; }   // of the depth, one fragment each

    u32 width() const { return kBits[u32(type(false))]; }
    u32 words() const { return width() == 64 ? 2 : 1; }  // of a fragment in a lane
    u32 step_depth() const { return 4 * 32 * words() / width(); }
    u32 depth() const { return steps() * step_depth(); }
    u32 a_words() const { return rows() / 8 * steps() * words(); }
    u32 tile_words() const { return rows() / 8 * kBits[u32(sum())] / 16; }
    bool is_sound() const {
        return width() == kBits[u32(type(true))] && depth() <= kMostDepth &&
               (width() == 64) == (sum() == Type::kF64) && kBits[u32(sum())] >= 16 &&
               (sum() == Type::kF16 || sum() == Type::kF32 || sum() == Type::kF64 ||
                sum() == Type::kS32);
    }
};

template <class Stored, class T, class F>
void convert(const void* data, u32 count, T* __restrict out, F f) {
    const Stored* __restrict stored = static_cast<const Stored*>(data);
    for (u32 i = 0; i < count; ++i) out[i] = f(stored[i]);
}

void unpack(Type type, const void* data, u32 count, float* out) {
    switch (type) {
        case Type::kF16:
#ifdef __F16C__
            for (u32 i = 0; i < count; i += 8)
                _mm256_storeu_ps(
                    out + i,
                    _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(data) + i / 8)));
            return;
#else
            return convert<u16>(data, count, out, widen_f16);
#endif
        case Type::kBF16:
            return convert<u16>(data, count, out,
                                [](u32 x) { return std::bit_cast<float>(x << 16); });
        case Type::kE4M3:
            return convert<u8>(data, count, out, [](u32 x) { return widen(x, {4, 3, 1}); });
        case Type::kE5M2:
            return convert<u8>(data, count, out, [](u32 x) { return widen(x, {5, 2, 4}); });
        case Type::kTF32:
            return convert<u32>(data, count, out,
                                [](u32 x) { return std::bit_cast<float>(x & ~0x1FFFu); });
        default:
            std::fill_n(out, count, 0.0f);
    }
}

void unpack(Type type, const void* data, u32 count, i32* out) {
    const u32 width = std::min(kBits[u32(type)], 8u);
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

template <class T>
class Product {
  public:
    Product(MatrixMode mode, const Frame& frame)
        : mode_(mode), frame_(frame), depth_(mode.depth()) {}

    void a_from_registers(const Slot* slots) {
        const u32 halves = mode_.rows() / 8, length = mode_.step_depth();
        for (u32 n = 0; n < halves * mode_.steps(); ++n) {
            const T* values = fragment(false, slots + n * mode_.words());
            for (u32 row = 0; row < 8; ++row)
                std::copy_n(values + row * length, length,
                            &a_[(n % halves * 8 + row) * depth_ + n / halves * length]);
        }
    }

    void b_from_registers(const Slot* slots) {
        const u32 length = mode_.step_depth();
        for (u32 step = 0; step < mode_.steps(); ++step) {
            const T* values = fragment(true, slots + step * mode_.words());
            for (u32 column = 0; column < 8; ++column)
                for (u32 k = 0; k < length; ++k)
                    b_[(step * length + k) * 8 + column_place(column)] = *values++;
        }
    }

    // Takes 8 rows of A or 8 columns of B, which come as 16 pieces of 16 bytes.
    void from_pieces(bool b, u32 first_row, const char* pieces) {
        unpack(mode_.type(b), pieces, 8 * depth_, scratch_);
        const u32 across = mode_.transposes(b) ? 1 : depth_, along = mode_.transposes(b) ? 8 : 1;
        for (u32 n = 0; n < 8; ++n)
            for (u32 k = 0; k < depth_; ++k)
                (b ? b_[k * 8 + column_place(n)] : a_[(first_row + n) * depth_ + k]) =
                    scratch_[n * across + k * along];
    }

    void negate() {
        for (u32 i = 0; i < mode_.rows() * depth_; ++i) a_[i] = -a_[i];
    }

    // Without `addends` the sums start from zero.
    void add_tile(const Slot* addends, const Slot* results) {
        alignas(64) T sums[kMostRows][8] = {};
        const u32 halves = mode_.rows() / 8, words = mode_.tile_words() / halves;
        for (u32 h = 0; addends && h < halves; ++h) read_sums(addends + h * words, sums + 8 * h);
        for (u32 h = 0; h < halves; ++h) accumulate(&a_[8 * h * depth_], sums + 8 * h);
        for (u32 h = 0; h < halves; ++h) write_sums(results + h * words, sums + 8 * h);
    }

  private:
    const T* fragment(bool b, const Slot* slots) {
        u32 pairs[2 * kLanes];
        const u32* data = frame_[slots[0]];
        if (mode_.words() == 2) {
            for (u32 n = 0; n < 2 * kLanes; ++n) pairs[n] = frame_[slots[n % 2]][n / 2];
            data = pairs;
        }
        unpack(mode_.type(b), data, 8 * mode_.step_depth(), scratch_);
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
            const bool differences = mode_.counts_differences();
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
                        i32(mode_.saturates() ? std::clamp<i64>(sum, INT32_MIN, INT32_MAX) : sum);
                }
            }
        }
    }

    void read_sums(const Slot* slots, T (*sums)[8]) const {
        if (mode_.sum() == Type::kF16) {
            const u32* pairs = frame_[slots[0]];
            for (u32 n = 0; n < 2 * kLanes; ++n)
                sums[n / 8][column_place(n % 8)] = T(widen_f16(u16(pairs[n / 2] >> n % 2 * 16)));
            return;
        }
        for_each_run(slots, sums,
                     [](u32* word, char* sum, u32 bytes) { std::memcpy(sum, word, bytes); });
    }

    void write_sums(const Slot* slots, T (*sums)[8]) const {
        if (mode_.sum() == Type::kF16) {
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
        constexpr u32 kWords = sizeof(T) / 4, kRun = kWords == 1 ? 4 : 1;
        for (u32 slot = 0; slot < 2 * kWords; ++slot) {
            u32* words = frame_[slots[slot]];
            for (u32 lane = 0; lane < kLanes; lane += kRun) {
                T* sum = &sums[lane / 4][slot / kWords * 4 + lane % 4];
                f(words + lane, reinterpret_cast<char*>(sum) + slot % kWords * 4, 4 * kRun);
            }
        }
    }

    const MatrixMode mode_;
    const Frame& frame_;
    const u32 depth_;
    alignas(32) T a_[kMostRows * kMostDepth], b_[kMostDepth * 8], scratch_[8 * kMostDepth];
};

template <class F>
void with_product(MatrixMode mode, const Frame& frame, F f) {
    constexpr u32 kStepsATile = 6;
    frame.execution->extra_steps += kStepsATile * mode.tiles();
    if (mode.sum() == Type::kF64) return f(Product<double>(mode, frame));
    if (mode.sum() == Type::kS32) return f(Product<i32>(mode, frame));
    f(Product<float>(mode, frame));
}

// The results, and then the sources.
const Slot* operands(const MicroOp& op, const Frame& frame, bool sound, u32 results, u32 sources) {
    Execution& e = *frame.execution;
    if (!sound || frame.lanes != kLanes || op.result_count != results || op.source_count != sources)
        throw e.stop("refused", 0);
    if (frame.active != e.all_lanes)
        throw e.broken_rule(std::countr_zero(frame.active), "whole-warp");
    return &e.program.operands[op.listed];
}

// Sources: A, B and the addends.
void multiply(const MicroOp& op, const Frame& frame) {
    const MatrixMode mode{op.mode};
    const u32 sums = mode.tile_words(), b_words = mode.steps() * mode.words();
    const Slot* results =
        operands(op, frame, mode.is_sound(), sums, mode.a_words() + b_words + sums);
    const Slot *a = results + sums, *b = a + mode.a_words();
    with_product(mode, frame, [&](auto&& product) {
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
                block.races->touch(*e_.warp, block.rank, at, 16, {e_.pc, 0, Touch::kProducts});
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

// This warp's 16 rows of its warpgroup's product. Sources: the descriptors of A and B, whether to
// add, A unless it is shared, and the addends. If the data is skipped, there are only the first.
void wgmma(const MicroOp& op, const Frame& frame) {
    constexpr u32 kDescriptors = 4;
    Execution& e = *frame.execution;
    const MatrixMode mode{op.mode};
    const u32 sums = mode.skips_data() ? 0 : mode.tiles() * mode.tile_words();
    const u32 a_words = mode.a_is_shared() ? 0 : mode.a_words();
    const bool sound = mode.is_sound() && mode.depth() * mode.width() == 256 && mode.rows() == 16 &&
                       (mode.width() == 16 || !(mode.transposes(false) || mode.transposes(true)));
    const Slot* results =
        operands(op, frame, sound, sums, kDescriptors + (sums ? 1 + a_words + sums : 0));
    if ((e.warp->index | (kWarpgroup - 1)) >= e.geometry.threads() / kLanes)
        throw e.broken_rule(0, "whole-warpgroup");
    if (!sums && !e.warp->block->races) return;

    const Slot *descriptors = results + sums, *adds = descriptors + kDescriptors;
    const SharedMatrix a(frame, descriptors, mode.transposes(false));
    const SharedMatrix b(frame, descriptors + 2, mode.transposes(true));
    with_product(mode, frame, [&](auto&& product) {
        alignas(32) char pieces[256];
        if (!mode.a_is_shared() && sums) product.a_from_registers(adds + 1);
        for (u32 half = 0; mode.a_is_shared() && half < 2; ++half) {
            a.read(e.warp->index % kWarpgroup * 2 + half, pieces);
            if (sums) product.from_pieces(false, 8 * half, pieces);
        }
        if (sums && mode.negates()) product.negate();
        const Slot* addends = sums && *frame[*adds] ? adds + 1 + a_words : nullptr;
        for (u32 tile = 0; tile < mode.tiles(); ++tile) {
            b.read(tile, pieces);
            if (!sums) continue;
            product.from_pieces(true, 0, pieces);
            const u32 first = tile * mode.tile_words();
            product.add_tile(addends ? addends + first : nullptr, results + first);
        }
    });
}

// One step of four 8 x 8 x 4 products of fp16, each in lanes 4n to 4n + 3 and those 16 above.
// Sources: two words each of A, B and the addends. `steps` numbers the step, from 1.
void mma_884(const MicroOp& op, const Frame& frame) {
    const MatrixMode mode{op.mode};
    const Slot* results = operands(op, frame, true, 2, 6);
    const Slot *sources = results + 2, *addends = sources + 4;
    const auto half = [&](const Slot* words, u32 lane, u32 n) {
        return widen_f16(u16(frame[words[n / 2]][lane] >> n % 2 * 16));
    };
    const bool is_wide = mode.sum() == Type::kF32;
    const u32 count = is_wide ? 2 : 4;
    u32 out[2][kMaxLanes] = {};
    for (u32 lane = 0; lane < kLanes; ++lane) {
        // A lane holds a row of A or a column of B. Transposed, it holds four of them at one depth.
        const auto element = [&](bool b, u32 n, u32 k) {
            const u32 first = (lane & 12) + n / 4 * 16;
            return mode.transposes(b) ? half(sources + 2 * b, first + k, n % 4)
                                      : half(sources + 2 * b, first + n % 4, k);
        };
        for (u32 n = 0; n < count; ++n) {
            const u32 i = (mode.steps() - 1) * count % 8 + n;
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

void add_matrix_ops(Operations& table) {
    table["mma"] = {multiply, Operation::kListed, Operation::kListed};
    table["wgmma"] = {wgmma, Operation::kListed, Operation::kListed};
    table["mma_884"] = {mma_884, Operation::kListed, Operation::kListed};
}

}  // namespace drywarp
