// Barriers in shared memory, in PTX. They begin with sm_80, and count bytes from sm_90 on.
#include "case.h"

static __device__ u32 barrier(u32 count) {
    __shared__ u64 word;
    const u32 at = __cvta_generic_to_shared(&word);
    if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(at), "r"(count));
    __syncthreads();
    return at;
}

#define ARRIVE(form, at, rest, ...)                                             \
    [&] {                                                                       \
        u64 state;                                                              \
        asm volatile("mbarrier." form ".shared.b64 %0, [%1]" rest ";"           \
                     : "=l"(state) : "r"(at), ##__VA_ARGS__ : "memory");        \
        return state;                                                           \
    }()
#define TEST(form, at, operand)                                                            \
    [&] {                                                                                  \
        u32 done;                                                                          \
        asm volatile("{.reg .pred p; mbarrier." form ".shared.b64 p, [%1], %2;"            \
                     "selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(at), operand : "memory"); \
        return done;                                                                       \
    }()

template <class Meet>
static __device__ void pass_round(const u32* in, u32* out, u32 t, Meet meet) {
    __shared__ u32 box[2][64];
    u32 x = in[t];
    for (u32 round = 0; round < 5; ++round) {
        box[round % 2][t] = x;
        meet(round);
        x = box[round % 2][(t + 7) % 64];
    }
    out[t] = x;
}

CASE(wait_on_state) {
    const u32 at = barrier(64);
    pass_round(in, out, t, [&](u32) {
        const u64 state = ARRIVE("arrive", at, "");
        while (!TEST("test_wait", at, "l"(state))) {
        }
    });
    __syncthreads();
    if (t == 0) asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(at));
}

CASE(wait_on_parity) {
    const u32 at = barrier(64);
    pass_round(in, out, t, [&](u32 round) {
        ARRIVE("arrive", at, "");
        while (!TEST("test_wait.parity", at, "r"(round % 2))) {
        }
    });
}

CASE(phases) {
    const u32 at = barrier(2);
    for (u32 i = 0; i < 6 && t == 0; ++i) {
        out[i] = TEST("test_wait.parity", at, "r"(0)) + 2 * TEST("test_wait.parity", at, "r"(1));
        ARRIVE("arrive", at, "");
    }
}

CASE(drop) {
    const u32 at = barrier(64);
    for (u32 round = 0; round < t % 5; ++round) {
        const u64 state = ARRIVE("arrive", at, "");
        while (!TEST("test_wait", at, "l"(state))) {
        }
        out[t] += 1;
    }
    ARRIVE("arrive_drop", at, "");
}

static __device__ u32 pending(u64 state) {
    u32 count;
    asm("mbarrier.pending_count.b64 %0, %1;" : "=r"(count) : "l"(state));
    return count;
}

CASE(pending_counts) {
    const u32 at = barrier(20);
    if (t) return;
    out[0] = pending(ARRIVE("arrive.noComplete", at, ", %2", "r"(3)));
    out[1] = pending(ARRIVE("arrive_drop.noComplete", at, ", %2", "r"(5)));
    const u64 state = ARRIVE("arrive.noComplete", at, ", %2", "r"(11));
    out[2] = pending(state);
    out[3] = TEST("test_wait", at, "l"(state));
    ARRIVE("arrive", at, "");
    out[4] = TEST("test_wait", at, "l"(state));
    out[5] = pending(ARRIVE("arrive.noComplete", at, ", %2", "r"(1)));
}

CASE(never_completes) {
    const u32 at = barrier(65);
    const u64 state = ARRIVE("arrive", at, "");
    while (!TEST("test_wait", at, "l"(state))) {  // never_completes
    }
}

CASE(try_wait) {
#if __CUDA_ARCH__ >= 900
    const u32 at = barrier(128);
    pass_round(in, out, t, [&](u32 round) {
        const u64 state = ARRIVE("arrive", at, ", %2", "r"(2));
        if (round == 0) {
            while (!TEST("try_wait", at, "l"(state))) {
            }
        } else if (round == 1) {
            asm volatile("{.reg .pred p; again: mbarrier.try_wait.shared.b64 p, [%0], %1, 10000000;"
                         "@!p bra again;}" ::"r"(at), "l"(state) : "memory");
        } else {
            while (!TEST("try_wait.parity.acquire.cta", at, "r"(round % 2))) {
            }
        }
    });
#endif
}

CASE(transactions) {
#if __CUDA_ARCH__ >= 900
    const u32 at = barrier(1);
    if (t) return;
    const auto complete = [&](u32 bytes) {
        asm volatile("mbarrier.complete_tx.shared.b64 [%0], %1;" ::"r"(at), "r"(bytes) : "memory");
        return TEST("test_wait.parity", at, "r"(0));
    };
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], 100;" ::"r"(at) : "memory");
    ARRIVE("arrive.expect_tx", at, ", %2", "r"(28));
    out[0] = complete(64);
    out[1] = complete(63);
    out[2] = complete(1);
    out[3] = complete(16);  // bytes may land before they are expected
    ARRIVE("arrive_drop.expect_tx", at, ", %2", "r"(16));
    out[4] = TEST("test_wait.parity", at, "r"(1));
#endif
}

CASE(too_many_arrivals) {
#if __CUDA_ARCH__ >= 900
    const u32 at = barrier(2);
    if (t == 5) ARRIVE("arrive", at, ", %2", "r"(3));  // too_many_arrivals
#endif
}
