// Atomics. The threads of a block change a copy of the first 64 input words.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "case.h"

using i64 = long long;

static __device__ __forceinline__ void integers(u32* w, const u32* in, u32 t) {
    const u32 x = in[64 + t];
    const u64 wide = ((const u64*)in)[64 + t];
    atomicAdd(w + 0, x);
    atomicSub_block(w + 1, x);
    atomicMin(w + 2, x);
    atomicMax_system(w + 3, x);
    atomicMin((int*)w + 4, int(x));
    atomicMax((int*)w + 5, int(x));
    atomicAnd(w + 6, ~(1 << x % 19));
    atomicOr(w + 7, 1 << x % 19);
    atomicXor(w + 8, x);
    atomicInc(w + 9, 9);
    atomicDec(w + 10, 9);
    atomicAdd(w + 11, 1);
    for (u32 old = w[12], seen; (seen = atomicCAS(w + 12, old, old * (x | 1))) != old;) old = seen;
    atomicXor(w + 13, atomicExch(w + 14, x));
    if (t % 3 == 0) atomicAdd(w + 15 + t % 2, 1);
    u64* d = (u64*)(w + 18);
    atomicAdd(d + 0, wide);
    atomicMin(d + 1, wide);
    atomicMax(d + 2, wide);
    atomicMin((i64*)d + 3, i64(wide));
    atomicMax((i64*)d + 4, i64(wide));
    atomicAnd(d + 5, ~(1ull << x % 41));
    atomicOr(d + 6, 1ull << x % 41);
    atomicXor(d + 7, wide);
    for (u64 old = d[8], seen; (seen = atomicCAS(d + 8, old, old * (wide | 1))) != old;) old = seen;
    atomicXor(d + 9, atomicExch(d + 10, wide));
    unsigned short* h = (unsigned short*)(w + 40) + t % 2;
    for (unsigned short old = *h, seen; (seen = atomicCAS(h, old, old + x)) != old;) old = seen;
}

// Small whole numbers, so that the order of the additions does not matter.
static __device__ __forceinline__ void floats(u32* w, const u32* in, u32 t) {
    const float x = in[64 + t] % 4;
    atomicAdd((float*)w, x);
    atomicAdd((double*)(w + 2), double(x));
    atomicAdd((__half2*)(w + 4), __floats2half2_rn(x, -x));
    atomicAdd((__half*)(w + 5) + t % 2, __float2half(x));
    atomicAdd((__nv_bfloat162*)(w + 6), __floats2bfloat162_rn(x, -x));
#if __CUDA_ARCH__ >= 800
    atomicAdd((__nv_bfloat16*)(w + 7) + t % 2, __float2bfloat16(x));
#else
    atomicAdd((__nv_bfloat162*)(w + 7), __floats2bfloat162_rn(t % 2 ? 0 : x, t % 2 ? x : 0));
#endif
    atomicMax((int*)w + 8, int(atomicAdd((float*)w + 9, 1.f)));
    atomicMax((int*)w + 10, int(atomicAdd((double*)(w + 12), 1.)));
}

enum Space { kGlobal, kShared, kGenericGlobal, kGenericShared };

template <Space space, bool integer>
static __device__ void change(const u32* in, u32* out, u32 t) {
    extern __shared__ u32 box[];
    u32* volatile hidden = space == kGenericGlobal ? out : box;
    u32* w = space == kGlobal ? out : space == kShared ? box : hidden;
    w[t] = integer ? in[t] : 0;
    __syncthreads();
    integer ? integers(w, in, t) : floats(w, in, t);
    __syncthreads();
    if (integer && t == 0) {  // exchanges leave all the values somewhere, in any order
        w[13] ^= w[14], w[36] ^= w[38], w[37] ^= w[39];
        w[14] = w[38] = w[39] = 0;
    }
    __syncthreads();
    out[t] = w[t];
}

CASE(integers_global) { change<kGlobal, true>(in, out, t); }
CASE(integers_shared) { change<kShared, true>(in, out, t); }
CASE(integers_generic_global) { change<kGenericGlobal, true>(in, out, t); }
CASE(integers_generic_shared) { change<kGenericShared, true>(in, out, t); }
CASE(floats_global) { change<kGlobal, false>(in, out, t); }
CASE(floats_shared) { change<kShared, false>(in, out, t); }
CASE(floats_generic_global) { change<kGenericGlobal, false>(in, out, t); }
CASE(floats_generic_shared) { change<kGenericShared, false>(in, out, t); }

CASE(tickets) {
    __shared__ u32 next;
    next = 0;
    __syncthreads();
    if (in[t] & 1) out[1 + atomicAdd(out, 1)] += 1;
    if (in[t] & 2) out[100 + atomicAdd(&next, 1)] += 1;
}

CASE(subnormal_sums) {
    __shared__ float sum;
    sum = 0;
    __syncthreads();
    atomicAdd((float*)out, __uint_as_float(1));
    atomicAdd(&sum, __uint_as_float(1));
    atomicAdd((__half2*)out + 2, __halves2half2(__ushort_as_half(1), __ushort_as_half(2)));
    __syncthreads();
    out[1] = __float_as_uint(sum);
}

#if __CUDA_ARCH__ >= 900
struct alignas(16) Pair {
    u64 low, high;
};
static __device__ __forceinline__ void add_to(Pair* p, u32 x) {
    for (Pair old = {}, seen;; old = seen) {
        seen = atomicCAS(p, old, Pair{old.low + x, old.high + 1});
        if (seen.low == old.low && seen.high == old.high) return;
    }
}
#endif

CASE(wide_words) {
#if __CUDA_ARCH__ >= 900
    __shared__ Pair pair;
    pair = {};
    __syncthreads();
    add_to((Pair*)out, in[t]);
    add_to(&pair, in[t]);
    __syncthreads();
    if (t == 0) atomicExch((Pair*)out + 1, atomicExch(&pair, Pair{}));
#endif
}

CASE(vectors) {
#if __CUDA_ARCH__ >= 900
    const float x = in[64 + t] % 4;
    atomicAdd((float4*)out, make_float4(x, 2 * x, 3 * x, 4 * x));
    atomicMax((int*)out + 6, int(atomicAdd((float2*)(out + 4), make_float2(x, 1)).y));
    const __half2 pair = __floats2half2_rn(x, -x);
    const __nv_bfloat162 brain = __floats2bfloat162_rn(x, -x);
    const u32 h = *(const u32*)&pair, b = *(const u32*)&brain;
    asm volatile("red.global.add.noftz.v4.f16x2 [%0], {%1, %1, %1, %1};" ::"l"(out + 8), "r"(h));
    asm volatile("red.global.max.noftz.v2.f16x2 [%0], {%1, %1};" ::"l"(out + 12), "r"(h));
    asm volatile("red.global.min.noftz.v2.bf16x2 [%0], {%1, %1};" ::"l"(out + 14), "r"(b));
#endif
}
