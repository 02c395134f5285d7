// Shows from one block's run that a whole box of the grid takes the same path.
//
// Beside each value, the check keeps its slope: how much it grows from one block to the next along
// each axis. Sums and products keep such a value affine. A comparison, carry or right shift does so
// only over part of the grid, and the box shrinks to that part. What is left of the box at the end
// takes this block's branches with this block's masks. Its addresses are affine too, so they are in
// bounds if those of its corners are.
//
// Anything else, such as a loaded value or a remainder, is opaque. An opaque address or branch
// leaves the addresses or the paths unproven.
#pragma once

#include <unordered_set>

#include "exec/addressing.hpp"

namespace drywarp {

class AffineCheck {
  public:
    using Extent = std::array<u32, 3>;  // in clusters

    explicit AffineCheck(Execution& execution);
    AffineCheck(const AffineCheck&) = delete;

    // Starts on a box whose lowest corner is the next block to run. A value that leaves its line
    // up to `most_breaks` times shrinks the box; one that does so more often is opaque.
    void begin(const Extent& box, u32 most_breaks);

    void step(Warp& warp);
    void apply(const MicroOp& op);  // executes a micro-op, and follows its slopes

    // Tells whether the launch wrote to a buffer that was assumed to give all blocks one value.
    bool common_reads_changed() const;

    Extent extent;
    bool same_paths = false, affine_addresses = false;

  private:
    enum class Kind : u8 {
        kLinear,      // affine modulo 2^32 in each source
        kProduct,     // linear, unless both of its first two sources vary
        kShift,       // linear, unless its count varies
        kSelect,      // linear, once its predicate is fixed
        kBitwise,     // each bit of the result follows from that bit of the sources
        kMonotonic,   // a line plus a staircase: carries, high words and right shifts
        kComparison,  // it follows the sign of the difference of its first two sources
        kLaneMove,    // it moves its first source among lanes
        kBlockIndex,
        kAccess,   // a load, store or copy
        kOpaque,   // its results may differ from block to block in any way
        kPure,     // any other function of its sources
        kControl,  // its sources have to be the same in all blocks
    };
    struct Rule {
        Kind kind;
        const Operation* operation;
    };
    struct Slopes {
        Mask varying = 0, opaque = 0;  // lanes
        u32 along[3][kMaxLanes];       // valid in the varying lanes
    };
    using Offset = std::array<u32, 3>;
    using Values = u32[MicroOp::kMaxResults][kMaxLanes];

    Slopes& slopes(Slot slot);
    Mask varying(Slot slot, Mask lanes);
    u32 varying_axes(Slot slot, Mask lanes);
    void fix(Slot slot);
    void set_results(const MicroOp& op, Mask lanes, Mask opaque);

    void apply_arithmetic(const MicroOp& op, Kind kind);
    void apply_access(const MicroOp& op, const Operation& operation);
    void check_address(Slot slot);
    bool stays_affine(const MicroOp& op, Kind kind, Mask lanes, u32 axes);

    template <class Change>
    void run_on_copies(const MicroOp& op, Values& results, Change change);
    void evaluate(const MicroOp& op, const Offset& offset, Values& results);
    std::pair<i64, i64> range(Slot slot, int lane);
    bool shrink_until_no_wrap(Slot slot, Mask lanes);
    u32 deviation(const MicroOp& op, Mask lanes, u32 axes);
    bool keeps_its_sign(Slot a, Slot b, Mask lanes);
    bool passes_varying_bits(const MicroOp& op, Mask lanes);
    template <class Holds>
    void shrink(u32 axes, Holds holds);

    Execution& e_;
    std::unordered_map<Handler, Rule> rules_;
    std::unordered_map<const Warp*, std::vector<Slopes>> registers_;
    std::vector<Slopes> temporaries_, *current_ = nullptr;
    const Warp* warp_ = nullptr;
    Slopes fixed_;  // of every slot of the pool
    u32 most_breaks_ = 0;
    bool guard_is_opaque_ = false;
    bool shared_is_opaque_ = false, local_is_opaque_ = false;
    std::unordered_set<const Buffer*> read_in_common_;
    Values at_corner_, result_slopes_[3];  // of the current micro-op
};

}  // namespace drywarp
