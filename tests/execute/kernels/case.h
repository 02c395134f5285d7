#pragma once

using u32 = unsigned;
using u64 = unsigned long long;

#define CASE(name) static __device__ void case_##name(const u32* in, u32* out, u32 t)

constexpr u32 kAll = 0xFFFFFFFF;
