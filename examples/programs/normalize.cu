// A whole program: it scales a vector to unit length, times that with events, and checks the result.
//   drywarp profile -- examples/programs/normalize.cu
#include <cmath>
#include <cstdio>
#include <vector>

__global__ void sum_squares(const float* x, int n, float* sum) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(sum, x[i] * x[i]);
}

__global__ void scale(float* x, int n, const float* sum) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= rsqrtf(*sum);
}

int main() {
  const int n = 1 << 18;
  std::vector<float> host(n, 2.0f);
  float *x, *sum, milliseconds;
  cudaEvent_t start, stop;
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  cudaMalloc(&x, n * sizeof(float));
  cudaMalloc(&sum, sizeof(float));
  cudaMemcpy(x, host.data(), n * sizeof(float), cudaMemcpyHostToDevice);
  cudaMemset(sum, 0, sizeof(float));

  cudaEventRecord(start);
  sum_squares<<<n / 256, 256>>>(x, n, sum);
  scale<<<n / 256, 256>>>(x, n, sum);
  cudaEventRecord(stop);

  cudaMemcpy(host.data(), x, n * sizeof(float), cudaMemcpyDeviceToHost);
  cudaEventElapsedTime(&milliseconds, start, stop);
  const bool is_right = std::fabs(host[n - 1] * std::sqrt(n) - 1) < 1e-5;
  std::printf("%s in %.2f ms\n", is_right ? "Right" : "Wrong", milliseconds);
  return !is_right;
}
