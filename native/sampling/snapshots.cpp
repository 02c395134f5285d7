#include "sampling/snapshots.hpp"

#include <algorithm>

namespace drywarp {

Snapshots::Snapshots(const std::vector<u64>& blocks, const std::vector<u64>& buffers)
    : buffers_(buffers) {
    for (u64 block : blocks) recorded_[block];
}

void Snapshots::replay() {
    is_replaying_ = true;
    live_.clear();
}

Snapshots::Sector& Snapshots::Sectors::find(u64 address) {
    for (u64 at = mix(address, 0) >> 32;; ++at) {
        Sector& sector = table[at & (table.size() - 1)];
        if (sector.address == address || !sector.address) return sector;
    }
}

void Snapshots::Sectors::reserve(std::size_t more) {
    if (2 * (used + more) <= table.size()) return;
    const auto old = std::exchange(table, std::vector<Sector>(std::bit_ceil(2 * (used + more))));
    for (const Sector& sector : old)
        if (sector.address) find(sector.address) = sector;
}

void Snapshots::redirect(Execution& e, Mask lanes, char** pointers) {
    const auto recorded = recorded_.find(e.warp->block->cluster->index);
    if (recorded == recorded_.end()) return;
    Sectors& own = is_replaying_
                       ? live_.try_emplace(recorded->first, recorded->second).first->second
                       : recorded->second;
    bool is_first = true;
    for_each_lane(lanes, [&](int lane) {
        const u64 address = e.access.addresses[lane], first = address & -kSectorBytes;
        const Buffer* found = e.memory.nearest(address);
        if (!found || !std::ranges::count(buffers_, found->start)) return;
        const Buffer& buffer = *found;
        if (address + e.access.bytes > first + kSectorBytes ||
            !buffer.holds(address, e.access.bytes))
            return;
        if (std::exchange(is_first, false)) own.reserve(std::popcount(lanes));
        Sector& sector = own.find(first);
        if (!std::exchange(sector.address, first)) {
            ++own.used;
            std::memcpy(sector.data, buffer.readable(first - buffer.start),
                        std::min(kSectorBytes, buffer.start + buffer.size - first));
        }
        if (is_replaying_) pointers[lane] = sector.data + (address - first);
    });
}

}  // namespace drywarp
