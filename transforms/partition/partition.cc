// Turns a program on whole tensors into the program that each device runs.
//
//   x: [8@d]                             halo = exchange x, have [4d, 4d + 4), need [3d, 3d + 5)
//   y[i in 0..6 @d] = x[i] + x[i + 2]    =>   y[i in 0..3] = halo[i] + halo[i + 2]
//
// A device runs its part of each op's iteration space. The subscripts give the region of each
// operand that it then reads, and it receives whatever of that region it does not hold.

#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "fmt/format.h"
#include "transforms/partition/needs.h"
#include "transforms/partition/reduce.h"
#include "transforms/partition/transfer.h"
#include "transforms/passes.h"
#include "transforms/reshape.h"
#include "transforms/sharding/partials.h"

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

class Partitioner {
 public:
  Partitioner(const ir::Function& whole, const ir::Mesh& mesh)
      : whole_(whole),
        mesh_(mesh),
        local_{whole.name, whole.location, whole.exported, whole.inputs, whole.outputs},
        builder_(local_),
        transfers_(builder_, mesh),
        states_(whole) {}

  ir::Function Run() && {
    for (ValueId parameter : whole_.parameters) {
      const auto& [type, name, sharding] = whole_[parameter];
      local_.parameters.push_back(local_.AddValue({ShardType(type, *sharding, mesh_), name}));
      Define(parameter, local_.parameters.back());
    }
    for (const ir::Op& op : whole_.body.ops) {
      builder_.set_origin(op.origin);
      user_ = fmt::format("line {}", op.origin.location.line);
      for (ValueId result : op.results) states_[result].definition = &op;
      if (op.As<ir::Compute>()) {
        PartitionCompute(op);
      } else if (op.As<ir::Reshape>()) {
        PartitionReshape(op);
      } else {
        Define(op.results[0], FetchShard(op.operands[0], ShardingOf(op.results[0]).dims).value);
      }
    }
    for (int i = 0; i < whole_.outputs.size(); ++i) {
      const ir::Port& port = whole_.outputs[i];
      const ValueId result = whole_.body.results[i];
      const ir::Op* definition = states_[result].definition;
      builder_.set_origin(definition != nullptr ? definition->origin : ir::Origin{whole_.location});
      user_ = fmt::format("the result `{}`", port.name);
      local_.body.results.push_back(
          FetchShard(result, WithoutUnitAxes(port.sharding, mesh_).dims).value);
    }
    return std::move(local_);
  }

 private:
  // What devices hold of a whole value.
  struct State {
    const ir::Op* definition = nullptr;
    bool is_partial = false;
    std::vector<Held> copies;  // The first is its shard; the rest were fetched from that.
  };

  const ir::Sharding& ShardingOf(ValueId value) const { return *whole_[value].sharding; }

  void Define(ValueId value, ValueId shard) {
    const auto& [type, name, sharding] = whole_[value];
    states_[value].copies = {{shard, Region::Of(type.shape, sharding->dims, mesh_)}};
    states_[value].is_partial = !sharding->partial.empty();
    NameAfter(value, shard);
  }

  void NameAfter(ValueId value, ValueId copy) {
    if (local_[copy].name.empty()) local_[copy].name = whole_[value].name;
  }

  Subject SubjectFor(ValueId value) const {
    const ir::Op* definition = states_[value].definition;
    const bool is_named = !whole_[value].name.empty() || definition == nullptr;
    return {whole_.type(value).shape,
            is_named ? fmt::format("`{}`", whole_[value].name)
                     : fmt::format("the value from line {}", definition->origin.location.line),
            user_};
  }

  // Reduces `value` if it is partial, along with the other results of its op.
  void Complete(ValueId value, const Region& need) {
    if (!states_[value].is_partial) return;
    const std::vector<ValueId>& results = states_[value].definition->results;
    const ir::Sharding& sharding = ShardingOf(value);
    Partial shares{{}, states_[value].copies[0].region, sharding.partial, sharding.reducer};
    for (ValueId result : results) shares.values.push_back(states_[result].copies[0].value);
    const Partial total = CombineShares(builder_, mesh_, shares, need, SubjectFor(value));
    for (int i = 0; i < results.size(); ++i) {
      const ValueId rounded = builder_.Convert(total.values[i], whole_.type(results[i]).dtype);
      NameAfter(results[i], total.values[i]);
      NameAfter(results[i], rounded);
      states_[results[i]].copies = {{rounded, total.region}};
      states_[results[i]].is_partial = false;
    }
  }

  // A copy of `value` that covers `need`.
  Held Fetch(ValueId value, const Region& need) {
    Complete(value, need);
    std::vector<Held>& copies = states_[value].copies;
    for (const Held& copy : copies) {
      if (Covers(copy.region, need)) return copy;
    }
    copies.push_back(transfers_.Move(copies[0], need, SubjectFor(value)));
    NameAfter(value, copies.back().value);
    return copies.back();
  }

  Held FetchShard(ValueId value, const Split& axes) {
    const Region need = Region::Of(whole_.type(value).shape, axes, mesh_);
    return transfers_.Narrow(Fetch(value, need), need);
  }

  void PartitionCompute(const ir::Op& op) {
    const ir::Compute& compute = *op.As<ir::Compute>();
    Region points;
    ir::Space space{.parallel = compute.space.parallel};
    std::vector<Index> position;
    ir::MeshAxes newly_partial;
    for (const auto& [dim, name, split] : compute.space.axes) {
      const ir::Interval shard = Shard(dim.extent.bound(), split, mesh_);
      points.box.push_back(shard);
      points.axes.push_back(split);
      if (space.size() >= space.parallel) absl::c_copy(split, std::back_inserter(newly_partial));
      space.axes.push_back(
          split.empty()
              ? ir::Axis{{dim.extent.SubstituteAxes(position), dim.name}, name}
              : ir::Axis{{shard.count}, name.empty() ? absl::AsciiStrToLower(dim.name) : name});
      position.push_back(shard.begin + space.var(space.size() - 1));
    }

    const ir::Sharding& sharding = ShardingOf(op.results[0]);
    const bool takes_shares = sharding.partial.size() > newly_partial.size();
    const std::vector<Region> needs = RegionsRead(whole_, RuleFor(whole_, op), points);
    auto need = needs.begin();
    ir::ComputeBuilder body(local_, std::move(space));
    const auto yields = body.Inline(op, position, [&](ValueId value, ir::Read read) {
      std::vector<Index>& indices = read.indices;
      const Held held = takes_shares ? states_[value].copies[0] : Fetch(value, *need++);
      for (int d = 0; d < indices.size(); ++d) {
        indices[d] = FloorDiv(indices[d] - held.region.box[d].begin, held.region.box[d].step);
      }
      return body.Load(held.value, std::move(indices));
    });

    ir::Op local_op = op;
    body.Rebuild(local_op, yields);
    std::vector<ir::TensorType> types;
    types.reserve(op.results.size());
    for (int i = 0; i < op.results.size(); ++i) {
      types.push_back(
          {sharding.partial.empty() ? whole_.type(op.results[i]).dtype : PartialType(whole_, op, i),
           body.space().ParallelShape()});
    }
    const std::vector<ValueId> results = builder_.Add(std::move(local_op), std::move(types));
    for (int i = 0; i < results.size(); ++i) Define(op.results[i], results[i]);
  }

  // With each group of dimensions flattened, both sides are the same tensor, cut at different
  // places.
  void PartitionReshape(const ir::Op& op) {
    const ValueId operand = op.operands[0];
    const ir::Shape& from = whole_.type(operand).shape;
    const ir::TensorType& to = whole_.type(op.results[0]);
    const ir::Sharding& sharding = ShardingOf(op.results[0]);
    const std::vector<ReshapeGroup> groups = GroupDimensions(from, to.shape);

    Split like_result(from.size());
    Split majors_as_held(from.size());
    Subject flat = SubjectFor(operand);
    flat.shape.clear();
    for (const ReshapeGroup& group : groups) {
      const ir::Dim& major = from[group.from[0]];
      like_result[group.from[0]] = sharding.dims[group.to[0]];
      majors_as_held[group.from[0]] = ShardingOf(operand).dims[group.from[0]];
      flat.shape.push_back({major.extent * MinorElements(from, group.from), major.name});
    }
    const bool is_flat_as_held =
        !states_[operand].is_partial && majors_as_held == states_[operand].copies[0].region.axes;
    const Held source = FetchShard(operand, is_flat_as_held ? majors_as_held : like_result);

    const Region have = Flatten(source.region, from, groups, &ReshapeGroup::from);
    const Region need =
        Flatten(Region::Of(to.shape, sharding.dims, mesh_), to.shape, groups, &ReshapeGroup::to);
    ValueId moved = source.value;
    if (!Covers(have, need) || !Covers(need, have)) {
      moved = transfers_.Move({builder_.Reshape(moved, ShapeOf(have.box)), have}, need, flat).value;
    }
    Define(op.results[0], builder_.Reshape(moved, ShardType(to, sharding, mesh_).shape));
  }

  const ir::Function& whole_;
  const ir::Mesh& mesh_;
  ir::Function local_;
  ir::Builder builder_;
  Transfers transfers_;
  ir::ValueMap<State> states_;
  std::string user_;  // Who is asking for data, in the user's terms.
};

}  // namespace

void Partition(ir::Module& module) {
  for (ir::Function& function : module.functions) {
    function = Partitioner(function, module.mesh).Run();
  }
  module.partitioned = true;
}

}  // namespace tdsl::transforms
