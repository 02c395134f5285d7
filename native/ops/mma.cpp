// The micro-ops of NVIDIA's tensor cores whose sums are spread over a warp's registers.
//
// A register holds 8 rows of a matrix, each in four neighbouring lanes.
#include "check/checker.hpp"
#include "matrix/engine.hpp"
#include "matrix/shared_matrix.hpp"
#include "ops/narrow_float.hpp"
#include "ops/transpose.hpp"

namespace drywarp {
namespace {

using Type = NumberFormat;
constexpr u32 kLanes = 32, kRows = Panel::kRows;
constexpr u32 kDescriptors = 4;  // the first sources of `wgmma`: two words each, of A and B
constexpr u32 kStepsPerTile = 6;

MatrixEngine engine_of(const MmaShape& shape) {
    return {shape.summation, shape.accumulator, element_bits(shape.a),
            shape.k,         shape.is_sparse,   shape.scales,
            shape.scale,     shape.saturates,   shape.uses_xor};
}

// Checks the operand counts and the lanes. Returns the results, which the sources follow.
const Slot* operands(const MicroOp& op, const Frame& frame, bool fits, u32 results, u32 sources) {
    Execution& e = *frame.execution;
    if (!fits || frame.lanes != kLanes || op.result_count != results || op.source_count != sources)
        throw e.stop("refused", 0);
    if (frame.active != e.all_lanes) throw e.broken_rule(frame.first_lane(), "whole-warp");
    return &e.program.operands[op.listed];
}

void read_a(const MmaShape& shape, const Frame& frame, const Slot* slots, Panel& a) {
    static constexpr u32 kZeros[kLanes] = {};
    for (u32 slice = 0; slice < shape.slices() >> shape.is_sparse; ++slice)
        for (u32 row = 0; row < kRows; row += 8)
            a.set_core(shape.a, row < shape.m ? frame[*slots++] : kZeros, row,
                       slice * shape.slice_depth());
}

// The metadata of rows n and n + 8 is in lanes 4n to 4n + 3. With 16 bits or more for an element,
// a lane has a slice of both rows, and otherwise a slice of one.
void spread_a(const MmaShape& shape, const u32* metadata, Panel& a) {
    const bool is_wide = element_bits(shape.a) >= 16;
    const u32 slices = shape.slices() / 2, lanes = is_wide ? slices : 2 * slices;
    u64 rows[kRows] = {};
    for (u32 row = 0; row < kRows; ++row)
        for (u32 slice = 0; slice < slices; ++slice) {
            const u32* quad = metadata + row % 8 * 4 + shape.selector * lanes % 4;
            rows[row] |= is_wide ? u64(quad[slice] >> row / 8 * 16 & 0xFFFF) << 16 * slice
                                 : u64(quad[2 * slice + row / 8]) << 32 * slice;
        }
    a.spread(shape.a, rows, shape.k);
}

// Sources: the scales of A, those of B, and a word that selects their lanes and bytes.
void read_scales(const MmaShape& shape, const Frame& frame, const Slot* slots, Panel& a, Panel& b) {
    const u32 *of_a = frame[slots[0]], *of_b = frame[slots[1]], selectors = *frame[slots[2]];
    for (u32 n = 0; n < shape.scales; ++n) {
        u32 rows[kRows], columns[kRows];
        for (u32 r = 0; r < kRows; ++r) {
            rows[r] = of_a[r % 8 * 4 + (selectors >> 1 & 2) + r / 8] >> (selectors + n) % 4 * 8;
            columns[r] = of_b[r % 8 * 4 + (selectors >> 5 & 3)] >> ((selectors >> 3) + n) % 4 * 8;
        }
        a.set_scales(shape.scale, rows, n), b.set_scales(shape.scale, columns, n);
    }
}

// The sums of 8 columns are in one register for each 8 rows, or if they have 32 bits in two: one
// for the even columns and one for the odd.
u32 tile_words(const MmaShape& shape) { return shape.m * element_bits(shape.accumulator) / 128; }

void read_sums(const MmaShape& shape, const Frame& frame, const Slot* slots, Tile sums) {
    if (!slots || shape.m < kRows) std::memset(sums, 0, 8 * sizeof *sums);
    for (u32 row = 0; slots && row < shape.m; row += 8) {
        quads_to_lines(frame[*slots++], &sums[0][row], 2 * kRows);
        if (shape.accumulator != Type::kF16)
            quads_to_lines(frame[*slots++], &sums[1][row], 2 * kRows);
        else
            for (u32 n = 0; n < 8; n += 2) eight(&sums[n + 1][row]) = eight(&sums[n][row]) >> 16;
    }
}

void write_sums(const MmaShape& shape, const Frame& frame, const Slot* slots, Tile sums) {
    const bool is_half = shape.accumulator == Type::kF16;
    for (u32 row = 0; row < shape.m; row += 8) {
        for (u32 n = 0; is_half && n < 8; n += 2)
            eight(&sums[n][row]) |= eight(&sums[n + 1][row]) << 16;
        lines_to_quads(&sums[0][row], 2 * kRows, frame[*slots++]);
        if (!is_half) lines_to_quads(&sums[1][row], 2 * kRows, frame[*slots++]);
    }
}

// Each lane has one element of a slice, in two registers.
void multiply_fp64(const MmaShape& shape, const Frame& frame, const Slot* results,
                   const Slot* next) {
    double a[16][kRows], b[16][kRows], sums[8][kRows];
    const auto read = [&](Doubles to, u32 first_line, u32 step, u32 row) {
        for (u32 lane = 0; lane < kLanes; ++lane)
            to[first_line + lane % 4 * step][row + lane / 4] =
                std::bit_cast<double>(frame.wide(next, lane));
        next += 2;
    };
    if (shape.m < kRows)
        std::memset(a, 0, shape.k * sizeof a[0]), std::memset(sums, 0, sizeof sums);
    for (u32 k = 0; k < shape.k; k += 4)
        for (u32 row = 0; row < shape.m; row += 8) read(a, k, 1, row);
    for (u32 k = 0; k < shape.k; k += 4) read(b, k, 1, 0);
    for (u32 n = 0; n < shape.m / 4u; ++n) read(sums, n % 2, 2, n / 2 * 8);
    multiply_doubles(a, b, shape.k, 8, sums);
    for (u32 n = 0; n < shape.m / 4u; ++n) {
        u32 *low = frame[results[2 * n]], *high = frame[results[2 * n + 1]];
        for (u32 lane = 0; lane < kLanes; ++lane) {
            const u64 bits = std::bit_cast<u64>(sums[lane % 4 * 2 + n % 2][n / 2 * 8 + lane / 4]);
            low[lane] = u32(bits), high[lane] = u32(bits >> 32);
        }
    }
}

// Sources: A, B, the addends, and then any metadata and any scales.
void mma(const MicroOp& op, const Frame& frame, const MmaShape& shape) {
    const u32 words = shape.accumulator_words(), inputs = shape.a_words() + shape.b_words();
    const u32 extras = shape.is_sparse + (shape.scales ? 3 : 0);
    const Slot* results =
        operands(op, frame, shape.n == 8 && shape.slices(), words, inputs + words + extras);
    const Slot *sources = results + words, *addends = sources + inputs;
    frame.execution->extra_steps += kStepsPerTile;
    if (shape.a == Type::kF64) return multiply_fp64(shape, frame, results, sources);

    const MatrixEngine engine = engine_of(shape);
    Panel a, b;
    alignas(64) u32 sums[8][kRows];
    read_a(shape, frame, sources, a);
    for (u32 slice = 0; slice < shape.slices(); ++slice)
        b.set_core(shape.b, frame[sources[shape.a_words() + slice]], 0,
                   slice * shape.slice_depth());
    read_sums(shape, frame, addends, sums);
    if (shape.is_sparse) spread_a(shape, frame[addends[words]], a);
    if (shape.scales) read_scales(shape, frame, addends + words + shape.is_sparse, a, b);
    engine.prepare(a, shape.a), engine.prepare(b, shape.b, 8);
    engine.multiply(a, b, 8, sums);
    write_sums(shape, frame, results, sums);
}

// Computes this warp's 16 rows of a warpgroup's product. Sources: the descriptors of A and B and,
// unless the data is skipped, whether to add, A if it is not shared, the addends and any metadata.
void wgmma(const MicroOp& op, const Frame& frame, const MmaShape& shape) {
    Execution& e = *frame.execution;
    const Block& block = *e.warp->block;
    const u32 words = shape.skips_data ? 0 : shape.accumulator_words();
    const u32 a_words = shape.a_is_shared ? 0 : shape.a_words(), bits = element_bits(shape.a);
    const bool fits = shape.m == 16 && shape.k * bits == 256u << shape.is_sparse && bits < 64 &&
                      !shape.scales && (bits == 16 || !(shape.transposes_a || shape.transposes_b));
    const Slot* results = operands(
        op, frame, fits, words, kDescriptors + (words ? 1 + a_words + words + shape.is_sparse : 0));
    if ((e.warp->index | (kWarpgroup - 1)) >= e.geometry.threads() / kLanes)
        throw e.broken_rule(0, "whole-warpgroup");
    if (!words) return;

    const Slot *descriptors = results + words, *adds = descriptors + kDescriptors;
    const u32 first_row = e.warp->index % kWarpgroup * kRows;
    const SharedMatrix of_a(frame.wide(descriptors, 0), 32, shape.transposes_a, bits);
    const SharedMatrix of_b(frame.wide(descriptors + 2, 0), 32 << shape.is_sparse,
                            shape.transposes_b, bits);
    if (shape.a_is_shared) of_a.check(e, block, first_row, kRows, Agent::kProducts);
    of_b.check(e, block, 0, shape.n, Agent::kProducts, first_row);
    if (block.checker) block.checker->begin_product(op);
    e.extra_steps += kStepsPerTile * shape.n / 8u;

    const MatrixEngine engine = engine_of(shape);
    const Slot* addends = adds + 1 + a_words;
    Panel a, b;
    if (!shape.a_is_shared) read_a(shape, frame, adds + 1, a);
    for (u32 row = 0; shape.a_is_shared && row < kRows; row += 8)
        of_a.read(block, first_row + row, shape.a, a, row);
    if (shape.is_sparse) spread_a(shape, frame[addends[words]], a);
    if (shape.negates) a.negate(shape.k);
    engine.prepare(a, shape.a);
    const bool starts_at_zero = !*frame[*adds];
    for (u32 first = 0; first < shape.n; first += kRows) {
        const u32 count = std::min(shape.n - first, kRows);
        const auto word_of = [&](u32 column) { return (first + column) / 8 * tile_words(shape); };
        alignas(64) u32 sums[kRows][kRows];
        for (u32 n = 0; n < count; n += 8) {
            of_b.read(block, first + n, shape.b, b, n);
            read_sums(shape, frame, starts_at_zero ? nullptr : addends + word_of(n), sums + n);
        }
        engine.prepare(b, shape.b, count);
        engine.multiply(a, b, count, sums);
        for (u32 n = 0; n < count; n += 8) write_sums(shape, frame, results + word_of(n), sums + n);
    }
}

// Does one step of four 8 x 8 x 4 products of fp16, each in lanes 4n to 4n + 3 and those 16 above.
// Sources: two words each of A, B and the addends.
void mma_884(const MicroOp& op, const Frame& frame, const MmaShape& shape) {
    const Slot* results = operands(op, frame, shape.k == 4, 2, 6);
    const Slot *sources = results + 2, *addends = sources + 4;
    const auto half = [&](const Slot* words, u32 lane, u32 n) {
        return frame[words[n / 2]][lane] >> n % 2 * 16 & 0xFFFF;
    };
    const MatrixEngine engine = engine_of(shape);
    const bool is_wide = shape.accumulator == Type::kF32;
    const u32 count = is_wide ? 2 : 4;
    u32 out[2][kMaxLanes] = {};
    for (u32 quad = 0; quad < 16; quad += 4) {
        // A lane holds a row of A or a column of B. Transposed, it holds four of them at one depth.
        Panel panels[2];
        for (u32 side = 0; side < 2; ++side) {
            const bool transposes = side ? shape.transposes_b : shape.transposes_a;
            for (u32 k = 0; k < 4; ++k)
                for (u32 n = 0; n < kRows; ++n) {
                    const u32 lane = quad + n % 8 / 4 * 16 + (transposes ? k : n % 4);
                    panels[side].values[k][n] =
                        widen(half(sources + 2 * side, lane, transposes ? n % 4 : k), kF16);
                }
            engine.prepare(panels[side], Type::kF16);
        }
        alignas(64) u32 sums[8][kRows] = {};
        const auto for_each_sum = [&](auto f) {
            for_each_lane(Mask(0x000F000F) << quad, [&](u32 lane) {
                for (u32 n = 0; n < count; ++n) {
                    const u32 i = shape.step * count % 8 + n;
                    const u32 row = (is_wide ? (lane & 1) + (i & 2) : lane % 4) + lane / 16 * 4;
                    f(sums[is_wide ? (i & 5) + (lane & 2) : i][row], lane, n);
                }
            });
        };
        for_each_sum([&](u32& sum, u32 lane, u32 n) {
            sum = is_wide ? frame[addends[n]][lane] : half(addends, lane, n);
        });
        engine.multiply(panels[0], panels[1], 8, sums);
        for_each_sum([&](u32 sum, u32 lane, u32 n) {
            out[is_wide ? n : n / 2][lane] |= is_wide ? sum : sum << n % 2 * 16;
        });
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
