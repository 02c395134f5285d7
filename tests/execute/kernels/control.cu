// Control flow within one thread. The host's compiler builds this file too, and gives the answers.
#include <cstdarg>

#include "case.h"

static __device__ u32 next(u32 x) { return x * 1664525 + 1013904223; }

CASE(nested_loops) {
    u32 x = in[t], sum = 0;
    for (u32 i = 0; i < in[t] % 7; ++i) {
        if ((x = next(x)) >> 29 == 0) continue;
        for (u32 j = 0; j < x >> 28; ++j) {
            if ((x >> j & 7) == 5) break;
            if ((x >> j & 31) == 9) {
                out[t] = sum;
                return;
            }
            while (sum % 5 > j % 4) sum += in[sum % 256] >> 20 | 1;
            sum += j;
        }
        sum ^= x >> 8;
    }
    out[t] = ~sum;
}

CASE(irreducible_gotos) {
    u32 x = in[t], steps = 0;
    if (x & 1) goto middle;
top:
    x = next(x) + in[x >> 24];
    if (++steps > 40) goto end;
    if (x >> 30 == 1) goto bottom;
middle:
    x ^= in[x % 128] >> 3;
    if (x % 3 == 0) goto top;
bottom:
    x = next(x);
    if (++steps < 40 && x >> 31) goto middle;
    if (x >> 28) goto top;
end:
    out[t] = x + steps;
}

static __device__ __forceinline__ u32 interpret(const u32* in, u32 x) {
    for (u32 i = 0, n = x % 20; i < n; ++i) {
        switch (x >> 28) {
            case 0: x += in[x % 61]; break;
            case 1: x ^= in[x % 59] << 3;
            case 2: x -= in[x % 53] / (x | 1); break;
            case 3: x *= in[x % 47] | 1; continue;
            case 4: x = x >> 7 | in[x % 43] << 25; break;
            case 5: return x + in[x % 41];
            case 6: x = ~x + in[x % 37]; break;
            case 7: x |= in[x % 31] & 0xF0F0; break;
            case 8: x = x % (in[x % 29] | 1); break;
            case 9: x += in[x % 23] * in[x % 19]; break;
            case 10: x ^= in[in[x % 17] % 13]; break;
            case 11: x -= in[x % 11] >> 9; break;
            default: x += 77;
        }
        x = next(x);
    }
    return x;
}
static __device__ __noinline__ u32 interpret_apart(const u32* in, u32 x) {
    return interpret(in, x);
}

CASE(jump_table) { out[t] = interpret(in, in[t]); }
CASE(jump_table_in_a_function) { out[t] = interpret_apart(in, in[t]) + interpret_apart(in, t); }

static __device__ u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
static __device__ __noinline__ u32 odd(u32 n, u32* trail);
static __device__ __noinline__ u32 even(u32 n, u32* trail) {
    u32 mine[3] = {n, trail[n % 3], 3};
    return n ? odd(n - 1, mine) + mine[n % 3] : trail[1];
}
static __device__ __noinline__ u32 odd(u32 n, u32* trail) {
    trail[n % 3] += n;
    return n ? 3 * even(n - 1, trail) : 1;
}

CASE(recursion) { out[t] = fibonacci(in[t] % 11); }
CASE(mutual_recursion) {
    u32 trail[3] = {t, 1, 2};
    out[t] = even(in[t] % 30, trail);
}

static __device__ u32 twice(u32 x) { return 2 * x; }
static __device__ u32 digits(u32 x) { return x ? 1 + digits(x / 10) : 0; }
static __device__ u32 inverse(u32 x) { return u32(1e18 / double(x | 1) / 1e9); }
__device__ u32 (*functions[])(u32) = {twice, digits, inverse, next, fibonacci};

CASE(function_pointers) {
    u32 (*chosen)(u32) = in[t] & 8 ? twice : digits;
    out[t] = functions[in[t] % 4](in[t + 1]) + chosen(in[t + 2]) + functions[in[0] % 4](t);
}

struct Shape {
    u32 side;
    __device__ Shape(u32 side) : side(side) {}
    __device__ virtual ~Shape() {}
    __device__ virtual u32 area() const = 0;
};
struct Named {
    u32 name = 5;
    __device__ virtual u32 label(u32 x) const { return name + x; }
};
struct Square : Shape {
    using Shape::Shape;
    __device__ u32 area() const override { return side * side; }
};
struct Triangle : Named, Shape {
    using Shape::Shape;
    __device__ u32 area() const override { return side * label(side) / 2; }
    __device__ u32 label(u32 x) const override { return name * x; }
};
static __device__ __noinline__ u32 area_of(const Shape* shape) { return shape->area(); }

CASE(virtual_calls) {
    Square square(in[t] % 100);
    Triangle triangle(in[t] % 50);
    out[t] = area_of(in[t] >> 31 ? static_cast<Shape*>(&square) : &triangle);
}

CASE(new_and_delete) {
    Shape* shape = in[t] >> 31 ? static_cast<Shape*>(new Square(t)) : new Triangle(t);
    u32* list = new u32[1 + t];
    for (u32 i = 0; i <= t; ++i) list[i] = area_of(shape) + i;
    out[t] = list[in[t] % (t + 1)];
    delete shape;
    delete[] list;
}

static __device__ __noinline__ u32 on_the_stack(const u32* in, u32 n) {
    u32* words = static_cast<u32*>(alloca(4 * n));
    for (u32 i = 0; i < n; ++i) words[i] = in[i] + n;
    return words[in[n] % n];
}

CASE(alloca) { out[t] = on_the_stack(in, 1 + in[t] % 100); }

struct Wide {
    double d;
    u32 words[21];
    char c;
};
static __device__ __noinline__ Wide shifted(Wide w, u32 by, u64 a, float b, short c) {
    for (u32 i = 0; i < by; ++i) w.words[i] = w.words[i + 1] + u32(a >> i) + c;
    w.d += b;
    return w;
}

CASE(structs_by_value) {
    Wide w = {double(t), {}, char(t)};
    for (u32 i = 0; i < 21; ++i) w.words[i] = in[t + i];
    w = shifted(w, in[t] % 20, u64(in[t]) << 9, 2.5f, -3);
    out[t] = w.words[in[t + 1] % 21] + u32(w.d) + w.c;
}

static __device__ __noinline__ u32 sum_of(int count, ...) {
    va_list rest;
    va_start(rest, count);
    u32 sum = 0;
    while (count--) sum = 3 * sum + va_arg(rest, u32);
    va_end(rest);
    return sum;
}

CASE(variadic_function) { out[t] = sum_of(in[t] % 4, t, in[t], 7u); }

CASE(slow_paths_of_division) {
    const u64 wide = u64(in[t]) << (in[t] % 3 * 16) | 1;
    const float tiny = in[t] & 4 ? 1e-40f : 3.f;
    out[t] = u32(~0ull / wide + (long long)(wide * 77) % (int(in[t + 1]) | 1)) + u32(9e-38f / tiny);
}

CASE(sort_in_local_memory) {
    unsigned short keys[300];
    const u32 n = 1 + in[t] % 40;
    for (u32 i = 0, j; i < n; ++i) {
        for (j = i; j && keys[7 * (j - 1)] > (in[t + i] & 0xFFFF); --j)
            keys[7 * j] = keys[7 * (j - 1)];
        keys[7 * j] = in[t + i];
    }
    out[t] = keys[n / 2 * 7];
}

CASE(uniform_loop_beside_a_divergent_one) {
    u32 sum = 0;
    if (in[t] & 1) {
        for (u32 i = 0; i < in[1] % 50 + 9; ++i) sum += in[i] * in[t + i];
    } else {
        for (u32 i = 3; i < in[2] % 50 + in[t] % 5; ++i) sum ^= in[2 * i] + t;
    }
    out[t] = sum;
}
