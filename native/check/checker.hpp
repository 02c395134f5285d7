// The one observer of a cluster that is being checked. The engine tells it of each event through
// `Block::checker`, and it passes them on to the order, the shadows and the other checks.
#pragma once

#include "check/convergence.hpp"
#include "check/non_finite.hpp"
#include "check/undefined.hpp"
#include "check/wait_counts.hpp"

namespace drywarp {

class Checker {
  public:
    explicit Checker(LaunchCheck& launch);
    void start(Cluster& cluster);
    void detach();

    // Executes the warp's next instruction, or as many as need no observing. Returns their steps.
    u32 advance(Warp& warp);
    void step(Warp& warp);

    // Accesses, in `checker_memory.cpp`. `Execution::access` describes those of lanes.
    void access(const MicroOp& op, const Frame& frame, const Places& places);
    void scalar_access(u64 address, const MemoryMode& mode);
    void copy_by_threads();
    void write_range(const SharedPlace& place, u32 bytes, Agent agent, u32 barrier = 0,
                     bool reduces = false);
    void store_in_bulk(const SharedPlace& from, u32 bytes, bool to_global);
    void use_mbarrier(const SharedPlace& place);
    void reach_block(const SharedPlace& place, int lane, bool writes);
    void note_folded(Slot slot) { undefined_.note_folded(slot); }
    void define(u32 thread, Space space, u32 offset, u32 bytes);

    // The operands of WGMMA and `tcgen05`. An operand comes as its rows, and then its end.
    void read_rows(const Block& block, std::span<const u32> offsets, u32 bytes, Agent agent,
                   bool is_repeat);
    void end_operand();
    void begin_product(const MicroOp& op);
    void tensor_access(const Block& block, const TensorRange& range, bool writes, Agent agent,
                       bool adds);

    // Synchronisation, in `checker.cpp`. An mbarrier is named by its address in the cluster.
    void reach_barrier();
    void arrive(const Warp& warp, u32 barrier);
    void open_barrier(const Block& block, u32 number, const Barrier& barrier);
    void exit(const Warp& warp);
    void collective(const MicroOp& op, const Frame& frame, Collective kind);
    void fence(Fence kind);
    void release(const Warp& warp, Sync to) { order_.release(id(warp), to); }
    void acquire(const Warp& warp, Sync from) { order_.acquire(id(warp), from); }
    void open_cluster_barrier() { order_.merge({Sync::kCluster}, {Sync::kClusterArrivals}); }
    void complete_phase(u32 barrier) { order_.complete_phase(barrier); }
    void commit(u32 queue) { order_.commit(id(*e_.warp), queue); }
    void await(u32 queue, u32 pending) { order_.await(id(*e_.warp), queue, pending); }
    void release_copies(Sync to) { order_.release_copies(id(*e_.warp), to); }
    void release_tensor_core(Sync to) { order_.release_tensor_core(id(*e_.warp), to); }

  private:
    // A race between two writes, which may turn out to be of one value.
    struct Collision {
        Hazard hazard;
        u64 sector;
        u32 bytes;
        std::array<char, kSectorBytes> before;
    };
    struct Pending {
        Order::Moment moment = {};
        Site site;
    };

    u32 id(const Warp& warp) const { return warp.block->rank * warps_ + warp.index; }
    const InstructionFacts& facts() const { return plan_.facts[e_.pc]; }
    void apply(const MicroOp& op);

    u8 flags_of(const MemoryMode& mode, bool has_result) const;
    SectorVisit visit_of(u8 flags, bool is_global, Agent agent, u32 barrier = 0);
    std::span<const Piece> touch_lanes(const LaneAddresses& access, SectorVisit& visit,
                                       bool has_owners, const MicroOp* store = nullptr);
    void touch(u64 number, u32 bytes, const Stamp::Lanes* owners, SectorVisit& visit);
    void touch_range(u64 address, u64 bytes, SectorVisit& visit);
    void report_conflicts(Shadow& shadow, u64 sector, const SectorVisit& visit);
    void report_overlap(const Piece& piece, const LaneAddresses& access, bool is_global,
                        const MicroOp& store);
    void judge_collisions();
    void locate(Hazard& hazard, bool is_global, u64 address) const;
    std::array<char, kSectorBytes> contents(bool is_global, u64 sector) const;
    Sector& sector(bool is_global, u64 number) {
        return is_global ? launch_.global.sector(number) : sectors_[number];
    }

    bool shared_lanes(const MicroOp& op, u8 flags, Mask& outside);
    bool global_lanes(const MicroOp& op, u8 flags);
    template <class F>
    void for_each_global_part(F f);
    bool local_lanes();
    void use_flags(const MicroOp& op, bool releases);
    void note_values(const MicroOp& op);
    void end_bulk_copy(const MemoryMode& mode);

    LaunchCheck& launch_;
    const CheckPlan& plan_;
    Execution& e_;
    const u32 warps_;
    const u64 tensor_begin_;  // the address of tensor memory in `sectors_`, after shared memory
    Cluster* cluster_ = nullptr;
    u32 number_ = 0;  // of the cluster in the grid
    u64 spent_at_start_ = 0;

    Order order_;
    Shadow shadow_;
    std::vector<Sector> sectors_;
    UndefinedValues undefined_;
    Convergence convergence_;
    std::optional<WaitCounts> wait_counts_;
    std::optional<NonFiniteValues> non_finite_;

    std::vector<Pending> bulk_stores_;      // each warp's last
    std::vector<Pending> remote_accesses_;  // the last to each block, of each warp
    std::vector<Site> barriers_;            // where a warp of each block last arrived

    // Of the current instruction:
    std::vector<Collision> collisions_;
    std::vector<std::tuple<UndefinedMemory*, u64, u32>> written_;  // sectors, and their bytes
    std::vector<std::pair<SharedPlace, u32>> bulk_places_;         // each with its bytes
    u32 members_[kChunk];  // each lane's mask, of a collective
    bool has_absent_lanes_ = false;
    u32 operand_rows_ = 0, undefined_rows_ = 0, undefined_row_ = 0, undefined_operand_ = kNone;
    std::optional<TensorRange> loaded_columns_;
};

}  // namespace drywarp
