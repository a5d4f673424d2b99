// The built-ins of `manual` functions.

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/elementwise.h"
#include "frontend/lower/functions/manual.h"
#include "frontend/lower/operands.h"
#include "ir/box.h"

namespace tdsl::frontend {
namespace {

using ir::Index;
using Kind = ir::Collective::Kind;

// The devices that take part in one call.
struct Group {
  const Site& site;
  ir::MeshAxes axes;

  const ir::Mesh& mesh() const { return site.session().module.mesh; }
  int64_t size() const { return mesh().Size(axes); }
  Index position() const { return mesh().Position(axes); }
  std::string reason() const { return fmt::format("the program calls {}", site.name); }

  Tensor Collect(Kind kind, const Tensor& x, ir::Shape shape,
                 ir::Reducer reducer = ir::Reducer::kSum) const {
    return site.Wrap(site.builder().Add({ir::Collective{kind, axes, reducer, reason()}, {x.id}},
                                        ir::TensorType{x.type.dtype, std::move(shape)}));
  }

  Tensor Exchange(const Tensor& x, ir::Box have, ir::Box need, ir::Shape shape) const {
    ir::Exchange exchange{axes, std::move(have), std::move(need), reason()};
    return site.Wrap(site.builder().Add({std::move(exchange), {x.id}},
                                        ir::TensorType{x.type.dtype, std::move(shape)}));
  }

  // Reports a dimension, other than `except`, whose size differs between the devices.
  bool IsEven(const Tensor& x, int except = -1) const {
    for (int d = 0; d < x.type.rank(); ++d) {
      if (d == except || !Varies(x.type.shape[d].extent, axes)) continue;
      site.Error(
          fmt::format("'{}' needs one size on all devices along '{}', but dimension {} of "
                      "{} is split unevenly",
                      site.name, mesh().Describe(axes), d, ir::Describe(x.type)));
      return false;
    }
    return true;
  }

  ir::Dim Share(const ir::Dim& whole) const {
    ir::MeshAxes all = axes;
    return *LocalShare(site, whole, all);
  }

  // [..., N, ...] to [n, ..., ceil(N / n), ...], with zeros past the end.
  Tensor Blocks(const Tensor& x, int axis) const {
    ir::Shape shape = x.type.shape;
    const Index chunk = CeilDiv(shape[axis].extent, size());
    shape[axis] = {chunk};
    shape.insert(shape.begin(), {size()});
    if (axis == 0 && chunk * size() == x.type.shape[0].extent) {
      return site.Wrap(site.builder().Reshape(x.id, shape));
    }
    ir::ComputeBuilder compute = site.NewCompute(shape);
    std::vector<Index> at = compute.space().vars();
    at[axis + 1] = at[0] * chunk + at[axis + 1];
    at.erase(at.begin());
    const ir::NodeId zero = compute.Number(x.type.dtype, 0);
    return site.Wrap(site.builder().Map(compute, compute.LoadOr(x.id, std::move(at), zero)));
  }

  // Moves the first dimension to `axis`.
  ir::ValueId MoveFirst(const Tensor& x, int axis) const {
    if (axis == 0) return x.id;
    std::vector<int> order(x.type.rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
    return site.builder().Transpose(x.id, order);
  }

  // The reverse of Blocks.
  Tensor Join(const Tensor& blocks, int axis) const {
    ir::Shape shape(blocks.type.shape.begin() + 1, blocks.type.shape.end());
    const Index total = shape[axis].extent * size();
    const ir::Dim named = WholeOf(site.emitter, shape[axis], axes).whole;
    shape[axis] = named.extent == total ? named : ir::Dim{total};
    return site.Wrap(site.builder().Reshape(MoveFirst(blocks, axis), std::move(shape)));
  }
};

std::optional<Group> AsGroup(const Site& site, const Operand& operand) {
  if (site.emitter.manual_axes.empty()) {
    site.Error(fmt::format("'{}' can be used only in a 'manual' function", site.name));
    return std::nullopt;
  }
  const auto* given = operand.value.As<Axes>();
  if (given == nullptr || !given->known) {
    return Mismatch(site, operand, "'mesh_axis'", "a mesh axis, or a tuple of them");
  }
  for (int axis : given->axes) {
    const bool is_manual = absl::c_linear_search(site.emitter.manual_axes, axis);
    if (is_manual && absl::c_count(given->axes, axis) == 1) continue;
    site.Error(operand,
               fmt::format("mesh axis '{}' is {}", site.session().module.mesh.axes[axis].name,
                           is_manual ? "given twice" : "not manual here"));
    return std::nullopt;
  }
  return Group{site, given->axes};
}

// Combines with `op` through `communicate`, which takes a tensor and a reducer.
Value Combine(const Group& group, Tensor x, const Operand& op,
              absl::FunctionRef<Tensor(const Tensor&, ir::Reducer)> communicate) {
  const Site& site = group.site;
  const auto* builtin = op.value.As<const Builtin*>();
  const std::optional<Reduction> reduction = op.value.Is<None>() ? Reduction::kSum
                                             : builtin           ? (*builtin)->reduction
                                                                 : std::nullopt;
  constexpr std::pair<Reduction, ir::Reducer> kReducers[] = {
      {Reduction::kSum, ir::Reducer::kSum},   {Reduction::kMean, ir::Reducer::kSum},
      {Reduction::kProd, ir::Reducer::kProd}, {Reduction::kMax, ir::Reducer::kMax},
      {Reduction::kAny, ir::Reducer::kMax},   {Reduction::kMin, ir::Reducer::kMin},
      {Reduction::kAll, ir::Reducer::kMin}};
  const auto* found = absl::c_find_if(kReducers, [&](auto row) { return row.first == reduction; });
  if (found == std::end(kReducers)) {
    return site.Error(op, "'op' must be sum, prod, mean, max, min, any or all");
  }
  const bool adds = found->second == ir::Reducer::kSum || found->second == ir::Reducer::kProd;
  const bool is_logical = reduction == Reduction::kAny || reduction == Reduction::kAll;
  const ir::Domain domain = reduction == Reduction::kMean ? ir::Domain::kInexact
                            : is_logical                  ? ir::Domain::kBool
                                                          : ir::Domain::kOrdered;
  if ((!adds || reduction == Reduction::kMean) &&
      !CheckDomain(site, domain, {x, site.location}, x.type.dtype)) {
    return Poison{};
  }
  if (adds && x.type.dtype == ir::DType::kBool) {
    x = site.Wrap(site.builder().Convert(x.id, ir::DType::kI32));
  }
  if (group.size() > 1) x = communicate(x, found->second);
  if (reduction != Reduction::kMean) return x;
  return CallBuiltin("divide", site, {{x, site.location}, {Integer{group.size()}, site.location}});
}

Value AllReduce(const Group& group, const Tensor& x, Arguments args) {
  if (!group.IsEven(x)) return Poison{};
  return Combine(group, x, args[0], [&](const Tensor& part, ir::Reducer reducer) {
    return group.Collect(Kind::kAllReduce, part, part.type.shape, reducer);
  });
}

Value AllGather(const Group& group, const Tensor& x, Arguments args) {
  const Site& site = group.site;
  const std::optional<bool> tiled = AsFlag(site, args[1], "'tiled'", x.type.rank() > 0);
  if (!tiled) return Poison{};
  const std::optional<int> axis = OneAxis(site, args[0], x.type.rank() + (*tiled ? 0 : 1), 0);
  if (!axis || !group.IsEven(x, *tiled ? *axis : -1)) return Poison{};
  ir::Shape shape = x.type.shape;
  if (*tiled && Varies(shape[*axis].extent, group.axes)) {
    const Joined joined = WholeOf(site.emitter, shape[*axis], group.axes);
    ir::Box have = WholeBox(shape);
    have[*axis].begin = joined.begin;
    shape[*axis] = joined.whole;
    return group.Exchange(x, have, WholeBox(shape), shape);
  }
  if (*tiled && group.size() == 1) return x;
  shape.insert(shape.begin(), {group.size()});
  if (!site.Check(shape)) return Poison{};
  const Tensor all = group.size() > 1 ? group.Collect(Kind::kAllGather, x, shape)
                                      : site.Wrap(site.builder().Reshape(x.id, shape));
  return *tiled ? group.Join(all, *axis) : site.Wrap(group.MoveFirst(all, *axis));
}

Value ReduceScatter(const Group& group, const Tensor& x, Arguments args) {
  const Site& site = group.site;
  const std::optional<int> axis = OneAxis(site, args[0], x.type.rank(), 0);
  if (!axis || !group.IsEven(x)) return Poison{};
  return Combine(group, x, args[1], [&](const Tensor& part, ir::Reducer reducer) {
    const Tensor blocks = group.Blocks(part, *axis);
    const Tensor block =
        group.Collect(Kind::kReduceScatter, blocks,
                      {blocks.type.shape.begin() + 1, blocks.type.shape.end()}, reducer);
    ir::Shape shape = block.type.shape;
    shape[*axis] = group.Share(x.type.shape[*axis]);
    return shape == block.type.shape ? block
                                     : site.Wrap(site.builder().Slice(block.id, WholeBox(shape)));
  });
}

Value AllToAll(const Group& group, const Tensor& x, Arguments args) {
  const Site& site = group.site;
  const std::optional<int> split = OneAxis(site, args[0], x.type.rank(), 0);
  const std::optional<int> concat = split ? OneAxis(site, args[1], x.type.rank(), 0) : split;
  if (!concat || !group.IsEven(x, split == concat ? -1 : *concat)) return Poison{};
  if (group.size() == 1) return x;
  ir::Shape shape = x.type.shape;
  const bool divides = shape[*split].extent.KnownDivisor() % group.size() == 0;
  if (divides && !Varies(shape[*concat].extent, group.axes)) {
    const Tensor blocks = group.Blocks(x, *split);
    return group.Join(group.Collect(Kind::kAllToAll, blocks, blocks.type.shape), *concat);
  }
  if (split == concat) {
    return site.Error(
        fmt::format("to split and join along one axis, its size must divide by {}, "
                    "but this is {}",
                    group.size(), ir::Describe(x.type)));
  }
  const Joined joined = WholeOf(site.emitter, shape[*concat], group.axes);
  ir::Box have = WholeBox(shape);
  have[*concat].begin = joined.begin;
  const ir::Interval share = ir::Shard(shape[*split].extent, group.axes, group.mesh());
  shape[*concat] = joined.whole;
  shape[*split] = group.Share(shape[*split]);
  ir::Box need = WholeBox(shape);
  need[*split] = share;
  return group.Exchange(x, have, need, shape);
}

// Which device this one receives from, and 1 or 0 for whether it receives at all.
struct Source {
  Index position;
  Index receives = 1;
};

std::optional<Source> SourceOf(const Group& group, const Operand& route) {
  const Site& site = group.site;
  const Index here = group.position();
  if (const auto* size = route.value.As<Size>(); size && !Varies(size->index, group.axes)) {
    return Source{Mod(here - size->index, group.size())};
  }
  if (KnownInteger(route.value)) {
    const std::optional<int64_t> shift = AsInteger(site, route, "the shift");
    return shift ? std::optional(Source{Mod(here - *shift, group.size())}) : std::nullopt;
  }
  if (!IsSequence(route.value)) {
    return Mismatch(site, route, "'to'",
                    "a shift that all devices share, or a list of (from, to) pairs");
  }
  Source source{here, 0};
  std::vector<bool> taken(group.size());
  for (const Operand& pair : Items(route)) {
    const std::vector<Operand> ends = Items(pair);
    if (ends.size() != 2) return Mismatch(site, pair, "an item of this list", "a (from, to) pair");
    const std::optional<int64_t> from = AsInteger(site, ends[0], "a device");
    const std::optional<int64_t> to = AsInteger(site, ends[1], "a device");
    if (!from || !to) return std::nullopt;
    if (std::min(*from, *to) < 0 || std::max(*from, *to) >= group.size() || taken[*to]) {
      site.Error(pair, fmt::format("devices are numbered 0 to {}, and each may receive only once",
                                   group.size() - 1));
      return std::nullopt;
    }
    taken[*to] = true;
    const Index is_here = Max(Min(1 + here - *to, 1 - here + *to), 0);
    source = {source.position + is_here * (*from - *to), source.receives + is_here};
  }
  source.position = Max(Min(source.position, group.size() - 1), 0);
  if (absl::c_count(taken, false) == 0) source.receives = 1;
  return source;
}

// The shards are the rows of one tensor, and each device fetches the row of its source.
Value Permute(const Group& group, const Tensor& x, Arguments args) {
  const Site& site = group.site;
  const std::optional<Source> source = SourceOf(group, args[0]);
  if (!source) return Poison{};
  ir::Shape sent = x.type.shape;
  sent.insert(sent.begin(), {1});
  ir::Shape received = sent;
  for (ir::Dim& dim : received) {
    if (Varies(dim.extent, group.axes)) {
      dim = {OnDevice(dim.extent, source->position, group.axes, group.mesh())};
    }
  }
  Tensor row = site.Wrap(site.builder().Reshape(x.id, sent));
  if (source->position != group.position()) {
    ir::Box have = WholeBox(sent);
    ir::Box need = WholeBox(received);
    have[0].begin = group.position();
    need[0].begin = source->position;
    row = group.Exchange(row, have, need, received);
  }
  received.erase(received.begin());
  const ir::ValueId result = site.builder().Reshape(row.id, received);
  if (source->receives == 1) return site.Wrap(result);
  ir::ComputeBuilder compute = site.NewCompute(received);
  const ir::NodeId zero = compute.Number(x.type.dtype, 0);
  return site.Map(compute,
                  compute.LoadOr(result, compute.space().vars(), zero, {source->receives - 1}));
}

// It applies to each tensor of a tuple or struct.
Builtin Collective(std::vector<std::string_view> options, int required,
                   Value (*lower)(const Group&, const Tensor&, Arguments)) {
  options.insert(options.begin(), {"x", "mesh_axis"});
  return {options, 2 + required, [lower](const Site& site, Arguments args) -> Value {
            const std::optional<Group> group = AsGroup(site, args[1]);
            if (!group) return Poison{};
            return MapTyped(args[0].value, nullptr, [&](const Value& leaf, const Type*) -> Value {
              const std::optional<Tensor> x = AsTensor(site, {leaf, args[0].location});
              return x ? lower(*group, *x, args.subspan(2)) : Poison{};
            });
          }};
}

Value AxisIndex(const Site& site, Arguments args) {
  const std::optional<Group> group = AsGroup(site, args[0]);
  if (!group) return Poison{};
  if (group->size() > 1) return Size{group->position()};
  return Integer{.value = 0, .is_position = true};
}

Value AxisSize(const Site& site, Arguments args) {
  const std::optional<Group> group = AsGroup(site, args[0]);
  return group ? Value(Integer{group->size()}) : Poison{};
}

}  // namespace

void AddCollectives(BuiltinTable& table) {
  table["axis_index"] = {{"mesh_axis"}, 1, AxisIndex};
  table["axis_size"] = {{"mesh_axis"}, 1, AxisSize};
  table["all_reduce"] = Collective({"op"}, 0, AllReduce);
  table["all_gather"] = Collective({"axis", "tiled"}, 0, AllGather);
  table["reduce_scatter"] = Collective({"axis", "op"}, 0, ReduceScatter);
  table["all_to_all"] = Collective({"split_axis", "concat_axis"}, 0, AllToAll);
  table["permute"] = Collective({"to"}, 1, Permute);
}

}  // namespace tdsl::frontend
