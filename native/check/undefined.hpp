// Follows undefined values, until one reaches an output, an address or a branch.
//
// Such a value has a *shadow value*: another that the memory could have held. Each micro-op that
// reads one is executed a second time, on the shadow values, and a result is undefined where the
// two differ. So junk that is masked out, or lands in a product's unused rows, raises no alarm.
#pragma once

#include "check/launch_check.hpp"
#include "check/undefined_memory.hpp"
#include "exec/addressing.hpp"

namespace drywarp {

class UndefinedValues {
  public:
    explicit UndefinedValues(LaunchCheck& launch);
    void start(const Cluster& cluster);

    // Whether no register of the warp is undefined, so that its arithmetic needs no following.
    bool is_clean(const Warp& warp) const { return !of(warp).count; }

    // Whether the warp's next quiet run has nothing to do with those that are.
    bool can_skip_run(const Warp& warp) { return is_clean(warp) || !run_meets_undefined(warp); }

    // Makes the lanes of a register undefined in which it holds the compiler's NaN.
    void note_folded(Slot slot);

    // These surround an instruction, and each of its micro-ops.
    void begin_instruction(const Instruction& instruction);
    void end_instruction(const Instruction& instruction);
    void begin(const MicroOp& op) {
        is_rehearsed_ = false;
        if (!is_clean(*e_.warp) || temporaries_.count) follow(op);
    }
    void end(const MicroOp& op) {
        if (is_rehearsed_ || !is_clean(*e_.warp) || temporaries_.count) compare_results(op);
    }

    // Makes the current shuffle's value undefined in some lanes, which read `source` and the like.
    void read_absent_lanes(const MicroOp& op, Mask lanes, u32 source);

    // An access is rehearsed if it may read undefined bytes, or if its data is undefined. Lanes
    // that are `outside` their variable read nothing defined.
    bool has_undefined_data() const { return has_undefined_data_; }
    void rehearse_access(const MicroOp& op, const Frame& frame, const Places& places, Mask outside);

    // A WGMMA is rehearsed with the rows that it has named.
    void add_row(const Block& block, u32 offset, u32 bytes);
    void rehearse_product(const MicroOp& op);

    // A copy fills shared memory from bytes of global memory that are undefined.
    void copy_undefined(const Block& block, u32 offset, u32 bytes, u64 from, int lane);

    // Reports that the current instruction puts an undefined byte of shared memory out.
    void put_out(const Block& block, u32 offset);

    // Tensor memory is followed by whole columns of 16 lanes.
    void write_columns(const Block& block, const TensorRange& range, bool adds);
    void spoil_columns(const Block& block, const TensorRange& range, u32 shared_offset);
    void load_columns(const MicroOp& op, const TensorRange& range, bool is_column_each);

    u64 shared_address(const Block& block, u32 offset) const {
        return block.rank * shared_bytes_ + offset;
    }
    u64 local_address(const Block& block, u32 thread, u32 offset) const {
        return (u64(block.rank) * e_.geometry.threads() + thread) * e_.geometry.local_bytes +
               offset;
    }

    bool is_rehearsing = false;

  private:
    struct Origin {
        Site site;
        Region region;
        u64 address;
    };
    // Some lanes have passed a branch on an undefined value, which only chooses what they compute.
    struct Detour {
        u32 branch;
        Mask lanes;
        u32 origin;
    };
    struct Registers {
        struct State {
            Mask lanes = 0;  // that are undefined; the others' shadow values mean nothing
            u32 origin = 0;
        };
        std::vector<u32> values;
        std::vector<State> states;
        std::vector<u64> bits;  // of the registers that have any such lanes
        u32 count = 0;          // of those, and of detours
        std::vector<Detour> detours;
    };
    // Bytes that a rehearsal finds in their shadow state.
    struct Span {
        char* data;
        UndefinedMemory* memory;  // null for global memory
        u64 address;
        u32 bytes;
        std::array<u8, kSectorBytes> real, shadow;
    };

    const Registers& of(const Warp& warp) const {
        return warps_[warp.block->rank * warps_per_block_ + warp.index];
    }
    Registers& file_of(Slot slot);
    Registers::State state_of(Slot slot);
    void set_state(Slot slot, Mask lanes, u32 origin);
    u32* shadow_of(Slot slot);
    void fill_shadow(Slot slot, Mask real_lanes = 0);

    u32 origin_at(int lane, Region region, u64 address);
    u32 origin_of_byte(const UndefinedMemory& memory, u64 at, int lane, Region region, u64 address);
    u8 poison(u64 address) const;
    void report(HazardKind kind, u32 origin, int lane);
    bool report_any(HazardKind kind, std::span<const Slot> slots, Mask lanes);
    void report_output(const MicroOp& op, Mask lanes);

    void branch_on(Registers::State condition);
    void end_detours();
    void spoil(Slot slot, Mask lanes, u32 origin);
    bool run_meets_undefined(const Warp& warp);
    u32 resolved(u32 origin, int lane);
    void follow(const MicroOp& op);
    void add_span(char* data, UndefinedMemory* memory, u64 address, u32 bytes);
    void shade_span(Span& span, int lane, Region region, u64 address);
    void rehearse(const MicroOp& op, Mask lanes);
    void compare_results(const MicroOp& op);
    void flip_comparison(const MicroOp& op);
    void drop_dead_registers();
    u32& column(const Block& block, u32 group, u32 number);

    LaunchCheck& launch_;
    Execution& e_;
    const u32 warps_per_block_, slot_shift_;
    const u64 shared_bytes_;

  public:
    UndefinedMemory shared, local;

  private:
    std::vector<Registers> warps_;
    Registers temporaries_;
    std::vector<u32> columns_;  // each `kDefined`, `kUnwritten` or an origin
    std::vector<Origin> origins_;
    std::map<std::pair<u32, Region>, u32> origin_numbers_;

    // Of the current instruction and micro-op:
    Registers::State guard_;
    bool is_rehearsed_ = false, has_undefined_data_ = false, keeps_spans_ = false;
    u32 origin_ = kNone;
    Mask flipped_ = 0;  // lanes in which a comparison could go the other way
    std::vector<Span> spans_;
};

}  // namespace drywarp
