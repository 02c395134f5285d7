// Programs with one bug each, which a second argument mends. A comment with a case's name marks
// each line that its finding must name.
#include <cuda_runtime.h>

#include "check.h"

#define FIX (arguments[0] != nullptr)
constexpr int N = 4096, BYTES = N * sizeof(float);
static float host[N];

__global__ void fill(float* x, float value) {
    x[blockIdx.x * blockDim.x + threadIdx.x] = value;  // two_streams host_reads_early free_in_other_stream parallel_nodes
}
__global__ void twice(const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = x[i];  // two_streams kernel_after_free never_written parallel_nodes
    y[i] = 2 * value;
}
__device__ __noinline__ float descend(int depth) {
    volatile float frame[16];
    frame[depth % 16] = depth;
    return depth ? descend(depth - 1) + frame[depth % 16] : 0;
}
__global__ void recurse(float* x, int depth) { *x = descend(depth); }

struct Floats {
    float* data;
    Floats() { OK(cudaMalloc(&data, BYTES)); }
    ~Floats() { cudaFree(data); }
    operator float*() { return data; }
};
struct Stream {
    cudaStream_t handle;
    Stream() { OK(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking)); }
    operator cudaStream_t() { return handle; }
    void wait_for(cudaStream_t other) {
        cudaEvent_t event;
        OK(cudaEventCreate(&event));
        OK(cudaEventRecord(event, other));
        OK(cudaStreamWaitEvent(handle, event));
    }
};

CASE(two_streams) {
    Floats x, y;
    Stream first, second;
    fill<<<16, 256, 0, first>>>(x, 1);
    if (FIX) second.wait_for(first);
    twice<<<16, 256, 0, second>>>(x, y);
}

CASE(overlapping_halves) {
    Floats x;
    Stream first, second;
    fill<<<8, 256, 0, first>>>(x, 1);
    fill<<<8, 256, 0, second>>>(x + N / 2 - !FIX, 2);
}

CASE(copy_passes_kernel) {
    Floats x;
    Stream stream;
    fill<<<16, 256, 0, stream>>>(x, 1);
    if (FIX) OK(cudaStreamSynchronize(stream));
    OK(cudaMemcpy(host, x, BYTES, cudaMemcpyDeviceToHost));  // copy_passes_kernel
}

CASE(parallel_nodes) {
    Floats x, y;
    Stream first, second;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
    if (!FIX) second.wait_for(first);
    fill<<<16, 256, 0, first>>>(x, 1);
    if (FIX) second.wait_for(first);
    twice<<<16, 256, 0, second>>>(x, y);
    first.wait_for(second);
    OK(cudaStreamEndCapture(first, &graph));
    OK(cudaGraphInstantiate(&executable, graph));
    OK(cudaMemsetAsync(x, 0, BYTES, first));
    for (int i = 0; i < 2; i++) OK(cudaGraphLaunch(executable, first));
}

CASE(host_reads_early) {
    float* x;
    OK(cudaMallocManaged(&x, BYTES));
    fill<<<16, 256>>>(x, 1);
    if (FIX) OK(cudaDeviceSynchronize());
    CHECK(x[N / 2] == 1);  // host_reads_early
    OK(cudaFree(x));
}

CASE(host_reuses_buffer) {
    Floats x;
    Stream stream;
    float* staging;
    OK(cudaMallocHost(&staging, BYTES));
    OK(cudaMemcpyAsync(x, staging, BYTES, cudaMemcpyHostToDevice, stream));  // host_reuses_buffer
    CHECK(staging[7] == staging[7]);
    while (FIX && cudaStreamQuery(stream) != cudaSuccess) {}
    staging[7] = 1;  // host_reuses_buffer
    OK(cudaFreeHost(staging));
}

CASE(callback_in_other_stream) {
    float* x;
    Stream first, second;
    OK(cudaMallocManaged(&x, BYTES));
    fill<<<16, 256, 0, first>>>(x, 1);
    auto read = [](void* x) { host[0] = *static_cast<float*>(x); };  // callback_in_other_stream
    OK(cudaLaunchHostFunc(FIX ? first : second, read, x));
    OK(cudaFree(x));
}

CASE(free_in_other_stream) {
    float* x;
    Stream first, second;
    OK(cudaMallocAsync(&x, BYTES, first));
    fill<<<16, 256, 0, first>>>(x, 1);
    OK(cudaFreeAsync(x, FIX ? first : second));  // free_in_other_stream
}

CASE(leak) {
    for (int i = 0; i < 3; i++) {
        float* x;
        OK(cudaMalloc(&x, BYTES));  // leak
        if (FIX) OK(cudaFree(x));
    }
}

CASE(double_free) {
    float* x;
    OK(cudaMalloc(&x, BYTES));
    OK(cudaFree(x));
    if (!FIX) cudaFree(x);  // double_free
}

CASE(kernel_after_free) {
    float* x;
    OK(cudaMalloc(&x, BYTES));
    OK(cudaMemset(x, 0, BYTES));
    if (!FIX) OK(cudaFree(x));
    Floats y;
    twice<<<16, 256>>>(x, y);
    if (FIX) OK(cudaFree(x));
}

CASE(copy_after_free) {
    float* x;
    OK(cudaMalloc(&x, BYTES));
    if (!FIX) OK(cudaFree(x));
    cudaMemcpy(x, host, BYTES, cudaMemcpyHostToDevice);  // copy_after_free
    if (FIX) OK(cudaFree(x));
}

CASE(copy_too_long) {
    Floats x;
    cudaMemcpy(x + !FIX, host, BYTES, cudaMemcpyHostToDevice);  // copy_too_long
}

CASE(never_written) {
    Floats x, copy, y;
    fill<<<FIX ? 16 : 15, 256>>>(copy, 1);
    OK(cudaMemcpy(x, copy, BYTES, cudaMemcpyDeviceToDevice));
    twice<<<16, 256>>>(x, y);
    OK(cudaMemcpy(host, y, BYTES, cudaMemcpyDeviceToHost));
}

CASE(result_half_written) {
    Floats x;
    fill<<<FIX ? 16 : 8, 256>>>(x, 1);
    OK(cudaMemcpy(host, x, BYTES, cudaMemcpyDeviceToHost));  // result_half_written
}

CASE(stack_limit) {
    Floats x;
    if (FIX) OK(cudaDeviceSetLimit(cudaLimitStackSize, 16384));
    recurse<<<1, 1>>>(x, 100);
}
