// CUB's primitives, for blocks of 128 threads with 4 items each.
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "case.h"

template <class T>
static __device__ T with_storage() {
    __shared__ typename T::TempStorage storage;
    return T(storage);
}

template <class Change>
static __device__ void on_tile(const u32* in, u32* out, Change change) {
    u32 items[4];
    with_storage<cub::BlockLoad<u32, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>>().Load(in, items);
    change(items);
    with_storage<cub::BlockStore<u32, 128, 4, cub::BLOCK_STORE_TRANSPOSE>>().Store(out, items);
}

CASE(radix_sort) {
    on_tile(in, out, [](auto& x) { with_storage<cub::BlockRadixSort<u32, 128, 4>>().Sort(x); });
}

CASE(merge_sort) {
    on_tile(in, out, [](auto& x) {
        with_storage<cub::BlockMergeSort<u32, 128, 4>>().Sort(x,
                                                              [](u32 a, u32 b) { return a > b; });
    });
}

CASE(histogram) {
    __shared__ u32 bins[2][32];
    u32 items[4];
    for (u32 i = 0; i < 4; ++i) items[i] = in[4 * t + i] % 32;
    with_storage<cub::BlockHistogram<u32, 128, 4, 32, cub::BLOCK_HISTO_ATOMIC>>().Histogram(
        items, bins[0]);
    with_storage<cub::BlockHistogram<u32, 128, 4, 32, cub::BLOCK_HISTO_SORT>>().Histogram(items,
                                                                                          bins[1]);
    __syncthreads();
    if (t < 64) out[t] = bins[t / 32][t % 32];
}

CASE(reductions) {
    const u32 sum = with_storage<cub::BlockReduce<u32, 128>>().Sum(in[t], 100);
    const u32 raked =
        with_storage<cub::BlockReduce<u32, 128, cub::BLOCK_REDUCE_RAKING>>().Sum(in[t]);
    if (t == 0) out[0] = sum, out[1] = raked;
}

CASE(logical_warps) {
    __shared__ cub::WarpScan<u32, 8>::TempStorage scans[16];
    __shared__ cub::WarpReduce<u32, 7>::TempStorage sums[4];
    cub::WarpScan<u32, 8>(scans[t / 8]).InclusiveSum(in[t], out[t]);
    if (t % 32 >= 7) return;
    const u32 sum = cub::WarpReduce<u32, 7>(sums[t / 32]).Sum(in[t]);
    if (t % 32 == 0) out[128 + t / 32] = sum;
}

// A scan in one pass: a warp looks back over the sums of earlier tiles until it meets a prefix.
constexpr u64 kSum = 1ull << 32, kPrefix = 2ull << 32;
__device__ volatile u64 status[4096];

CASE(look_back_scan) {
    const int tile = blockIdx.x;
    const auto look_back = [&](u32 sum) {
        const int lane = threadIdx.x;
        if (lane == 0) status[tile] = kSum | sum;
        u32 before = 0, found = 0;
        for (int other = tile - 1 - lane; !found; other -= 32) {
            u64 word;
            do word = other < 0 ? u64(kPrefix) : u64(status[other]);
            while (__any_sync(kAll, word == 0));
            found = __ballot_sync(kAll, word >= kPrefix);
            u32 part = !found || lane < __ffs(found) ? u32(word) : 0;
            for (int d = 16; d; d /= 2) part += __shfl_xor_sync(kAll, part, d);
            before += part;
        }
        if (lane == 0) status[tile] = kPrefix | u32(before + sum);
        return before;
    };
    u32 x = in[t % 4096];
    auto callback = look_back;
    with_storage<cub::BlockScan<u32, 128>>().InclusiveSum(x, x, callback);
    if (threadIdx.x == 127) out[tile] = x;
}
