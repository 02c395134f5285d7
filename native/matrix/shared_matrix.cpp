#include "matrix/shared_matrix.hpp"

#include "check/checker.hpp"

namespace drywarp {

// `tcgen05` keeps WGMMA's fields, and gives bits 52 and 61 a meaning.
SharedMatrix::SharedMatrix(u64 descriptor, u32 row_bytes, bool is_transposed, u32 bits)
    : start_((descriptor & 0x3FFF) << 4),
      leading_((descriptor >> 16 & 0x3FFF) << 4),
      stride_((descriptor >> 32 & 0x3FFF) << 4),
      phase_(descriptor >> 49 & 7),
      row_bytes_(row_bytes),
      bits_(bits),
      is_transposed_(is_transposed) {
    const bool is_tcgen05 = descriptor >> 46 & 1,
               has_wide_atoms = is_tcgen05 && descriptor >> 61 == 1;
    leading_is_address_ = is_tcgen05 && descriptor >> 52 & 1;
    pitch_ = has_wide_atoms ? 128 : descriptor >> 62 ? 256 >> (descriptor >> 62) : kPieceBytes;
    atom_shift_ = has_wide_atoms ? 5 : 4;
}

// Returns the offset of an element of a transposed matrix, before the swizzle.
inline u32 SharedMatrix::line_start(u32 row, u32 depth) const {
    const u32 byte = row * bits_ / 8, lines = atom_shift_ == 4 ? 8 : 4;
    const bool is_swizzled = pitch_ > kPieceBytes;
    return start_ + (byte & (pitch_ - 1)) + (depth & (lines - 1)) * pitch_ +
           (byte >> std::countr_zero(pitch_)) * (is_swizzled ? leading_ : stride_) +
           (depth >> std::countr_zero(lines)) * (is_swizzled ? stride_ : leading_);
}

void SharedMatrix::check(Execution& e, const Block& block, u32 first_row, u32 rows, Agent agent,
                         bool is_repeat) const {
    // Offsets mostly grow with the row and the depth, and a swizzle keeps them in their 128 bytes.
    const u32 last_row = first_row + rows - 1;
    const u32 last = is_transposed_ ? line_start(last_row, depth() - 1)
                                    : row_start(last_row) + across(row_bytes_ / kPieceBytes - 1);
    const bool is_inside = !leading_is_address_ && (start_ & -128) >= e.geometry.shared_begin &&
                           (last | 127) < e.geometry.shared_end;
    if (is_inside && !block.checker) return;

    const u32 rows_at_once = is_transposed_ ? std::min(8u, 128 / bits_) : 8;
    const u32 pieces = row_bytes_ / kPieceBytes;
    for (u32 row = first_row; row <= last_row; row += rows_at_once) {
        u32 offsets[kMaxLanes];
        const u32 count = std::min<u32>(is_transposed_ ? depth() : 8 * pieces, kMaxLanes);
        for (u32 n = 0; n < count; ++n) {
            offsets[n] = is_transposed_ ? swizzled(line_start(row, n)) & -kPieceBytes
                                        : piece_of(row + n / pieces, n % pieces);
            if (!is_inside) own_shared(e, e.frame.first_lane(), offsets[n], kPieceBytes, 1);
        }
        if (block.checker)
            block.checker->read_rows(block, {offsets, count}, kPieceBytes, agent, is_repeat);
    }
    if (block.checker) block.checker->end_operand();
}

// `check` bounds a matrix by its last piece, which a strange layout may have before others.
void SharedMatrix::fetch(const Block& block, u32 offset, void* to, u32 packed_bits) {
    const std::size_t last = block.shared.size() - kPieceBytes;
    std::memcpy(to, block.shared.data() + std::min<std::size_t>(offset, last), kPieceBytes);
    if (packed_bits) unpad(to, packed_bits, packed_bits == 4 ? 2 : 0);
}

[[gnu::flatten]] void SharedMatrix::read(const Block& block, u32 first_row, NumberFormat format,
                                         Panel& panel, u32 panel_row, u32 packed_bits) const {
    const auto get = [&](u32 offset, char* to) { fetch(block, offset, to, packed_bits); };
    if (!is_transposed_) {
        for (u32 piece = 0; piece < row_bytes_ / kPieceBytes; ++piece) {
            alignas(32) char core[8][kPieceBytes];
            const u32 further = across(piece);
            for (u32 n = 0; n < 8; ++n) get(swizzled(row_start(first_row + n) + further), core[n]);
            panel.set_core(format, core, panel_row, piece * 128 / bits_);
        }
        return;
    }
    alignas(32) char lines[8 * 64 + kPieceBytes];
    for (u32 k = 0; k < depth(); ++k) {
        const u32 at = swizzled(line_start(first_row, k));
        char* line = lines + k * bits_;
        get(at & -kPieceBytes, line);
        if (bits_ == 8) std::memmove(line, line + (at & 8), 8);
        if (bits_ == 32) get(swizzled(line_start(first_row + 4, k)) & -kPieceBytes, line + 16);
    }
    panel.set_lines(format, lines, depth(), panel_row);
}

}  // namespace drywarp
