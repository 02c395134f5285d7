// Launches from the device, and the rest of the device runtime.
#include <cstring>

#include "check.h"

struct Log {
    int count, entries[64];
    char text[64];
};

__device__ void add(Log* log, int entry) { log->entries[atomicAdd(&log->count, 1)] = entry; }
__global__ void note(Log* log, int entry) { add(log, entry); }

static Log* new_log() {
    Log* log;
    OK(cudaMallocManaged(&log, sizeof(Log)));
    memset(log, 0, sizeof(Log));
    return log;
}

static void expect(Log* log, std::initializer_list<int> entries) {
    OK(cudaDeviceSynchronize());
    GIVES(log->count, entries.size());
    const int* found = log->entries;
    for (int entry : entries) GIVES(*found++, entry);
}

__global__ void middle(Log* log) {
    note<<<1, 1, 0, cudaStreamTailLaunch>>>(log, 3);
    note<<<1, 1>>>(log, 2);
}
__global__ void outer(Log* log) {
    add(log, 1);
    note<<<1, 1, 0, cudaStreamTailLaunch>>>(log, 5);
    middle<<<1, 1, 0, cudaStreamTailLaunch>>>(log);
    middle<<<1, 1>>>(log);
    note<<<1, 1>>>(log, 4);
}

CASE(order) {
    Log* log = new_log();
    outer<<<1, 1>>>(log);
    note<<<1, 1>>>(log, 6);
    expect(log, {1, 2, 3, 4, 5, 2, 3, 6});
}

struct Wide {
    char small;
    double large;
};
__global__ void shape(Log* log, Wide wide) {
    extern __shared__ int shared[];
    if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z) return;
    shared[24] = wide.small + wide.large;
    add(log, gridDim.x * 100 + gridDim.y * 10 + gridDim.z);
    add(log, blockDim.x * 100 + blockDim.y * 10 + blockDim.z);
    add(log, *(volatile int*)&shared[24]);
}
__device__ void (*kernel_in_variable)(Log*, int) = note;
__global__ void configure(Log* log) {
    shape<<<dim3(1, 2, 3), dim3(4, 5, 6), 100>>>(log, {2, 40.0});
    struct Parameters {
        Log* log;
        int entry;
    };
    auto buffer = static_cast<Parameters*>(cudaGetParameterBuffer(8, sizeof(Parameters)));
    *buffer = {log, 8};
    cudaLaunchDevice((void*)note, buffer, dim3(1), dim3(2), 0, cudaStreamTailLaunch);
    kernel_in_variable<<<1, 1>>>(log, 7);
}

CASE(configuration) {
    Log* log = new_log();
    configure<<<1, 1>>>(log);
    expect(log, {123, 456, 42, 7, 8, 8});
}

__global__ void pause(int) { __nanosleep(50000); }
__global__ void fan_out() {
    __shared__ cudaStream_t first;
    cudaStream_t second;
    cudaEvent_t event;
    cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    pause<<<1, 1, 0, first>>>(0);
    pause<<<1, 2, 0, cudaStreamFireAndForget>>>(0);
    cudaEventRecord(event, first);
    cudaStreamWaitEvent(second, event, 0);
    pause<<<1, 3, 0, second>>>(0);
    pause<<<1, 4, 0, cudaStreamTailLaunch>>>(0);
    cudaStreamDestroy(first), cudaStreamDestroy(second), cudaEventDestroy(event);
    if (cudaGetLastError()) __trap();
}

CASE(streams) {
    fan_out<<<1, 1>>>();
    pause<<<1, 5>>>(0);
    OK(cudaDeviceSynchronize());
}

__global__ void gather(Log* log, int* data) {
    for (int i = 0; i < 8; ++i) add(log, data[i]);
    add(log, cudaFree(data));
}
__global__ void move_data(Log* log) {
    int* data;
    add(log, cudaMalloc(&data, 32));
    data[0] = 11, data[2] = 12;
    cudaMemsetAsync(data + 1, 1, 4);
    cudaMemcpy2DAsync(data + 4, 4, data, 8, 4, 2, cudaMemcpyDeviceToDevice, 0);
    cudaMemcpyAsync(data + 3, data + 5, 4, cudaMemcpyDeviceToDevice);
    cudaMemset2DAsync(data + 6, 4, 255, 4, 2, 0);
    gather<<<1, 1>>>(log, data);
}

CASE(memory) {
    Log* log = new_log();
    move_data<<<1, 1>>>(log);
    expect(log, {0, 11, 0x01010101, 12, 12, 11, 12, -1, -1, 0});
}

__global__ void misuse(Log* log) {
    if (threadIdx.x) note<<<1, 2000>>>(log, -1);
    __syncthreads();
    if (!threadIdx.x) add(log, cudaPeekAtLastError());
    __syncthreads();
    if (!threadIdx.x) return;
    const char* name = cudaGetErrorName(cudaPeekAtLastError());
    for (int i = 0; name[i]; ++i) log->text[i] = name[i];
    add(log, cudaGetLastError());
    add(log, cudaGetLastError());
    note<<<1, 1, 0, (cudaStream_t)0x1230>>>(log, -1);
    add(log, cudaGetLastError());
    add(log, cudaMemsetAsync(log, 0, 1 << 30));
    add(log, cudaStreamCreateWithFlags(nullptr, cudaStreamNonBlocking));
    void* huge;
    add(log, cudaMalloc(&huge, 1 << 30));
}

CASE(errors) {
    Log* log = new_log();
    misuse<<<1, 2>>>(log);
    expect(log, {0, cudaErrorInvalidConfiguration, 0, cudaErrorInvalidResourceHandle,
                 cudaErrorInvalidValue, cudaErrorInvalidValue, cudaErrorMemoryAllocation});
    CHECK(!strcmp(log->text, "cudaErrorInvalidConfiguration"));
}

__global__ void descend(Log* log, int depth) {
    descend<<<1, 1>>>(log, depth + 1);
    if (int error = cudaGetLastError()) add(log, depth), add(log, error);
}
__global__ void flood(Log* log) {
    for (int i = 0; i < 4; ++i) note<<<1, 1>>>(log, i);
    add(log, cudaGetLastError());
}

CASE(limits) {
    Log* log = new_log();
    descend<<<1, 1>>>(log, 1);
    expect(log, {24, cudaErrorLaunchMaxDepthExceeded});
    OK(cudaDeviceSetLimit(cudaLimitDevRuntimePendingLaunchCount, 3));
    flood<<<1, 1>>>(log = new_log());
    expect(log, {cudaErrorLaunchPendingCountExceeded, 0, 1, 2});
}

__global__ void ask(Log* log) {
    int value;
    size_t limit;
    cudaFuncAttributes attributes;
    cudaDeviceGetAttribute(&value, cudaDevAttrWarpSize, 0), add(log, value);
    cudaGetDeviceCount(&value), add(log, value);
    cudaDeviceGetLimit(&limit, cudaLimitDevRuntimePendingLaunchCount), add(log, limit);
    cudaFuncGetAttributes(&attributes, (void*)note), add(log, attributes.numRegs);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&value, (void*)note, 256, 0), add(log, value);
}

CASE(queries) {
    Log* log = new_log();
    cudaFuncAttributes attributes;
    int blocks;
    OK(cudaFuncGetAttributes(&attributes, note));
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, note, 256, 0));
    ask<<<1, 1>>>(log);
    expect(log, {32, 1, 2048, attributes.numRegs, blocks});
}

__global__ void doom(Log* log) {
    note<<<1, 1>>>(nullptr, 0);
    note<<<1, 1, 0, cudaStreamTailLaunch>>>(log, 0);
}

CASE(fault) {
    doom<<<1, 1>>>(new_log());
    GIVES(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}
