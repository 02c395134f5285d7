// Sums an array. As it stands it lacks a barrier, which `drywarp check` finds. -D FIXED adds it.
// drywarp: x=rand:4096 total=zeros:1 --grid 16 --block 256
__global__ void reduce(const float* x, float* total) {
  __shared__ float sums[256];
  int t = threadIdx.x;
  sums[t] = x[blockIdx.x * 256 + t];
  for (int half = 128; half; half /= 2) {
#ifdef FIXED
    __syncthreads();
#else
    __syncwarp();
#endif
    if (t < half) sums[t] += sums[t + half];
  }
  if (t == 0) atomicAdd(total, sums[0]);
}
