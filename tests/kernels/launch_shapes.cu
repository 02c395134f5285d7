// Kernels whose launches are hard to sample, each in its own way.
#include <cooperative_groups.h>

#define KERNEL extern "C" __global__ void

__device__ int thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Row i sums over the i rows before it, so each block works longer than the last.
KERNEL triangular(float* out, const float* x, int n) {
  int i = thread_number();
  if (i >= n) return;
  float sum = 0;
  for (int j = 0; j < i; ++j) sum += x[j] * (i - j);
  out[i] = sum;
}

// One block a row, as in causal attention. The longest come first if `reversed`.
KERNEL causal(float* out, const float* x, int reversed) {
  int row = reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  float sum = 0;
  for (int j = threadIdx.x; j < 8 * row; j += blockDim.x) sum = sum * 0.5f + x[j];
  out[thread_number()] = sum;
}

KERNEL grid_stride(float4* out, const float4* in, int n) {
  for (int i = thread_number(); i < n; i += gridDim.x * blockDim.x) out[i] = in[i];
}

KERNEL fill(float* out) { out[thread_number()] = 1; }

KERNEL gather(float* out, const float* table, const int* index) {
  out[thread_number()] = table[index[thread_number()]];
}

KERNEL scatter_add(float* bins, const int* index) { atomicAdd(&bins[index[thread_number()]], 1.0f); }

KERNEL bodies(float4* force, const float4* position, int n) {
  float4 p = position[thread_number() % n], f = {};
  for (int j = 0; j < n; ++j) {
    float4 q = position[j];
    float dx = q.x - p.x, dy = q.y - p.y, dz = q.z - p.z;
    float r = __frsqrt_rn(dx * dx + dy * dy + dz * dz + 0.01f), pull = q.w * r * r * r;
    f.x += dx * pull, f.y += dy * pull, f.z += dz * pull;
  }
  force[thread_number()] = f;
}

KERNEL sgemm_naive(const float* A, const float* B, float* C, int N, int K) {
  int row = blockIdx.y * blockDim.y + threadIdx.y, col = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < K; ++k) sum += A[row * K + k] * B[k * N + col];
  C[row * N + col] = sum;
}

// Each block waits for the running total of the one before it. A total is stored plus one.
KERNEL look_back(int* out, const int* in, volatile int* totals) {
  __shared__ int sum, before;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, in[thread_number()]);
  __syncthreads();
  if (threadIdx.x == 0) {
    int seen = 1;
    if (blockIdx.x)
      while ((seen = totals[blockIdx.x - 1]) == 0) {}
    totals[blockIdx.x] = seen + sum;
    before = seen - 1;
  }
  __syncthreads();
  out[thread_number()] = before;
}

KERNEL grid_sync(float* a, float* b, int n, int steps) {
  for (int step = 0; step < steps; ++step) {
    for (int i = thread_number(); i < n; i += gridDim.x * blockDim.x) b[i] = a[(i + 1) % n] + 1;
    cooperative_groups::this_grid().sync();
    float* swap = a;
    a = b, b = swap;
  }
}

// Resident blocks take tiles from a queue until it is empty.
KERNEL work_queue(float* out, int* next, int tiles) {
  __shared__ int tile;
  for (;;) {
    if (threadIdx.x == 0) tile = atomicAdd(next, 1);
    __syncthreads();
    int mine = tile;
    __syncthreads();
    if (mine >= tiles) return;
    out[mine * blockDim.x + threadIdx.x] += 1;
  }
}
