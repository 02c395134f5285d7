// Kernels that go wrong. A comment with the case's name marks the line.
#include <cassert>

#include "case.h"

extern __shared__ u32 dynamic[];
__constant__ u32 table[8] = {1, 2, 3, 4, 5, 6, 7, 8};
__device__ u32 counts[10];

CASE(write_past) {
    if (t == 101) out[4096] = 1;  // write_past
}
CASE(read_before) {
    out[t] = in[int(t) - 2];  // read_before
}
CASE(read_past) {
    out[t] = 1 + in[4064 + t];  // read_past
}
CASE(wide_read_past) {
    const uint4 four = ((const uint4*)counts)[t];  // wide_read_past
    out[t] = four.x + four.y + four.z + four.w;
}
CASE(atomic_past) {
    atomicAdd(counts + t, t);  // atomic_past
}
CASE(null_pointer) {
    out[t] = (*(u32**)out)[t];  // null_pointer
}
CASE(wild_pointer) {
    out[t] = ((u32*)(u64(in[t]) << 20))[t];  // wild_pointer
}
CASE(misaligned) {
    ((u64*)(out + 1))[t] = t;  // misaligned
}
CASE(shared_past) {
    dynamic[t] = t;  // shared_past
}
CASE(shared_before) {
    out[t] = dynamic[int(t) - 1];  // shared_before
}
CASE(local_past) {
    u32 own[4] = {t, 1, 2, 3};
    u32* volatile hidden = own;
    out[t] = hidden[8000];  // local_past
}
CASE(constant_past) {
    out[t] = table[t];  // constant_past
}
CASE(constant_before) {
    out[t] = table[int(t) - 1];  // constant_before
}

static __device__ __noinline__ u32 bottomless(const u32* in, u32 n) {
    return in[n % 64] ? bottomless(in, n + 1) / in[n % 32] : 1;
}
CASE(stack_overflow) { out[t] = bottomless(in, t); }

CASE(null_function) {
    (*(void (**)(u32))out)(t);  // null_function
}
CASE(trap) {
    if (t == 33) __trap();  // trap
}
CASE(assertion) {
    if (t == 2) printf("before %u\n", t);
    assert(t != 34 && "no 34");  // assertion
}
CASE(double_free) {
    void* volatile piece = malloc(8);
    free(piece);
    free(piece);  // double_free
}

CASE(barriers_that_differ) {
    if (t < 32) asm volatile("bar.sync 1, 64;");  // barriers_that_differ
    else asm volatile("bar.sync 2, 64;");
    out[t] = 1;
}
CASE(lanes_missing_from_a_shuffle) {
    if (t % 32 < 8) out[t] = __shfl_sync(kAll, t, 0);  // lanes_missing_from_a_shuffle
    __barrier_sync(0);
}
CASE(flag_never_set) {
    while (t == 40 && !*(volatile u32*)(out + 3)) {}  // flag_never_set
    __syncthreads();
}
CASE(flags_never_set) {
    for (u32 i = 0; !((volatile u32*)out)[i]; i = (i + 1) % 50) {}  // flags_never_set
}
CASE(lock_never_freed) {
    while (atomicCAS(out, 0, 1)) {}  // lock_never_freed
    out[1 + t] = 1;
}
CASE(endless_cycle) {
    for (u32 x = t + 1, end = in[0]; x != end; x = x * 5 % 1009) out[t] = x;  // endless_cycle
}

CASE(long_loop) {
    u32 x = t;
    for (u32 i = 0; i < 400000; ++i) x = x * 1664525 + 1013904223 + (x >> 31);
    out[t] = x;
}
CASE(long_loop_that_counts_in_memory) {
    volatile u32* count = out;
    while (*count < 300000) *count = *count + 1;
}
CASE(never_repeats) {
    for (u64 x = in[t] | 1; x != out[99]; x *= 5) out[t] = x >> 32;  // never_repeats
}

CASE(steered) { out[in[t] % 64] = 1; }
CASE(not_steered) { out[t] = in[t]; }
