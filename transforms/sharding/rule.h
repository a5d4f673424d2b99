#pragma once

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

// All that sharding needs to know of an op. Its results are indexed by the parallel axes.
struct Rule {
  ir::Space space;
  std::vector<Access> accesses;
  std::vector<bool> may_split;  // For each axis.
};

// For a compute, a reshape or a reshard of whole tensors.
Rule RuleFor(const ir::Function& function, const ir::Op& op);

// The axis that carries `index` along its dimension, such as i in 2 * i + k: splitting the one
// lines up with splitting the other.
std::optional<int> LeadingAxis(const ir::Index& index);

// The mesh axes of the leading axis, for each of `indices`.
Split SplitOfIndices(const std::vector<ir::Index>& indices, const Split& split);

// `sharding` without mesh axes of size 1, which split nothing.
ir::Sharding WithoutUnitAxes(ir::Sharding sharding, const ir::Mesh& mesh);

}  // namespace tdsl::transforms
