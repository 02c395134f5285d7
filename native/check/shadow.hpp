// Remembers who last touched each byte, and finds the accesses that nothing puts in order.
//
// Each sector of 32 bytes has a list of stamps, the oldest first. A coalesced access leaves one
// stamp on a sector. Of the many readers of a byte two are kept, so a race can be missed but is
// never made up.
#pragma once

#include "check/hazards.hpp"
#include "check/order.hpp"

namespace drywarp {

constexpr u32 kSectorBytes = 32;

// Returns a bit for each of so many bytes of a sector, from an offset on.
inline u32 byte_mask(u32 first, u32 count) { return u32(((u64(1) << count) - 1) << first); }

// Calls `f` with the number of each sector of a range, and the mask of the range's bytes in it.
template <class F>
void for_each_sector(u64 address, u64 bytes, F f) {
    for (const u64 end = address + bytes; address < end;) {
        const u32 first = address % kSectorBytes;
        const u32 count = u32(std::min<u64>(kSectorBytes - first, end - address));
        f(address / kSectorBytes, byte_mask(first, count));
        address += count;
    }
}

struct Stamp {
    enum Flag : u8 {
        kWrites = 1,
        kStrong = 2,
        kAtomic = 4,
        kBlockScoped = 8,
        kData = 16,     // a volatile read of what is no flag
        kPolls = 32,    // a read that any write may meet
        kRetries = 64,  // a compare-and-swap, or a read whose value steers and so may feed one
        kOnlyChecks = 128,
        kDecides = kData  // of an atomic: what its thread does next depends on its result
    };
    // The lane that touched two bytes. `kSeveral` is set if others did too.
    enum Lane : u8 { kSeveral = 64, kAnyLane = 255 };
    using Lanes = std::array<u8, kSectorBytes / 2>;

    u32 next, bytes;
    u32 cluster, time;
    u32 pc : 24, flags : 8;
    u16 agent, warp : 15;
    u16 is_merged : 1;  // it stands for several clusters that have ended
    Lanes lanes;

    Order::Moment moment() const { return {agent, time}; }
};

struct Sector {
    u32 first;  // stamp, or 0

    // An access with this key to these bytes would find nothing, and add nothing worth keeping.
    u32 key, saturated;
};

// One instruction's access, as it goes over its sectors.
struct SectorVisit {
    Stamp stamp;
    const Order& order;
    const RemoteClocks& remote;
    u32 block_warps;
    bool is_global;
    bool is_lockstep;      // the lanes of a warp cannot pass one another
    bool uses_proxy;       // it reads through the asynchronous proxy
    bool keeps_unproxied;  // some instruction does
    u32 key, foreign_key;

    bool skips(const Sector& sector, u32 bytes) const {
        return (sector.key == key || sector.key == foreign_key) && !(bytes & ~sector.saturated);
    }
};

struct Conflict {
    HazardKind kind;
    Stamp old;  // with only the bytes in question
};

class Shadow {
  public:
    void clear() { used_ = 1, free_ = 0; }

    // Checks the visit's stamp against a sector's, adding to `conflicts`, and then leaves it there.
    void record(Sector& sector, SectorVisit& visit);

    const Stamp& operator[](u32 number) const {
        return chunks_[number / kChunkStamps][number % kChunkStamps];
    }

    std::vector<Conflict> conflicts;

  private:
    static constexpr u32 kChunkStamps = 1024;
    Stamp& at(u32 number) { return const_cast<Stamp&>((*this)[number]); }
    u32 allocate();
    void check(const Stamp& old, u32 common, u32 unordered, const SectorVisit& visit);

    std::vector<std::unique_ptr<Stamp[]>> chunks_;
    u32 used_ = 1, free_ = 0;
};

// A run of bytes of global memory that a launch has touched in one way.
struct Touched {
    u64 begin, end;
    u32 pc;
    bool writes, is_strong;
    DRYWARP_ARRAY_FIELDS(begin, end, pc, writes, is_strong)
};

// The sectors of global memory, in pages that exist once they are touched.
class GlobalShadow : public Shadow {
  public:
    Sector& sector(u64 number) {
        Recent& recent = recent_[(number / kPageSectors ^ number >> 33) % recent_.size()];
        if (recent.page != number / kPageSectors) [[unlikely]]
            recent = {number / kPageSectors, page(number / kPageSectors)};
        return recent.sectors[number % kPageSectors];
    }

    std::vector<Touched> touched() const;

  private:
    static constexpr u64 kPageSectors = 128;
    struct Recent {
        u64 page = 0;
        Sector* sectors = nullptr;
    };
    Sector* page(u64 number);

    std::unordered_map<u64, std::array<Sector, kPageSectors>> pages_;
    std::array<Recent, 1024> recent_;
};

}  // namespace drywarp
