// Finds the instructions that make a NaN or an infinity which is then stored.
//
// Math functions and divisions make many that they throw away, so each is followed to a store.
#pragma once

#include "check/launch_check.hpp"
#include "exec/execution.hpp"

namespace drywarp {

class NonFiniteValues {
  public:
    explicit NonFiniteValues(LaunchCheck& launch);
    void start();

    // These surround the next instruction of a warp, which is number `id` in its cluster.
    void begin(const Warp& warp, u32 id);
    void end(u32 id);

  private:
    struct Kinds {
        Mask nan = 0, infinite = 0;
        Mask any() const { return nan | infinite; }
    };
    struct Made {
        Mask lanes = 0;
        Site site;
        FloatFormat format = FloatFormat::kNone;
        bool is_nan = false;
        bool is_constant = false;  // such as the -inf of a mask, which mostly never gets out
    };

    Kinds kinds_in(const Warp& warp, u32 number, FloatFormat format) const;

    LaunchCheck& launch_;
    Execution& e_;
    std::vector<std::vector<Made>> warps_;  // by register
    std::vector<Made> tested_;              // by warp: the value that it last compared
    Kinds inputs_;
    Made inherited_;
};

}  // namespace drywarp
