#include "core/micro_op.hpp"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace drywarp {

// Each of these functions is defined in the file of the same name.
using AddOps = void(Operations&);
AddOps add_atomic_ops, add_control_ops, add_conversion_ops, add_copy_ops, add_cross_lane_ops,
    add_exponent_ops, add_float_ops, add_fragment_ops, add_integer_ops, add_mbarrier_ops,
    add_memory_ops, add_mfma_ops, add_mma_ops, add_texture_ops, add_wave_ops;

Operation::Operation(Handler handler, Effect effect, Mode mode, int results, int sources,
                     Batch batch)
    : handler(handler),
      effect(effect),
      default_mode(mode),
      results(results),
      sources(sources),
      batch(batch) {
    using enum Effect;
    if (effect == kLoad || effect == kStore || effect == kAtomic) address_sources = kAddressSources;
    if (effect == kCopy || effect == kLoadConstant) address_sources = MicroOp::kMaxSources;
}

const Operations& operations() {
    static const Operations table = [] {
        Operations all;
        for (AddOps* add :
             {add_atomic_ops, add_control_ops, add_conversion_ops, add_copy_ops, add_cross_lane_ops,
              add_exponent_ops, add_float_ops, add_fragment_ops, add_integer_ops, add_mbarrier_ops,
              add_memory_ops, add_mfma_ops, add_mma_ops, add_texture_ops, add_wave_ops})
            add(all);
        return all;
    }();
    return table;
}

Mask true_lanes(const u32* predicate, int lanes) {
    Mask mask = 0;
#ifdef __AVX2__
    for (int first = 0; first < lanes; first += 8) {
        const __m256 eight = _mm256_loadu_ps(reinterpret_cast<const float*>(predicate + first));
        mask |= Mask(_mm256_movemask_ps(eight)) << first;
    }
#else
    for (int lane = 0; lane < lanes; ++lane) mask |= Mask(predicate[lane] >> 31) << lane;
#endif
    return mask;
}

}  // namespace drywarp
