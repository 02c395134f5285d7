#include "exec/texture.hpp"

#include <cmath>

#include "exec/addressing.hpp"
#include "ops/narrow_float.hpp"

namespace drywarp {
namespace {

constexpr int kWeightBits = 8;  // of fraction
constexpr i64 kOutside = -1;

// A kernel can write to the table, so nothing in it is trusted.
bool is_sound(const TextureDescriptor& it) {
    return it.levels - 1 < TextureDescriptor::kMaxLevels && it.layers && it.dimensions <= 3 &&
           std::has_single_bit(it.channels) && it.channels <= 4 &&
           std::has_single_bit(it.channel_bytes) && it.channel_bytes <= 4;
}

// The compiler samples a 1D array as a 2D one, and addresses a cubemap's surface by layers.
bool suits(const TextureDescriptor& it, const MemoryMode& mode) {
    if (mode.geometry == TextureGeometry::kCube) return it.is_cubemap;
    if (it.is_cubemap && !it.is_surface) return false;
    const int dimensions = int(mode.geometry) + 1;
    for (int axis = dimensions; axis < 3; ++axis)
        if (it.extent[axis] > 1) return false;
    return mode.layered ? it.is_layered || it.is_cubemap : it.layers == 1;
}

// Rounds down. Hardware takes a NaN as zero, and the bound keeps later arithmetic in range.
i64 whole(double value) {
    return value == value ? i64(std::floor(std::clamp(value, -0x1p52, 0x1p52))) : 0;
}

// Two neighbouring texels or levels, and the weight of the second.
struct Pair {
    i64 first;
    float weight;
};

Pair pair_at(double position) {
    const i64 fixed = whole(position * (1 << kWeightBits) + 0.5);
    return {fixed >> kWeightBits, float(fixed & ((1 << kWeightBits) - 1)) / (1 << kWeightBits)};
}

i64 addressed(i64 index, i64 size, u8 mode) {
    if (index >= 0 && index < size) return index;
    const auto modulo = [&](i64 period) { return (index % period + period) % period; };
    switch (mode) {
        case TextureDescriptor::kWrap:
            return modulo(size);
        case TextureDescriptor::kMirror:
            return std::min(modulo(2 * size), 2 * size - 1 - modulo(2 * size));
        case TextureDescriptor::kBorder:
            return kOutside;
        default:
            return std::clamp<i64>(index, 0, size - 1);
    }
}

// The texels along one axis. The second has no weight unless the texture is filtered.
struct Span {
    i64 indices[2] = {0, 0};
    float weights[2] = {1, 0};
};

Span span(const TextureDescriptor& it, const TexturePoint& point, int axis, u32 level,
          bool filters) {
    if (axis >= it.dimensions) return {};
    const u32 size = it.size(axis, level);
    const float x = point.coordinates[axis] * (it.normalizes_coordinates ? float(size) : 1.0f);
    const u8 mode = it.address_modes[axis];
    if (!filters) return {{addressed(whole(x), size, mode), 0}};
    const auto [first, weight] = pair_at(double(x) - 0.5);
    return {{addressed(first, size, mode), addressed(first + 1, size, mode)}, {1 - weight, weight}};
}

u64 texel(const TextureDescriptor& it, u32 level, i64 x, i64 y, i64 z, u32 layer) {
    if (x == kOutside || y == kOutside || z == kOutside) return Taps::kInBorder;
    return it.row(level, y, z + layer) + x * it.texel_bytes();
}

// Turns a direction into a face, which becomes the layer, and normalised coordinates on that.
TexturePoint on_face(const TextureDescriptor& it, TexturePoint point) {
    const auto [x, y, z] = point.coordinates;
    const float ax = std::abs(x), ay = std::abs(y), az = std::abs(z);
    const u32 face = ax > ay && ax > az ? x < 0 : ay > az ? 2 + (y < 0) : 4 + (z < 0);
    const float s[] = {-z, z, x, x, x, -x}, t[] = {-y, -y, z, -z, -y, -y};
    const float major = std::abs(point.coordinates[face / 2]);
    const u32 cube = std::min(point.layer, std::max(it.layers / 6, 1u) - 1);
    return {{(s[face] / major + 1) / 2, (t[face] / major + 1) / 2}, 6 * cube + face, point.level};
}

void add_level(const TextureDescriptor& it, const TexturePoint& point, u32 level, float weight,
               Taps& taps) {
    const Span x = span(it, point, 0, level, it.filters), y = span(it, point, 1, level, it.filters),
               z = span(it, point, 2, level, it.filters);
    const u32 layer = std::min(point.layer, it.layers - 1);
    for (int corner = 0; corner < (it.filters ? 1 << it.dimensions : 1); ++corner) {
        const int i = corner & 1, j = corner >> 1 & 1, k = corner >> 2;
        if (const float share = weight * x.weights[i] * y.weights[j] * z.weights[k])
            taps.add(texel(it, level, x.indices[i], y.indices[j], z.indices[k], layer), share);
    }
}

}  // namespace

u32 TextureDescriptor::channel(const char* texel, u32 number) const {
    if (number >= channels) return 0;
    u32 bits = 0;
    if (channel_bytes == 4) return std::memcpy(&bits, texel + 4 * number, 4), bits;
    std::memcpy(&bits, texel + number * channel_bytes, channel_bytes);
    if (kind == kFloat) return std::bit_cast<u32>(widen(bits, kF16));
    const int unused = 32 - 8 * channel_bytes;
    const i32 value = kind == kSigned ? i32(bits << unused) >> unused : i32(bits);
    if (!normalizes_reads) return u32(value);
    const float largest = float(~0u >> (unused + (kind == kSigned)));
    return std::bit_cast<u32>(std::max(float(value) / largest, -1.0f));
}

TextureDescriptor find_texture(Execution& e, int lane, u32 handle, const MemoryMode& mode,
                               bool is_surface) {
    TextureDescriptor found;
    const u64 address = kTextureTable + u64(handle) * sizeof found;
    const Buffer* table = e.memory.nearest(kTextureTable);
    if (!table || table->start != kTextureTable) throw e.broken_rule(lane, "no-textures");
    if (!table->holds(address, sizeof found)) throw e.broken_rule(lane, "texture-object");
    e.access.begin(AccessKind::kLoad, sizeof found);
    global_range(e, lane, {.steers = true}, address, sizeof found);
    std::memcpy(&found, table->readable(address - kTextureTable), sizeof found);
    if (!is_sound(found) || found.is_surface != is_surface)
        throw e.broken_rule(lane, "texture-object");
    if (!suits(found, mode)) throw e.broken_rule(lane, "texture-geometry");
    return found;
}

void add_sample_taps(const TextureDescriptor& it, TexturePoint point, Taps& taps) {
    if (it.is_cubemap) point = on_face(it, point);
    if (it.levels == 1) return add_level(it, point, 0, 1, taps);
    const float wanted =
        std::fmin(std::fmax(point.level + it.level_bias, it.min_level), it.max_level);
    const float level = std::fmin(std::fmax(wanted, 0.0f), float(it.levels - 1));
    if (!it.filters_levels) return add_level(it, point, u32(level + 0.5f), 1, taps);
    const auto [first, weight] = pair_at(level);
    add_level(it, point, u32(first), 1 - weight, taps);
    if (weight) add_level(it, point, u32(first) + 1, weight, taps);
}

void add_gather_taps(const TextureDescriptor& it, TexturePoint point, Taps& taps) {
    const Span x = span(it, point, 0, 0, true), y = span(it, point, 1, 0, true);
    for (const auto& [i, j] : {std::pair{0, 1}, {1, 1}, {1, 0}, {0, 0}})
        taps.add(texel(it, 0, x.indices[i], y.indices[j], 0, 0), 1);
}

}  // namespace drywarp
