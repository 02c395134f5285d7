// What is not modelled.
#include "case.h"

CASE(nothing_refused) { out[t] = in[t]; }

CASE(texture) { out[t] = tex1Dfetch<u32>(in[0], t); }

CASE(surface) { surf1Dwrite(t, in[0], 4 * t); }

CASE(gradient) { out[t] = tex2DGrad<u32>(in[0], t, t, {1, 0}, {0, 1}); }

CASE(sparse) {
    asm volatile("mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "
                 "{%0, %1}, {%2, %2}, {%2, %2}, {%2, %2}, %2, 0;"
                 : "=r"(out[t]), "=r"(out[t + 64])
                 : "r"(in[t]));
}

CASE(im2col) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%0, %0, %0}], [%0], {%2};" ::"r"(in[0]), "l"(in), "h"(short(in[1])));
}
