#include "ir/op.h"

#include <array>

namespace tdsl::ir {

std::vector<Index> Space::vars() const {
  std::vector<Index> all;
  all.reserve(axes.size());
  for (int axis = 0; axis < size(); ++axis) all.push_back(var(axis));
  return all;
}

std::vector<Index> Space::VarsOrZeros() const {
  std::vector<Index> all = vars();
  for (int axis = 0; axis < size(); ++axis) {
    if (extent(axis) == 1) all[axis] = 0;
  }
  return all;
}

Shape Space::ParallelShape() const {
  Shape shape;
  for (int axis = 0; axis < parallel; ++axis) shape.push_back(axes[axis].dim);
  return shape;
}

std::string_view Name(Collective::Kind kind) {
  constexpr std::array kNames = {"all_reduce", "all_gather", "reduce_scatter", "all_to_all"};
  return kNames[static_cast<int>(kind)];
}

std::string_view Name(Fusion::Skeleton skeleton) {
  constexpr std::array kNames = {"pointwise", "row", "column", "matmul"};
  return kNames[static_cast<int>(skeleton)];
}

}  // namespace tdsl::ir
