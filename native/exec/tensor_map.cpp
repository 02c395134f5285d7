#include "exec/tensor_map.hpp"

#include <optional>

namespace drywarp {
namespace {

using enum AtomicType;

// The types of element, in the order of their codes in a tensor map.
struct ElementType {
    u32 bytes;
    std::optional<AtomicType> atomic;
};
constexpr ElementType kTypes[] = {{1, {}},      {2, {}},   {4, kU32}, {4, kS32},
                                  {8, kU64},    {8, kS64}, {2, kF16}, {4, kF32},
                                  {4, kF32Ftz}, {8, kF64}, {2, kBF16}};

}  // namespace

TensorMap::TensorMap(Execution& e, int lane, u64 address, int rank) : rank_(rank) {
    constexpr u32 kAlignment = 64, kLargestBox = 1 << 20;
    if (address % kAlignment) throw e.broken_rule(lane, "map-alignment");
    const AccessKind kind = std::exchange(e.access.kind, AccessKind::kLoad);
    const Buffer& buffer = global_range(e, lane, {}, address, kAlignment);
    e.access.kind = kind;
    u32 words[kAlignment / 4];
    std::memcpy(words, buffer.readable(address - buffer.start), kAlignment);

    const u32 flags = words[2], swizzle = flags >> 13 & 3;
    base_ = u64(words[1]) << 32 | words[0];
    type_ = flags >> 7 & 15;
    fills_nan_ = flags >> 15 & 1;
    rounds_ = flags >> 16 & 1;
    if (!base_ || base_ % 16 || type_ >= std::size(kTypes))
        throw e.broken_rule(lane, "map-contents");
    if (rank < 1 || rank > kMaxDimensions || u32(rank) != (flags >> 4 & 7) + 1)
        throw e.broken_rule(lane, "map-rank");
    if (flags >> 11 & 3) throw e.broken_rule(lane, "map-interleaved");
    element_bytes = kTypes[type_].bytes;
    swizzle_mask_ = ((1u << swizzle) - 1) << 4;

    const u64 box = u64(words[14]) << 8 | words[13] >> 24;
    u64 bytes = element_bytes;
    for (int d = 0; d < rank; ++d) {
        extents_[d] = i64(words[8 + d]) + 1;
        steps_[d] = d ? (words[13] >> 3 * d & 7) + 1 : 1;
        counts_[d] = u32(box >> 8 * d & 255) / steps_[d] + 1;
        if (d) strides_[d] = (u64(words[7] >> 4 * (d - 1) & 15) << 32 | words[2 + d]) << 4;
        bytes *= counts_[d];
    }
    row_bytes = counts_[0] * element_bytes;
    box_bytes = u32(bytes);
    if (row_bytes % 16 || bytes > kLargestBox || (swizzle && row_bytes > 16u << swizzle))
        throw e.broken_rule(lane, "map-box");
    if (swizzle && row_bytes < 16u << swizzle) throw e.broken_rule(lane, "map-narrow");
}

void TensorMap::load(char* piece, const char* data, u32 inside) const {
    if (inside < 16) std::memset(piece, fills_nan_ ? 0xFF : 0, 16);
    if (inside) std::memcpy(piece, data, inside);
    for (u32 at = 0; rounds_ && at + 4 <= inside; at += 4) {  // to TF32, the nearest even
        u32 bits;
        std::memcpy(&bits, piece + at, 4);
        if ((bits >> 23 & 255) != 255) bits = (bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFu;
        std::memcpy(piece + at, &bits, 4);
    }
}

MemoryMode TensorMap::reduction(Execution& e, int lane, const MemoryMode& mode) const {
    const std::optional<AtomicType> type = kTypes[type_].atomic;
    const AtomicOp last_allowed = type >= kF32   ? AtomicOp::kAdd
                                  : type >= kF16 ? AtomicOp::kMax
                                                 : AtomicOp::kXor;
    if (!type || mode.atomic_op > last_allowed) throw e.broken_rule(lane, "map-reduction");
    MemoryMode typed = mode;
    typed.atomic_type = *type;
    return typed;
}

}  // namespace drywarp
