// The tensor maps that only the driver API can make: im2col, and Blackwell's packed formats.
#include <cuda.h>

#include "check.h"

#define LOAD(mode) "cp.async.bulk.tensor." mode ".shared::cluster.global.mbarrier::complete_tx::bytes"

__managed__ __align__(32) unsigned char tensor[4096], out[1024];

__global__ void load(const __grid_constant__ CUtensorMap map, bool is_im2col, int bytes) {
    __shared__ __align__(1024) unsigned char tile[sizeof out];
    __shared__ unsigned long long landed;
    const unsigned to = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&landed);
    memset(tile, 0, sizeof tile);
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
    if (is_im2col)  // from the pixel at x = 2 and y = 1, for the filter's tap at x = 2 and y = 0
        asm volatile(LOAD("4d.im2col") " [%0], [%1, {0, 2, 1, 0}], [%2], {2, 0};" ::"r"(to), "l"(&map), "r"(barrier) : "memory");
    else
        asm volatile(LOAD("2d") " [%0], [%1, {0, 1}], [%2];" ::"r"(to), "l"(&map), "r"(barrier) : "memory");
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }" ::"r"(barrier) : "memory");
    for (int n = 0; n < sizeof out; ++n) out[n] = tile[n];
}

const cuuint32_t kSteps[] = {1, 1, 1, 1};
#define PLAIN CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE

void fill() {
    for (int n = 0; n < sizeof tensor; ++n) tensor[n] = n % 251 + 1;
}

// A filter of 3 x 3 with a padding of 1, over two images of 5 x 4 pixels with 16 channels.
CASE(im2col) {
    fill();
    const cuuint64_t extents[] = {16, 5, 4, 2}, strides[] = {16, 80, 320};
    const int corner[] = {-1, -1};
    CUtensorMap map;
    OK(cuTensorMapEncodeIm2col(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, tensor, extents, strides, corner, corner, 16, 32, kSteps, PLAIN));
    load<<<1, 1>>>(map, true, 32 * 16);
    OK(cudaDeviceSynchronize());
    for (int n = 0; n < 32 * 16; ++n) {
        const int output = 2 * 5 + 3 + n / 16, x = output % 5 - 1 + 2, y = output / 5 % 4 - 1, image = output / 20;
        const bool is_inside = x < 5 && y >= 0 && image < 2;
        CHECK(out[n] == (is_inside ? tensor[image * 320 + y * 80 + x * 16 + n % 16] : 0));
    }
}

// Each 16 elements start 16 bytes of shared memory, unless the format has no padding.
CASE(packed) {
    fill();
    const struct { CUtensorMapDataType type; int bits, pitch; } formats[] = {
        {CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B, 4, 8},
        {CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B, 4, 16},
        {CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B, 6, 16}};
    for (const auto& it : formats) {
        const cuuint64_t extents[] = {128, 8}, strides[] = {128};
        const cuuint32_t box[] = {128, 4};
        CUtensorMap map;
        OK(cuTensorMapEncodeTiled(&map, it.type, 2, tensor, extents, strides, box, kSteps, PLAIN));
        load<<<1, 1>>>(map, false, 4 * 16 * it.bits);
        OK(cudaDeviceSynchronize());
        for (int piece = 0; piece < 4 * 8; ++piece)
            for (int n = 0; n < 2 * it.bits; ++n)
                CHECK(out[piece * it.pitch + n] == tensor[(1 + piece / 8) * 128 + piece % 8 * 2 * it.bits + n]);
    }
}
