#include "transforms/partition/needs.h"

#include <algorithm>
#include <numeric>

#include "absl/algorithm/container.h"

namespace tdsl::transforms {
namespace {

// Along one dimension, the distances of some reads from the first of them.
struct Offsets {
  int64_t low = 0;
  int64_t high = 0;
  int64_t step = 0;
};

// Reads of one operand that differ by constants.
struct Cluster {
  const Access* first;
  ir::Box reach;  // Of the first.
  std::vector<Offsets> offsets;

  // Takes in `access`, unless one box for both would have a gap.
  bool Absorb(const Access& access) {
    if (access.value != first->value) return false;
    std::vector<Offsets> widened = offsets;
    for (int d = 0; d < offsets.size(); ++d) {
      const ir::Index distance = access.indices[d] - first->indices[d];
      const auto [low, high, step] = offsets[d];
      const int64_t at = distance.constant();
      const int64_t span = reach[d].count.bound() * reach[d].step;
      if (!distance.IsConstant() || at < low - span || at > high + span) return false;
      widened[d] = {std::min(low, at), std::max(high, at), std::gcd(step, at)};
    }
    offsets = std::move(widened);
    return true;
  }

  // The offsets act as one more axis.
  ir::Box Hull(const ir::Shape& shape, ir::Box points) const {
    const int extra = static_cast<int>(points.size());
    points.emplace_back();
    ir::Box hull = reach;
    for (int d = 0; d < offsets.size(); ++d) {
      const auto [low, high, step] = offsets[d];
      if (step == 0) continue;
      const int64_t count = (high - low) / step + 1;
      points[extra] = {0, count};
      hull[d] = Reach(first->indices[d] + low + ir::Index::Axis(extra, count) * step, points,
                      shape[d].extent);
    }
    return hull;
  }
};

}  // namespace

std::vector<Region> RegionsRead(const ir::Function& function, const ir::Op& op,
                                const Region& points) {
  const std::vector<Access> accesses = AccessesOf(op);
  const ir::Space& space = op.As<ir::Compute>()->space;
  std::vector<Cluster> clusters;
  std::vector<size_t> cluster_of;
  for (const Access& access : accesses) {
    const auto home = absl::c_find_if(clusters, [&](Cluster& c) { return c.Absorb(access); });
    cluster_of.push_back(home - clusters.begin());
    if (home != clusters.end()) continue;
    const ir::Shape& shape = function.type(access.value).shape;
    ir::Box reach;
    for (int d = 0; d < shape.size(); ++d) {
      reach.push_back(ReachWithin(access.indices[d], space, points.box, shape[d].extent));
    }
    clusters.push_back({&access, std::move(reach), std::vector<Offsets>(shape.size())});
  }

  std::vector<Region> regions;
  for (size_t number : cluster_of) {
    const Access& first = *clusters[number].first;
    regions.push_back({clusters[number].Hull(function.type(first.value).shape, points.box),
                       SplitOfIndices(first.indices, points.axes)});
  }
  return regions;
}

}  // namespace tdsl::transforms
