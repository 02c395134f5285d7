// Integer and bitwise micro-ops. Where signedness matters, bit 0 of the mode says "signed".
// 64-bit values are worked on a word at a time, which vectorises better.
#include <algorithm>

#include "ops/lanewise.hpp"

namespace drywarp {
namespace {

// Flipping this bit turns the order of the mode's integers into the signed order.
u32 order_flip(Mode mode) { return ~mode.bits << 31; }

bool less(u32 a, u32 b, Mode mode) { return i32(a ^ order_flip(mode)) < i32(b ^ order_flip(mode)); }

// `length` bits from `position` on. `sign` is all ones to extend the top one.
u32 field(u32 a, u32 position, u32 length, u32 sign) {
    const u32 mask = length < 32 ? ~(~0u << (length & 31)) : ~0u;
    const u32 top = (mask ^ mask >> 1) & sign;
    return ((a >> (position & 31) & mask) ^ top) - top;
}

// The word of high:low that starts at a bit from 0 to 31.
u32 funnel(u32 low, u32 high, u32 start) {
    return low >> (start & 31) | high << 1 << (~start & 31);
}

// Bits 8 to 15 of the mode are a limit on the count, and bits 16 to 21 a mask of it.
u32 shift_count(u32 count, Mode mode) {
    const u32 wrap = mode.bits >> 16 & 63;
    return std::min(wrap ? count & wrap : count, mode.bits >> 8 & 255);
}

void add_sums(Operations& table) {
    // Bits 0 to 2 of the mode invert a source, and the mode's upper half is added as well.
    table["add3"] = lanewise([](u32 a, u32 b, u32 c, Mode m) {
        return (a ^ m.mask(0)) + (b ^ m.mask(1)) + (c ^ m.mask(2)) + (m.bits >> 16);
    });
    // The same with two predicates carried in. It tells whether one and whether two carry out.
    table["add_carry"] = lanewise([](u32 a, u32 b, u32 c, u32 p, u32 q, Mode m) {
        a ^= m.mask(0), b ^= m.mask(1), c ^= m.mask(2);
        const u32 two = a + b, three = two + c, sum = three + (m.bits >> 16) - p - q;
        const u32 x = predicate(two < a), y = predicate(three < c), z = predicate(sum < three);
        return Words<3>{sum, x | y | z, (x & y) | (z & (x | y))};
    });
    // Signed. Bits 0 and 1 of the mode negate a source.
    table["add_saturating"] = lanewise([](i32 a, i32 b, Mode m) {
        const i64 sum = (m.mask(0) ? -i64(a) : a) + (m.mask(1) ? -i64(b) : b);
        return i32(std::clamp<i64>(sum, INT32_MIN, INT32_MAX));
    });
    table["subtract"] = lanewise([](u32 a, u32 b) { return a - b; });
    table["multiply_add_wide"] = lanewise([](u32 a, u32 b, u32 c, u32 c_high, Mode m) {
        const u32 excess = ((i32(a) >> 31 & b) + (i32(b) >> 31 & a)) & m.mask(0);
        const u32 low = a * b + c;
        return Words<2>{low, u32(u64(a) * b >> 32) - excess + c_high + (low < c)};
    });
    // Bytes of `a`, or halves with bit 2 of the mode, times bytes of `b`. Bits 0 and 1: signed.
    table["dot_product"] = lanewise([](u32 a, u32 b, u32 sum, Mode m) {
        const u32 size = m.mask(2) ? 16 : 8;
        for (u32 i = 0; i < 4; ++i) {
            const u32 term = field(a, size * i, size, m.mask(0)) * field(b, 8 * i, 8, m.mask(1));
            sum += term & predicate(size * i < 32);
        }
        return sum;
    });
}

void add_comparisons(Operations& table) {
    // Bit 1 of the mode is the answer if a < b, and bit 2 if a > b.
    table["compare"] = lanewise([](u32 a, u32 b, u32 if_equal, Mode m) {
        const u32 below = predicate(less(a, b, m)), above = predicate(less(b, a, m));
        return (below & m.mask(1)) | (above & m.mask(2)) | (~(below | above) & if_equal);
    });
    table["extreme"] = lanewise(
        [](u32 a, u32 b, u32 least, Mode m) { return predicate(less(a, b, m)) == least ? a : b; });
    table["distance"] =
        lanewise([](u32 a, u32 b, Mode m) { return less(a, b, m) ? b - a : a - b; });
}

void add_bit_ops(Operations& table) {
    // The mode is a truth table, indexed by 4a + 2b + c.
    table["lookup"] = lanewise([](u32 a, u32 b, u32 c, Mode m) {
        const auto pick = [](u32 p, u32 no, u32 yes) { return no ^ (p & (no ^ yes)); };
        const auto pair = [&](int i) { return pick(c, m.mask(i), m.mask(i + 1)); };
        return pick(a, pick(b, pair(0), pair(2)), pick(b, pair(4), pair(6)));
    });
    table["funnel"] = lanewise([](u32 low, u32 high, Mode m) { return funnel(low, high, m.bits); });
    table["shift_left"] = lanewise([](u32 a, u32 count) { return a << (count & 31); });
    table["shift_right"] = lanewise([](u32 a, u32 count, Mode m) {
        const u32 fill = i32(a) >> 31 & m.mask(0);
        return (a ^ fill) >> (count & 31) ^ fill;
    });
    table["shift_left64"] = lanewise([](u32 low, u32 high, u32 count, Mode m) {
        const u32 n = shift_count(count, m);
        const u32 lower = low << (n & 31), upper = high << (n & 31) | low >> 1 >> (~n & 31);
        const u32 near = predicate(n < 32), far = predicate(n >> 5 == 1);
        return Words<2>{near & lower, (near & upper) | (far & lower)};
    });
    table["shift_right64"] = lanewise([](u32 low, u32 high, u32 count, Mode m) {
        const u32 n = shift_count(count, m), fill = i32(high) >> 31 & m.mask(0);
        const u32 lower = funnel(low, high, n) ^ fill, upper = (high ^ fill) >> (n & 31);
        const u32 near = predicate(n < 32), far = predicate(n >> 5 == 1);
        return Words<2>{((near & lower) | (far & upper)) ^ fill, (near & upper) ^ fill};
    });
    table["extract"] = lanewise([](u32 a, u32 position, u32 length, Mode m) {
        return field(a, position, length, m.mask(0));
    });
    // Each of four nibbles picks a byte of high:low, or with its top bit that byte's sign.
    table["permute"] = lanewise([](u32 low, u32 high, u32 selectors) {
        u32 result = 0;
        for (u32 i = 0; i < 4; ++i) {
            const u32 selector = selectors >> 4 * i;
            const u32 byte = (selector & 4 ? high : low) >> 8 * (selector & 3);
            result |= ((selector & 8 ? -(byte >> 7 & 1) : byte) & 255) << 8 * i;
        }
        return result;
    });
    // Each of four bytes picks a byte of high:low; from 8, an odd byte's sign; from 12, 0 or 255.
    table["permute_bytes"] = lanewise([](u32 low, u32 high, u32 selectors) {
        u32 result = 0;
        for (u32 i = 0; i < 4; ++i) {
            const u32 selector = selectors >> 8 * i & 255;
            const u32 place = selector < 8 ? selector : 2 * selector + 1;
            const u32 byte = (place & 4 ? high : low) >> 8 * (place & 3);
            const u32 fill = predicate(selector < 12 ? byte & 128 : selector > 12);
            result |= ((selector < 8 ? byte : fill) & 255) << 8 * i;
        }
        return result;
    });
    table["count_ones"] = lanewise([](u32 a) { return u32(std::popcount(a)); });
    table["highest_one"] = lanewise([](u32 a) { return u32(31 - std::countl_zero(a)); });
    table["reverse_bits"] = lanewise([](u32 a) {
        a = (a & 0x55555555) << 1 | (a >> 1 & 0x55555555);
        a = (a & 0x33333333) << 2 | (a >> 2 & 0x33333333);
        return __builtin_bswap32((a & 0x0f0f0f0f) << 4 | (a >> 4 & 0x0f0f0f0f));
    });
}

}  // namespace

void add_integer_ops(Operations& table) {
    table["move"] = lanewise([](u32 a) { return a; });
    table["and"] = lanewise([](u32 a, u32 b) { return a & b; });
    table["or"] = lanewise([](u32 a, u32 b) { return a | b; });
    table["xor"] = lanewise([](u32 a, u32 b) { return a ^ b; });
    table["select"] = lanewise([](u32 p, u32 a, u32 b) { return (p & a) | (~p & b); });
    table["add"] = lanewise([](u32 a, u32 b) { return a + b; });
    table["add64"] = lanewise([](u32 a, u32 a_high, u32 b, u32 b_high) {
        return Words<2>{a + b, a_high + b_high + (a + b < a)};
    });
    table["multiply_add"] = lanewise([](u32 a, u32 b, u32 c) { return a * b + c; });
    add_sums(table);
    add_comparisons(table);
    add_bit_ops(table);
}

}  // namespace drywarp
