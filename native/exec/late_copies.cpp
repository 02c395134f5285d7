#include "exec/late_copies.hpp"

namespace drywarp {

void LateCopies::hold(GlobalMemory& memory, Held& held) {
    constexpr u64 kMostBytes = 1 << 18;  // more than shared memory has, so some are never awaited
    for (const Copy& it : noted_) {
        held.copies.push_back({it.to, {it.to, it.to + it.data.size()}});
        held.bytes += it.data.size();
    }
    for (const Copy& it : noted_) memory.write(it.to, it.data.data(), u32(it.data.size()));
    noted_.clear();
    while (held.bytes > kMostBytes) land(memory, held, held.landed + 1);
}

void LateCopies::land(GlobalMemory& memory, Held& held, u64 end) {
    for (; !held.copies.empty() && held.landed < end; held.copies.pop_front(), ++held.landed) {
        const Copy& it = held.copies.front();
        memory.write(it.to, it.data.data(), u32(it.data.size()));
        held.bytes -= it.data.size();
    }
}

void LateCopies::commit(const Warp& warp, u32 queue) {
    constexpr std::size_t kMaxGroups = 64;
    WarpCopies& own = of(warp);
    auto& groups = own.groups[queue];
    groups.push_back(own.held.landed + own.held.copies.size());
    if (groups.size() > kMaxGroups) groups.pop_front();
}

void LateCopies::await(GlobalMemory& memory, const Warp& warp, u32 queue, u32 pending) {
    WarpCopies& own = of(warp);
    for (auto& groups = own.groups[queue]; groups.size() > pending; groups.pop_front())
        land(memory, own.held, groups.front());
}

}  // namespace drywarp
