#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/module.h"

namespace tdsl::transforms {

// The mesh axes over which each axis of an iteration space is split.
using Split = std::vector<ir::MeshAxes>;

// One read of an operand.
struct Access {
  ir::ValueId value;
  std::vector<ir::Index> indices;
};

// All that sharding needs to know of an op, or of a value that a loop carries or a branch gives.
struct Rule {
  ir::Space space;
  std::vector<Access> accesses;
  std::vector<ir::ValueId> results;  // Indexed by the parallel axes, or else replicated.
  std::vector<bool> may_split;       // For each axis.
  Split fixed;                       // Of the axes that may not.
  ir::MeshAxes manual;               // No axis is split over these, unless that is fixed.
  const ir::Op* op = nullptr;
};

// For an op on whole tensors that has results and no regions. Its space is its result's.
Rule RuleFor(const ir::Function& function, const ir::Op& op, const ir::Mesh& mesh);
// For `results` that are each one of `choices`.
Rule RuleForChoice(const ir::Function& function, std::span<const ir::ValueId> choices,
                   std::vector<ir::ValueId> results);

// One for each read of the compute `op`, in the order of its nodes.
std::vector<Access> AccessesOf(const ir::Op& op);

// The interval of a dimension of `size` that `index` reaches while the axes of `space` run over
// `points`. Guards may let an axis run past the dimension.
ir::Interval ReachWithin(const ir::Index& index, const ir::Space& space, const ir::Box& points,
                         const ir::Index& size);

// A subscript of an update's target that is `offset + step * axis`, where no data is in `offset`.
struct Stride {
  int axis;
  int64_t step;
  ir::Index offset;
};
std::optional<Stride> AsStride(const ir::Index& subscript, const ir::Space& space);

// The axis that carries `index` along its dimension, such as i in 2 * i + k: splitting the one
// lines up with splitting the other.
std::optional<int> LeadingAxis(const ir::Index& index);

// The mesh axes of the leading axis, for each of `indices`.
Split SplitOfIndices(const std::vector<ir::Index>& indices, const Split& split);

// `sharding` without mesh axes of size 1, which split nothing.
ir::Sharding WithoutUnitAxes(ir::Sharding sharding, const ir::Mesh& mesh);

}  // namespace tdsl::transforms
