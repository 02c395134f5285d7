// drywarp: n=4096 x=rand:n y=zeros:n --grid n/(block.x*EACH) --block 64 -D EACH=1
#if EACH == 3
#error three is not supported
#endif
__global__ void scale(int n, const float* x, float* y) {
  int first = (blockIdx.x * blockDim.x + threadIdx.x) * EACH;
  for (int i = first; i < first + EACH; i++) y[i] = 2 * x[i];
}
