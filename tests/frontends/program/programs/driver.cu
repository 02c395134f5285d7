// The driver API, against its reference. It is built for an H100.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <cstring>
#include <cuda/ptx>
#include <vector>

#include "check.h"

constexpr size_t MiB = 1 << 20;
constexpr CUresult Invalid = CUDA_ERROR_INVALID_VALUE;
#define PTX ".version 8.0\n.target sm_80\n.address_size 64\n"
static const char caller[] = PTX R"(
.extern .func (.param .b32 result) seven();
.visible .entry store(.param .u64 out) {
    .reg .b32 value;
    .reg .b64 address;
    .param .b32 result;
    call (result), seven, ();
    ld.param.b32 value, [result];
    ld.param.u64 address, [out];
    st.u32 [address], value;
})";
static const char callee[] = PTX ".visible .func (.param .b32 r) seven() { st.param.b32 [r], 7; ret; }";
static const char broken[] = PTX ".visible .entry store() { nonsense; }";
static const char source[] = R"(
__device__ int offset = 100;
extern "C" __global__ void fill(int* x, int value) { x[threadIdx.x] = value + offset; })";

__global__ void count_up(int* x) { x[threadIdx.x] = threadIdx.x; }
__global__ void load_box(const __grid_constant__ CUtensorMap map, int* out, int x, int y) {
    using namespace cuda::ptx;
    __shared__ alignas(128) int box[8];
    __shared__ uint64_t barrier;
    mbarrier_init(&barrier, 1);
    fence_proxy_async();
    mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, &barrier, sizeof box);
    const int corner[] = {x, y};
    cp_async_bulk_tensor(space_cluster, space_global, box, &map, corner, &barrier);
    while (!mbarrier_try_wait_parity(&barrier, 0)) {}
    for (int i = 0; i < 8; ++i) out[i] = box[i];
}

static CUdeviceptr start(size_t bytes = 128) {
    CUcontext context;
    CUdeviceptr x;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuMemAlloc(&x, bytes));
    return x;
}
static int at(CUdeviceptr address) {
    int value;
    OK(cuMemcpyDtoH(&value, address, 4));
    return value;
}
static CUresult launch(CUfunction function, void** words, int threads = 1, void** extra = nullptr) {
    return cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, 0, words, extra);
}
static std::string compiled(const char* text, const char* arch, const char* more = "-w") {
    nvrtcProgram program;
    const char* options[] = {arch, more};
    OK(nvrtcCreateProgram(&program, text, "kernel.cu", 0, nullptr, nullptr));
    OK(nvrtcCompileProgram(program, 2, options));
    const bool is_ptx = strstr(arch, "compute");
    size_t size;
    OK((is_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &size));
    std::string image(size, 0);
    OK((is_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, image.data()));
    return image;
}

CASE(contexts) {
    CUcontext context, current;
    int value;
    GIVES(cuInit(1), Invalid);
    OK(cuInit(0));
    GIVES(cuDeviceGet(&value, 1), CUDA_ERROR_INVALID_DEVICE);
    OK(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0));
    CHECK(value == 1);
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    OK(cuCtxPopCurrent(&current));
    CHECK(current == context);
    OK(cuCtxPushCurrent(context));
    OK(cuCtxGetCurrent(&current));
    CHECK(current == context);
    OK(cuCtxDestroy(context));
    const char* name;
    OK(cuGetErrorName(CUDA_ERROR_NOT_FOUND, &name));
    CHECK(!strcmp(name, "CUDA_ERROR_NOT_FOUND"));
    GIVES(cuGetErrorString(CUresult(77777), &name), Invalid);
    CHECK(!name);
}

CASE(memory) {
    CUdeviceptr x = start(), base, unused;
    size_t size;
    GIVES(cuMemAlloc(&unused, 0), Invalid);
    GIVES(cuMemAllocPitch(&unused, &size, 8, 8, 3), Invalid);
    OK(cuMemsetD32(x, 0x01020304, 32));
    OK(cuMemsetD16(x + 6, 0xbeef, 1));
    CHECK(at(x) == 0x01020304 && at(x + 4) == int(0xbeef0304));
    GIVES(cuMemsetD32(x + 2, 0, 1), Invalid);
    OK(cuStreamWriteValue64(0, x + 8, 3ull << 32, 0));
    CHECK(at(x + 8) == 0 && at(x + 12) == 3);
    OK(cuMemGetAddressRange(&base, &size, x + 100));
    CHECK(base == x && size == 128);
    unsigned type;
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void* outs[] = {&type, &size};
    OK(cuPointerGetAttributes(2, which, outs, x + 4));
    CHECK(type == CU_MEMORYTYPE_DEVICE && size == 128);
    OK(cuPointerGetAttributes(2, which, outs, CUdeviceptr(&type)));
    CHECK(!type && !size);
    GIVES(cuPointerGetAttribute(&type, which[0], CUdeviceptr(&type)), Invalid);
}

CASE(modules_from_nvrtc) {
    CUdeviceptr x = start(), offset;
    for (const char* arch : {"-arch=compute_80", "-arch=sm_90"}) {
        CUmodule module;
        CUfunction fill;
        size_t size;
        OK(cuModuleLoadData(&module, compiled(source, arch).data()));
        GIVES(cuModuleGetFunction(&fill, module, "absent"), CUDA_ERROR_NOT_FOUND);
        OK(cuModuleGetFunction(&fill, module, "fill"));
        OK(cuModuleGetGlobal(&offset, &size, module, "offset"));
        CHECK(size == 4 && at(offset) == 100);
        OK(cuMemsetD32(offset, 200, 1));
        struct {
            CUdeviceptr x;
            int value;
        } given = {x, 1};
        void* words[] = {&given.x, &given.value};
        OK(launch(fill, words));
        CHECK(at(x) == 201);
        given.value = 2, size = 12;
        void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &given, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                         CU_LAUNCH_PARAM_END};
        OK(launch(fill, nullptr, 1, extra));
        CHECK(at(x) == 202);
        GIVES(launch(fill, words, 2000), Invalid);
        OK(cuModuleUnload(module));
        GIVES(launch(fill, words), CUDA_ERROR_INVALID_HANDLE);
    }
}

CASE(libraries) {
    CUdeviceptr x = start();
    CUlibrary library;
    CUkernel kernel;
    size_t offset, size;
    int value = 5;
    OK(cuLibraryLoadData(&library, compiled(source, "-arch=sm_90").data(), 0, 0, 0, 0, 0, 0));
    OK(cuLibraryGetKernel(&kernel, library, "fill"));
    OK(cuKernelGetParamInfo(kernel, 1, &offset, &size));
    CHECK(offset == 8 && size == 4);
    void* words[] = {&x, &value};
    OK(launch(CUfunction(kernel), words));
    CHECK(at(x) == 105);
    OK(cuLibraryUnload(library));
}

CASE(bad_modules) {
    start();
    CUmodule module;
    char log[200] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void* values[] = {log, (void*)sizeof log};
    GIVES(cuModuleLoadDataEx(&module, broken, 2, options, values), CUDA_ERROR_INVALID_PTX);
    CHECK(strstr(log, "line 4") && size_t(values[1]) == strlen(log));
    GIVES(cuModuleLoadData(&module, "no code at all"), CUDA_ERROR_INVALID_IMAGE);
    GIVES(cuModuleLoadData(&module, compiled(source, "-arch=sm_80").data()),
          CUDA_ERROR_NO_BINARY_FOR_GPU);
    GIVES(cuModuleLoad(&module, "absent.cubin"), CUDA_ERROR_FILE_NOT_FOUND);
    GIVES(cuModuleLoad(&module, "/dev/zero"), CUDA_ERROR_FILE_NOT_FOUND);
}

CASE(linking) {
    CUdeviceptr x = start();
    std::string eight = compiled(R"(extern "C" __device__ int seven() { return 8; })", "-arch=sm_90", "-dc");
    for (const bool takes_cubin : {false, true}) {
        CUlinkState state;
        char log[200] = "?";
        CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        void *values[] = {log, (void*)sizeof log}, *cubin, *words[] = {&x};
        size_t size;
        const auto add = [&](CUjitInputType type, std::string data) {
            return cuLinkAddData(state, type, data.data(), data.size(), nullptr, 0, 0, 0);
        };
        OK(cuLinkCreate(2, options, values, &state));
        GIVES(add(CU_JIT_INPUT_PTX, broken), CUDA_ERROR_INVALID_PTX);
        OK(add(CU_JIT_INPUT_PTX, caller));
        CHECK(cuLinkComplete(state, &cubin, &size) && strstr(log, "seven"));
        OK(takes_cubin ? add(CU_JIT_INPUT_CUBIN, eight) : add(CU_JIT_INPUT_PTX, callee));
        OK(cuLinkComplete(state, &cubin, &size));
        CHECK(!*log && size > 64 && !memcmp(cubin, "\177ELF", 4));
        CUmodule module;
        CUfunction store;
        OK(cuModuleLoadData(&module, cubin));
        OK(cuLinkDestroy(state));
        GIVES(cuLinkDestroy(state), CUDA_ERROR_INVALID_HANDLE);
        OK(cuModuleGetFunction(&store, module, "store"));
        OK(launch(store, words));
        CHECK(at(x) == 7 + takes_cubin);
    }
}

CASE(linking_code_for_one_gpu) {
    CUdeviceptr x = start();
    int value = 1;
    CUlinkState state;
    CUmodule module;
    CUfunction fill;
    void *cubin, *words[] = {&x, &value};
    std::string ptx = compiled(source, "-arch=compute_90a");
    OK(cuLinkCreate(0, nullptr, nullptr, &state));
    OK(cuLinkAddData(state, CU_JIT_INPUT_PTX, ptx.data(), ptx.size(), nullptr, 0, 0, 0));
    OK(cuLinkComplete(state, &cubin, nullptr));
    OK(cuModuleLoadData(&module, cubin));
    OK(cuModuleGetFunction(&fill, module, "fill"));
    OK(launch(fill, words));
    CHECK(at(x) == 101);
}

CASE(entry_points) {
    void* found;
    CUdriverProcAddressQueryResult status;
    OK(cuGetProcAddress("cuMemAlloc", &found, 13000, 0, &status));
    CHECK(found == (void*)cuMemAlloc && status == CU_GET_PROC_ADDRESS_SUCCESS);
    OK(cuGetProcAddress("cuMemAllocAsync", &found, 11000, 0, &status));
    CHECK(!found && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    OK(cuGetProcAddress("malloc", &found, 13000, 0, &status));
    CHECK(!found && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    GIVES(cuGetProcAddress("cuInit", &found, 99000, 0, &status), Invalid);
    const auto first = PFN_cuGetProcAddress_v11030(dlsym(RTLD_DEFAULT, "cuGetProcAddress"));
    OK(first("cuStreamGetId", &found, 13000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
    unsigned long long own, legacy, per_thread;
    start();
    OK(PFN_cuStreamGetId_v12000(found)(0, &own));
    OK(cuStreamGetId(0, &legacy));
    OK(cuStreamGetId(CU_STREAM_PER_THREAD, &per_thread));
    CHECK(own == per_thread && own != legacy);
    OK(cudaGetDriverEntryPointByVersion("cuCtxCreate", &found, 13000, 0));
    CHECK(found == (void*)cuCtxCreate);
}

static const CUmemAllocationProp on_device = {
    CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
static const CUmemAccessDesc writable = {on_device.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

CASE(virtual_memory) {
    start();
    size_t page, before, available, total;
    CUdeviceptr x;
    CUmemGenericAllocationHandle first, second, retained;
    unsigned long long access;
    OK(cuMemGetAllocationGranularity(&page, &on_device, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(cuMemGetInfo(&before, &total));
    OK(cuMemAddressReserve(&x, 4 * page, 64 * MiB, 0, 0));
    CHECK(x % (64 * MiB) == 0);
    GIVES(cuMemCreate(&first, page + 4096, &on_device, 0), Invalid);
    GIVES(cuMemCreate(&first, 1024 * 1024 * MiB, &on_device, 0), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemCreate(&first, page, &on_device, 0));
    OK(cuMemCreate(&second, 2 * page, &on_device, 0));
    GIVES(cuMemMap(x + 3 * page, 2 * page, 0, second, 0), Invalid);
    OK(cuMemMap(x, page, 0, first, 0));
    GIVES(cuMemMap(x, page, 0, second, 0), Invalid);
    OK(cuMemMap(x + page, 2 * page, 0, second, 0));
    GIVES(cuMemsetD32(x, 0, 1), Invalid);  // a mapping starts with no access
    GIVES(cuMemSetAccess(x, 4 * page, &writable, 1), Invalid);
    OK(cuMemSetAccess(x, 3 * page, &writable, 1));
    OK(cuMemGetAccess(&access, &writable.location, x + page));
    CHECK(access == writable.flags);

    int across[32];
    count_up<<<1, 32>>>((int*)(x + page) - 16);
    OK(cuMemcpyDtoH(across, x + page - 64, sizeof across));
    CHECK(across[15] == 15 && across[16] == 16 && across[31] == 31);

    GIVES(cuMemUnmap(x + page, page), Invalid);
    GIVES(cuMemAddressFree(x, 4 * page), Invalid);
    OK(cuMemUnmap(x, 3 * page));
    GIVES(cuMemsetD32(x, 0, 1), Invalid);
    OK(cuMemMap(x, 2 * page, 0, second, 0));
    OK(cuMemMap(x + 2 * page, page, 0, first, 0));
    OK(cuMemMap(x + 3 * page, page, 0, first, 0));
    OK(cuMemSetAccess(x, 4 * page, &writable, 1));
    OK(cuMemRelease(first));
    OK(cuMemRelease(second));
    GIVES(cuMemRelease(second), Invalid);
    CHECK(at(x) == 16 && at(x + 3 * page - 4) == 15);
    OK(cuMemsetD32(x + 2 * page, 77, 1));
    CHECK(at(x + 3 * page) == 77);
    OK(cuMemRetainAllocationHandle(&retained, (void*)(x + page)));
    CHECK(retained == second);
    OK(cuMemUnmap(x, 4 * page));
    OK(cuMemGetInfo(&available, &total));
    CHECK(available == before - 2 * page);
    OK(cuMemRelease(retained));
    OK(cuMemAddressFree(x, 4 * page));
    OK(cuMemGetInfo(&available, &total));
    CHECK(available == before);
}

CASE(tensor_maps) {
    const CUdeviceptr x = start(2048), out = start();
    count_up<<<1, 512>>>((int*)x);
    CUtensorMap map;
    cuuint64_t extents[] = {10, 6}, stride = 64;
    cuuint32_t box[] = {4, 2}, steps[] = {1, 1};
    const auto encode = [&](CUdeviceptr address, int fill = 0) {
        return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, (void*)address, extents,
                                      &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                      CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                      CUtensorMapFloatOOBfill(fill));
    };
    const auto box_at = [&](int column, int row) {
        std::vector<int> read_back(8);
        load_box<<<1, 1>>>(map, (int*)out, column, row);
        OK(cuMemcpyDtoH(read_back.data(), out, 32));
        return read_back;
    };
    OK(encode(x));
    CHECK(box_at(4, 1) == std::vector({20, 21, 22, 23, 36, 37, 38, 39}));
    CHECK(box_at(8, 5) == std::vector({88, 89, 0, 0, 0, 0, 0, 0}));
    OK(cuTensorMapReplaceAddress(&map, (void*)(x + 400)));
    CHECK(box_at(0, 0) == std::vector({100, 101, 102, 103, 116, 117, 118, 119}));
    box[1] = 6, steps[1] = 3;
    OK(encode(x));
    CHECK(box_at(0, 1) == std::vector({16, 17, 18, 19, 64, 65, 66, 67}));
    GIVES(encode(x + 4), Invalid);
    GIVES(encode(x, 1), Invalid);
    stride = 40;
    GIVES(encode(x), Invalid);
    stride = 64, box[0] = 3;
    GIVES(encode(x), Invalid);
}

CASE(fault_in_an_unmapped_range) {
    start();
    CUdeviceptr x;
    OK(cuMemAddressReserve(&x, 2 * MiB, 0, 0, 0));
    count_up<<<1, 1>>>((int*)x);
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}
