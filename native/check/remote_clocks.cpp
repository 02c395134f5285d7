#include "check/remote_clocks.hpp"

#include "memory/global_memory.hpp"

namespace drywarp {

constexpr u32 kDigitBits = 3, kChildren = 1 << kDigitBits, kRecentJoins = 4096;

struct RemoteNode {
    std::array<Remote, kChildren> children;
    Clock clock;  // of a leaf
};

RemoteClocks::RemoteClocks(u64 clusters) {
    while ((clusters - 1) >> kDigitBits * depth_ && kDigitBits * depth_ < 32) ++depth_;
}

Remote RemoteClocks::single(u32 cluster, const Clock& clock) const {
    Remote node = std::make_shared<RemoteNode>(RemoteNode{{}, clock});
    for (u32 level = 0; level < depth_; ++level) {
        RemoteNode parent;
        parent.children[(cluster >> kDigitBits * level) % kChildren] = std::move(node);
        node = std::make_shared<RemoteNode>(std::move(parent));
    }
    return node;
}

const Clock* RemoteClocks::find(const Remote& map, u32 cluster) const {
    const RemoteNode* node = map.get();
    for (u32 level = depth_; node && level--;)
        node = node->children[(cluster >> kDigitBits * level) % kChildren].get();
    return node ? &node->clock : nullptr;
}

Remote RemoteClocks::joined(const Remote& a, const Remote& b, u32 depth) {
    if (!a || !b || a == b) return a ? a : b;
    recent_.resize(kRecentJoins);
    Joined& known = recent_[mix(u64(a.get()), u64(b.get())) >> 40 & (kRecentJoins - 1)];
    if (known.a == a && known.b == b) return known.result;
    RemoteNode both{{}, a->clock};
    drywarp::join(both.clock, b->clock);
    for (u32 n = 0; depth && n < kChildren; ++n)
        both.children[n] = joined(a->children[n], b->children[n], depth - 1);
    const auto equals = [&](const Remote& it) {
        return both.children == it->children && both.clock == it->clock;
    };
    Remote result = equals(b) ? b : equals(a) ? a : std::make_shared<RemoteNode>(std::move(both));
    known = {a, b, result};
    return result;
}

}  // namespace drywarp
