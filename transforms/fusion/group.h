#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "ir/module.h"

namespace tdsl::transforms {

// The computes of one kernel, gathered from the last to the first. Each runs at a single position
// for a point of the group's space, so a kernel is never larger than its ops together.
class Group {
 public:
  // A group of `root` alone, whose results it writes.
  Group(const ir::Function& function, const ir::Op& root);

  // Why not, in the words of a Refusal.
  using Obstacle = std::optional<std::string_view>;

  // What keeps the group from computing `op` itself, where it now reads the op's results `at`. To
  // be `stored` as well, the op must run exactly once for each of its elements.
  Obstacle ObstacleTo(const ir::Op& op, const std::vector<ir::Index>& at, bool stored) const;
  bool CanTake(const ir::Op& op, const std::vector<ir::Index>& at, bool stored) const {
    return !ObstacleTo(op, at, stored);
  }
  void Take(const ir::Op& op, std::vector<ir::Index> at, bool stored);

  // Where the axes of the op taken last stand in the group's space.
  const std::vector<ir::Index>& last_position() const { return members_.back().position; }

  // The fusion op. Results that are not stored get new ids, since another group may have them too.
  ir::Op Build(ir::Function& function, absl::FunctionRef<bool(ir::ValueId)> is_used) const;

 private:
  struct Member {
    const ir::Op* op;
    std::vector<ir::Index> position;
    bool stored;
  };

  ir::Index AddAxis(const ir::Axis& axis, const std::vector<ir::Index>& position);
  // The group's axes that are not in `at`, if `at` maps the op's elements one to one onto the
  // others.
  std::optional<std::vector<int>> AxesBeside(const ir::Space& space,
                                             const std::vector<ir::Index>& at) const;
  Obstacle ObstacleToReducing(const ir::Op& op, const std::vector<ir::Index>& at) const;
  bool WouldRepeatCostlyWork(const ir::Op& op, const std::vector<ir::Index>& at) const;
  bool WouldReadTheBase(const ir::Op& op, const std::vector<ir::Index>& at) const;
  ir::Fusion Describe() const;

  const ir::Function* function_;
  ir::Fusion::Skeleton skeleton_ = ir::Fusion::Skeleton::kPointwise;
  ir::Space space_;           // In the order in which axes were added. None has extent 1.
  std::vector<int> reduced_;  // The axes of `space_` that its reductions run over.
  std::vector<Member> members_;
  absl::flat_hash_set<ir::ValueId> tensors_;  // Those that the kernel takes.
  int nodes_ = 0;
  int reductions_ = 0;
};

}  // namespace tdsl::transforms
