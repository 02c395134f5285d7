#include "core/micro_op.hpp"

namespace drywarp {

// Each of these functions is defined in the file of the same name.
using AddOps = void(Operations&);
AddOps add_atomic_ops, add_checker_ops, add_control_ops, add_conversion_ops, add_copy_ops,
    add_cross_lane_ops, add_exponent_ops, add_float_ops, add_fragment_ops, add_integer_ops,
    add_mbarrier_ops, add_memory_ops, add_mfma_ops, add_mma_ops, add_special_function_ops,
    add_tensor_memory_ops, add_tensor_mma_ops, add_texture_ops, add_wave_ops;

Operation::Operation(Handler handler, Effect effect, Mode mode, int results, int sources)
    : handler(handler), effect(effect), default_mode(mode), results(results), sources(sources) {
    using enum Effect;
    if (effect == kLoad || effect == kStore || effect == kAtomic) address_sources = kAddressSources;
    if (effect == kCopy || effect == kLoadConstant) address_sources = MicroOp::kMaxSources;
}

const Operations& operations() {
    static const Operations table = [] {
        Operations all;
        for (AddOps* add :
             {add_atomic_ops, add_checker_ops, add_control_ops, add_conversion_ops, add_copy_ops,
              add_cross_lane_ops, add_exponent_ops, add_float_ops, add_fragment_ops,
              add_integer_ops, add_mbarrier_ops, add_memory_ops, add_mfma_ops, add_mma_ops,
              add_special_function_ops, add_tensor_memory_ops, add_tensor_mma_ops, add_texture_ops,
              add_wave_ops})
            add(all);
        return all;
    }();
    return table;
}

}  // namespace drywarp
