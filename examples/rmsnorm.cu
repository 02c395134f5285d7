// Scales each row to a root mean square of 1, in the three ways of docs/guides/tutorial.md.
// drywarp: m=256K n=128 x=zeros:m,n y=zeros:m,n

// drywarp: --grid m/256 --block 256
__global__ void thread_per_row(float* y, const float* x, int n) {
  const int row = (blockIdx.x * blockDim.x + threadIdx.x) * n;
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += x[row + i] * x[row + i];
  const float scale = rsqrtf(sum / n);
  for (int i = 0; i < n; ++i) y[row + i] = x[row + i] * scale;
}

// drywarp: --grid m --block 32
__global__ void block_per_row(float* y, const float* x, int n) {
  const int row = blockIdx.x * n;
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += 32) sum += x[row + i] * x[row + i];
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  const float scale = rsqrtf(sum / n);
  for (int i = threadIdx.x; i < n; i += 32) y[row + i] = x[row + i] * scale;
}

// drywarp: --grid m/block.y --block 32,8
__global__ void rows_per_block(float* y, const float* x, int n) {
  const int row = (blockIdx.x * blockDim.y + threadIdx.y) * n;
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += 32) sum += x[row + i] * x[row + i];
  for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  const float scale = rsqrtf(sum / n);
  for (int i = threadIdx.x; i < n; i += 32) y[row + i] = x[row + i] * scale;
}
