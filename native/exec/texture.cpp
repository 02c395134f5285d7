#include "exec/texture.hpp"

#include <cmath>

#include "exec/addressing.hpp"
#include "ops/narrow_float.hpp"

namespace drywarp {
namespace {

constexpr double kWeightSteps = 256;  // a weight has 8 bits of fraction
constexpr i32 kInBorder = -1;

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

double nearest_step(double position) {
    return std::floor(position * kWeightSteps + 0.5) / kWeightSteps;
}

i32 addressed(i64 index, i64 size, u8 mode) {
    const auto modulo = [&](i64 period) { return (index % period + period) % period; };
    switch (mode) {
        case TextureDescriptor::kWrap:
            return i32(modulo(size));
        case TextureDescriptor::kMirror:
            return i32(std::min(modulo(2 * size), 2 * size - 1 - modulo(2 * size)));
        case TextureDescriptor::kBorder:
            return kInBorder;
        default:
            return i32(std::clamp<i64>(index, 0, size - 1));
    }
}

// Returns the lanes for which `holds` is true.
template <class Holds>
Mask lanes_where(int count, Holds holds) {
    alignas(32) u32 flags[kMaxLanes];
    for (int lane = 0; lane < count; ++lane) flags[lane] = holds(lane) ? ~0u : 0;
    return true_lanes(flags, count);
}

// The texels round the points of some lanes, in one mipmap level.
class Neighbourhood {
  public:
    Neighbourhood(const TextureDescriptor& texture, const TexturePoints& points, Mask lanes,
                  u32 level, bool filters)
        : texture_(texture), points_(points), lanes_(lanes), level_(level) {
        for (int axis = 0; axis < texture.dimensions; ++axis) place(axis, filters);
    }

    // Each bit of `corner` picks the upper texel of one axis.
    void weigh(int corner, const float* level_weights, float* __restrict weights) const {
        const int count = points_.count;
        std::copy_n(level_weights, count, weights);
        for (int axis = 0; axis < texture_.dimensions; ++axis)
            for (int lane = 0; lane < count; ++lane)
                weights[lane] *= corner >> axis & 1 ? upper_weights_[axis][lane]
                                                    : 1 - upper_weights_[axis][lane];
    }

    void locate(int corner, Mask lanes, Tap& tap) const {
        const int count = points_.count;
        const u64 pitch = texture_.pitches[level_], plane = pitch * texture_.size(1, level_);
        const u64 strides[] = {texture_.texel_bytes(), pitch, plane};
        const u64 start = texture_.addresses[level_];
        const u32 last_layer = texture_.layers - 1;
        u64* __restrict addresses = tap.addresses;
        for (int lane = 0; lane < count; ++lane)
            addresses[lane] = start + plane * std::min(points_.layers[lane], last_layer);
        tap.in_border = 0;
        for (int axis = 0; axis < texture_.dimensions; ++axis) {
            const int side = corner >> axis & 1;
            for (int lane = 0; lane < count; ++lane)
                addresses[lane] += strides[axis] * u32(indices_[axis][side][lane]);
            tap.in_border |= in_border_[axis][side] & lanes;
        }
        tap.inside = lanes & ~tap.in_border;
    }

  private:
    void place(int axis, bool filters) {
        constexpr float kFar = 0x1p30f;
        const int count = points_.count;
        const u32 size = texture_.size(axis, level_);
        const float scale = texture_.normalizes_coordinates ? float(size) : 1.0f;
        for (int lane = 0; lane < count; ++lane) {
            const float given = points_.coordinates[axis][lane] * scale;
            const double x = std::max(std::min(given == given ? given : 0.0f, kFar), -kFar);
            const double position = filters ? nearest_step(x - 0.5) : std::floor(x);
            const double first = std::floor(position);
            indices_[axis][0][lane] = i32(first);
            indices_[axis][1][lane] = i32(first) + 1;
            upper_weights_[axis][lane] = float(position - first);
        }
        for (int side = 0; side <= filters; ++side) {
            i32* indices = indices_[axis][side];
            const Mask outside =
                lanes_ & lanes_where(count, [&](int lane) { return u32(indices[lane]) >= size; });
            for_each_lane(outside, [&](int lane) {
                indices[lane] = addressed(indices[lane], size, texture_.address_modes[axis]);
                in_border_[axis][side] |= Mask(indices[lane] == kInBorder) << lane;
            });
        }
    }

    const TextureDescriptor& texture_;
    const TexturePoints& points_;
    const Mask lanes_;
    const u32 level_;
    i32 indices_[3][2][kMaxLanes];  // of the lower and the upper texel on each axis
    float upper_weights_[3][kMaxLanes];
    Mask in_border_[3][2] = {};
};

// Turns a direction into a face, which becomes the layer, and normalised coordinates on that.
void project_on_face(const TextureDescriptor& it, TexturePoints& points, int lane) {
    auto& at = points.coordinates;
    const float x = at[0][lane], y = at[1][lane], z = at[2][lane];
    const float ax = std::abs(x), ay = std::abs(y), az = std::abs(z);
    const u32 face = ax > ay && ax > az ? x < 0 : ay > az ? 2 + (y < 0) : 4 + (z < 0);
    const float s[] = {-z, z, x, x, x, -x}, t[] = {-y, -y, z, -z, -y, -y};
    const float major = std::abs(at[face / 2][lane]);
    at[0][lane] = (s[face] / major + 1) / 2, at[1][lane] = (t[face] / major + 1) / 2;
    points.layers[lane] = 6 * std::min(points.layers[lane], std::max(it.layers / 6, 1u) - 1) + face;
}

// A texel with no weight is not read.
void sample_level(const TextureDescriptor& it, const TexturePoints& points, Mask lanes, u32 level,
                  const float* level_weights, const UseTap& use) {
    const Neighbourhood texels(it, points, lanes, level, it.filters);
    Tap tap;
    for (int corner = 0; corner < (it.filters ? 1 << it.dimensions : 1); ++corner) {
        texels.weigh(corner, level_weights, tap.weights);
        const Mask weighty =
            lanes & lanes_where(points.count, [&](int lane) { return tap.weights[lane] != 0; });
        if (!weighty) continue;
        texels.locate(corner, weighty, tap);
        use(tap);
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

void sample_taps(const TextureDescriptor& it, TexturePoints& points, const UseTap& use) {
    if (it.is_cubemap)
        for_each_lane(points.lanes, [&](int lane) { project_on_face(it, points, lane); });
    float weights[kMaxLanes];
    std::fill_n(weights, points.count, 1.0f);
    if (it.levels == 1) return sample_level(it, points, points.lanes, 0, weights, use);
    for_each_lane(points.lanes, [&](int lane) {
        float& level = points.levels[lane];
        level = std::fmin(std::fmax(level + it.level_bias, it.min_level), it.max_level);
        level = std::fmin(std::fmax(level, 0.0f), float(it.levels - 1));
        level = it.filters_levels ? float(nearest_step(level)) : std::round(level);
    });
    for (u32 level = 0; level < it.levels; ++level) {
        const Mask lanes =
            points.lanes & lanes_where(points.count, [&](int lane) {
                return (weights[lane] = 1 - std::abs(points.levels[lane] - float(level))) > 0;
            });
        if (lanes) sample_level(it, points, lanes, level, weights, use);
    }
}

void gather_taps(const TextureDescriptor& it, const TexturePoints& points, const UseTap& use) {
    const Neighbourhood texels(it, points, points.lanes, 0, true);
    Tap tap;
    for (const int corner : {0b10, 0b11, 0b01, 0b00}) {
        texels.locate(corner, points.lanes, tap);
        use(tap);
    }
}

}  // namespace drywarp
