// y = a x + y, which only DRAM limits.
// drywarp: n=50000000 a=2.5 x=rand:n y=rand:n --grid n/256 --block 256
__global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}
