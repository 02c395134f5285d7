// Probes from `drywarp probe`. Each runs as one block, and is timed by its SM's own clock.
//     nvcc -arch=native probes.cu -o probes && ./probes > measured.csv

#define ROLLED _Pragma("unroll 1")
#define UNROLLED _Pragma("unroll")
#define INLINE __device__ __forceinline__
#define PAIR(instruction) \
  "{ .reg .b64 x, y; mov.b64 x, {%0, %1}; mov.b64 y, {%2, %3}; " instruction \
  " mov.b64 {%0, %1}, x; }" : "+r"(x[0]), "+r"(x[1]) : "r"(y.x), "r"(y.y)
#if __CUDA_ARCH__ >= 800
#define MMA(sum, c, a, b) "mma.sync.aligned.m16n8k16.row.col." sum ".f16.f16." sum " " c \
  ", {" a "," b "," a "," b "}, {" a "," b "}, " c ";"
#elif __CUDA_ARCH__ >= 750
#define MMA(sum, c, a, b) "mma.sync.aligned.m16n8k8.row.col." sum ".f16.f16." sum " " c \
  ", {" a "," b "}, {" a "}, " c ";"
#endif
typedef unsigned u32;

// `data` has a row for each word of a ring, then rows for the other operand and the results.
constexpr int kRow = 1024, kOther = 32 * kRow, kResults = 34 * kRow;
__shared__ u32 tile[kRow];

// One instruction each, whose result is the next one's operand.
INLINE void step_alu(u32* x, uint2 y) {
  asm volatile("shf.l.wrap.b32 %0, %0, %1, 3;" : "+r"(x[0]) : "r"(y.x));
}
INLINE void step_fp32(u32* x, uint2 y) {
  asm volatile("mul.rn.f32 %0, %0, %1;" : "+r"(x[0]) : "r"(y.x));
}
INLINE void step_imad(u32* x, uint2) { asm volatile("mad.lo.u32 %0, %0, %0, 3;" : "+r"(x[0])); }
INLINE void step_imad_wide(u32* x, uint2 y) { asm volatile(PAIR("mul.wide.u32 x, %0, %1;")); }
INLINE void step_fp16(u32* x, uint2 y) {
#if __CUDA_ARCH__ >= 530
  asm volatile("set.lt.f16x2.f16x2 %0, %0, %1;" : "+r"(x[0]) : "r"(y.x));
#endif
}
INLINE void step_fp64(u32* x, uint2 y) { asm volatile(PAIR("mul.rn.f64 x, x, y;")); }
INLINE void step_xu(u32* x, uint2) { asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+r"(x[0])); }
INLINE void step_convert64(u32* x, uint2 y) { asm volatile(PAIR("cvt.rzi.f64.f64 x, x;")); }
INLINE void step_shuffle(u32* x, uint2) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 31, -1;" : "+r"(x[0]));
}
INLINE void step_shared(u32* x, uint2) {
  asm volatile("ld.volatile.shared.u32 %0, [%0];" : "+r"(x[0]));
}
INLINE void step_tensor(u32* x, uint2 y) {
#ifdef MMA
  asm volatile(MMA("f16", "{%0,%1}", "%2", "%3") : "+r"(x[0]), "+r"(x[1]) : "r"(y.x), "r"(y.y));
#endif
}
INLINE void step_tensor_fp32(u32* x, uint2 y) {
#ifdef MMA
  asm volatile(MMA("f32", "{%0,%1,%2,%3}", "%4", "%5")
               : "+r"(x[0]), "+r"(x[1]), "+r"(x[2]), "+r"(x[3]) : "r"(y.x), "r"(y.y));
#endif
}

// A chain starts from a zero that the compiler cannot see, or from a cell that holds its address.
INLINE u32 loaded(u32 zero) { return zero; }
INLINE u32 in_shared(u32 zero) { return zero + (u32)__cvta_generic_to_shared(tile + threadIdx.x); }

// Chains that take turns. Their results are stored, so that none can be left out.
template <int Chains, int Words>
struct Ring {
  u32 x[Chains][Words], *data;
  int turn;
  template <class Start>
  INLINE Ring(u32* data, Start start) : data(data) {
    UNROLLED for (int i = 0; i < Chains * Words; ++i)
      x[i / Words][i % Words] = start(((volatile u32*)data)[i * kRow + threadIdx.x]);
  }
  INLINE void rewind() { turn = 0; }
  INLINE u32* next() { return x[turn++ % Chains]; }
  INLINE ~Ring() {
    UNROLLED for (int i = 0; i < Chains * Words; ++i)
      ((volatile u32*)data)[kResults + threadIdx.x] = x[i / Words][i % Words];
  }
};

// Counts the cycles from the block's start to its last warp's end.
struct Timer {
  uint2 other;
  int stream;
  long long start, *cycles;
  INLINE Timer(u32* data, long long* cycles, int group, int streams) : cycles(cycles) {
    other = ((uint2*)(data + kOther))[threadIdx.x];
    stream = __shfl_sync(~0u, threadIdx.x / 32 / group % streams, 0);
    tile[threadIdx.x] = in_shared(0);
    __syncthreads();
    start = clock64();
  }
  INLINE ~Timer() {
    __syncthreads();
    if (threadIdx.x == 0) *cycles = clock64() - start;
  }
};

// KERNELS
#include <cstdio>
#include <cstdlib>

const struct Probe {
  const char* name;
  void (*kernel)(u32*, long long*, int);
  int warps, passes;
} kProbes[] = {
    // TABLE
};

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

long long fastest(const Probe& probe, u32* data, long long* cycles, int trips) {
  long long least = 0, got;
  for (int run = 0; run < 7; ++run) {
    probe.kernel<<<1, 32 * probe.warps>>>(data, cycles, trips);
    check(cudaGetLastError());
    check(cudaMemcpy(&got, cycles, sizeof got, cudaMemcpyDeviceToHost));
    if (run == 0 || got < least) least = got;
  }
  return least;
}

// The difference between a run and one twice as long leaves out the start and the end.
int main() {
  const int trips = 64, bytes = (kResults + kRow) * sizeof(u32);
  u32* data;
  long long* cycles;
  check(cudaMalloc(&data, bytes));
  check(cudaMemset(data, 0, bytes));
  check(cudaMalloc(&cycles, sizeof *cycles));
  std::puts("probe,cycles");
  for (const Probe& probe : kProbes) {
    const long long once = fastest(probe, data, cycles, trips);
    const long long more = fastest(probe, data, cycles, 2 * trips) - once;
    std::printf("%s,%.4f\n", probe.name, double(more) / trips / probe.passes);
  }
}
