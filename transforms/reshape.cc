#include "transforms/reshape.h"

namespace tdsl::transforms {
namespace {

std::vector<int> DimensionsBeyondOne(const ir::Shape& shape) {
  std::vector<int> dims;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d].extent != 1) dims.push_back(d);
  }
  return dims;
}

}  // namespace

std::vector<ReshapeGroup> GroupDimensions(const ir::Shape& from, const ir::Shape& to) {
  const ReshapeGroup all{DimensionsBeyondOne(from), DimensionsBeyondOne(to)};
  std::vector<ReshapeGroup> groups;
  auto next_from = all.from.begin();
  auto next_to = all.to.begin();
  while (next_from != all.from.end() || next_to != all.to.end()) {
    ReshapeGroup& group = groups.emplace_back();
    ir::Index before = 1;
    ir::Index after = 1;
    do {
      if (next_from != all.from.end() && before.bound() <= after.bound()) {
        before = before * from[*next_from].extent;
        group.from.push_back(*next_from++);
      } else if (next_to != all.to.end()) {
        after = after * to[*next_to].extent;
        group.to.push_back(*next_to++);
      } else {
        return {all};
      }
    } while (before != after);
  }
  return groups;
}

ir::Index MinorElements(const ir::Shape& shape, const std::vector<int>& dims) {
  ir::Index elements = 1;
  for (int i = 1; i < dims.size(); ++i) elements = elements * shape[dims[i]].extent;
  return elements;
}

std::optional<std::vector<ir::Index>> IndicesBeforeReshape(const ir::Shape& from,
                                                           const ir::Shape& to,
                                                           std::span<const ir::Index> indices) {
  std::vector<ir::Index> before(from.size());
  for (const ReshapeGroup& group : GroupDimensions(from, to)) {
    if (group.from.empty()) continue;
    if (!MinorElements(from, group.from).IsConstant()) return std::nullopt;
    ir::Index flat;
    for (int d : group.to) flat = flat * to[d].extent + indices[d];
    for (int i = static_cast<int>(group.from.size()) - 1; i > 0; --i) {
      before[group.from[i]] = Mod(flat, from[group.from[i]].extent);
      flat = FloorDiv(flat, from[group.from[i]].extent);
    }
    before[group.from[0]] = flat;
  }
  return before;
}

}  // namespace tdsl::transforms
