// Textures and surfaces, against the formulas of the programming guide's "Texture Fetching".
#include <cuda.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "check.h"

using Texture = cudaTextureObject_t;
using Floats = std::vector<float>;

template <class T, class F>
__global__ void apply(T* out, int count, F f) {
    if (const int i = blockIdx.x * blockDim.x + threadIdx.x; i < count) out[i] = f(i);
}

template <class T, class F>
std::vector<T> on_device(int count, F f) {
    std::vector<T> values(count);
    T* out;
    OK(cudaMalloc(&out, count * sizeof(T)));
    apply<<<(count + 63) / 64, 64>>>(out, count, f);
    OK(cudaMemcpy(values.data(), out, count * sizeof(T), cudaMemcpyDeviceToHost));
    OK(cudaFree(out));
    return values;
}

Floats noise(int count) {
    Floats values(count);
    for (float& it : values) it = rand() % 1000 / 8.0f;
    return values;
}

template <class T>
void upload(cudaArray_t array, const T* data) {
    cudaExtent extent;
    OK(cudaArrayGetInfo(nullptr, &extent, nullptr, array));
    cudaMemcpy3DParms copy{};
    copy.extent = {extent.width, std::max<size_t>(extent.height, 1),
                   std::max<size_t>(extent.depth, 1)};
    copy.srcPtr = {(void*)data, extent.width * sizeof(T), extent.width, copy.extent.height};
    copy.dstArray = array, copy.kind = cudaMemcpyHostToDevice;
    OK(cudaMemcpy3D(&copy));
}

template <class T>
cudaResourceDesc array_of(const std::vector<T>& data, cudaExtent extent, unsigned flags = 0) {
    cudaResourceDesc resource{cudaResourceTypeArray};
    const auto channels = cudaCreateChannelDesc<T>();
    OK(cudaMalloc3DArray(&resource.res.array.array, &channels, extent, flags));
    upload(resource.res.array.array, data.data());
    return resource;
}

cudaTextureDesc sampling(int mode = cudaAddressModeClamp, bool linear = false,
                         bool normalized = false) {
    cudaTextureDesc it{};
    for (auto& axis : it.addressMode) axis = cudaTextureAddressMode(mode);
    it.filterMode = cudaTextureFilterMode(linear), it.normalizedCoords = normalized;
    it.borderColor[0] = -7;
    return it;
}

Texture texture_of(const cudaResourceDesc& resource, const cudaTextureDesc& how = sampling()) {
    Texture texture;
    OK(cudaCreateTextureObject(&texture, &resource, &how, nullptr));
    return texture;
}

cudaSurfaceObject_t surface_of(const cudaResourceDesc& resource) {
    cudaSurfaceObject_t surface;
    OK(cudaCreateSurfaceObject(&surface, &resource));
    return surface;
}

// The guide's value at a point. It folds a coordinate into range first, and then its texels.
double expected(const float* data, std::vector<int> sizes, const float* point,
                const cudaTextureDesc& how) {
    const int mode = how.normalizedCoords || how.addressMode[0] == cudaAddressModeBorder
                         ? how.addressMode[0]
                         : cudaAddressModeClamp;
    double sum = 0;
    for (int corner = 0; corner < 1 << sizes.size(); ++corner) {
        double weight = 1;
        int index = 0, stride = 1;
        bool in_border = false;
        for (size_t axis = 0; axis < sizes.size(); stride *= sizes[axis++]) {
            const int n = sizes[axis], upper = corner >> axis & 1;
            double x = point[axis];
            const double fraction = x - floor(x);
            if (mode == cudaAddressModeWrap) x = fraction;
            if (mode == cudaAddressModeMirror) x = int(floor(x)) % 2 ? 1 - fraction : fraction;
            x = x * (how.normalizedCoords ? n : 1) - (how.filterMode ? 0.5 : 0);
            const double alpha = how.filterMode ? round((x - floor(x)) * 256) / 256 : 0;
            const int i = int(floor(x)) + upper;
            weight *= upper ? alpha : 1 - alpha;
            in_border |= mode == cudaAddressModeBorder && (i < 0 || i >= n);
            index += stride * (mode == cudaAddressModeWrap ? (i + n) % n : std::clamp(i, 0, n - 1));
        }
        sum += weight * (in_border ? how.borderColor[0] : data[index]);
    }
    return sum;
}

// It runs from -1.5 to 2.5, and is never on the edge of a texel or between two weights.
__host__ __device__ float coordinate(int i, int axis) {
    return ((i * (389 + 212 * axis) + 77 * axis) % 2048 * 8 + 1) / 4096.0f - 1.5f;
}

bool near(double a, double b) { return std::abs(a - b) < 1e-4; }

void check_modes(std::vector<int> sizes) {
    const Floats data = noise(5 * 7 * 3);
    const int rank = sizes.size();
    const auto array = array_of(data, {5, rank > 1 ? 7u : 0u, rank > 2 ? 3u : 0u});
    for (int choice = 0; choice < 16; ++choice) {
        const auto how = sampling(choice % 4, choice & 4, choice & 8);
        const Texture t = texture_of(array, how);
        const float scale = how.normalizedCoords ? 1 : 5;
        const auto got = on_device<float>(300, [=] __device__(int i) {
            const float x = scale * coordinate(i, 0), y = scale * coordinate(i, 1),
                        z = scale * coordinate(i, 2);
            return rank == 1   ? tex1D<float>(t, x)
                   : rank == 2 ? tex2D<float>(t, x, y)
                               : tex3D<float>(t, x, y, z);
        });
        for (int i = 0; i < 300; ++i) {
            const float point[] = {scale * coordinate(i, 0), scale * coordinate(i, 1),
                                   scale * coordinate(i, 2)};
            CHECK(near(got[i], expected(data.data(), sizes, point, how)));
        }
    }
}

CASE(address_and_filter_modes) { check_modes({5}), check_modes({5, 7}), check_modes({5, 7, 3}); }

CASE(layers_and_cubemaps) {
    const Floats data = noise(4 * 4 * 12);
    const auto how = sampling(cudaAddressModeClamp, true, true);
    const Texture layers = texture_of(array_of(data, {4, 4, 12}, cudaArrayLayered), how);
    const Texture cubes =
        texture_of(array_of(data, {4, 4, 12}, cudaArrayLayered | cudaArrayCubemap), how);
    const auto got = on_device<float2>(300, [=] __device__(int i) {
        const float x = coordinate(i, 0), y = coordinate(i, 1), z = coordinate(i, 2);
        return float2{tex2DLayered<float>(layers, x, y, i % 14),
                      texCubemapLayered<float>(cubes, x, y, z, i % 2)};
    });
    for (int i = 0; i < 300; ++i) {
        const float x = coordinate(i, 0), y = coordinate(i, 1), z = coordinate(i, 2),
                    point[] = {x, y};
        CHECK(near(got[i].x, expected(&data[16 * std::min(i % 14, 11)], {4, 4}, point, how)));
        const float faces[6][3] = {{x, -z, -y}, {-x, z, -y}, {y, x, z},
                                   {-y, x, -z}, {z, x, -y},  {-z, -x, -y}};
        for (int face = 0; face < 6; ++face) {
            const auto [m, s, t] = faces[face];
            const float on_face[] = {(s / m + 1) / 2, (t / m + 1) / 2};
            if (m > std::abs(s) && m > std::abs(t))
                CHECK(
                    near(got[i].y, expected(&data[16 * (i % 2 * 6 + face)], {4, 4}, on_face, how)));
        }
    }
}

CASE(mipmaps) {
    cudaResourceDesc resource{cudaResourceTypeMipmappedArray};
    const auto channels = cudaCreateChannelDesc<float>();
    OK(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &channels, {8, 4, 0}, 99));
    const Floats data = noise(4 * 32);
    cudaArray_t level;
    for (int n = 0; n < 4; ++n) {
        OK(cudaGetMipmappedArrayLevel(&level, resource.res.mipmap.mipmap, n));
        upload(level, &data[32 * n]);
    }
    GIVES(cudaGetMipmappedArrayLevel(&level, resource.res.mipmap.mipmap, 4), cudaErrorInvalidValue);
    for (const bool blends : {false, true}) {
        auto how = sampling(cudaAddressModeWrap, true, true);
        how.mipmapFilterMode = cudaTextureFilterMode(blends);
        how.minMipmapLevelClamp = 0.25f, how.maxMipmapLevelClamp = 2.75f;
        const Texture t = texture_of(resource, how);
        const auto got = on_device<float>(64, [=] __device__(int i) {
            return tex2DLod<float>(t, coordinate(i, 0), coordinate(i, 1), i / 16.0f - 1 / 32.0f);
        });
        for (int i = 0; i < 64; ++i) {
            const float point[] = {coordinate(i, 0), coordinate(i, 1)};
            const auto at = [&](int n) {
                return expected(&data[32 * n], {8 >> n, std::max(4 >> n, 1)}, point, how);
            };
            const float lod = std::clamp(i / 16.0f - 1 / 32.0f, 0.25f, 2.75f),
                        share = lod - int(lod);
            CHECK(near(got[i],
                       blends ? (1 - share) * at(lod) + share * at(lod + 1) : at(lod + 0.5f)));
        }
    }
    OK(cudaFreeMipmappedArray(resource.res.mipmap.mipmap));
    GIVES(cudaArrayGetInfo(nullptr, nullptr, nullptr, level), cudaErrorInvalidResourceHandle);
}

CASE(formats_and_gather) {
    auto normalized = sampling();
    normalized.readMode = cudaReadModeNormalizedFloat;
    const auto bytes = array_of<char2>({{-128, 127}, {-127, 50}, {1, 2}, {3, 4}}, {2, 2, 0},
                                       cudaArrayTextureGather);
    const Texture raw = texture_of(bytes), snorm = texture_of(bytes, normalized);
    const Texture unorm =
        texture_of(array_of<unsigned short>({65535, 13107}, {2, 0, 0}), normalized);
    auto halves = array_of<unsigned short>({0}, {1, 0, 0});
    const auto half = cudaCreateChannelDescHalf();
    const unsigned short bits = 0xc100;
    OK(cudaMallocArray(&halves.res.array.array, &half, 1));
    upload(halves.res.array.array, &bits);
    const Texture f16 = texture_of(halves);
    const auto reals = on_device<float4>(2, [=] __device__(int i) {
        const float2 pair = tex2D<float2>(snorm, i, 0);
        return float4{pair.x, pair.y, tex1D<float>(unorm, i), tex1D<float>(f16, 0)};
    });
    CHECK(reals[0].x == -1 && reals[0].y == 1 && reals[0].z == 1 && reals[0].w == -2.5f);
    CHECK(reals[1].x == -1 && reals[1].y == 50 / 127.0f && reals[1].z == 0.2f);

    // The second point is so near the next texel that its weight rounds up, and carries.
    const auto got = on_device<int4>(
        2, [=] __device__(int i) { return tex2Dgather<int4>(raw, i ? 1.499f : 1, 1, 0); });
    CHECK(got[0].x == 1 && got[0].y == 3 && got[0].z == -127 && got[0].w == -128);
    CHECK(got[1].x == 3 && got[1].y == 3 && got[1].z == -127 && got[1].w == -127);
}

CASE(linear_and_pitched_memory) {
    const Floats data = noise(64);
    float* memory;
    OK(cudaMalloc(&memory, 256));
    OK(cudaMemcpy(memory, data.data(), 256, cudaMemcpyHostToDevice));
    cudaResourceDesc linear{cudaResourceTypeLinear}, pitched{cudaResourceTypePitch2D};
    linear.res.linear = {memory, cudaCreateChannelDesc<float>(), 40};
    pitched.res.pitch2D = {memory, cudaCreateChannelDesc<float>(), 5, 4, 64};
    for (int i = 0; i < 40; ++i) texture_of(linear);
    const Texture a = texture_of(linear), b = texture_of(pitched);
    const auto got = on_device<float2>(28, [=] __device__(int i) {
        return float2{tex1Dfetch<float>(a, i - 2), tex2D<float>(b, i % 7, i / 7)};
    });
    for (int i = 0; i < 28; ++i) {
        CHECK(got[i].x == (i >= 2 && i < 12 ? data[i - 2] : 0));
        CHECK(got[i].y == data[i / 7 * 16 + std::min(i % 7, 4)]);
    }
}

CASE(surfaces) {
    std::vector<int> data(5 * 3);
    const auto array = array_of(data, {5, 3, 0}, cudaArraySurfaceLoadStore);
    const auto s = surface_of(array);
    on_device<int>(35, [=] __device__(int i) {
        return surf2Dwrite(100 + i, s, 4 * (i % 7 - 1), i / 7 - 1, cudaBoundaryModeZero), 0;
    });
    const auto got = on_device<int2>(35, [=] __device__(int i) {
        const int x = 4 * (i % 7 - 1), y = i / 7 - 1;
        return int2{surf2Dread<int>(s, x, y, cudaBoundaryModeZero),
                    surf2Dread<int>(s, x, y, cudaBoundaryModeClamp)};
    });
    for (int i = 0; i < 35; ++i) {
        const int clamped = std::clamp(i / 7, 1, 3) * 7 + std::clamp(i % 7, 1, 5);
        CHECK(got[i].x == (clamped == i ? 100 + i : 0) && got[i].y == 100 + clamped);
    }
    OK(cudaMemcpy2DFromArray(data.data(), 20, array.res.array.array, 0, 0, 20, 3,
                             cudaMemcpyDeviceToHost));
    for (int i = 0; i < 15; ++i) CHECK(data[i] == 108 + i / 5 * 7 + i % 5);
}

CASE(copies) {
    const Floats data = noise(30);
    Floats back(30);
    const auto a = array_of(Floats(30), {5, 6, 0}).res.array.array,
               b = array_of(Floats(30), {6, 5, 0}).res.array.array;
    OK(cudaMemcpyToArray(a, 8, 1, data.data(), 4 * 21, cudaMemcpyHostToDevice));
    OK(cudaMemcpyArrayToArray(b, 4, 0, a, 8, 1, 4 * 21));
    OK(cudaMemcpyFromArray(back.data(), b, 0, 0, 4 * 30, cudaMemcpyDeviceToHost));
    for (int i = 0; i < 30; ++i) CHECK(back[i] == (i >= 1 && i < 22 ? data[i - 1] : 0));

    OK(cudaMemcpy2DToArray(a, 4, 2, data.data(), 12, 8, 3, cudaMemcpyHostToDevice));
    OK(cudaMemcpy2DArrayToArray(b, 16, 1, a, 4, 2, 8, 3));
    cudaMemcpy3DParms box{b, {4, 1, 0}};
    box.dstPtr = {back.data(), 8, 2, 3}, box.extent = {2, 3, 1}, box.kind = cudaMemcpyDeviceToHost;
    OK(cudaMemcpy3D(&box));
    for (int i = 0; i < 6; ++i) CHECK(back[i] == data[i / 2 * 3 + i % 2]);

    box.extent.width = 3;
    GIVES(cudaMemcpy3D(&box), cudaErrorInvalidValue);
    GIVES(cudaMemcpyToArray(a, 4, 0, data.data(), 4 * 30, cudaMemcpyHostToDevice),
          cudaErrorInvalidValue);
    GIVES(cudaMemcpy2DToArray(a, 0, 0, data.data(), 8, 8, 1, cudaMemcpyDeviceToHost),
          cudaErrorInvalidMemcpyDirection);
}

CASE(driver) {
    OK(cudaFree(nullptr));
    CUDA_RESOURCE_DESC resource{CU_RESOURCE_TYPE_ARRAY};
    CUarray& array = resource.res.array.hArray;
    CUDA_ARRAY_DESCRIPTOR shape{3, 2, CU_AD_FORMAT_UNSIGNED_INT8, 1};
    OK(cuArrayCreate(&array, &shape));
    unsigned char data[] = {0, 51, 102, 153, 204, 255}, back[2];
    CUDA_MEMCPY2D copy{};
    copy.srcMemoryType = CU_MEMORYTYPE_HOST, copy.srcHost = data, copy.srcPitch = 3;
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY, copy.dstArray = array;
    copy.WidthInBytes = 3, copy.Height = 2;
    OK(cuMemcpy2D(&copy));
    OK(cuMemcpyAtoH(back, array, 1, 2));
    CHECK(back[0] == 51 && back[1] == 102);
    CUDA_ARRAY3D_DESCRIPTOR found;
    OK(cuArray3DGetDescriptor(&found, array));
    CHECK(found.Width == 3 && found.Height == 2 && !found.Depth && found.Format == shape.Format);

    CUDA_TEXTURE_DESC how{}, kept;
    CUtexObject promoted, raw;
    OK(cuTexObjectCreate(&promoted, &resource, &how, nullptr));
    how.flags = CU_TRSF_READ_AS_INTEGER;
    OK(cuTexObjectCreate(&raw, &resource, &how, nullptr));
    OK(cuTexObjectGetTextureDesc(&kept, raw));
    CHECK(kept.flags == how.flags);
    const auto got = on_device<float2>(6, [=] __device__(int i) {
        return float2{tex2D<float>(promoted, i % 3, i / 3),
                      float(tex2D<unsigned>(raw, i % 3, i / 3))};
    });
    for (int i = 0; i < 6; ++i) CHECK(got[i].x == data[i] / 255.0f && got[i].y == data[i]);
    OK(cuTexObjectDestroy(raw));
    GIVES(cuTexObjectDestroy(raw), CUDA_ERROR_INVALID_VALUE);
    OK(cuArrayDestroy(array));
    GIVES(cuArrayDestroy(array), CUDA_ERROR_INVALID_HANDLE);
}

CASE(bad_arguments) {
    cudaArray_t array;
    const auto three = cudaCreateChannelDesc(8, 8, 8, 0, cudaChannelFormatKindUnsigned);
    const auto one = cudaCreateChannelDesc<float>();
    GIVES(cudaMallocArray(&array, &three, 4), cudaErrorInvalidChannelDescriptor);
    GIVES(cudaMallocArray(&array, &one, 0), cudaErrorInvalidValue);
    GIVES(cudaMallocArray(&array, &one, 1 << 20), cudaErrorInvalidValue);
    GIVES(cudaMalloc3DArray(&array, &one, {4, 5, 6}, cudaArrayCubemap), cudaErrorInvalidValue);
    GIVES(cudaMalloc3DArray(&array, &one, {16384, 16384, 16384}), cudaErrorMemoryAllocation);
    auto integers = array_of<int>({1}, {1, 0, 0});
    auto how = sampling(cudaAddressModeClamp, true);
    Texture t;
    GIVES(cudaCreateTextureObject(&t, &integers, &how, nullptr), cudaErrorInvalidFilterSetting);
    how = sampling(), how.readMode = cudaReadModeNormalizedFloat;
    GIVES(cudaCreateTextureObject(&t, &integers, &how, nullptr), cudaErrorInvalidNormSetting);
    OK(cudaFreeArray(integers.res.array.array));
    GIVES(cudaCreateSurfaceObject(&t, &integers), cudaErrorInvalidResourceHandle);
}

CASE(fails_out_of_range) {
    const auto s = surface_of(array_of<int>({1}, {1, 0, 0}, cudaArraySurfaceLoadStore));
    on_device<int>(2, [=] __device__(int i) { return surf1Dread<int>(s, 4 * i); });
}

CASE(fails_destroyed) {
    const Texture t = texture_of(array_of<int>({1}, {1, 0, 0}));
    OK(cudaDestroyTextureObject(t));
    on_device<int>(1, [=] __device__(int i) { return tex1D<int>(t, i); });
}

CASE(fails_srgb) {
    auto how = sampling();
    how.sRGB = true;
    texture_of(array_of<int>({1}, {1, 0, 0}), how);
}

CASE(fails_compressed) {
    cudaArray_t array;
    const auto blocks = cudaCreateChannelDesc<cudaChannelFormatKindUnsignedBlockCompressed1>();
    OK(cudaMallocArray(&array, &blocks, 4, 4));
}

// One launch comes twice with one handle, which names first a point and then a linear filter.
CASE(timed) {
    const auto array = array_of(Floats(256 * 128), {256, 128, 0});
    for (const bool linear : {false, true}) {
        const Texture t = texture_of(array, sampling(cudaAddressModeClamp, linear));
        on_device<float>(256 * 64, [=] __device__(int i) {
            return tex2D<float>(t, i % 256 + 0.5f, i / 256 * 2 + 1);
        });
        OK(cudaDestroyTextureObject(t));
    }
}
