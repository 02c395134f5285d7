// Each kernel has a defect, at the line that names it, and its real fix under FIXED.
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

template <bool FIXED>
__global__ void transpose(float* out, const float* in, int n) {
    __shared__ float tile[32][32 + FIXED];
    const int x = threadIdx.x % 32, y = threadIdx.x / 32;
    const int row = blockIdx.x / (n / 32) * 32, column = blockIdx.x % (n / 32) * 32;
    for (int j = 0; j < 32; j += 8) tile[y + j][x] = in[(row + y + j) * n + column + x];
    __syncthreads();
    for (int j = 0; j < 32; j += 8)
        out[(column + y + j) * n + row + x] = tile[x][y + j];  // DEFECT transpose
}

template <bool FIXED>
__global__ void row_sums(float* out, const float* in, int n) {
    __shared__ float rows[256][16 + FIXED];
    for (int j = 0; j < 16; ++j) rows[16 * j + threadIdx.x / 16][threadIdx.x % 16] = in[INDEX];
    __syncthreads();
    float sum = 0;
    for (int j = 0; j < n; ++j) sum += rows[threadIdx.x][j * n / 32 % 16];  // DEFECT row_sums
    out[INDEX] = sum;
}

template <bool FIXED>
__global__ void columns(float* out, const float* in, int n) {
    const int at = FIXED ? INDEX : INDEX % n * n + INDEX / n;
    out[at] = in[INDEX] + 1;  // DEFECT columns
}

template <bool FIXED>
__global__ void one_field(float* out, const float* in, int n) {
    const float mass = in[FIXED ? INDEX : 8 * INDEX];  // DEFECT one_field
    out[INDEX] = mass * n;
}

template <bool FIXED>
__global__ void particles(float* out, const float* in, int n) {
    const int first = FIXED ? INDEX : 8 * INDEX, step = FIXED ? n : 1;
    const float speed = out[first + 3 * step];
    out[first] += 0.1f * speed;  // DEFECT particles
}

template <bool FIXED>
__global__ void matrix_vector(float* out, const float* in, int n) {
    const int rows = gridDim.x * blockDim.x;
    float sum = 0;
    for (int k = 0; k < n; ++k)
        sum += in[FIXED ? k * rows + INDEX : INDEX * n + k];  // DEFECT matrix_vector
    out[INDEX] = sum;
}

template <bool FIXED>
__global__ void odd_and_even(float* out, const float* in, int n) {
    float x = in[INDEX];
    if ((FIXED ? threadIdx.x / 64 : threadIdx.x) % 2) {  // DEFECT odd_and_even
        for (int i = 0; i < n; ++i) x = x * x + 0.25f;
    } else {
        for (int i = 0; i < n; ++i) x = 0.5f - x * x;
    }
    out[INDEX] = x;
}

template <bool FIXED>
__global__ void trip_counts(float* out, const float* in, int n) {
    float x = in[INDEX];
    const int trips = n * (1 + (FIXED ? blockIdx.x * 5 : threadIdx.x) % 8);
#pragma unroll 1
    for (int i = 0; i < trips; ++i) {  // DEFECT trip_counts
        x = (x * x + 0.25f) * (x - 0.125f) + x * (x + 3);
    }
    out[INDEX] = x;
}

template <bool FIXED>
__global__ void __launch_bounds__(256, FIXED ? 1 : 8) spills(float* out, const float* in, int n) {
    float v[48];
#pragma unroll
    for (int j = 0; j < 48; ++j) v[j] = in[INDEX] + j;
#pragma unroll 1
    for (int i = 0; i < n; ++i)
#pragma unroll
        for (int j = 0; j < 48; ++j) v[j] = v[j] * v[(j + 7) % 48] + 1;  // DEFECT spills
    float sum = 0;
#pragma unroll
    for (int j = 0; j < 48; ++j) sum += v[j];
    out[INDEX] = sum;
}

template <bool FIXED>
__global__ void window(float* out, const float* in, int n) {
    float last[32], sum = 0;
#pragma unroll
    for (int j = 0; j < 32; ++j) last[j] = in[INDEX] * j;
    for (int i = 0; i < n; ++i)
#pragma unroll
        for (int j = 0; j < 32; ++j)
            sum = last[FIXED ? j : (j * n) % 32] += sum;  // DEFECT window
    out[INDEX] = sum;
}

template <bool FIXED>
__global__ void large_tile(float* out, const float* in, int n) {
    __shared__ float tile[FIXED ? 6000 : 12000];
    tile[threadIdx.x] = in[INDEX];  // DEFECT large_tile
    __syncthreads();
    out[INDEX] = tile[threadIdx.x ^ n];
}

template <bool FIXED>
__global__ void literals(float* out, const float* in, int n) {
    float x = in[INDEX];
    for (int i = 0; i < n; ++i) x = FIXED ? x * 0.3f + 0.1f : x * 0.3 + 0.1;  // DEFECT literals
    out[INDEX] = x;
}

template <bool FIXED>
__global__ void total(float* out, const float* in, int n) {
    atomicAdd(out + (FIXED ? INDEX % (1 << 16) : 0), in[INDEX]);  // DEFECT total
}

// The fix is in the launch: as much work, in whole waves.
template <bool FIXED>
__global__ void last_wave(float* out, const float* in, int n) {
    float x = in[INDEX];
    for (int i = 0; i < n; ++i) x = x * x + 0.25f;
    out[INDEX] = x;
}
