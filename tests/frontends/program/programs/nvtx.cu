#include <nvtx3/nvToolsExt.h>

#include <thread>

#include "check.h"

__global__ void touch(float* x) { x[threadIdx.x] = 1; }

CASE(ranges) {
    float* x;
    OK(cudaMalloc(&x, 128));
    CHECK(nvtxRangePop() < 0);
    CHECK(nvtxRangePushA("outer") == 0);
    touch<<<1, 32>>>(x);
    CHECK(nvtxRangePushW(L"inner \u00b5") == 1);
    touch<<<1, 32>>>(x);
    CHECK(nvtxRangePop() == 1);
    std::thread([&] {
        CHECK(nvtxRangePushA("left open") == 0);
        touch<<<1, 32>>>(x);
    }).join();
    CHECK(nvtxRangePop() == 0);

    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = nvtxDomainRegisterStringA(domain, "wait");
    nvtxRangeId_t id = nvtxDomainRangeStartEx(domain, &attributes);
    OK(cudaDeviceSynchronize());
    nvtxDomainRangeEnd(domain, id);
    nvtxMarkA("done");
    nvtxMarkA(nullptr);
}
