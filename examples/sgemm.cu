// drywarp: N=4096 K=4096 A=rand:N,K B=rand:K,N C=zeros:N,N --grid N/64,N/64 --block 256
// C = A B, row major. 64x64x16 tiles, 256 threads, 4x4 outputs per thread, float4 traffic.
extern "C" __global__ void __launch_bounds__(256)
sgemm_regtile(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C, int N, int K) {
  __shared__ __align__(16) float As[16][64];  // transposed: As[k][m]
  __shared__ __align__(16) float Bs[16][64];
  int t = threadIdx.x, tx = t % 16, ty = t / 16;
  int m0 = blockIdx.y * 64, n0 = blockIdx.x * 64;
  int am = t / 4, ak = t % 4 * 4;
  float acc[4][4] = {};
  for (int k0 = 0; k0 < K; k0 += 16) {
    float4 v = *(const float4*)&A[(m0 + am) * K + k0 + ak];
    As[ak][am] = v.x;  // four lanes share each bank here
    As[ak + 1][am] = v.y;
    As[ak + 2][am] = v.z;
    As[ak + 3][am] = v.w;
    *(float4*)&Bs[ty][tx * 4] = *(const float4*)&B[(k0 + ty) * N + n0 + tx * 4];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 16; ++k) {
      float4 a4 = *(float4*)&As[k][ty * 4], b4 = *(float4*)&Bs[k][tx * 4];
      float a[4] = {a4.x, a4.y, a4.z, a4.w}, b[4] = {b4.x, b4.y, b4.z, b4.w};
      for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 4; ++j) acc[i][j] += a[i] * b[j];
    }
    __syncthreads();
  }
  for (int i = 0; i < 4; ++i)
    *(float4*)&C[(m0 + ty * 4 + i) * N + n0 + tx * 4] = make_float4(acc[i][0], acc[i][1], acc[i][2], acc[i][3]);
}
