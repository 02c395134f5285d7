// Micro-ops that fetch from textures, and that load from and store to surfaces.
#include "exec/texture.hpp"

#include "exec/addressing.hpp"
#include "sampling/snapshots.hpp"

namespace drywarp {
namespace {

// The sources of every micro-op here. A surface store's data follows them.
enum Source { kHandle, kX, kY, kZ, kLayer, kLevel, kSources };

using Results = u32[4][kMaxLanes];

// Checks the texels that lanes name, one round at a time, and reports them as a single access.
class TexelAccess {
  public:
    TexelAccess(const Frame& frame, const MemoryMode& mode, AccessKind kind)
        : frame_(frame), e_(*frame.execution), mode_(mode), kind_(kind) {
        e_.access.texels.clear();
    }

    void want(int lane, u64 address) {
        low_[lane] = u32(address), high_[lane] = u32(address >> 32);
        wanted_ |= Mask(1) << lane;
        if (!(touched_ >> lane & 1))
            firsts_[lane] = address;
        else
            e_.access.texels.push_back(address);
    }

    // Fills `pointers` for the lanes that want a texel. Returns those that have data to move.
    Mask resolve(u32 bytes) {
        Frame kept = frame_;
        kept.active = std::exchange(wanted_, 0);
        if (!kept.active) return 0;
        touched_ |= kept.active;
        mode_.bytes = u8(bytes);
        e_.access.begin(kind_, bytes);
        resolve_lanes(kept, mode_, low_, high_, 0, pointers);
        if (mode_.skips_data) return 0;
        if (e_.snapshots) e_.snapshots->redirect(e_, kept.active, pointers);
        if (mode_.polls && !e_.access.texels.size()) note_poll(kept, pointers);
        return kept.active;
    }

    void finish(bool is_sampled) {
        Access& access = e_.access;
        access.begin(kind_, mode_.bytes);
        access.global = touched_;
        access.sampled = is_sampled;
        for_each_lane(touched_, [&](int lane) { access.addresses[lane] = firsts_[lane]; });
    }

    char* pointers[kMaxLanes];

  private:
    const Frame& frame_;
    Execution& e_;
    MemoryMode mode_;
    const AccessKind kind_;
    Mask wanted_ = 0, touched_ = 0;
    u32 low_[kMaxLanes] = {}, high_[kMaxLanes] = {};
    u64 firsts_[kMaxLanes];
};

// Calls `use` with each object that the active lanes name, and with those lanes.
template <class Use>
void for_each_object(const MicroOp& op, const Frame& frame, bool is_surface, Use use) {
    const u32* handles = frame[op.sources[kHandle]];
    for (Mask rest = frame.active; rest;) {
        const int first = std::countr_zero(rest);
        Mask lanes = 0;
        for_each_lane(rest,
                      [&](int lane) { lanes |= Mask(handles[lane] == handles[first]) << lane; });
        rest &= ~lanes;
        use(find_texture(*frame.execution, first, handles[first], op.mode<MemoryMode>(),
                         is_surface),
            lanes);
    }
}

void deliver(const MicroOp& op, const Frame& frame, const Results& results) {
    for (int word = 0; word < std::min<int>(op.result_count, 4); ++word)
        store_lanes(frame, op.results[word], results[word]);
}

// Calls `use` with each lane, the number of each of its taps, and that texel's channels.
template <class Use>
void read_taps(TexelAccess& access, const TextureDescriptor& texture, Mask lanes, const Taps* taps,
               Use use) {
    for (int tap = 0; lanes; ++tap) {
        Mask in_border = 0;
        for_each_lane(lanes, [&](int lane) {
            if (tap >= taps[lane].count)
                lanes &= ~(Mask(1) << lane);
            else if (taps[lane].addresses[tap] == Taps::kInBorder)
                in_border |= Mask(1) << lane;
            else
                access.want(lane, taps[lane].addresses[tap]);
        });
        for_each_lane(access.resolve(texture.texel_bytes()) | in_border, [&](int lane) {
            use(lane, tap, [&](u32 channel) {
                return in_border >> lane & 1 ? texture.border[channel]
                                             : texture.channel(access.pointers[lane], channel);
            });
        });
    }
}

template <bool kGathers>
void sample(const MicroOp& op, const Frame& frame, const MemoryMode& mode) {
    const auto real = [&](Source source, int lane) {
        return std::bit_cast<float>(frame[op.sources[source]][lane]);
    };
    TexelAccess access(frame, mode, AccessKind::kLoad);
    Results results = {};
    for_each_object(op, frame, false, [&](const TextureDescriptor& texture, Mask lanes) {
        if (!texture.dimensions)
            throw frame.execution->broken_rule(std::countr_zero(lanes), "texture-geometry");
        Taps taps[kMaxLanes];
        for_each_lane(lanes, [&](int lane) {
            const TexturePoint point{{real(kX, lane), real(kY, lane), real(kZ, lane)},
                                     frame[op.sources[kLayer]][lane],
                                     real(kLevel, lane)};
            (kGathers ? add_gather_taps : add_sample_taps)(texture, point, taps[lane]);
        });
        double sums[4][kMaxLanes];
        read_taps(access, texture, lanes, taps, [&](int lane, int tap, auto channel) {
            if (kGathers) return void(results[tap][lane] = channel(mode.channel));
            for (u32 c = 0; c < texture.channels; ++c) {
                // A lone texel keeps its bits, which may be those of an integer.
                results[c][lane] = channel(c);
                if (taps[lane].count == 1) continue;
                const double term =
                    double(taps[lane].weights[tap]) * std::bit_cast<float>(results[c][lane]);
                sums[c][lane] = tap ? sums[c][lane] + term : term;
                results[c][lane] = std::bit_cast<u32>(float(sums[c][lane]));
            }
        });
    });
    access.finish(true);
    deliver(op, frame, results);
}

// Reads the texel at an integer index, with no filter. One that is out of range gives zeros.
void fetch(const MicroOp& op, const Frame& frame, const MemoryMode& mode) {
    TexelAccess access(frame, mode, AccessKind::kLoad);
    Results results = {};
    for_each_object(op, frame, false, [&](const TextureDescriptor& texture, Mask lanes) {
        for_each_lane(lanes, [&](int lane) {
            if (const u64 x = frame[op.sources[kX]][lane]; x < texture.extent[0])
                access.want(lane, texture.addresses[0] + x * texture.texel_bytes());
        });
        for_each_lane(access.resolve(texture.texel_bytes()), [&](int lane) {
            for (u32 c = 0; c < texture.channels; ++c)
                results[c][lane] = texture.channel(access.pointers[lane], c);
        });
    });
    access.finish(false);
    deliver(op, frame, results);
}

// Calls `use` with each lane that reaches its surface, and its bytes there. `x` counts bytes.
template <class Use>
void access_surface(const MicroOp& op, const Frame& frame, AccessKind kind, Use use) {
    const MemoryMode& mode = op.mode<MemoryMode>();
    TexelAccess access(frame, mode, kind);
    for_each_object(op, frame, true, [&](const TextureDescriptor& surface, Mask lanes) {
        const i64 row_bytes = i64(surface.extent[0]) * surface.texel_bytes();
        const i64 last[] = {(row_bytes / mode.bytes - 1) * mode.bytes, surface.size(1, 0) - 1,
                            surface.size(2, 0) - 1, surface.layers - 1};
        for_each_lane(lanes, [&](int lane) {
            i64 at[4];
            bool is_inside = true;
            for (int axis = 0; axis < 4; ++axis) {
                const i64 given = i32(frame[op.sources[kX + axis]][lane]);
                at[axis] = std::max<i64>(std::min(given, last[axis]), 0);
                is_inside &= given >= 0 && given <= last[axis];
            }
            if (!is_inside && mode.boundary == SurfaceBoundary::kTrap)
                throw frame.execution->broken_rule(lane, "surface-range");
            if (is_inside || mode.boundary == SurfaceBoundary::kClamp)
                access.want(lane, surface.row(0, at[1], at[2] + at[3]) + at[0]);
        });
    });
    for_each_lane(access.resolve(mode.bytes), [&](int lane) { use(lane, access.pointers[lane]); });
    access.finish(false);
}

void surface_load(const MicroOp& op, const Frame& frame, const MemoryMode& mode) {
    Results results = {};
    access_surface(op, frame, AccessKind::kLoad, [&](int lane, const char* data) {
        for (u32 byte = 0; byte < std::min<u32>(mode.bytes, 16); byte += 4)
            std::memcpy(&results[byte / 4][lane], data + byte, std::min<u32>(mode.bytes, 4));
    });
    deliver(op, frame, results);
}

void surface_store(const MicroOp& op, const Frame& frame, const MemoryMode& mode) {
    access_surface(op, frame, AccessKind::kStore, [&](int lane, char* data) {
        for (u32 byte = 0; byte < mode.bytes; byte += 4)
            frame.execution->memory.write(data + byte,
                                          frame[op.sources[kSources + byte / 4]] + lane,
                                          std::min<u32>(mode.bytes, 4));
    });
}

}  // namespace

void add_texture_ops(Operations& table) {
    const auto add = [&](const char* name, Operation entry, u16 extra_steps) {
        entry.address_sources = kSources;
        entry.extra_steps = extra_steps;
        table[name] = entry;
    };
    add("texture_sample", operation<sample<false>>(Effect::kLoad, kAny, kSources), 32);
    add("texture_gather", operation<sample<true>>(Effect::kLoad, kAny, kSources), 32);
    add("texture_fetch", operation<fetch>(Effect::kLoad, kAny, kSources), 8);
    add("surface_load", operation<surface_load>(Effect::kLoad, kAny, kSources), 8);
    add("surface_store", operation<surface_store>(Effect::kStore, 0, kAny), 8);
}

}  // namespace drywarp
