// A device runs its part of an op's iteration space. The subscripts give the region of each operand
// that it then reads, and it receives whatever of that region it does not hold.

#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "ir/bounds.h"
#include "ir/matmul.h"
#include "transforms/partition/needs.h"
#include "transforms/partition/ops.h"
#include "transforms/sharding/partials.h"
#include "transforms/substitute.h"

namespace tdsl::transforms {
namespace {

using ir::Index;
using ir::ValueId;

// One device's part of a space.
struct Part {
  Region points;
  ir::Space space;
  std::vector<Index> position;  // In the whole space.

  void AddWhole(const ir::Axis& axis) {
    const Index& extent = axis.dim.extent;
    points.box.push_back({0, extent.Uses(ir::Var::Kind::kAxis) ? extent.bound() : extent});
    points.axes.emplace_back();
    space.axes.push_back({{extent.SubstituteAxes(position), axis.dim.name}, axis.name});
    position.push_back(space.var(space.size() - 1));
  }

  void AddSplit(const ir::Axis& axis, const ir::Interval& own, const ir::MeshAxes& split) {
    points.box.push_back(own);
    points.axes.push_back(split);
    space.axes.push_back(
        {{own.count}, axis.name.empty() ? absl::AsciiStrToLower(axis.dim.name) : axis.name});
    position.push_back(own.begin + space.var(space.size() - 1));
  }
};

ir::NodeId LoadHeld(ir::ComputeBuilder& body, const Held& held, ir::Read read) {
  for (int d = 0; d < read.indices.size(); ++d) {
    const ir::Interval& along = held.region.box[d];
    read.indices[d] = FloorDiv(read.indices[d] - along.begin, along.step);
  }
  return body.Load(held.value, std::move(read.indices), std::move(read.guards));
}

// From the shard where the element is the device's own, and else from the halo.
ir::NodeId LoadAround(ir::ComputeBuilder& body, const Held& shard, const Held& halo,
                      const ir::Shape& whole, const ir::Read& read) {
  std::vector<Index> own;
  for (int d = 0; d < whole.size(); ++d) {
    if (Covers(shard.region, halo.region, whole, d)) continue;
    const ir::Interval& along = shard.region.box[d];
    for (const Index& guard : {read.indices[d] - along.begin, along.last() - read.indices[d]}) {
      if (!IsNeverNegative(guard, body.space())) own.push_back(guard);
    }
  }
  const auto load = [&](const Held& from, std::vector<Index> guards) {
    guards.insert(guards.end(), read.guards.begin(), read.guards.end());
    return LoadHeld(body, from, {read.operand, read.indices, std::move(guards)});
  };
  ir::NodeId element = load(shard, own);
  for (const Index& guard : own) {
    element = body.Call(ir::ScalarOp::kWhere,
                        {body.Satisfied({{guard}}), element, load(halo, {-guard - 1})});
  }
  return element;
}

// The values of an axis of `extent` at which the subscript lies in `shard`.
ir::Interval Landing(const Stride& stride, const Index& extent, const ir::Interval& shard) {
  const int64_t step = std::abs(stride.step);
  const Index near = stride.step > 0 ? shard.begin - stride.offset : stride.offset - shard.last();
  const Index begin = Max(CeilDiv(near, step), 0);
  const Index end = Min(CeilDiv(near + shard.count, step), extent);
  return {begin, Max(Min(end - begin, CeilDiv(shard.count, step)), 0)};
}

}  // namespace

void PartitionCompute(Holdings& holdings, const ir::Op& op) {
  const ir::Function& whole = holdings.whole();
  const ir::Space& space = op.As<ir::Compute>()->space;
  Part part{.space = {.parallel = space.parallel}};
  size_t newly_partial = 0;
  for (const ir::Axis& axis : space.axes) {
    if (part.space.size() >= space.parallel) newly_partial += axis.split.size();
    if (axis.split.empty()) {
      part.AddWhole(axis);
    } else {
      part.AddSplit(axis, Shard(axis.dim.extent, axis.split, holdings.mesh()), axis.split);
    }
  }

  const ir::Sharding& sharding = holdings.ShardingOf(op.results[0]);
  const bool takes_shares = sharding.partial.size() > newly_partial;
  // A library takes its operands in one piece, and an exchange alone may do all that a move does.
  const bool takes_halos = !AsContraction(whole, op) && AsMove(op) == nullptr;
  const std::vector<Region> needs = RegionsRead(whole, op, part.points);
  auto need = needs.begin();
  ir::ComputeBuilder body(holdings.builder().function(), part.space);
  const auto yields = body.Inline(op, part.position, [&](ValueId value, ir::Read read) {
    if (takes_shares) return LoadHeld(body, holdings.ShardOf(value), std::move(read));
    const Region& region = *need++;
    if (const auto halo = takes_halos ? holdings.FetchHalo(value, region) : std::nullopt) {
      return LoadAround(body, holdings.ShardOf(value), *halo, whole.type(value).shape, read);
    }
    return LoadHeld(body, holdings.Fetch(value, region), std::move(read));
  });

  ir::Op local = op;
  body.Rebuild(local, yields);
  std::vector<ir::TensorType> types;
  types.reserve(op.results.size());
  for (int i = 0; i < op.results.size(); ++i) {
    types.push_back(
        {sharding.partial.empty() ? whole.type(op.results[i]).dtype : PartialType(whole, op, i),
         body.space().ParallelShape()});
  }
  const std::vector<ValueId> results = holdings.builder().Add(std::move(local), std::move(types));
  for (int i = 0; i < results.size(); ++i) holdings.Define(op.results[i], results[i]);
}

// A device runs the points whose targets are in its shard of the base. Where data decides that, it
// runs them all under a guard.
void PartitionUpdate(Holdings& holdings, const ir::Op& op) {
  const ir::Compute& update = *op.As<ir::Compute>();
  const ValueId base = *BaseOf(op);
  const ir::Shape& shape = holdings.whole().type(base).shape;
  const Held shard = holdings.FetchShard(base, holdings.ShardingOf(op.results[0]).dims);

  std::vector<std::optional<std::pair<int, ir::Interval>>> landings(update.space.size());
  std::vector<int> guarded;
  for (int d = 0; d < shape.size(); ++d) {
    if (shard.region.axes[d].empty()) continue;
    const Index& subscript = update.target().indices[d];
    const std::optional<Stride> stride = AsStride(subscript, update.space);
    if (!stride) {
      guarded.push_back(d);
      continue;
    }
    const Index& extent = update.space.extent(stride->axis);
    const bool is_whole = subscript.AsAxis() && extent == shape[d].extent;
    landings[stride->axis].emplace(
        d, is_whole ? shard.region.box[d] : Landing(*stride, extent, shard.region.box[d]));
  }
  Part part{.space = {.parallel = update.space.size()}};
  for (int axis = 0; axis < update.space.size(); ++axis) {
    if (const auto& landing = landings[axis]) {
      part.AddSplit(update.space.axes[axis], landing->second, shard.region.axes[landing->first]);
    } else {
      part.AddWhole(update.space.axes[axis]);
    }
  }

  const std::vector<Region> needs = RegionsRead(holdings.whole(), op, part.points);
  const std::vector<Access> accesses = AccessesOf(op);
  int next = 0;
  ir::ComputeBuilder body(holdings.builder().function(), part.space);
  const auto yields = body.Inline(op, part.position, [&](ValueId value, ir::Read read) {
    const int i = next++;
    if (value != base || accesses[i].indices != update.target().indices) {
      return LoadHeld(body, holdings.Fetch(value, needs[i]), std::move(read));
    }
    for (int d : guarded) {
      read.guards.push_back(read.indices[d] - shard.region.box[d].begin);
      read.guards.push_back(shard.region.box[d].last() - read.indices[d]);
    }
    return LoadHeld(body, shard, std::move(read));
  });
  holdings.Define(op.results[0], holdings.builder().Update(body, yields[0], yields[1]));
}

}  // namespace tdsl::transforms
