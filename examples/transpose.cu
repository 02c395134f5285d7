// Transposes a matrix through a tile in shared memory. Try it again with -D PAD=1.
// drywarp: n=4096 in=rand:n,n out=zeros:n,n --grid n/32,n/32 --block 32,8
#ifndef PAD
#define PAD 0
#endif

__global__ void transpose(float* out, const float* in, int n) {
  __shared__ float tile[32][32 + PAD];
  int x = threadIdx.x, y = threadIdx.y;
  int row = blockIdx.y * 32, column = blockIdx.x * 32;
  for (int j = 0; j < 32; j += 8) tile[y + j][x] = in[(row + y + j) * n + column + x];
  __syncthreads();
  for (int j = 0; j < 32; j += 8) out[(column + y + j) * n + row + x] = tile[x][y + j];
}
