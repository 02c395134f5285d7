// Programs with a loss that only a whole program shows, each beside its fix.
#include <vector>

#include "check.h"

template <int STEPS>
__global__ void iterate(float* x) {
    float value = x[threadIdx.x];
#pragma unroll 1
    for (int i = 0; i < STEPS; i++) value = value * value + 0.25f;
    x[threadIdx.x] = value;
}

__global__ void touch(float* x) { x[threadIdx.x] = 1; }

constexpr size_t BYTES = 4 << 20;

static float* on_device() {
    float* x;
    OK(cudaMalloc(&x, BYTES));
    return x;
}

static float* pinned() {
    float* x;
    OK(cudaMallocHost(&x, BYTES));
    return x;
}

static cudaStream_t new_stream(unsigned flags = 0) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

CASE(no_work) {}

CASE(pageable) {
    std::vector<char> ordinary(BYTES);
    float* x = on_device();
    OK(cudaMemcpy(x, arguments[0] ? (void*)pinned() : ordinary.data(), BYTES, cudaMemcpyDefault));
    touch<<<1, 32>>>(x);
}

CASE(waits) {
    float* x = on_device();
    for (int i = 0; i < 20; i++) {
        iterate<1000><<<1, 32>>>(x);
        if (!arguments[0]) OK(cudaDeviceSynchronize());
    }
}

CASE(serial_streams) {
    float *x = on_device(), *y = on_device();
    cudaStream_t first = new_stream(), second = new_stream();
    iterate<4000><<<1, 32, 0, first>>>(x);
    if (!arguments[0]) OK(cudaStreamSynchronize(first));
    iterate<4000><<<1, 32, 0, second>>>(y);
}

CASE(default_stream) {
    float *x = on_device(), *y = on_device(), *z = on_device();
    const unsigned flags = arguments[0] ? cudaStreamNonBlocking : 0;
    iterate<4000><<<1, 32, 0, new_stream(flags)>>>(x);
    touch<<<1, 32>>>(z);
    iterate<4000><<<1, 32, 0, new_stream(flags)>>>(y);
}

CASE(tiny) {
    float* x = on_device();
    for (int i = 0; i < (arguments[0] ? 1 : 50); i++) touch<<<1, 32>>>(x);
}

CASE(small_copies) {
    float *x = on_device(), *host = pinned();
    const int count = arguments[0] ? 1 : 32;
    for (int i = 0; i < count; i++) OK(cudaMemcpyAsync(x + i, host + i, 128 / count, cudaMemcpyDefault));
}

CASE(turns) {
    float *x = on_device(), *host = pinned();
    const int parts = arguments[0] ? 4 : 1;
    for (int i = 0; i < parts; i++) {
        cudaStream_t stream = new_stream();
        const size_t at = i * BYTES / 16;
        OK(cudaMemcpyAsync(x + at, host + at, BYTES / parts, cudaMemcpyDefault, stream));
        (arguments[0] ? iterate<2000> : iterate<8000>)<<<1, 32, 0, stream>>>(x + at);
    }
}

CASE(two_kernels) {
    float* x = on_device();
    for (int i = 0; i < 3; i++) (arguments[0] ? iterate<4000> : iterate<1000>)<<<1, 32>>>(x);
    touch<<<1, 32>>>(x);
    OK(cudaMemcpy(pinned(), x, BYTES, cudaMemcpyDefault));
}
