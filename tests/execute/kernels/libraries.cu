// Cooperative groups and the synchronisation of libcu++.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/semaphore>

#include "case.h"

#pragma nv_diag_suppress static_var_with_dynamic_init
namespace cg = cooperative_groups;

static __device__ cg::thread_block block_with_scratch() {
    __shared__ cg::block_tile_memory<256> scratch;
    return cg::this_thread_block(scratch);
}

template <int size>
static __device__ void tiles(const u32* in, u32* out, u32 t) {
    const auto tile = cg::tiled_partition<size>(block_with_scratch());
    out[t] = cg::reduce(tile, in[t], cg::plus<u32>());
    tile.sync();
    out[256 + t] = cg::inclusive_scan(tile, in[t]);
    out[512 + t] = tile.shfl(in[t], size - 1);
    out[768 + t] = tile.any(in[t] % 16 == 0);
}

CASE(tiles_1) { tiles<1>(in, out, t); }
CASE(tiles_4) { tiles<4>(in, out, t); }
CASE(tiles_16) { tiles<16>(in, out, t); }
CASE(tiles_32) { tiles<32>(in, out, t); }
CASE(tiles_64) { tiles<64>(in, out, t); }
CASE(tiles_128) { tiles<128>(in, out, t); }

CASE(tiles_that_diverge) {
    const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    u32 x = in[t];
    for (u32 i = 0; i < tile.meta_group_rank() % 3; ++i) x = cg::reduce(tile, x, cg::plus<u32>());
    out[t] = x;
}

CASE(coalesced_threads) {
    if (in[t] & 1) {
        const auto group = cg::coalesced_threads();
        out[t] = cg::exclusive_scan(group, in[t]);
        out[64 + t] = cg::reduce(group, in[t], cg::greater<u32>());
    }
}

CASE(labeled_partition) {
    const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    out[t] = cg::reduce(cg::labeled_partition(warp, in[t] % 3), in[t], cg::plus<u32>());
    out[64 + t] = cg::binary_partition(warp, in[t] & 1).thread_rank();
}

CASE(grid_sync) {
    const auto grid = cg::this_grid();
    const u32 n = grid.size();
    u32 x = in[t];
    for (u32 round = 0; round < 3; ++round) {
        out[t] = x;
        grid.sync();  // grid_sync
        x = out[(t + 100) % n] + grid.is_valid();
        grid.sync();
    }
    out[t] = x;
}

CASE(only_grid_sync) { cg::this_grid().sync(); }

CASE(atomic_references) {
    using cuda::atomic_ref;
    __shared__ u32 sum;
    sum = 0;
    __syncthreads();
    atomic_ref<u32, cuda::thread_scope_block>(sum).fetch_add(in[t], cuda::memory_order_relaxed);
    atomic_ref<u32, cuda::thread_scope_device>(out[1]).fetch_max(in[t], cuda::memory_order_acq_rel);
    atomic_ref<u64>(*(u64*)(out + 2)).fetch_sub(1);
    atomic_ref<unsigned char>(((unsigned char*)(out + 4))[t % 4]).fetch_add(1);
    atomic_ref<float>(*(float*)(out + 5)).fetch_max(float(t));
    u32 own = t;
    atomic_ref<u32, cuda::thread_scope_thread>(own).fetch_add(5);
    atomic_ref<u32>(out[6]).fetch_add(own);
    __syncthreads();
    out[0] = sum;
}

CASE(atomic_wait) {
    cuda::atomic_ref<u32, cuda::thread_scope_device> flag(out[0]);
    if (t + 1 == gridDim.x * blockDim.x) {
        flag.store(9);
        flag.notify_all();
    }
    flag.wait(0);
    out[t] = flag.load();
}

static __device__ auto& block_barrier(u32 count) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (threadIdx.x == 0) init(&barrier, count);
    __syncthreads();
    return barrier;
}

CASE(barrier) {
    __shared__ u32 box[64];
    auto& barrier = block_barrier(64);
    u32 x = in[t];
    for (u32 round = 0; round < 5; ++round) {
        box[t] = x;
        barrier.arrive_and_wait();
        x = box[(t + 7) % 64];
        if (round == 4) barrier.arrive_and_drop();
        else barrier.wait(barrier.arrive());
    }
    out[t] = x;
}

CASE(barrier_short_of_one) {
    auto& barrier = block_barrier(64);
    if (t != 40) barrier.arrive_and_wait();  // barrier_short_of_one
}

CASE(barrier_with_a_timeout) {
    auto& barrier = block_barrier(65);
    out[t] = 1 + barrier.try_wait_for(barrier.arrive(), cuda::std::chrono::microseconds(200));
}

__device__ cuda::latch<cuda::thread_scope_device> latch(192);
__device__ cuda::binary_semaphore<cuda::thread_scope_device> mutex(1);
__device__ cuda::counting_semaphore<cuda::thread_scope_device, 4> seats(3);

CASE(latch) {
    atomicAdd(out + 192, 1);
    latch.arrive_and_wait();
    out[t] = *(volatile u32*)(out + 192);
}

CASE(semaphores) {
    mutex.acquire();
    out[0] += in[t];
    mutex.release();
    seats.acquire();
    if (atomicAdd(out + 1, 1) >= 3) out[2] = 1;
    atomicSub(out + 1, 1);
    seats.release();
}
