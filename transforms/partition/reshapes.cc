// With each group of dimensions flattened, both sides of a reshape are the same tensor, cut at
// different places.

#include <vector>

#include "transforms/partition/ops.h"
#include "transforms/reshape.h"

namespace tdsl::transforms {
namespace {

using ir::Index;
using ir::ValueId;

ir::Shape ShapeOf(const ir::Box& box) {
  ir::Shape shape;
  for (const ir::Interval& interval : box) shape.push_back({interval.count});
  return shape;
}

// `region`, in which only the major dimension of each group is split, with the groups flattened.
Region Flatten(const Region& region, const ir::Shape& shape,
               const std::vector<ReshapeGroup>& groups, std::vector<int> ReshapeGroup::* side) {
  Region flat;
  for (const ReshapeGroup& group : groups) {
    const int major = (group.*side)[0];
    const Index minor = MinorElements(shape, group.*side);
    flat.box.push_back({region.box[major].begin * minor, region.box[major].count * minor});
    flat.axes.push_back(region.axes[major]);
  }
  return flat;
}

}  // namespace

void PartitionReshape(Holdings& holdings, const ir::Op& op) {
  const ValueId operand = op.operands[0];
  const ir::Shape& from = holdings.whole().type(operand).shape;
  const ir::Shape& to = holdings.whole().type(op.results[0]).shape;
  const ir::Sharding& sharding = holdings.ShardingOf(op.results[0]);
  std::vector<ReshapeGroup> groups = GroupDimensions(from, to);
  std::erase_if(groups, [](const ReshapeGroup& g) { return g.from.empty() || g.to.empty(); });

  Split like_result(from.size());
  Split majors_as_held(from.size());
  Subject flat = holdings.SubjectFor(operand);
  flat.shape.clear();
  for (const ReshapeGroup& group : groups) {
    const ir::Dim& major = from[group.from[0]];
    like_result[group.from[0]] = sharding.dims[group.to[0]];
    majors_as_held[group.from[0]] = holdings.ShardingOf(operand).dims[group.from[0]];
    flat.shape.push_back({major.extent * MinorElements(from, group.from), major.name});
  }
  const bool is_flat_as_held =
      !holdings.IsPartial(operand) && majors_as_held == holdings.ShardOf(operand).region.axes;
  const Held source = holdings.FetchShard(operand, is_flat_as_held ? majors_as_held : like_result);

  const Region have = Flatten(source.region, from, groups, &ReshapeGroup::from);
  const Region need =
      Flatten(Region::Of(to, sharding.dims, holdings.mesh()), to, groups, &ReshapeGroup::to);
  ir::Builder& builder = holdings.builder();
  ValueId moved = source.value;
  if (!Covers(have, need, flat.shape) || !Covers(need, have, flat.shape)) {
    const Held flattened{builder.Reshape(moved, ShapeOf(have.box)), have};
    moved = holdings.transfers().Move(flattened, need, flat).value;
  }
  holdings.Define(op.results[0], builder.Reshape(moved, holdings.ShardTypeOf(op.results[0]).shape));
}

}  // namespace tdsl::transforms
