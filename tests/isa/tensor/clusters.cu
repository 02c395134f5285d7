#include "hopper.h"

// Each of two blocks sends the other its values twice: by stores, and by one copy.
__global__ void exchange(const u32* in, u32* out) {
    __shared__ __align__(16) u32 own[64], stored[64], copied[64];
    __shared__ u64 landed;
    const u32 t = threadIdx.x, other = blockIdx.x % 2 ^ 1;
    own[t] = in[blockIdx.x * 64 + t];
    const u32 barrier = expecting(&landed, 512), theirs = in_block(barrier, other);
    PTX("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(in_block(at(stored + t), other)), "r"(own[t]), "r"(theirs));
    if (t == 0)
        PTX("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];" ::"r"(in_block(at(copied), other)), "r"(at(own)), "r"(theirs));
    wait(barrier);
    out[blockIdx.x * 64 + t] = stored[63 - t] + 3 * copied[t];
    cluster_sync();
}

__global__ void broadcast(const u32* in, u32* out) {
    __shared__ __align__(16) u32 tile[64];
    __shared__ u64 landed;
    const u32 barrier = expecting(&landed, 256);
    const unsigned short all = (1 << gridDim.x) - 1;
    if (threadIdx.x == 0 && blockIdx.x == 1)
        PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 256, [%2], %3;" ::"r"(at(tile)), "l"(in), "r"(barrier), "h"(all));
    wait(barrier);
    out[blockIdx.x * 64 + threadIdx.x] = tile[threadIdx.x];
    cluster_sync();
}

__global__ void busy(float* out) {
    float x = threadIdx.x;
    for (int i = 0; i < 10000; ++i) x = x * x + 1;
    out[threadIdx.x] = x;
}
