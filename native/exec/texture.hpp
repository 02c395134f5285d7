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

    // Returns the address of a row. A `plane` is a layer, a face, or a slice of a volume.
    u64 row(u32 level, u64 y, u64 plane) const {
        return addresses[level] + (plane * size(1, level) + y) * pitches[level];
    }

    // Returns one channel of a texel, as a fetch delivers it.
    u32 channel(const char* texel, u32 number) const;
};
static_assert(sizeof(TextureDescriptor) == 256, "a descriptor must not cross a page");

// Returns the object that a handle names, if it suits an instruction of this mode.
TextureDescriptor find_texture(Execution& execution, int lane, u32 handle, const MemoryMode& mode,
                               bool is_surface);

// The texels that one lane reads. One that lies in the border has no address.
struct Taps {
    static constexpr int kMax = 16;  // the corners of a cube, in two levels
    static constexpr u64 kInBorder = 0;
    int count = 0;
    u64 addresses[kMax];
    float weights[kMax];

    void add(u64 address, float weight) { addresses[count] = address, weights[count++] = weight; }
};

struct TexturePoint {
    float coordinates[3];
    u32 layer;
    float level;
};

// These follow "Texture Fetching" in the CUDA Programming Guide.
void add_sample_taps(const TextureDescriptor& texture, TexturePoint point, Taps& taps);
void add_gather_taps(const TextureDescriptor& texture, TexturePoint point, Taps& taps);

}  // namespace drywarp
