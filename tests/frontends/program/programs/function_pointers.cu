// Pointers to device functions that pass from one kernel, or from the host, to another kernel.
#include "check.h"

using Function = int (*)(int);

__device__ __noinline__ int triple(int x) { return 3 * x; }
__device__ __noinline__ int square(int x) { return x * x; }
__device__ __noinline__ int minus(int x) { return -x; }
__device__ __noinline__ int plus_square(int x) { return x + square(x); }
__device__ Function in_global = triple;
__constant__ Function in_constant[2] = {square, triple};

struct Shape {
    __device__ virtual int area() const = 0;
    __device__ virtual ~Shape() {}
};
struct Square : Shape {
    int side;
    __device__ Square(int side) : side(side) {}
    __device__ int area() const override { return side * side; }
};
struct Strip : Shape {
    int length;
    __device__ Strip(int length) : length(length) {}
    __device__ int area() const override { return 2 * length; }
};

__global__ void create(Shape** shapes) {
    const int i = threadIdx.x;
    shapes[i] = i % 2 ? static_cast<Shape*>(new Square(i)) : new Strip(i);
}
__global__ void measure(Shape** shapes, int* out) { out[threadIdx.x] = shapes[threadIdx.x]->area(); }
__global__ void destroy(Shape** shapes) { delete shapes[threadIdx.x]; }
__global__ void choose(Function* table) { table[threadIdx.x] = threadIdx.x ? minus : plus_square; }
__global__ void apply_table(Function* table, int* out) { out[threadIdx.x] = table[threadIdx.x](7); }
__global__ void apply(Function f, int* out) { out[0] = f(7), out[1] = f == triple; }
__global__ void apply_variables(int* out) { out[threadIdx.x] = in_constant[threadIdx.x](in_global(2)); }

template <class T>
static T* managed(int count) {
    T* made;
    OK(cudaMallocManaged(&made, count * sizeof(T)));
    return made;
}

CASE(virtual_functions) {
    auto shapes = managed<Shape*>(8);
    auto out = managed<int>(8);
    create<<<1, 8>>>(shapes);
    measure<<<1, 8>>>(shapes, out);
    destroy<<<1, 8>>>(shapes);
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < 8; ++i) CHECK(out[i] == (i % 2 ? i * i : 2 * i));
}

CASE(stored_by_another_kernel) {
    auto table = managed<Function>(2);
    auto out = managed<int>(2);
    choose<<<1, 2>>>(table);
    apply_table<<<1, 2>>>(table, out);
    OK(cudaDeviceSynchronize());
    CHECK(out[0] == 56 && out[1] == -7);
}

CASE(in_variables) {
    auto out = managed<int>(2);
    Function f;
    OK(cudaMemcpyFromSymbol(&f, in_global, sizeof f));
    apply<<<1, 1>>>(f, out);
    OK(cudaDeviceSynchronize());
    CHECK(out[0] == 21 && out[1]);
    OK(cudaMemcpyFromSymbol(&f, in_constant, sizeof f));
    OK(cudaMemcpyToSymbol(in_global, &f, sizeof f));
    apply_variables<<<1, 2>>>(out);
    OK(cudaDeviceSynchronize());
    CHECK(out[0] == 16 && out[1] == 12);
}
