#include <cooperative_groups.h>

#include "hopper.h"

namespace cg = cooperative_groups;

__global__ void places(uint4* out) {
    const cg::cluster_group cluster = cg::this_cluster();
    u32 sm;
    asm("mov.u32 %0, %%smid;" : "=r"(sm));
    out[blockIdx.y * gridDim.x + blockIdx.x] = {cluster.block_rank(), cluster.num_blocks(), u32(cg::this_grid().cluster_rank()), sm};
}

// Each block counts in the next one's shared memory, and reads the one before.
__global__ void neighbours(const int* in, int* out, int last_barrier) {
    __shared__ int counts[64];
    const cg::cluster_group cluster = cg::this_cluster();
    const u32 t = threadIdx.x, size = cluster.num_blocks(), rank = cluster.block_rank();
    counts[t] = 0;
    cluster.sync();
    atomicAdd(cluster.map_shared_rank(counts, (rank + 1) % size) + t / 2, in[blockIdx.x * 64 + t]);
    cluster.sync();
    out[blockIdx.x * 64 + t] = cluster.map_shared_rank(counts, (rank + size - 1) % size)[t];  // remote read
    if (last_barrier) cluster.sync();
}
