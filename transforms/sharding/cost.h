#pragma once

#include <array>
#include <vector>

#include "ir/module.h"
#include "transforms/sharding/rule.h"

// Estimates of time on the busiest device, in units of one byte sent. They look at the first and
// the last device alone, so their cost does not grow with the mesh.
namespace tdsl::transforms {

// The part of a tensor that a split op reads.
struct Demand {
  struct Run {
    int64_t begin;
    int64_t count;
    int64_t step;
    bool operator==(const Run&) const = default;
  };
  Split axes;                            // What each dimension's run moves with.
  std::array<std::vector<Run>, 2> runs;  // On the first device and on the last.

  bool operator==(const Demand&) const = default;
};

Demand DemandOf(const ir::Function& function, const ir::Space& space, const Access& access,
                const Split& split, const ir::Mesh& mesh);

// Of meeting `demand` from a tensor that lies as `held`, apart from reducing it if it is partial.
double MoveCost(const ir::TensorType& type, const ir::Sharding& held, const Demand& demand,
                const ir::Mesh& mesh);

// Of reducing a partial tensor. With a null `demand`, for a user that takes it scattered.
double ReduceCost(const ir::TensorType& type, const ir::Sharding& held, const Demand* demand,
                  const ir::Mesh& mesh);

// Of one device's arithmetic and memory traffic.
double WorkCost(const ir::Function& function, const Rule& rule, const Split& split,
                const std::vector<Demand>& demands, const ir::Mesh& mesh);

}  // namespace tdsl::transforms
