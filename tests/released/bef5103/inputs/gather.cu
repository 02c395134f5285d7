// drywarp: in=rand:64K out=zeros:4096 --grid 32 --block 128
#ifndef STRIDE
#define STRIDE 32
#endif

__device__ float fetch(const float* in, int i) { return in[16 * i]; }

__global__ void gather(const float* in, float* out) {
  __shared__ float tile[4096];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x % 128 * STRIDE] = fetch(in, i);
  __syncthreads();
  out[i] = 2 * tile[(127 - threadIdx.x % 128) * STRIDE] + 1;
}
