__device__ int launches = 40;
__constant__ float scale = 1;

__global__ void produce(float** table, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) table[0][i] = i * scale;
    if (i == 0) ++launches;
}

__global__ void consume(float** table, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) table[1][i] = table[0][i] + launches;
}

__global__ void keep(int** slot) {
    *slot = (int*)malloc(4);
    **slot = 7;
}

__global__ void take(int** slot, int* out) {
    int* other = (int*)malloc(4);
    *other = 9;
    *out = **slot;
    free(*slot);
}
