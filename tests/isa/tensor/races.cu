// With `careful`, no kernel here has a race.
#include "hopper.h"

__global__ void missing_barrier(const int* in, int* out, bool careful) {
    __shared__ int box[64];
    box[threadIdx.x] = in[threadIdx.x];  // missing_barrier first
    if (careful) __syncthreads();
    out[threadIdx.x] = box[63 - threadIdx.x];  // missing_barrier second
}

__global__ void overwritten(const int* in, int* out, bool careful) {
    __shared__ volatile int box[64];
    box[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = box[63 - threadIdx.x];  // overwritten first
    if (careful) __syncthreads();
    box[threadIdx.x] = 0;  // overwritten second
}

__global__ void wrong_group(const int* in, int* out, bool careful) {
    __shared__ int box[2][64];
    const u32 t = threadIdx.x;
    PTX("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;" ::"r"(at(box[0] + t)), "l"(in + t));
    PTX("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;" ::"r"(at(box[1] + t)), "l"(in + t));  // wrong_group first
    PTX("cp.async.wait_group 1;" ::);
    out[t] = box[0][t];
    if (careful) PTX("cp.async.wait_group 0;" ::);
    out[t] += box[1][t];  // wrong_group second
}

__global__ void early_read(const int* in, int* out, bool careful) {
    __shared__ __align__(16) int box[64];
    __shared__ u64 landed;
    const u32 barrier = expecting(&landed, 256);
    if (threadIdx.x == 0)
        PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];" ::"r"(at(box)), "l"(in), "r"(barrier));  // early_read first
    __syncthreads();
    if (careful) wait(barrier);
    out[threadIdx.x] = box[threadIdx.x];  // early_read second
    wait(barrier);
}

__global__ void early_reuse(const int* in, int* out, bool careful) {
    __shared__ __align__(16) int box[64];
    box[threadIdx.x] = in[threadIdx.x];
    PTX("fence.proxy.async;" ::);
    __syncthreads();
    if (threadIdx.x == 0) {
        PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" ::"l"(out), "r"(at(box)));  // early_reuse first
        if (careful) finish_stores();
    }
    __syncthreads();
    PTX("st.shared.u32 [%0], 0;" ::"r"(at(box + threadIdx.x)));  // early_reuse second
}

template <bool careful>
__global__ void tile_in_use(float4* out) {
    __shared__ __align__(128) int tile[512];
    const u64 described = at(tile) / 16 | 8ull << 16 | 16ull << 32;
    float4 c = {};
    PTX("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;" : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w) : "l"(described));
    if (careful) PTX("wgmma.wait_group.sync.aligned 0;" ::);
    __syncthreads();
    PTX("st.shared.u32 [%0], 0;" ::"r"(at(tile + threadIdx.x)));
    PTX("wgmma.wait_group.sync.aligned 0;" : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w) :);
    out[threadIdx.x] = c;
}

__global__ void counter(const int* in, int* out, bool careful) {
    __shared__ int bins[32];
    if (threadIdx.x < 32) bins[threadIdx.x] = 0;  // counter first
    if (careful) __syncthreads();
    atomicAdd(bins + in[threadIdx.x] % 32, 1);  // counter second
    __syncthreads();
    out[threadIdx.x] = bins[threadIdx.x % 32];
}

__global__ void fresh_barrier(const int* in, int* out, bool careful) {
    __shared__ u64 barrier;
    if (threadIdx.x == 0) PTX("mbarrier.init.shared.b64 [%0], 64;" ::"r"(at(&barrier)));  // fresh_barrier first
    if (careful) __syncthreads();
    PTX("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at(&barrier)));  // fresh_barrier second
}
