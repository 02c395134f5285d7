// A strided gather with a loop, shared memory and a barrier, and a kernel that makes a call.

extern "C" __global__ void gather(const float* in, float* out, int trips) {
    __shared__ float tile[128];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
#pragma unroll 1
    for (int trip = 0; trip < trips; ++trip) sum += in[8 * i + trip * 65536];  // strided
    tile[threadIdx.x] = sum;
    __syncthreads();
    out[i] = tile[127 - threadIdx.x];
}

extern "C" __device__ __noinline__ float cube(float x) { return x * x * x; }

extern "C" __global__ void caller(float* data) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    data[i] = cube(data[i]) + cube(i);
}
