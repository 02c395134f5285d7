// Apart from the others, since these headers take seconds to compile.
#include <cuda/barrier>

__global__ void at_a_barrier(const int* in, int* out) {
    __shared__ int box[64];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> landed;
    const unsigned t = threadIdx.x;
    if (t == 0) init(&landed, 64);
    __syncthreads();
    cuda::memcpy_async(box + t, in + t, cuda::aligned_size_t<4>(4), landed);
    landed.arrive_and_wait();
    out[t] = box[63 - t];
}
