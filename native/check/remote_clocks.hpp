// What a thread knows of other clusters: for some of them, a vector clock that it is ordered after.
//
// A counter or a look-back passes on what all earlier blocks have done. So these maps are immutable
// trees that share their unchanged parts, and a join costs only what differs.
#pragma once

#include "core/program.hpp"

namespace drywarp {

using Clock = std::vector<u32>;

inline void join(Clock& into, const Clock& from) {
    u32* __restrict to = into.data();
    for (std::size_t n = 0; n < from.size(); ++n) to[n] = std::max(to[n], from[n]);
}

struct RemoteNode;
using Remote = std::shared_ptr<const RemoteNode>;  // null knows nothing

class RemoteClocks {
  public:
    explicit RemoteClocks(u64 clusters);

    Remote single(u32 cluster, const Clock& clock) const;
    const Clock* find(const Remote& map, u32 cluster) const;

    void join(Remote& into, const Remote& from) {
        if (from && from != into) into = joined(into, from, depth_);
    }

  private:
    Remote joined(const Remote& a, const Remote& b, u32 depth);

    u32 depth_ = 0;
    struct Joined {
        Remote a, b, result;
    };
    std::vector<Joined> recent_;  // at a grid's barrier, every block makes the same joins
};

}  // namespace drywarp
