// The runtime API, against its reference. It is built for an H100.
#include <cooperative_groups.h>
#include <cuda_runtime.h>

#include <cassert>
#include <cmath>
#include <cstring>
#include <thread>
#include <vector>

#include "check.h"

namespace cg = cooperative_groups;
constexpr size_t MiB = 1 << 20;
constexpr auto ToDevice = cudaMemcpyHostToDevice, ToHost = cudaMemcpyDeviceToHost;

__device__ int counter = 5;
__constant__ int table[4] = {1, 2, 3, 4};
__managed__ int both = 7;

__global__ void add(int* x, int value) { x[blockIdx.x * blockDim.x + threadIdx.x] += value; }
__global__ void use_symbols() { counter += table[2], both *= 2; }
__global__ void say(int value) {
    printf("thread %d has %.1f and %s\n", threadIdx.x, value / 2.0, "text");
    assert(value > 0);
}
__global__ void __launch_bounds__(256) stage(int* x) {
    __shared__ int fixed[256];
    extern __shared__ int dynamic[];
    fixed[threadIdx.x] = dynamic[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = fixed[threadIdx.x ^ 1] + dynamic[threadIdx.x ^ 2];
}
__global__ void reverse_grid(int* x) {
    x[blockIdx.x] = blockIdx.x;
    cg::this_grid().sync();
    x[gridDim.x + blockIdx.x] = x[gridDim.x - 1 - blockIdx.x];
}
__global__ void read_neighbour(int* x) {
    __shared__ int own;
    const cg::cluster_group cluster = cg::this_cluster();
    own = blockIdx.x;
    cluster.sync();
    x[blockIdx.x] = *cluster.map_shared_rank(&own, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}

static int* zeros(size_t count) {
    int* x;
    OK(cudaMalloc(&x, 4 * count));
    OK(cudaMemset(x, 0, 4 * count));
    return x;
}
static int at(const int* x) {
    int value;
    OK(cudaMemcpy(&value, x, 4, cudaMemcpyDefault));
    return value;
}
static int attribute(cudaDeviceAttr which) {
    int value;
    OK(cudaDeviceGetAttribute(&value, which, 0));
    return value;
}
static size_t free_bytes() {
    size_t available, total;
    OK(cudaMemGetInfo(&available, &total));
    return available;
}
static cudaPointerAttributes describe(const void* pointer) {
    cudaPointerAttributes found;
    OK(cudaPointerGetAttributes(&found, pointer));
    return found;
}

CASE(devices) {
    int number;
    OK(cudaGetDeviceCount(&number));
    CHECK(number == 1);
    GIVES(cudaSetDevice(1), cudaErrorInvalidDevice);
    cudaDeviceProp it;
    GIVES(cudaGetDeviceProperties(&it, -1), cudaErrorInvalidDevice);
    OK(cudaGetDeviceProperties(&it, 0));
    CHECK(strstr(it.name, "H100") && it.major == 9 && it.minor == 0);
    CHECK(it.multiProcessorCount == 132 && attribute(cudaDevAttrMultiProcessorCount) == 132);
    CHECK(it.warpSize == 32 && it.maxThreadsPerBlock == 1024 && it.maxThreadsDim[2] == 64);
    CHECK(it.maxGridSize[0] == 0x7fffffff && it.maxGridSize[1] == 65535);
    CHECK(it.sharedMemPerBlock == 48 << 10 && it.sharedMemPerBlockOptin == 227 << 10);
    CHECK(it.sharedMemPerMultiprocessor == 228 << 10 && it.totalConstMem == 64 << 10);
    CHECK(it.regsPerMultiprocessor == 65536 && it.maxThreadsPerMultiProcessor == 2048);
    CHECK(it.maxBlocksPerMultiProcessor == 32 && it.l2CacheSize == 50 * MiB);
    CHECK(it.clusterLaunch && it.cooperativeLaunch && it.managedMemory && it.unifiedAddressing);
    CHECK(attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio) == 2);
    const double bandwidth = 2e3 * attribute(cudaDevAttrMemoryClockRate) * it.memoryBusWidth / 8;
    CHECK(fabs(bandwidth / 3.35e12 - 1) < 0.01);
    GIVES(cudaDeviceGetAttribute(&number, cudaDeviceAttr(9999), 0), cudaErrorInvalidValue);
    char bus[16];
    OK(cudaDeviceGetPCIBusId(bus, sizeof bus, 0));
    OK(cudaDeviceGetByPCIBusId(&number, bus));
    GIVES(cudaDeviceGetByPCIBusId(&number, "0000:7f:00.0"), cudaErrorInvalidDevice);
    GIVES(cudaSetValidDevices(&(number = 1), 1), cudaErrorInvalidDevice);
    size_t limit;
    OK(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 32 * MiB));
    OK(cudaDeviceGetLimit(&limit, cudaLimitMallocHeapSize));
    CHECK(limit == 32 * MiB);
}

CASE(linear_memory) {
    const size_t before = free_bytes();
    char *x, *none = (char*)1;
    OK(cudaMalloc(&x, 4 * MiB));
    CHECK(size_t(x) % 256 == 0 && free_bytes() == before - 4 * MiB);
    OK(cudaMalloc(&none, 0));
    CHECK(!none);
    GIVES(cudaMalloc(&none, before), cudaErrorMemoryAllocation);
    GIVES(cudaMalloc(&none, ~size_t(0)), cudaErrorMemoryAllocation);
    OK(cudaMemset(x, 0x1ab, 4 * MiB));
    OK(cudaMemset(x + 5, 0, 3 * MiB));
    OK(cudaMemcpy(x + 4 * MiB - 8, x, 8, cudaMemcpyDeviceToDevice));
    std::vector<char> read_back(4 * MiB), expected(4 * MiB, char(0xab));
    memset(&expected[5], 0, 3 * MiB), memset(&expected[4 * MiB - 3], 0, 3);
    OK(cudaMemcpy(read_back.data(), x, 4 * MiB, ToHost));
    CHECK(read_back == expected && describe(x + 9).type == cudaMemoryTypeDevice);
    CHECK(describe(read_back.data()).type == cudaMemoryTypeUnregistered);
    GIVES(cudaMemcpy(x + 1, read_back.data(), 4 * MiB, ToDevice), cudaErrorInvalidValue);
    GIVES(cudaMemcpy(read_back.data(), x, 4, ToDevice), cudaErrorInvalidValue);
    GIVES(cudaMemcpy(x, x, 4, cudaMemcpyKind(7)), cudaErrorInvalidMemcpyDirection);
    GIVES(cudaMemcpyPeer(x, 1, x, 0, 4), cudaErrorInvalidDevice);
    GIVES(cudaFree(x + 256), cudaErrorInvalidValue);
    GIVES(cudaFreeHost(x), cudaErrorInvalidValue);
    OK(cudaFree(x));
    GIVES(cudaFree(x), cudaErrorInvalidValue);
    GIVES(cudaMemset(x, 0, 4), cudaErrorInvalidValue);
    OK(cudaFree(nullptr));
    CHECK(free_bytes() == before);
}

CASE(pitched_memory) {
    char *x, rows[3][5] = {"abcd", "efgh", "ijkl"}, back[3][5] = {};
    size_t pitch;
    OK(cudaMallocPitch(&x, &pitch, 5, 3));
    CHECK(pitch >= 5 && pitch % attribute(cudaDevAttrTexturePitchAlignment) == 0);
    OK(cudaMemcpy2D(x, pitch, rows, 5, 4, 3, ToDevice));
    OK(cudaMemset2D(x + pitch + 1, pitch, '-', 2, 2));
    OK(cudaMemcpy2D(back, 5, x, pitch, 4, 3, ToHost));
    CHECK(!memcmp(back, "abcd\0e--h\0i--l", 15));
    GIVES(cudaMemcpy2D(x, pitch, rows, 3, 4, 3, ToDevice), cudaErrorInvalidPitchValue);

    cudaMemcpy3DParms copy = {};
    char cube[2][2][2] = {{{1, 2}, {3, 4}}, {{5, 6}, {7, 8}}}, row[4];
    OK(cudaMalloc3D(&copy.dstPtr, make_cudaExtent(4, 4, 4)));
    OK(cudaMemset3D(copy.dstPtr, 9, make_cudaExtent(4, 4, 4)));
    copy.srcPtr = make_cudaPitchedPtr(cube, 2, 2, 2), copy.dstPos = make_cudaPos(1, 2, 1);
    copy.extent = make_cudaExtent(2, 2, 2), copy.kind = ToDevice;
    OK(cudaMemcpy3D(&copy));
    OK(cudaMemcpy(row, (char*)copy.dstPtr.ptr + (2 * 4 + 3) * copy.dstPtr.pitch, 4, ToHost));
    CHECK(!memcmp(row, "\x09\x07\x08\x09", 4));
}

CASE(pinned_and_mapped_memory) {
    int *x, *mapped;
    unsigned flags;
    GIVES(cudaHostAlloc(&x, 128, 64), cudaErrorInvalidValue);
    OK(cudaHostAlloc(&x, 128, cudaHostAllocMapped));
    OK(cudaHostGetDevicePointer(&mapped, x, 0));
    OK(cudaHostGetFlags(&flags, x));
    CHECK(flags & cudaHostAllocMapped && describe(x).type == cudaMemoryTypeHost);
    x[31] = 4;
    add<<<1, 32>>>(mapped, 3);
    OK(cudaDeviceSynchronize());
    CHECK(x[31] == 7);
    GIVES(cudaFree(x), cudaErrorInvalidValue);
    OK(cudaFreeHost(x));
    GIVES(cudaHostGetDevicePointer(&mapped, &flags, 0), cudaErrorInvalidValue);
}

CASE(registered_memory) {
    std::vector<int> x(1024, 1);
    int* mapped;
    unsigned flags;
    OK(cudaHostRegister(x.data(), 4096, cudaHostRegisterMapped));
    GIVES(cudaHostRegister(&x[8], 4, 0), cudaErrorHostMemoryAlreadyRegistered);
    OK(cudaHostGetFlags(&flags, x.data()));
    OK(cudaHostGetDevicePointer(&mapped, x.data(), 0));
    CHECK(flags & cudaHostRegisterMapped && describe(mapped).type == cudaMemoryTypeHost);
    x[3] = 10;
    add<<<1, 32>>>(mapped, 2);
    OK(cudaDeviceSynchronize());
    CHECK(x[0] == 3 && x[3] == 12 && x[32] == 1);
    add<<<1, 1024>>>(mapped, 1);
    OK(cudaMemset(&x[4], 0, 4));
    OK(cudaMemcpy(&x[5], mapped + 3, 4, cudaMemcpyDefault));
    CHECK(x[3] == 13 && x[4] == 0 && x[5] == 13 && x[1023] == 2);
    OK(cudaHostUnregister(x.data()));
    GIVES(cudaHostUnregister(x.data()), cudaErrorHostMemoryNotRegistered);
}

CASE(managed_memory) {
    int* x;
    const cudaMemLocation device = {cudaMemLocationTypeDevice, 0};
    GIVES(cudaMallocManaged(&x, 0), cudaErrorInvalidValue);
    OK(cudaMallocManaged(&x, 128));
    x[1] = 20;
    OK(cudaMemAdvise(x, 128, cudaMemAdviseSetPreferredLocation, device));
    OK(cudaMemPrefetchAsync(x, 128, device, 0));
    GIVES(cudaMemPrefetchAsync(x, MiB, device, 0), cudaErrorInvalidValue);
    GIVES(cudaMemAdvise(zeros(1), 4, cudaMemAdviseSetReadMostly, device), cudaErrorInvalidValue);
    add<<<1, 32>>>(x, 1);
    OK(cudaDeviceSynchronize());
    CHECK(x[1] == 21 && describe(x).type == cudaMemoryTypeManaged && describe(x).hostPointer == x);
    OK(cudaFree(x));
}

CASE(stream_ordered_memory) {
    cudaMemPool_t usual, own, current;
    const auto read = [](cudaMemPool_t pool, cudaMemPoolAttr which) {
        uint64_t value = 0;
        OK(cudaMemPoolGetAttribute(pool, which, &value));
        return value;
    };
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned};
    properties.location.type = cudaMemLocationTypeDevice;
    OK(cudaDeviceGetDefaultMemPool(&usual, 0));
    OK(cudaMemPoolCreate(&own, &properties));
    int *x, *y = zeros(1000);
    OK(cudaMallocAsync(&x, 1024, 0));
    OK(cudaMallocFromPoolAsync(&y, 2048, own, 0));
    CHECK(read(usual, cudaMemPoolAttrUsedMemCurrent) == 1024);
    CHECK(read(own, cudaMemPoolAttrUsedMemCurrent) == 2048);
    OK(cudaMemsetAsync(x, 0, 1024));
    add<<<1, 32>>>(x, 6);
    CHECK(at(x) == 6);
    OK(cudaFreeAsync(x, 0));
    CHECK(!read(usual, cudaMemPoolAttrUsedMemCurrent));
    CHECK(read(usual, cudaMemPoolAttrUsedMemHigh) == 1024);
    CHECK(read(usual, cudaMemPoolReuseAllowOpportunistic) == 1);
    uint64_t threshold = ~0ull;
    OK(cudaMemPoolSetAttribute(own, cudaMemPoolAttrReleaseThreshold, &threshold));
    CHECK(read(own, cudaMemPoolAttrReleaseThreshold) == threshold);
    OK(cudaDeviceSetMemPool(0, own));
    OK(cudaDeviceGetMemPool(&current, 0));
    CHECK(current == own);
    OK(cudaMemPoolDestroy(own));
    OK(cudaDeviceGetMemPool(&current, 0));
    CHECK(current == usual);
    GIVES(cudaMemPoolDestroy(usual), cudaErrorInvalidValue);
}

CASE(symbols) {
    int value = 30, *address;
    size_t size;
    CHECK(both == 7);
    OK(cudaMemcpyToSymbol(table, &value, 4, 8));
    use_symbols<<<1, 1>>>();
    use_symbols<<<1, 1>>>();
    OK(cudaMemcpyFromSymbol(&value, counter, 4));
    CHECK(value == 65 && both == 28);
    OK(cudaGetSymbolAddress((void**)&address, counter));
    OK(cudaGetSymbolSize(&size, table));
    CHECK(at(address) == 65 && size == 16);
    GIVES(cudaMemcpyToSymbol(table, &value, 4, 16), cudaErrorInvalidValue);
    GIVES(cudaMemcpyToSymbol(value, &value, 4), cudaErrorInvalidSymbol);
    GIVES(cudaMemcpyToSymbol(table, &value, 4, 0, ToHost), cudaErrorInvalidMemcpyDirection);
    OK(cudaDeviceReset());
    OK(cudaMemcpyFromSymbol(&value, counter, 4));
    CHECK(value == 5);
}

CASE(streams_and_events) {
    cudaStream_t stream;
    cudaEvent_t start, untimed, unrecorded;
    int least, greatest, priority;
    unsigned flags;
    float time;
    OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    OK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -100));
    OK(cudaStreamGetPriority(stream, &priority));
    OK(cudaStreamGetFlags(stream, &flags));
    CHECK(greatest < least && priority == greatest && flags == cudaStreamNonBlocking);
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&unrecorded));
    GIVES(cudaEventCreateWithFlags(&untimed, cudaEventInterprocess), cudaErrorInvalidValue);
    OK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
    OK(cudaEventRecord(start, stream));
    OK(cudaEventRecord(untimed, stream));
    OK(cudaEventQuery(unrecorded));
    OK(cudaStreamWaitEvent(stream, unrecorded));
    OK(cudaStreamSynchronize(stream));
    GIVES(cudaEventElapsedTime(&time, start, untimed), cudaErrorInvalidResourceHandle);
    GIVES(cudaEventElapsedTime(&time, start, unrecorded), cudaErrorInvalidResourceHandle);
    OK(cudaStreamDestroy(stream));
    OK(cudaEventDestroy(start));
    GIVES(cudaStreamQuery(stream), cudaErrorInvalidResourceHandle);
    GIVES(cudaEventRecord(start), cudaErrorInvalidResourceHandle);
    GIVES(cudaStreamDestroy(0), cudaErrorInvalidResourceHandle);
}

CASE(stream_attributes_and_batches) {
    cudaStream_t first, second;
    OK(cudaStreamCreate(&first));
    OK(cudaStreamCreate(&second));
    cudaStreamAttrValue given = {}, found;
    given.syncPolicy = cudaSyncPolicyYield;
    OK(cudaStreamSetAttribute(first, cudaStreamAttributeSynchronizationPolicy, &given));
    OK(cudaStreamCopyAttributes(second, first));
    OK(cudaStreamGetAttribute(second, cudaStreamAttributeSynchronizationPolicy, &found));
    CHECK(found.syncPolicy == cudaSyncPolicyYield);
    given.priority = -1;
    OK(cudaStreamSetAttribute(first, cudaStreamAttributePriority, &given));
    OK(cudaStreamGetPriority(first, &found.priority));
    CHECK(found.priority == -1);

    int *x = zeros(4), values[] = {5, 6, 7};
    void* to[] = {x + 3, x};
    const void* from[] = {values, values + 1};
    size_t sizes[] = {4, 8}, index = 0;
    cudaMemcpyAttributes order = {cudaMemcpySrcAccessOrderStream};
    OK(cudaMemcpyBatchAsync(to, from, sizes, 2, &order, &index, 1, first));
    CHECK(at(x + 3) == 5 && at(x + 1) == 7);
    GIVES(cudaMemcpyBatchAsync(to, from, sizes, 2, &order, &index, 1, 0), cudaErrorInvalidValue);
}

CASE(callbacks) {
    static cudaStream_t stream;
    int* x;
    OK(cudaStreamCreate(&stream));
    OK(cudaMallocHost(&x, 4));
    *x = 1;
    add<<<1, 1, 0, stream>>>(x, 2);
    OK(cudaLaunchHostFunc(stream, [](void* x) { *(int*)x *= 10; }, x));
    add<<<1, 1, 0, stream>>>(x, 4);
    const auto negate = [](cudaStream_t given, cudaError_t status, void* x) {
        CHECK(given == stream && status == cudaSuccess);
        *(int*)x *= -1;
    };
    OK(cudaStreamAddCallback(stream, negate, x, 0));
    OK(cudaStreamSynchronize(stream));
    CHECK(*x == -34);
}

CASE(launch_errors) {
    int* x = zeros(1024);
    add<<<1, 1025>>>(x, 1);
    GIVES(cudaPeekAtLastError(), cudaErrorInvalidConfiguration);
    add<<<1, 1>>>(x, 1);  // a call that succeeds leaves the last error as it is
    GIVES(cudaGetLastError(), cudaErrorInvalidConfiguration);
    OK(cudaGetLastError());
    add<<<0, 1>>>(x, 1);
    GIVES(cudaGetLastError(), cudaErrorInvalidConfiguration);
    add<<<dim3(1, 65536), 1>>>(x, 1);
    GIVES(cudaGetLastError(), cudaErrorInvalidConfiguration);
    GIVES(cudaLaunchKernel((void*)free_bytes, 1, 1, nullptr), cudaErrorInvalidDeviceFunction);
    CHECK(at(x) == 1);
    CHECK(!strcmp(cudaGetErrorName(cudaErrorInvalidValue), "cudaErrorInvalidValue"));
    CHECK(!strcmp(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory"));
    CHECK(!strcmp(cudaGetErrorName(cudaError_t(77777)), "unrecognized error code"));
}

CASE(function_attributes_and_occupancy) {
    cudaFuncAttributes it;
    OK(cudaFuncGetAttributes(&it, stage));
    CHECK(it.sharedSizeBytes == 1024 && it.maxThreadsPerBlock == 256 && it.binaryVersion == 90);
    CHECK(it.numRegs > 0 && it.numRegs <= 32 && it.maxDynamicSharedSizeBytes == 47 << 10);
    int *x = zeros(256), blocks, threads;
    stage<<<1, 32, 100 << 10>>>(x);
    GIVES(cudaGetLastError(), cudaErrorInvalidValue);
    const auto most = cudaFuncAttributeMaxDynamicSharedMemorySize;
    GIVES(cudaFuncSetAttribute(stage, most, 227 << 10), cudaErrorInvalidValue);
    OK(cudaFuncSetAttribute(stage, most, 100 << 10));
    add<<<1, 32>>>(x, 4);
    stage<<<1, 32, 100 << 10>>>(x);
    CHECK(at(x) == 8);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 256, 0));
    CHECK(blocks == 2048 / 256);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 32, 0));
    CHECK(blocks == 32);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, stage, 32, 36 << 10));
    CHECK(blocks == 228 / (36 + 1 + 1));
    size_t shared;
    OK(cudaOccupancyAvailableDynamicSMemPerBlock(&shared, stage, 4, 32));
    CHECK(shared == (228 / 4 - 1 - 1) << 10);
    OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, add));
    CHECK(threads == 1024 && blocks == 2 * 132);
}

CASE(cooperative_launch) {
    int* x = zeros(8);
    void* words[] = {&x};
    OK(cudaLaunchCooperativeKernel((void*)reverse_grid, 4, 1, words));
    CHECK(at(x + 4) == 3 && at(x + 6) == 1);
    GIVES(cudaLaunchCooperativeKernel((void*)reverse_grid, 132 * 32 + 1, 1, words),
          cudaErrorCooperativeLaunchTooLarge);
}

CASE(cluster_launch) {
    int *x = zeros(16), size;
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cudaLaunchConfig_t config = {16, 1, 0, 0, &cluster, 1};
    cluster.val.clusterDim = {4, 1, 1};
    OK(cudaLaunchKernelEx(&config, read_neighbour, x));
    CHECK(at(x + 4) == 5 && at(x + 7) == 4);
    OK(cudaOccupancyMaxPotentialClusterSize(&size, read_neighbour, &config));
    CHECK(size == 8);
    OK(cudaOccupancyMaxActiveClusters(&size, read_neighbour, &config));
    CHECK(size > 132 * 32 / 4 * 0.9 && size <= 132 * 32 / 4);  // a GPC may have SMs left over
    cluster.val.clusterDim.x = 3;
    GIVES(cudaLaunchKernelEx(&config, read_neighbour, x), cudaErrorInvalidClusterSize);
    cluster.val.clusterDim.x = 16;
    GIVES(cudaLaunchKernelEx(&config, read_neighbour, x), cudaErrorInvalidClusterSize);
    OK(cudaFuncSetAttribute(read_neighbour, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    OK(cudaLaunchKernelEx(&config, read_neighbour, x));
    CHECK(at(x + 7) == 8 && at(x + 15) == 0);
}

CASE(host_threads) {
    int* x = zeros(8);
    unsigned long long ids[8];
    std::vector<std::thread> threads;
    for (int i = 0; i < 8; ++i)
        threads.emplace_back([=, &ids] {
            OK(cudaStreamGetId(cudaStreamPerThread, &ids[i]));
            for (int k = 0; k < 5; ++k) add<<<1, 1, 0, cudaStreamPerThread>>>(x + i, i);
            OK(cudaStreamSynchronize(cudaStreamPerThread));
            OK(cudaPeekAtLastError());
            GIVES(cudaSetDevice(9), cudaErrorInvalidDevice);
        });
    for (std::thread& it : threads) it.join();
    OK(cudaGetLastError());  // each thread has its own
    for (int i = 1; i < 8; ++i) CHECK(at(x + i) == 5 * i && ids[i] != ids[0]);
}

CASE(device_printf) {
    puts("before");
    say<<<1, 2>>>(3);
    OK(cudaDeviceSynchronize());
    puts("after");
}

// The cases from here on make a kernel fault.

CASE(fault_is_sticky) {
    int *x = zeros(32), *y, count;
    static cudaError_t seen;
    add<<<1, 33>>>(x, 1);
    OK(cudaGetLastError());  // the launch itself was valid
    cudaStreamAddCallback(0, [](cudaStream_t, cudaError_t status, void*) { seen = status; }, 0, 0);
    GIVES(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    GIVES(seen, cudaErrorIllegalAddress);
    GIVES(cudaGetLastError(), cudaErrorIllegalAddress);
    GIVES(cudaGetLastError(), cudaErrorIllegalAddress);
    GIVES(cudaMalloc(&y, 4), cudaErrorIllegalAddress);
    OK(cudaGetDeviceCount(&count));
}

CASE(fault_of_alignment) {
    int *x = zeros(32), value;
    add<<<1, 1>>>((int*)((char*)x + 2), 1);
    GIVES(cudaMemcpy(&value, x, 4, ToHost), cudaErrorMisalignedAddress);
}

CASE(fault_of_assertion) {
    say<<<1, 1>>>(-1);
    GIVES(cudaStreamSynchronize(0), cudaErrorAssert);
}
