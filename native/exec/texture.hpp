// The descriptors of texture and surface objects, and the texels that a coordinate selects.
#pragma once

#include "exec/execution.hpp"

namespace drywarp {

// A handle is an index into a table of descriptors at this address, which no allocation can have.
constexpr u64 kTextureTable = (u64(2) << GlobalMemory::kRegionBits) - (u64(1) << 32);

// The layout is drywarp's own. Modes and kinds have the numbers of CUDA's runtime.
struct TextureDescriptor {
    static constexpr u32 kMaxLevels = 16;
    enum Kind : u8 { kSigned, kUnsigned, kFloat };
    enum AddressMode : u8 { kWrap, kClamp, kMirror, kBorder };

    std::array<u64, kMaxLevels> addresses;  // by mipmap level
    std::array<u32, kMaxLevels> pitches;
    std::array<u32, 3> extent;  // of level 0, in texels; an axis that it lacks has 1
    u32 layers;                 // each face of a cubemap counts as one
    std::array<u32, 4> border;  // the bits of each channel
    float level_bias, min_level, max_level;
    u32 levels;  // none if the entry is free
    u8 channels, channel_bytes, kind;
    std::array<u8, 3> address_modes;
    u8 dimensions;  // none for linear memory, which has no coordinates but an index
    u8 is_layered, is_cubemap, is_surface;
    u8 normalizes_coordinates, normalizes_reads, filters, filters_levels;
    DRYWARP_ARRAY_FIELDS(addresses, pitches, extent, layers, border, level_bias, min_level,
                         max_level, levels, channels, channel_bytes, kind, address_modes,
                         dimensions, is_layered, is_cubemap, is_surface, normalizes_coordinates,
                         normalizes_reads, filters, filters_levels)

    u32 texel_bytes() const { return channels * channel_bytes; }
    u32 size(int axis, u32 level) const { return std::max(extent[axis] >> level, 1u); }

    // Returns the address of a row of level 0. A `plane` is a layer, a face, or a volume's slice.
    u64 row(u64 y, u64 plane) const { return addresses[0] + (plane * extent[1] + y) * pitches[0]; }

    // Returns one channel of a texel, as a fetch delivers it.
    u32 channel(const char* texel, u32 number) const;
};
static_assert(sizeof(TextureDescriptor) == 256, "a descriptor must not cross a page");

// Returns the object that a handle names, if it suits an instruction of this mode.
TextureDescriptor find_texture(Execution& execution, int lane, u32 handle, const MemoryMode& mode,
                               bool is_surface);

// Where each lane samples a texture.
struct TexturePoints {
    int count;  // of lanes, active or not
    Mask lanes;
    float coordinates[3][kMaxLanes], levels[kMaxLanes];
    u32 layers[kMaxLanes];
};

// One texel for each of some lanes. A filter has up to 16 taps: a cube's corners, in two levels.
struct Tap {
    Mask inside, in_border;
    u64 addresses[kMaxLanes];
    float weights[kMaxLanes];
};
using UseTap = std::function<void(const Tap&)>;

// These follow "Texture Fetching" in the CUDA Programming Guide. A gather's four taps come in the
// order of its results.
void sample_taps(const TextureDescriptor& texture, TexturePoints& points, const UseTap& use);
void gather_taps(const TextureDescriptor& texture, const TexturePoints& points, const UseTap& use);

}  // namespace drywarp
