// drywarp: in=zeros:4096 out=zeros:64 trips=8 --grid 2 --block 32 --cluster 2
__global__ void tensor(const int* in, float* out, int trips) {
  __shared__ int tile[32];
  unsigned slot = __cvta_generic_to_shared(tile + threadIdx.x);
  float d[4] = {};
#pragma unroll 1
  for (int trip = 0; trip < trips; ++trip, in += 512) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(slot), "l"(in + threadIdx.x));
    asm volatile("cp.async.wait_all;" ::: "memory");
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, "
        "{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(tile[threadIdx.x]));
  }
  out[blockIdx.x * 32 + threadIdx.x] = d[0];
}
