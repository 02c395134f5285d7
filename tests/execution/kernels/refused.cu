// What is not modelled.
#include <cuda_pipeline.h>

#include "case.h"

CASE(nothing_refused) { out[t] = in[t]; }

CASE(texture) { out[t] = tex1Dfetch<u32>(in[0], t); }

CASE(surface) { surf1Dwrite(t, in[0], 4 * t); }

CASE(tensor_core) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 "
                 "{%0, %1}, {%2, %2}, {%2}, {%2, %2};"
                 : "=r"(out[t]), "=r"(out[t + 64])
                 : "r"(in[t]));
}

CASE(asynchronous_copy) {
    __shared__ u32 box[64];
    __pipeline_memcpy_async(box + t, in + t, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    out[t] = box[t];
}
