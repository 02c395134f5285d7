#include "hopper.h"

#define LOAD ".shared::cluster.global.mbarrier::complete_tx::bytes "
#define STORE ".global.shared::cta.bulk_group "

extern __shared__ __align__(1024) unsigned char tile[];

__global__ void load_box(const __grid_constant__ Map map, int rank, const int* c, u32 bytes, unsigned char* out) {
    __shared__ u64 landed;
    const u32 barrier = expecting(&landed, bytes);
    if (threadIdx.x == 0)
        switch (rank) {
            case 1: PTX("cp.async.bulk.tensor.1d" LOAD "[%0], [%1, {%3}], [%2];" ::"r"(at(tile)), "l"(&map), "r"(barrier), "r"(c[0])); break;
            case 2: PTX("cp.async.bulk.tensor.2d" LOAD "[%0], [%1, {%3, %4}], [%2];" ::"r"(at(tile)), "l"(&map), "r"(barrier), "r"(c[0]), "r"(c[1])); break;
            case 3: PTX("cp.async.bulk.tensor.3d" LOAD "[%0], [%1, {%3, %4, %5}], [%2];" ::"r"(at(tile)), "l"(&map), "r"(barrier), "r"(c[0]), "r"(c[1]), "r"(c[2])); break;
            case 4: PTX("cp.async.bulk.tensor.4d" LOAD "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(at(tile)), "l"(&map), "r"(barrier), "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3])); break;
            case 5: PTX("cp.async.bulk.tensor.5d" LOAD "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(at(tile)), "l"(&map), "r"(barrier), "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4])); break;
        }
    wait(barrier);
    for (u32 i = threadIdx.x; i < bytes; i += blockDim.x) out[i] = tile[i];
}

// `how` is the rank, or from 6 on a reduction in two dimensions.
__global__ void store_box(const __grid_constant__ Map map, int how, const int* c, u32 bytes, const unsigned char* in) {
    const u32 barrier = 0;
    for (u32 i = threadIdx.x; i < bytes; i += blockDim.x) tile[i] = in[i];
    PTX("fence.proxy.async;" ::);
    __syncthreads();
    if (threadIdx.x) return;
    switch (how) {
        case 1: PTX("cp.async.bulk.tensor.1d" STORE "[%1, {%3}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(barrier), "r"(c[0])); break;
        case 2: PTX("cp.async.bulk.tensor.2d" STORE "[%1, {%3, %4}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(barrier), "r"(c[0]), "r"(c[1])); break;
        case 3: PTX("cp.async.bulk.tensor.3d" STORE "[%1, {%3, %4, %5}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(barrier), "r"(c[0]), "r"(c[1]), "r"(c[2])); break;
        case 4: PTX("cp.async.bulk.tensor.4d" STORE "[%1, {%3, %4, %5, %6}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(barrier), "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3])); break;
        case 5: PTX("cp.async.bulk.tensor.5d" STORE "[%1, {%3, %4, %5, %6, %7}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(barrier), "r"(c[0]), "r"(c[1]), "r"(c[2]), "r"(c[3]), "r"(c[4])); break;
        case 6: PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%1, {%2, %3}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(c[0]), "r"(c[1])); break;
        case 7: PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.min.bulk_group [%1, {%2, %3}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(c[0]), "r"(c[1])); break;
        case 8: PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.max.bulk_group [%1, {%2, %3}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(c[0]), "r"(c[1])); break;
        case 9: PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.and.bulk_group [%1, {%2, %3}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(c[0]), "r"(c[1])); break;
        case 10: PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.or.bulk_group [%1, {%2, %3}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(c[0]), "r"(c[1])); break;
        case 11: PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.xor.bulk_group [%1, {%2, %3}], [%0];" ::"r"(at(tile)), "l"(&map), "r"(c[0]), "r"(c[1])); break;
    }
    finish_stores();
}

__global__ void bulk(const float* in, float* copy, float* sums, u32 bytes) {
    __shared__ u64 landed;
    const u32 barrier = expecting(&landed, bytes);
    if (threadIdx.x) return;
    in += blockIdx.x * bytes / 4, copy += blockIdx.x * bytes / 4;
    PTX("cp.async.bulk" LOAD "[%0], [%1], %2, [%3];" ::"r"(at(tile)), "l"(in), "r"(bytes), "r"(barrier));
    wait(barrier);
    PTX("cp.async.bulk" STORE "[%0], [%1], %2;" ::"l"(copy), "r"(at(tile)), "r"(bytes));
    PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(sums), "r"(at(tile)), "r"(bytes));
    finish_stores();
}
