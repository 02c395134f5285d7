// Loads and stores of every width and space, variables, and special registers.
#include "case.h"

template <class T>
static __device__ __noinline__ void move(volatile void* to, const void* from, u32 t) {
    ((T*)to)[t] = ((const T*)from)[t ^ 1];
}
template <class T>
static __device__ void through_all_spaces(const u32* in, u32* out, u32 t) {
    extern __shared__ uint4 dynamic[];
    T own[4];
    ((T*)dynamic)[t] = ((const T*)in)[t];
    __syncthreads();
    for (u32 i = 0; i < 4; ++i) own[(i + in[t]) % 4] = ((T*)dynamic)[t ^ i];
    ((T*)out)[t] = own[(1 + in[t + (in[0] == 0)]) % 4];
}

CASE(width_1) { through_all_spaces<char>(in, out, t); }
CASE(width_2) { through_all_spaces<short>(in, out, t); }
CASE(width_4) { through_all_spaces<u32>(in, out, t); }
CASE(width_8) { through_all_spaces<u64>(in, out, t); }
CASE(width_16) { through_all_spaces<uint4>(in, out, t); }
CASE(width_32) { through_all_spaces<ulonglong4_32a>(in, out, t); }

CASE(sign_extension) {
    __shared__ u32 box[64];
    box[t] = in[t];
    __syncthreads();
    const void* either = in[0] == 0 ? (const void*)in : box;
    out[t] = ((const signed char*)in)[t] + ((const unsigned short*)in)[t + 64];
    out[64 + t] = ((signed char*)box)[t] + ((short*)box)[t + 64];
    out[128 + t] = ((const unsigned char*)either)[t] + ((const short*)either)[t + 64];
}

#define LOAD(n, kind) asm volatile("ld" kind ".u32 %0, [%1];" : "=r"(v[n]) : "l"(in + 64 * n + t))
#define STORE(n, kind) asm volatile("st" kind ".u32 [%0], %1;" ::"l"(out + 64 * n + t), "r"(v[n]))
CASE(cache_modifiers) {
    u32 v[16];
    LOAD(0, ".global.ca"); STORE(0, ".global.wb");
    LOAD(1, ".global.cg"); STORE(1, ".global.cg");
    LOAD(2, ".global.cs"); STORE(2, ".global.cs");
    LOAD(3, ".global.lu"); STORE(3, ".global.wt");
    LOAD(4, ".global.cv"); STORE(4, ".volatile");
    LOAD(5, ".global.nc"); STORE(5, ".relaxed.cta");
    LOAD(6, ".volatile"); STORE(6, ".release.gpu");
    LOAD(7, ".acquire.sys"); STORE(7, ".release.sys");
    LOAD(8, ".relaxed.cta"); STORE(8, ".mmio.relaxed.sys.global");
    LOAD(9, ".mmio.relaxed.sys.global"); STORE(9, ".global.L1::no_allocate");
    LOAD(10, ".global.L1::evict_last.L2::128B"); STORE(10, ".global.L1::evict_first");
    LOAD(11, ".global.nc.L1::no_allocate.L2::64B"); STORE(11, ".global.L1::evict_unchanged");
    LOAD(12, "u.global"); STORE(12, ".global.L1::evict_last");
    asm volatile("prefetch.global.L2 [%0]; prefetch.global.L1 [%0]; prefetchu.L1 [%0];" ::"l"(in));
    asm volatile("fence.sc.cta; fence.acq_rel.gpu; fence.sc.sys; membar.gl;");
    __threadfence_block();
#if __CUDA_ARCH__ >= 800
    u64 policy;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 0.5;" : "=l"(policy));
    asm volatile("ld.global.L2::cache_hint.L2::256B.u32 %0, [%1], %2;"
                 : "=r"(v[13]) : "l"(in + 64 * 13 + t), "l"(policy));
    asm("createpolicy.range.L2::evict_first.b64 %0, [%1], 256, 1024;" : "=l"(policy) : "l"(out));
    asm volatile("st.global.L2::cache_hint.u32 [%0], %1, %2;"
                 ::"l"(out + 64 * 13 + t), "r"(v[13]), "l"(policy));
    asm volatile("prefetch.global.L2::evict_last [%0];" ::"l"(in));
    asm volatile("applypriority.global.L2::evict_normal [%0], 128;" ::"l"(in));
    asm volatile("discard.global.L2 [%0], 128;" ::"l"(out + 2048));
#else
    LOAD(13, ""); STORE(13, "");
#endif
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.acq_rel.cluster; fence.proxy.async; fence.mbarrier_init.release.cluster;");
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;");
    LOAD(14, ".acquire.cluster"); STORE(14, ".release.cluster");
#else
    asm volatile("fence.proxy.alias;");
    LOAD(14, ""); STORE(14, "");
#endif
}

CASE(some_words_of_256_bits) {
    u32 a, b, c;
#if __CUDA_ARCH__ >= 1000
    asm("ld.global.v8.b32 {%0, _, _, %1, _, _, %2, _}, [%3];"
        : "=r"(a), "=r"(b), "=r"(c)
        : "l"(in + 8 * t));
#else
    a = in[8 * t], b = in[8 * t + 3], c = in[8 * t + 6];
#endif
    out[t] = a + 3 * b + 5 * c;
}

CASE(heap) {
    void* small = malloc(1 + t);
    void* aligned = __nv_aligned_device_malloc(24, 256);
    out[t] = u64(small) % 16 + u64(aligned) % 256 + 1000 * (small && aligned) + !malloc(9 << 20);
    free(aligned);
}

CASE(loads_under_a_condition) {
    u32 x = 7;
    if (in[t] & 1) x = __ldg(in + 64 + t);
    out[t] = x + (in[t] & 2 ? __ldcs(in + 128 + t) : 0);
}

__constant__ u32 primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
__constant__ signed char small[5] = {-1, 2, -3, 4, -5};
__constant__ double halves[4] = {0.5, 1.5, 2.5, 3.5};
__constant__ uint4 quads[2] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
__device__ u32 squares[4] = {0, 1, 4, 9};
__device__ u32 untouched[1000];
__managed__ u32 managed = 41;
__device__ u32* into_squares = squares + 2;
__constant__ u32* from_constant = squares + 1;
__device__ const u32* into_constant = primes + 3;
__device__ const char* words[] = {"zero", "one", "two"};
struct Node {
    u32 value;
    Node* next;
};
__device__ Node tail = {20, nullptr}, head = {10, &tail};

CASE(constant_memory) {
    const uint4 quad = quads[t % 2];
    out[t] = primes[t % 8] + small[t % 5] + u32(2 * halves[t % 4]) + quad.x * quad.w;
    out[64 + t] = primes[in[0] % 8] + small[in[0] % 5] + small[2];
}

// Offsets from 32 KiB on are printed as negative numbers.
__constant__ u32 low[9000] = {1, 2, 3, 4}, high[7000] = {10, 20, 30, 40};

CASE(large_constants) {
    out[t] = low[t % 4] + high[t % 4] + high[in[0] % 4] + high[1] + ((const char*)high)[8];
    out[64 + t] = low[t] + high[t];
}

CASE(variables) {
    static u32 calls = 100;
    atomicAdd(&calls, 1);
    __syncthreads();
    const u32 values[] = {*into_squares, *from_constant, *into_constant, managed, untouched[999],
                          u32(words[t % 3][1]), head.next->value, calls};
    if (t < 8) out[t] = values[t];
}

static __device__ __noinline__ u32 describe(const u32* p) {
    return *p * 16 + __isGlobal(p) + 2 * __isShared(p) + 4 * __isLocal(p) + 8 * __isConstant(p);
}

CASE(generic_pointers) {
    __shared__ u32 box[64];
    u32 own[2] = {t + 100, t + 200};
    box[t] = t + 300;
    const u32* places[] = {in + t, box + t, own + t / 4 % 2, primes + t % 8};
    out[t] = describe(places[t % 4]);
}

CASE(address_conversions) {
    __shared__ u32 box[64];
    u32 own[2] = {t, 2 * t};
    box[t] = in[t];
    volatile size_t offsets[] = {__cvta_generic_to_shared(box + t), __cvta_generic_to_local(own),
                                 __cvta_generic_to_constant(primes), __cvta_generic_to_global(in)};
    out[t] = *(u32*)__cvta_shared_to_generic(offsets[0]) +
             ((u32*)__cvta_local_to_generic(offsets[1]))[1] +
             ((u32*)__cvta_constant_to_generic(offsets[2]))[t % 8] +
             ((u32*)__cvta_global_to_generic(offsets[3]))[1];
}

CASE(copies_and_fills) {
    if (t == 0) memcpy((char*)out + 1, (const char*)in + 2, 4 * (in[0] % 8) + 99);
    if (t == 1) memset(out + 64, 0x5A, 4 * (in[0] % 8) + 4);
}

#define SPECIAL(name) [] { u32 x; asm volatile("mov.u32 %0, %%" name ";" : "=r"(x)); return x; }()
CASE(special_registers) {
    const u32 values[] = {
        threadIdx.x, threadIdx.y, threadIdx.z, blockDim.x, blockDim.y, blockDim.z,
        blockIdx.x, blockIdx.y, blockIdx.z, gridDim.x, gridDim.y, gridDim.z,
        SPECIAL("laneid"), SPECIAL("warpid"), SPECIAL("lanemask_eq"), SPECIAL("lanemask_lt"),
        SPECIAL("lanemask_le"), SPECIAL("lanemask_gt"), SPECIAL("lanemask_ge"),
        SPECIAL("dynamic_smem_size"), SPECIAL("nsmid"), SPECIAL("nwarpid"),
        SPECIAL("smid") < SPECIAL("nsmid"),
        SPECIAL("total_smem_size") >= SPECIAL("dynamic_smem_size"), SPECIAL("gridid"),
#if __CUDA_ARCH__ >= 900
        SPECIAL("clusterid.y"), SPECIAL("nclusterid.z"), SPECIAL("cluster_nctarank"),
        SPECIAL("cluster_ctarank") + SPECIAL("cluster_ctaid.x") + SPECIAL("cluster_ctaid.z"),
        SPECIAL("cluster_nctaid.y"),
#else
        blockIdx.y, gridDim.z, 1, 0, 1,
#endif
    };
    if (blockIdx.x == 1 && blockIdx.y == 2 && blockIdx.z == 3 && threadIdx.x == 4 &&
        threadIdx.y == 1 && threadIdx.z == 2)
        for (u32 i = 0; i < 30; ++i) out[i] = values[i];
}
