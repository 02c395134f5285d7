// `tcgen05.mma`: a product that one thread issues for a whole block or a pair, into tensor memory.
//
// Each group of 16 lanes of tensor memory holds 16 rows of D. Where a block has under 128 rows,
// either every other group is idle, or the rows are repeated, each time for other columns.
#include "exec/tensor_access.hpp"
#include "matrix/shared_matrix.hpp"
#include "ops/narrow_float.hpp"

namespace drywarp {
namespace {

using Type = NumberFormat;
using Blocks = std::span<const std::unique_ptr<Block>>;
constexpr u32 kRows = Panel::kRows, kGroups = TensorMemory::kGroups;

// The micro-op's sources. A descriptor has two. The last are the words of the mask of disabled
// lanes, or with `.ws` of the zero-column mask, or else the addresses of the two scales.
enum Source { kA, kB = 2, kD = 4, kMetadata, kDescriptor, kAdds, kExtras, kSources = kExtras + 8 };

// An element's format, and its bits in shared memory if it is packed there with padding.
struct Element {
    Type format;
    u32 packed_bits = 0;
};

std::optional<Element> element_of(MmaKind kind, u32 code) {
    constexpr Element kWide[] = {{Type::kF16}, {Type::kBF16}, {Type::kTF32}};
    constexpr Element kNarrow[] = {{Type::kE4M3},    {Type::kE5M2},    {},
                                   {Type::kE2M3, 6}, {Type::kE3M2, 6}, {Type::kE2M1Byte, 4}};
    if (kind == MmaKind::kF16OrTF32 && code < 3) return kWide[code];
    if (kind == MmaKind::kF8F6F4 && code < 6 && code != 2) return kNarrow[code];
    if (kind == MmaKind::kI8 && code < 2) return Element{code ? Type::kS8 : Type::kU8};
    if (kind == MmaKind::kF4 && code == 1) return Element{Type::kE2M1};
    return {};
}

class Product {
  public:
    // Decodes the instruction descriptor, and stops the kernel if that is not valid.
    Product(Execution& e, const TensorMma& mode, const u32* sources)
        : mode_(mode), blocks_(blocks_of(e, mode.is_paired)) {
        std::copy_n(sources, kSources, sources_);
        const bool is_scaled = mode.scales, is_sparse = field(2, 1);
        const auto a = element_of(mode.kind, field(7, 3)), b = element_of(mode.kind, field(10, 3));
        const u32 sums = is_scaled ? 1 : field(4, 2), bits = a ? element_bits(a->format) : 8;
        const bool is_long = mode.kind == MmaKind::kF4 && field(31, 1);
        const u32 m = is_scaled ? field(27, 2) << 7 : field(24, 5) << 4;
        n_ = field(17, 6) << 3, rows_ = m >> mode.is_paired, a_bytes_ = is_long ? 48 : 32;
        const bool repeats_rows = mode.is_weight_stationary || (mode.is_paired && !is_sparse);
        parts_ = repeats_rows && rows_ ? 128 / rows_ : 1;
        const bool has_shape =
            (rows_ == 128 || rows_ == 64 || (rows_ == 32 && mode.is_weight_stationary)) &&
            n_ - 1 < 256 && n_ % (8 * std::max<u32>(parts_, blocks_.size())) == 0;
        if (!a || !b || element_bits(b->format) != bits || sums > 2 || !has_shape ||
            (sums == 2) != (mode.kind == MmaKind::kI8) || (is_long && is_sparse) ||
            (bits == 4 && field(15, 2)))
            throw e.broken_rule(e.frame.first_lane(), "tensor-descriptor");
        a_ = *a, b_ = *b;
        engine_ = {mode.summation,
                   sums == 0   ? Type::kF16
                   : sums == 1 ? Type::kF32
                               : Type::kS32,
                   bits,
                   a_bytes_ * 8 / bits << is_sparse,
                   is_sparse,
                   mode.scales * a_bytes_ / 32,
                   field(23, 1) ? Type::kUE8M0 : Type::kUE4M3,
                   sums == 2 && field(3, 1)};
    }

    TensorRange written() const { return range(sources_[kD], n_ / parts_); }

    void check(Execution& e) const {
        constexpr Agent kAgent = Agent::kTensorCore;
        for (const auto& block : blocks_) {
            const auto reads = [&](TensorRange it) {
                check_tensor_access(e, *block, it, false, kAgent);
            };
            if (mode_.a_is_shared)
                shared_a().check(e, *block, 0, rows_, kAgent);
            else
                reads(range(sources_[kA], a_bytes_ / 4));
            shared_b().check(e, *block, column_shift(), n_ >> mode_.is_paired, kAgent);
            if (engine_.is_sparse) reads(range(metadata(), engine_.element_bits < 16 ? 2 : 1));
            for (u32 side = 0; engine_.scales && side < 2; ++side)
                for (u32 n : {0u, engine_.scales - 1})
                    reads({TensorMemory::kAllGroups, scale_column(side, n),
                           ((side ? n_ / parts_ : rows_) + 31) / 32});
            check_tensor_access(e, *block, written(), true, kAgent, adds());
        }
    }

    ProductWork work() const {
        constexpr u32 kSharedBytesPerCycle = 128;
        const u32 sms = u32(blocks_.size()), columns = n_ / parts_, a_bytes = rows_ * a_bytes_;
        const u32 shared = (mode_.a_is_shared && !mode_.reuses_a) * a_bytes +
                           !mode_.reuses_b * n_ / sms * (a_bytes_ << engine_.is_sparse);
        const u32 tensor = !mode_.a_is_shared * a_bytes + (1 + adds()) * 4 * rows_ * n_;
        return {sms,
                2 * sms * rows_ * n_ * engine_.depth,
                sms * shared,
                sms * tensor,
                rows_ * n_ / 256,
                std::max(columns / 2, shared / kSharedBytesPerCycle)};
    }

    void land() const {
        thread_local std::vector<Panel> panels(2 * kGroups);
        for (u32 place = 0; place < blocks_.size() * kGroups; ++place)
            if (is_used(place % kGroups))
                read_a(*blocks_[place / kGroups], place % kGroups, panels[place]);
        Panel b;
        const u32 columns = n_ / parts_, groups = kGroups / parts_;
        for (u32 part = 0; part < parts_; ++part)
            for (u32 first = 0; first < columns; first += kRows) {
                const u32 count = std::min(columns - first, kRows);
                read_b(part, first, count, b);
                for (u32 rank = 0; rank < blocks_.size(); ++rank) {
                    read_scales(*blocks_[rank], 1, part * groups, first, b);
                    if (rank == 0 || engine_.scales) engine_.prepare(b, b_.format, count);
                    for (u32 group = part * groups; group < (part + 1) * groups; ++group)
                        if (is_used(group))
                            add(rank, group, first, count, panels[rank * kGroups + group], b);
                }
            }
    }

  private:
    u32 field(u32 at, u32 bits) const { return sources_[kDescriptor] >> at & ((1u << bits) - 1); }
    u64 wide(u32 source) const { return u64(sources_[source + 1]) << 32 | sources_[source]; }
    bool adds() const { return sources_[kAdds]; }
    bool idles_half() const { return rows_ * parts_ < 128; }
    bool is_used(u32 group) const { return written().groups >> group & 1; }
    u32 column_shift() const { return mode_.is_weight_stationary ? wide(kExtras) >> 56 & 63 : 0; }
    u32 metadata() const {
        return sources_[kMetadata] + (engine_.element_bits < 16 ? 0 : field(0, 2));
    }

    TensorRange range(u32 address, u32 columns) const {
        const u32 groups = idles_half() ? 0x55 << TensorMemory::half_of(address) : 0xFF;
        return {groups, TensorMemory::column_of(address), columns};
    }
    u32 first_row(u32 group) const { return (idles_half() ? group / 2 : group) * kRows % rows_; }

    SharedMatrix shared_a() const {
        return {wide(kA), a_bytes_, bool(field(15, 1)), engine_.element_bits};
    }
    SharedMatrix shared_b() const {
        return {wide(kB), a_bytes_ << engine_.is_sparse, bool(field(16, 1)), engine_.element_bits};
    }

    // Every quarter of the lanes has all the scales: row n in lane n % 32 of column n / 32. They
    // start at the byte that the descriptor names, and go on after the columns of 128 or 256 rows.
    u32 scale_byte(u32 side, u32 number) const { return field(side ? 4 : 29, 2) + number; }
    u32 scale_column(u32 side, u32 number) const {
        return TensorMemory::column_of(sources_[kExtras + side]) +
               scale_byte(side, number) / 4 * (side && n_ > 128 ? 8 : 4);
    }

    void read_scales(Block& block, u32 side, u32 group, u32 first, Panel& panel) const {
        for (u32 n = 0; n < engine_.scales; ++n) {
            const u32* words = *block.tensor_memory.at((group & ~1u) + first / kRows % 2,
                                                       scale_column(side, n) + first / 32);
            u32 bytes[kRows];
            for (u32 r = 0; r < kRows; ++r) bytes[r] = words[r] >> scale_byte(side, n) % 4 * 8;
            panel.set_scales(engine_.scale, bytes, n);
        }
    }

    void read_a(Block& block, u32 group, Panel& a) const {
        const auto words_at = [&](u32 address) {
            const u32 own = idles_half() ? (group & ~1u) + TensorMemory::half_of(address) : group;
            return block.tensor_memory.at(own, TensorMemory::column_of(address));
        };
        for (u32 row = 0; mode_.a_is_shared && row < kRows; row += 8)
            shared_a().read(block, first_row(group) + row, a_.format, a, row, a_.packed_bits);
        for (u32 n = 0; !mode_.a_is_shared && n < a_bytes_ / 4; ++n)
            a.set_words(a_.format, words_at(sources_[kA])[n], n * 32 / engine_.element_bits);
        if (engine_.is_sparse) {
            // With 16 bits or more for an element, lanes n and n + 8 each have half of both rows.
            const Tile words = words_at(metadata());
            u64 rows[kRows];
            for (u32 r = 0; r < kRows; ++r)
                rows[r] = engine_.element_bits < 16 ? u64(words[1][r]) << 32 | words[0][r]
                                                    : (words[0][r % 8] >> r / 8 * 16 & 0xFFFF) |
                                                          words[0][r % 8 + 8] >> r / 8 * 16 << 16;
            a.spread(a_.format, rows, engine_.depth);
        }
        if (field(13, 1) != field(14, 1)) a.negate(engine_.depth);
        read_scales(block, 0, group, first_row(group), a);
        engine_.prepare(a, a_.format);
    }

    // Each block of a pair has half of the columns.
    void read_b(u32 part, u32 first, u32 count, Panel& b) const {
        const u32 own = n_ >> mode_.is_paired;
        for (u32 n = 0; n < count; n += 8) {
            const u32 column = part * (n_ / parts_) + first + n;
            shared_b().read(*blocks_[column / own], column % own + column_shift(), b_.format, b, n,
                            b_.packed_bits);
        }
        // The zero-column mask has runs of columns that are used and that are zero, in turn.
        const u64 mask = mode_.is_weight_stationary ? wide(kExtras) : 0;
        const u32 zeros = (mask >> 40 & 255) + 1, used = (mask >> 48 & 255) + 1;
        const u32 start = (mask >> 8 * part & 255) + (mask >> (32 + part) & 1) * used + first;
        for (u32 n = 0; mask >> 39 & 1 && n < count; ++n)
            if ((start + n) % (used + zeros) >= used) b.clear_row(n, engine_.depth);
    }

    void add(u32 rank, u32 group, u32 first, u32 count, const Panel& a, const Panel& b) const {
        const Tile sums = blocks_[rank]->tensor_memory.at(group, written().first + first);
        const bool has_mask = !mode_.is_weight_stationary && !engine_.scales;
        const u32 disabled =
            has_mask ? u16(sources_[kExtras + 4 * rank + group / 2] >> group % 2 * 16) : 0;
        u32 before[kRows][kRows];
        if (disabled) std::memcpy(before, sums, count * sizeof *sums);
        if (!adds()) std::memset(sums, 0, count * sizeof *sums);
        const float factor = 1.0f / float(1 << mode_.input_shift);
        for (u32 n = 0; mode_.input_shift && n < count; ++n)
            for (u32& sum : sums[n])
                sum = engine_.accumulator == Type::kF16
                          ? narrow(widen(sum, kF16) * factor, kF16)
                          : std::bit_cast<u32>(std::bit_cast<float>(sum) * factor);
        engine_.multiply(a, b, count, sums);
        for_each_lane(disabled, [&](int row) {
            for (u32 n = 0; n < count; ++n) sums[n][row] = before[n][row];
        });
    }

    TensorMma mode_;
    Blocks blocks_;
    u32 sources_[kSources];
    MatrixEngine engine_;
    Element a_, b_;
    u32 n_, rows_;  // of D, in each block
    u32 parts_;     // how often the rows are repeated
    u32 a_bytes_;   // in a row
};

void multiply(const MicroOp& op, const Frame& frame, const TensorMma& mode) {
    Execution& e = *frame.execution;
    if (op.source_count != kSources) throw e.stop("refused", 0);
    u32 sources[kSources];
    for (u32 n = 0; n < kSources; ++n)
        sources[n] = frame[e.program.sources(op)[n]][frame.first_lane()];
    const Product product(e, mode, sources);
    product.check(e);
    e.product = product.work();
    e.notes = Execution::kProduct;
    if (mode.skips_data) return defer(e, {});
    e.extra_steps += e.product.operations >> 10;
    defer(e, [product] { product.land(); });
}

}  // namespace

void add_tensor_mma_ops(Operations& table) {
    table["tensor_mma"] = operation<multiply>(Effect::kTensorMemory, kListed, kListed);
    table["tensor_mma"].address_sources = kSources;
}

}  // namespace drywarp
