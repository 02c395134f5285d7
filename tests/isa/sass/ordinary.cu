// Ordinary CUDA that tempts the compiler into many instruction forms. It is lifted, never run.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace cg = cooperative_groups;

template <class T>
struct Stream {
    T* next;
    __device__ T take() { return *(next += 64); }
    template <class... U>
    __device__ void put(U... values) { ((*(next += 64) = T(values)), ...); }
};

// Work on kernel parameters alone can go to the uniform datapath.
template <class T>
__device__ void uniform(T* p, T u, T v, T w, int n) {
    Stream<T> s{p + threadIdx.x};
    const T a = s.take();
    s.put(a * (u * v + w), a + (u - v), a * (u / v), a * (u < v ? w : u), a * max(u, v), a * abs(u));
    p[unsigned(v * w) + blockIdx.x / n] = a;
    for (int i = 0; i < n; ++i) {
        u = u * v + i, w = min(w, u);
        if (u * w > v) s.put(a * u + w);
    }
}

__device__ void bits(int* p, int u, int v, int n) {
    Stream<int> s{p + threadIdx.x};
    const int a = s.take(), b = s.take();
    s.put(a + __popc(u), a + __clz(v), a + __brev(u), a + __byte_perm(u, v, n), a + short(u));
    s.put(a + (u << v >> n), a + __mulhi(u, v), a + (u & ((1 << v) - 1)), a + (u << 20 >> 20));
    s.put(__popc(~a), __clz(~b), __fns(a, b, n), __mul24(a, b), max(a + b, n), max(max(a, b), u));
    const char4 bytes = *reinterpret_cast<const char4*>(&a);
    const ushort2 halves = *reinterpret_cast<const ushort2*>(&b);
    s.put(bytes.y * 1.5f + halves.y * 2.5f + double(bytes.z), min(max(a, -128), 127));

    bool flags[20];  // more than there are predicates
    for (int i = 0; i < 20; ++i) flags[i] = s.take() > i;
    for (int round = 0; round < n; ++round)
        for (int i = 0; i < 20; ++i)
            if (flags[i]) p[round * u + i * v] = round;
    for (int i = 0; i < 32; ++i)
        if (a >> i & 1) p[i * n] = i;

    const auto group = cg::coalesced_threads();
    const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    s.put(cg::reduce(tile, a, cg::greater<int>()), cg::inclusive_scan(group, a), group.size());
    atomicAdd(p, 1), atomicMax(p + 1, a), atomicOr(p + 2, b);
}

__device__ void floats(float* p, float u) {
    Stream<float> s{p + threadIdx.x};
    const float a = s.take(), b = s.take(), c = s.take();
    s.put(a * 2 * b, a * b / 4, __saturatef(a * b - c), __fdividef(a, u), __powf(a, b), __tanf(a));
    s.put(fmaxf(a, fmaxf(fabsf(b), -c)), a > b, copysignf(a, b), isinf(a), -floorf(-fabsf(u)));
    s.put(remainderf(a, b), lgammaf(a), nextafterf(a, b), ilogbf(a), normcdff(a), sinpif(a));
    const auto byte = [](float x) { return (unsigned char)min(max(__float2int_rn(x), 0), 255); };
    const auto clip = [](float x) { return (signed char)fminf(fmaxf(x, -128), 127); };
    *reinterpret_cast<uchar4*>(p) = make_uchar4(byte(a), byte(b), byte(c), byte(u));
    *reinterpret_cast<char4*>(p + 1) = make_char4(clip(a), clip(b), clip(c), clip(u));

    const float4 four = make_float4(a, b, c, u);
    *reinterpret_cast<float4*>(p + 4) = float4(__nv_fp8x4_e4m3(four));
    *reinterpret_cast<float4*>(p + 8) = float4(*reinterpret_cast<__nv_fp8x4_e5m2*>(p + 99));
}

template <class T, class Pair>
__device__ void halves(Pair* p, Pair u, int n) {
    Stream<Pair> s{p + threadIdx.x};
    const Pair a = s.take(), b = s.take(), c = s.take();
    s.put(a * u - c, a / b, -a + __habs2(b), __hadd2_sat(a, b), __hmax2(a, u), a > b ? c : u);
    s.put(h2exp(a), h2exp2(b), h2log(a), h2sin(a), h2rsqrt(a), h2tanh_approx(b), h2floor(c));
    s.put(Pair(a.x * T(1.5f) + T(3.f), T(float(a.y) * float(b.x) + float(c.y))));
    s.put(Pair(int(a.y), n), Pair(double(a.y) * 3, short(n)), Pair(a.y > T(2.f) ? b.x : c.y, u.y));
}

extern "C" __global__ void ordinary(void* p, int n, int i, int j, long long l, long long m, float f,
                                    float g, double d, half2 h, nv_bfloat162 b) {
    switch (blockIdx.y) {
        case 0: return uniform((int*)p, i, j, n, n);
        case 1: return uniform((long long*)p, l, m, l >> 3, n);
        case 2: return uniform((float*)p, f, g, 2.f, n);
        case 3: return uniform((double*)p, d, 1.25, double(f), n);
        case 4: return bits((int*)p, i, j, n);
        case 5: return floats((float*)p, f);
        case 6: return halves<half>((half2*)p, h, n);
        case 7: return halves<nv_bfloat16>((nv_bfloat162*)p, b, n);
    }
}
