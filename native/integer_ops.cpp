// Integer and bitwise micro-ops.
#include "lanewise.hpp"

namespace drywarp {

void add_integer_ops(Operations& table) {
    table["move"] = lanewise([](u32 a) { return a; });
    table["and"] = lanewise([](u32 a, u32 b) { return a & b; });
    table["or"] = lanewise([](u32 a, u32 b) { return a | b; });
    table["xor"] = lanewise([](u32 a, u32 b) { return a ^ b; });
    table["select"] = lanewise([](u32 p, u32 a, u32 b) { return (p & a) | (~p & b); });
    table["add"] = lanewise([](u32 a, u32 b) { return a + b; });
    table["add64"] = lanewise([](u64 a, u64 b) { return a + b; });
    table["multiply_add"] = lanewise([](u32 a, u32 b, u32 c) { return a * b + c; });
}

}  // namespace drywarp
