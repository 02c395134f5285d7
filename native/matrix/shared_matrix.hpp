// An operand of WGMMA or `tcgen05` in shared memory, as its descriptor of 64 bits lays it out.
#pragma once

#include "check/order.hpp"
#include "exec/execution.hpp"
#include "matrix/panel.hpp"

namespace drywarp {

class SharedMatrix {
  public:
    // Each row takes `row_bytes`. The elements of a transposed matrix must have 8 to 32 `bits`.
    SharedMatrix(u64 descriptor, u32 row_bytes, bool is_transposed = false, u32 bits = 8);

    // Checks that the first `rows` lie in a block's shared memory, and tells the checker. With
    // `is_repeat`, another warp of the warpgroup reads the same rows.
    void check(Execution& execution, const Block& block, u32 first_row, u32 rows, Agent agent,
               bool is_repeat = false) const;

    // Reads 8 checked rows into a panel. With `packed_bits`, each piece has 16 such elements and
    // then padding.
    void read(const Block& block, u32 first_row, NumberFormat format, Panel& panel, u32 panel_row,
              u32 packed_bits = 0) const;

    // Returns the offset of a piece of a row, if the matrix is not transposed.
    u32 piece_of(u32 row, u32 piece) const { return swizzled(row_start(row) + across(piece)); }

    // Copies the piece at an offset. Elements of `packed_bits` each get a byte, as MMA takes them.
    static void fetch(const Block& block, u32 offset, void* to, u32 packed_bits);

  private:
    u32 swizzled(u32 at) const { return at ^ (((at >> 7) - phase_) << atom_shift_ & (pitch_ - 1)); }
    u32 row_start(u32 row) const { return start_ + row / 8 * stride_ + row % 8 * pitch_; }

    // A row of 48 bytes may reach the end of its swizzle, and go on at the leading address.
    u32 across(u32 piece) const {
        const u32 bytes = piece * kPieceBytes;
        if (leading_is_address_ && start_ % 128 + bytes >= 128)
            return leading_ - start_ + (start_ + bytes) % 128;
        return (bytes & (pitch_ - 1)) + (bytes >> std::countr_zero(pitch_)) * leading_;
    }

    u32 line_start(u32 row, u32 depth) const;
    u32 depth() const { return row_bytes_ * 8 / bits_; }

    u32 start_, leading_, stride_, phase_;
    u32 pitch_;  // of the swizzle, or 16 without one
    u32 atom_shift_, row_bytes_, bits_;
    bool is_transposed_, leading_is_address_;
};

}  // namespace drywarp
