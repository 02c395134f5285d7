// The program that the docs' commands call `./app`.
__global__ void gemm(float* c, const float* a, const float* b, int n) {
    for (int k = 0; k < n; ++k)
        c[blockIdx.x * n + threadIdx.x] += a[blockIdx.x * n + k] * b[k * n + threadIdx.x];
}

int main() {
    const int n = 32;
    float* x;
    cudaMalloc(&x, 3 * n * n * sizeof(float));
    cudaMemset(x, 0, 3 * n * n * sizeof(float));
    for (int i = 0; i < 16; ++i) gemm<<<n, n>>>(x, x + n * n, x + 2 * n * n, n);
    return cudaFree(x);
}
