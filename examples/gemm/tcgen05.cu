// drywarp: M=4096 N=4096 K=4096 A=tensormap:zeros:M,K:bf16:128,64:128 B=tensormap:zeros:N,K:bf16:128,64:128
// drywarp: C=zeros:M,N --grid M/128*N/256 --block 192 --shared 193K --gpu b200
// C = A B^T in bf16 on Blackwell: tiles of 128 x 256 x 64. One thread fills a ring of them by TMA, one
// multiplies into tensor memory, and four warps store the sums. -D STAGES=4 sets the ring's length.
// With -D BLOCKS=2, a pair of SMs multiplies together, and each holds half of B. A block takes tiles
// until none is left, so with --grid 148 it stores one tile while it multiplies the next.
#include <cuda.h>
#include <cuda_bf16.h>

#ifndef STAGES
#define STAGES 1
#endif
#ifndef BLOCKS
#define BLOCKS 1
#endif
#if BLOCKS == 2
#define GROUP ".cta_group::2"
#else
#define GROUP ".cta_group::1"
#endif

constexpr int BOX = 128 * 128, STAGE = BOX + 2 * BOX / BLOCKS;  // bytes
// FP32 sums of BF16 products, N and M.
constexpr unsigned SHAPE = 1 << 4 | 1 << 7 | 1 << 10 | 256 / 8 << 17 | 128 * BLOCKS / 16 << 24;

__device__ unsigned address(const void* p) { return __cvta_generic_to_shared(p); }

// The same place in the first block of the pair.
__device__ unsigned leader(const void* p) { return address(p) & ~(1u << 24); }

__device__ void wait(const void* barrier, int parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
               "tcgen05.fence::after_thread_sync;" ::"r"(address(barrier)), "r"(parity) : "memory");
}

__device__ void copy(unsigned to, const CUtensorMap* map, int column, int row, unsigned barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" GROUP
               " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(map), "r"(column), "r"(row), "r"(barrier) : "memory");
}

// Rows of 128 bytes with the 128-byte swizzle, in groups of eight.
__device__ unsigned long long descriptor(unsigned tile) { return (tile & 0x3ffff) >> 4 | 64ull << 32 | 1ull << 46 | 2ull << 61; }

__device__ void multiply(unsigned sums, unsigned a, unsigned b, int adds) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; tcgen05.mma" GROUP ".kind::f16 [%0], %1, %2, %3, p; }"
               ::"r"(sums), "l"(descriptor(a)), "l"(descriptor(b)), "r"(SHAPE), "r"(adds) : "memory");
}

// Arrives at the barrier of each block, once the products so far are done.
__device__ void commit(const void* barrier) {
  asm volatile("tcgen05.commit" GROUP ".mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;"
               ::"r"(address(barrier)), "h"(short(2 * BLOCKS - 1)) : "memory");
}

// True in one thread of the warp. The compiler then knows that it is alone.
__device__ bool elect() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

__device__ void synchronise() {
  asm volatile("tcgen05.fence::before_thread_sync; barrier.cluster.arrive; barrier.cluster.wait;"
               "tcgen05.fence::after_thread_sync;" ::: "memory");
}

__global__ void __launch_bounds__(192) __cluster_dims__(BLOCKS, 1, 1)
tcgen05(const __grid_constant__ CUtensorMap A, const __grid_constant__ CUtensorMap B, __nv_bfloat16* C, int M, int N, int K) {
  extern __shared__ char memory[];
  __shared__ unsigned long long full[STAGES], empty[STAGES], summed[2], stored[2];
  __shared__ unsigned columns;
  const unsigned ring = (address(memory) + 1023) & ~1023u, t = threadIdx.x, rank = blockIdx.x % BLOCKS;
  const unsigned warp = __shfl_sync(~0u, t / 32, 0);
  if (BLOCKS == 2) synchronise();  // a pair allocates together, so both must have started
  if (warp == 0) asm volatile("tcgen05.alloc" GROUP ".sync.aligned.shared::cta.b32 [%0], 512;" ::"r"(address(&columns)) : "memory");
  if (t == 32) {
    const auto init = [](const void* barrier, int count) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address(barrier)), "r"(count));
    };
    for (int slot = 0; slot < STAGES; ++slot) init(full + slot, 1), init(empty + slot, 1);
    for (int half = 0; half < 2; ++half) init(summed + half, 1), init(stored + half, 128 * BLOCKS);
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async;" ::: "memory");
  }
  synchronise();

  const int rows = M / 128, tiles = rows * (N / 256);
  for (unsigned tile = blockIdx.x, round = 0, step = 0; tile < tiles; tile += gridDim.x, ++round) {
    const int m0 = tile % rows * 128, n0 = tile / rows * 256, half = round % 2;
    const unsigned sums = columns + half * 256;
    if (warp == 0 && elect()) {
      for (int k = 0; k < K; k += 64, ++step) {
        const unsigned slot = step % STAGES, a = ring + slot * STAGE, barrier = leader(full + slot);
        if (step >= STAGES) wait(empty + slot, (step / STAGES - 1) % 2);
        if (rank == 0)
          asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "n"(BLOCKS * STAGE) : "memory");
        copy(a, &A, k, m0, barrier);
        for (int box = 0; box < 2 / BLOCKS; ++box) copy(a + (1 + box) * BOX, &B, k, n0 + (rank + box) * 128, barrier);
      }
    } else if (warp == 1 && rank == 0 && elect()) {
      if (round >= 2) wait(stored + half, (round / 2 - 1) % 2);
      for (int k = 0; k < K; k += 64, ++step) {
        const unsigned slot = step % STAGES, a = ring + slot * STAGE;
        wait(full + slot, step / STAGES % 2);
#pragma unroll
        for (int part = 0; part < 4; ++part) multiply(sums, a + 32 * part, a + BOX + 32 * part, k + part);
        commit(empty + slot);
      }
      commit(summed + half);
    } else if (warp >= 2) {
      wait(summed + half, round / 2 % 2);
      const unsigned row = t % 128;  // a warp reaches its own quarter of the lanes
      for (int n = 0; n < 256; n += 16) {
        float c[16];
        asm volatile("tcgen05.ld.sync.aligned.32x32b.x16.b32 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, [%16];"
                     "tcgen05.wait::ld.sync.aligned;"
                     : "=f"(c[0]), "=f"(c[1]), "=f"(c[2]), "=f"(c[3]), "=f"(c[4]), "=f"(c[5]), "=f"(c[6]), "=f"(c[7]),
                       "=f"(c[8]), "=f"(c[9]), "=f"(c[10]), "=f"(c[11]), "=f"(c[12]), "=f"(c[13]), "=f"(c[14]), "=f"(c[15])
                     : "r"(sums + (row / 32 * 32 << 16) + n) : "memory");
        unsigned pairs[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pairs[i]) : "f"(c[2 * i + 1]), "f"(c[2 * i]));
        asm volatile("st.global.v8.b32 [%0], {%1, %2, %3, %4, %5, %6, %7, %8};"  // a whole sector
                     ::"l"(C + size_t(m0 + row) * N + n0 + n), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]),
                       "r"(pairs[3]), "r"(pairs[4]), "r"(pairs[5]), "r"(pairs[6]), "r"(pairs[7]) : "memory");
      }
      asm volatile("tcgen05.fence::before_thread_sync; mbarrier.arrive.shared::cluster.b64 _, [%0];"
                   ::"r"(leader(stored + half)) : "memory");
    }
  }
  synchronise();
  if (warp == 0) asm volatile("tcgen05.dealloc" GROUP ".sync.aligned.b32 %0, 512;" ::"r"(columns) : "memory");
}
