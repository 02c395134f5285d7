// Threads that wait for one another: locks, flags, warp synchronisation and block barriers.
#include "case.h"

static __device__ void lock(u32* word) {
    while (atomicCAS(word, 0, 1)) {
    }
    __threadfence();
}
static __device__ void unlock(u32* word) {
    __threadfence();
    atomicExch(word, 0);
}

CASE(global_lock) {
    lock(out + 1);
    *(volatile u32*)out = *(volatile u32*)out + in[t];
    unlock(out + 1);
}

CASE(shared_lock) {
    __shared__ u32 word, sum;
    if (t == 0) word = sum = 0;
    __syncthreads();
    for (u32 i = 0; i < t % 3; ++i) {
        lock(&word);
        sum += in[t];
        unlock(&word);
    }
    __syncthreads();
    out[0] = sum;
}

CASE(lock_with_back_off) {
    for (u32 pause = 8; atomicExch(out + 1, 1); pause = min(2 * pause, 256u)) __nanosleep(pause);
    __threadfence();
    out[0] += in[t];
    unlock(out + 1);
}

CASE(lock_that_counts_its_tries) {
    u32 tries = 0;
    while (atomicAdd(out + 1, 1)) ++tries;  // every failure changes what the next one reads
    __threadfence();
    out[0] += in[t] + (tries == kAll);
    unlock(out + 1);
}

CASE(ticket_lock) {
    const u32 ticket = atomicAdd(out + 1, 1);
    while (*(volatile u32*)(out + 2) != ticket) {
    }
    __threadfence();
    out[0] += in[t];
    __threadfence();
    *(volatile u32*)(out + 2) = ticket + 1;
}

// Each thread waits for the next, so the last must go first.
CASE(chain_backwards) {
    volatile u32* flags = out;
    u32 before = 0;
    if (t + 1 < gridDim.x * blockDim.x)
        while (!(before = flags[t + 1])) {
        }
    flags[t] = before + 1;
}

CASE(ping_pong_in_a_warp) {
    __shared__ volatile u32 ball;
    if (t == 0) ball = 0;
    __syncthreads();
    if (t == 3) {
        for (u32 i = 0; i < 20; i += 2) {
            while (ball != i) {
            }
            ball = i + 1;
        }
    } else if (t == 17) {
        for (u32 i = 1; i < 20; i += 2) {
            while (ball != i) {
            }
            out[0] += i;
            ball = i + 1;
        }
    }
}

CASE(wait_for_many_flags) {
    volatile u32* flags = out;
    if (threadIdx.x == 0 && blockIdx.x) flags[blockIdx.x] = 1;
    if (t) return;
    for (u32 seen = 0; seen < gridDim.x - 1;) {
        seen = 0;
        for (u32 block = 1; block < gridDim.x; ++block) seen += flags[block];
    }
    flags[0] = 7;
}

CASE(last_block_adds_up) {
    __shared__ bool last;
    if (threadIdx.x == 0) {
        out[2 + blockIdx.x] = in[blockIdx.x];
        __threadfence();
        last = atomicInc(out + 1, gridDim.x - 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (last && threadIdx.x < gridDim.x) atomicAdd(out, out[2 + threadIdx.x]);
}

CASE(shuffles_from_both_sides) {
    u32 x = in[t];
    if (x & 1) {
        x = __shfl_xor_sync(kAll, x + in[t + 64], 5);
        out[t] = x;
    } else {
        x = __shfl_xor_sync(kAll, x ^ 1, 5);
        out[t] = x / (t + 1);
    }
}

CASE(votes_from_both_sides) {
    if (t % 3) {
        out[t] = __ballot_sync(kAll, in[t] & 1) / (t + 1);
    } else {
        out[t] = ~__ballot_sync(kAll, in[t] & 2);
    }
}

CASE(partial_masks) {
    const u32 mask = __ballot_sync(kAll, in[t] & 1);
    if (in[t] & 1) out[t] = __shfl_sync(mask, in[t], __ffs(mask) - 1);
    else out[t] = __shfl_sync(~mask, in[t], 31 - __clz(~mask));
}

CASE(masks_that_differ_by_lane) {
    const u32 mask = 0xFFu << (t & 24);
    u32 x = in[t];
    for (u32 round = 0; round <= t / 8 % 3; ++round)
        for (u32 d = 1; d < 8; d *= 2) x += __shfl_xor_sync(mask, x, d);
    out[t] = x;
    out[64 + t] = __ballot_sync(mask, in[t] & 1) & mask;
    out[128 + t] = __all_sync(mask, t & 8) + 2 * __any_sync(mask, t % 32 == 3);
}

CASE(matching_groups) {
    const u32 peers = __match_any_sync(kAll, in[t] % 5);
    out[t] = __shfl_sync(peers, t, __ffs(peers) - 1);
#if __CUDA_ARCH__ >= 800
    out[64 + t] = __reduce_add_sync(peers, 1);
#else
    out[64 + t] = __popc(peers);
#endif
}

CASE(syncwarp_from_both_sides) {
    __shared__ u32 box[64];
    if (in[t] & 1) {
        box[t] = in[t] / (t + 1);
        __syncwarp();
        out[t] = box[t ^ 1];
    } else {
        box[t] = in[t];
        __syncwarp();
        out[t] = ~box[t ^ 1];
    }
}

CASE(shuffle_after_exits) {
    if (t % 32 >= 16) return;
    u32 x = in[t];
    for (u32 i = 0; i < in[t] % 4; ++i) x += in[x % 64] == 1;
    for (u32 d = 8; d; d /= 2) x += __shfl_xor_sync(kAll, x, d);
    out[t] = x;
}

CASE(lanes_meet_again) {
    u32 x = in[t];
    for (u32 i = 0; x % 8; ++i) x = in[(x + i) % 1024];
    __syncwarp();
    out[t] = __activemask() + (x == 1);
}

CASE(barrier_votes) {
    out[t] = __syncthreads_count(in[t] & 1);
    out[80 + t] = !!__syncthreads_and(t != 70) + 2 * !!__syncthreads_and(t < 100);
    out[160 + t] = !!__syncthreads_or(t == 70) + 2 * !!__syncthreads_or(t == 100);
}

CASE(barrier_after_exits) {
    __shared__ u32 box[40];
    if (t >= 40) return;
    box[t] = in[t];
    __syncthreads();
    out[t] = box[39 - t];
}

CASE(barrier_in_a_loop_that_lanes_leave) {
    __shared__ u32 box[128];
    box[t] = in[t];
    for (u32 half = 64; half; half /= 2) {
        __syncthreads();
        if (t >= half) return;
        box[t] += box[t + half];
    }
    out[0] = box[0];
}

CASE(barrier_from_both_sides) {
    __shared__ u32 box[64];
    if (in[t] & 1) {
        box[t] = in[t] / (t + 1);
        __barrier_sync(0);
        out[t] = box[t ^ 33];
    } else {
        box[t] = in[t];
        __barrier_sync(0);
        out[t] = ~box[t ^ 33];
    }
}

CASE(producer_and_consumer) {
    __shared__ u32 box[32];
    if (t >= 64) return;
    for (u32 i = 0; i < 5; ++i) {
        if (t < 32) {
            if (i) asm volatile("bar.sync 2, 64;" ::: "memory");
            box[t] = in[32 * i + t];
            asm volatile("bar.arrive 1, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[32 * i + t - 32] = box[63 - t];
            if (i < 4) asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}

CASE(barriers_named_by_registers) {
    __shared__ u32 box[128];
    box[t] = in[t];
    const u32 number = 3 + t / 64, threads = blockDim.x / 2;
    asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
    out[t] = box[t ^ 32];
    asm volatile("barrier.sync %0, 64;" ::"r"(number) : "memory");
    asm volatile("barrier.sync 9, %0;" ::"r"(2 * threads) : "memory");
    asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; barrier.red.popc.u32 %0, %1, %2, p;}"
                 : "=r"(out[128 + t])
                 : "r"(number), "r"(threads), "r"(in[t] & 1)
                 : "memory");
}

CASE(delay_by_the_clock) {
    const long long start = clock64();
    while (clock64() - start < 300000) {
    }
    u64 before, after;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(before));
    __nanosleep(5000);
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(after));
    out[t] = after - before >= 4990;
}
