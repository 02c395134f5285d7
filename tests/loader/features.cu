// Everything that a kernel's launch needs beyond its code.
#include <cstdio>
#include <cuda_fp16.h>

namespace physics {
__constant__ float well[4] = {1, 2, 3, 4};
__device__ int table[3] = {5, 6, 7};
}
__device__ int* second = &physics::table[1];
__device__ double zeros[100];

__device__ __noinline__ int triple(int x) { return 3 * x; }
__device__ __noinline__ int square(int x) { return x * x; }
__device__ int (*operations[2])(int) = {triple, square};

__device__ inline float inner(float x) { return __sinf(x); }  // inner
__device__ inline float outer(float x) { return inner(x) + 1; }  // outer

struct Base { char tag; };
struct Step : Base {
  union { int count; float weight; };
  char padding[200];
  double matrix[2][3];
  Step* next;
};
enum Mode { FAST, EXACT };

__global__ void __launch_bounds__(128)
features(float* out, const __half* in, Step step, Mode mode, bool loud, size_t n) {
  __shared__ float tile[1024];
  tile[threadIdx.x] = outer(in[threadIdx.x]);  // call
  __syncthreads();
  out[0] = tile[n] + physics::well[n] + *second + zeros[n] + operations[mode](step.count);
  switch (step.count) {
    case 0: out[1] = 3; break;
    case 1: out[2] = out[7]; break;
    case 2: out[3] *= 5; break;
    case 3: out[4] += 1; break;
    case 4: out[9] -= out[8]; break;
    case 5: out[11] = 7; break;
    case 6: out[12] = out[3]; break;
    case 7: out[33] = 1; break;
    case 8: out[44] = 2; break;
  }
  if (loud) printf("step %d\n", step.count);
}

int main() { features<<<1, 128>>>(nullptr, nullptr, Step(), FAST, false, 0); }
