#define PTX(...) asm volatile(__VA_ARGS__ : "memory")

__device__ unsigned at(const void* p) { return __cvta_generic_to_shared(p); }

// Thread t copies 16, 8 and 4 bytes, of which it reads only t % 17, t % 9 and t % 5.
__global__ void with_zeros(const uint4* in, uint4* out) {
    __shared__ uint4 box[3][64];
    const unsigned t = threadIdx.x;
    for (auto& row : box) row[t] = make_uint4(~0u, ~0u, ~0u, ~0u);
    PTX("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(at(box[0] + t)), "l"(in + t), "r"(t % 17));
    PTX("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(at(box[1] + t)), "l"(in + t), "r"(t % 9));
    PTX("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(at(box[2] + t)), "l"(in + t), "r"(t % 5));
    PTX("cp.async.wait_all;" ::);
    for (int i = 0; i < 3; ++i) out[64 * i + t] = box[i][t];
}

// Rows of 128 bytes, `pitch` pieces apart in shared memory.
__global__ void rows(const uint4* in, uint4* out, int pitch, int swizzle) {
    __shared__ __align__(128) uint4 box[80];
    const unsigned t = threadIdx.x, row = t / 8, place = row * pitch + (t % 8 ^ row * swizzle);
    PTX("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(at(box + place)), "l"(in + t));
    PTX("cp.async.wait_all;" ::);
    out[t] = box[place];
}
