// The user's own combiners, and `reduce`.
#include "frontend/lower/builtins/combiners.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/functions/calls.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::NodeId;
using ir::ScalarOp;
using Nodes = std::vector<NodeId>;

// A block's totals have to fit in shared memory.
constexpr int kMaxTotalBytes = 80;

// A value for each member, in its type. `what` names the operand.
std::optional<std::vector<Operand>> MatchMembers(const Site& site, const Operand& operand,
                                                 std::span<const Tensor> members,
                                                 std::string_view what) {
  std::vector<Operand> items = Items(operand);
  if (items.size() != members.size()) {
    return Mismatch(
        site, operand, what,
        members.size() == 1 ? "one value" : fmt::format("a tuple of {}", members.size()));
  }
  for (size_t i = 0; i < items.size(); ++i) {
    const DType dtype = members[i].type.dtype;
    const Value& value = items[i].value;
    if (!ShapeOf(value).empty() ||
        (IsWeak(value) ? !CanAdapt(value, dtype) : DTypeOf(value) != dtype)) {
      return Mismatch(
          site, items[i],
          members.size() == 1 ? std::string(what) : fmt::format("item {} of {}", i, what),
          fmt::format("one {}", Name(dtype)));
    }
  }
  return items;
}

// Copies the combiner into `builder`, on these two tuples.
Nodes Apply(ir::BodyBuilder& builder, const ir::Body& combiner, const Nodes& a, const Nodes& b) {
  Nodes copies;
  for (ir::Node node : combiner.nodes) {
    if (const auto* read = node.As<ir::Read>()) {
      copies.push_back((read->operand < a.size() ? a : b)[read->operand % a.size()]);
    } else {
      node.Renumber(copies);
      copies.push_back(builder.Add(std::move(node)));
    }
  }
  Nodes yields;
  for (NodeId yield : combiner.yields) yields.push_back(copies[yield]);
  return yields;
}

// `init` as constants, if counting it many times is the same as counting it once.
std::optional<std::vector<ir::Scalar>> AsIdentity(const ir::Body& combiner,
                                                  std::span<const Value> init) {
  ir::BodyBuilder builder;
  Nodes nodes;
  std::vector<ir::Scalar> identity;
  for (const Value& value : init) {
    const auto* constant = value.As<Constant>();
    if (constant == nullptr) return std::nullopt;
    nodes.push_back(builder.Constant(constant->dtype, constant->value));
    identity.push_back(constant->value);
  }
  if (Apply(builder, combiner, nodes, nodes) != nodes) return std::nullopt;
  return identity;
}

// The same with one more member, which says whether a total has any elements. That gives it an
// identity.
ir::Combiner WithPresence(const ir::Body& combiner) {
  const int count = static_cast<int>(combiner.yields.size());
  ir::BodyBuilder builder;
  Nodes sides[2];
  NodeId present[2];
  for (int side = 0; side < 2; ++side) {
    for (int i = 0; i < count; ++i) {
      const DType dtype = combiner.nodes[combiner.yields[i]].dtype;
      sides[side].push_back(builder.Add({dtype, ir::Read{side * (count + 1) + i}}));
    }
    present[side] = builder.Add({DType::kBool, ir::Read{side * (count + 1) + count}});
  }
  Nodes yields = Apply(builder, combiner, sides[0], sides[1]);
  for (int i = 0; i < count; ++i) {
    const NodeId with_left = builder.Call(ScalarOp::kWhere, {present[1], yields[i], sides[0][i]});
    yields[i] = builder.Call(ScalarOp::kWhere, {present[0], with_left, sides[1][i]});
  }
  yields.push_back(builder.Call(ScalarOp::kLogicalOr, {present[0], present[1]}));
  return {builder.Finish(yields), std::vector<ir::Scalar>(count + 1)};
}

// Combines `init` with the totals of WithPresence.
std::vector<Value> AddInit(const Site& site, const ir::Body& combiner, std::span<const Value> init,
                           std::span<const ir::ValueId> totals) {
  ir::ComputeBuilder compute = site.NewCompute(site.Wrap(totals[0]).type.shape);
  Nodes left;
  Nodes right;
  for (size_t i = 0; i < init.size(); ++i) {
    left.push_back(LoadBroadcast(compute, init[i]));
    right.push_back(LoadBroadcast(compute, site.Wrap(totals[i])));
  }
  const NodeId present = LoadBroadcast(compute, site.Wrap(totals.back()));
  const Nodes both = Apply(compute, combiner, left, right);
  std::vector<Value> results;
  results.reserve(init.size());
  for (size_t i = 0; i < init.size(); ++i) {
    results.push_back(
        site.Map(compute, compute.Call(ScalarOp::kWhere, {present, both[i], left[i]})));
  }
  return results;
}

// The arguments are f, x, init, axis and keepdims.
Value ReduceWith(const Site& site, Arguments args) {
  const std::optional<std::vector<Tensor>> members = AsMembers(site, args[1]);
  if (!members) return Poison{};
  const ir::Shape& shape = members->front().type.shape;
  const std::optional<std::vector<int>> axes =
      AxesOrAll(site, args[3], static_cast<int>(shape.size()));
  const std::optional<bool> keepdims = AsFlag(site, args[4], "'keepdims'", false);
  const auto given = MatchMembers(site, args[2], *members, "'init'");
  const std::optional<ir::Body> combiner = LowerCombiner(site, args[0], args[1], *members);
  if (!axes || !keepdims || !given || !combiner) return Poison{};

  ir::ComputeBuilder compute = site.NewCompute();
  const std::vector<ir::Index> indices = AddReductionAxes(compute, shape, *axes, *keepdims);
  std::vector<Value> init;
  Nodes yields;
  for (const Tensor& member : *members) {
    init.push_back(Adapt(site, (*given)[init.size()], member.type.dtype));
    if (init.back().Is<Poison>()) return Poison{};
    yields.push_back(compute.Load(member.id, indices));
  }
  const std::optional<std::vector<ir::Scalar>> identity = AsIdentity(*combiner, init);
  if (!identity) yields.push_back(compute.Number(DType::kBool, 1));

  ir::Op op = compute.Build(yields, ir::Reducer::kCustom);
  op.As<ir::Compute>()->combiner =
      identity ? ir::Combiner{*combiner, *identity} : WithPresence(*combiner);
  std::vector<ir::TensorType> types;
  for (NodeId yield : yields) {
    types.push_back({compute.node(yield).dtype, compute.space().ParallelShape()});
  }
  const std::vector<ir::ValueId> totals = site.builder().Add(std::move(op), std::move(types));
  if (!identity) return LikeMembers(args[1], AddInit(site, *combiner, init, totals));
  std::vector<Value> results;
  results.reserve(totals.size());
  for (ir::ValueId total : totals) results.emplace_back(site.Wrap(total));
  return LikeMembers(args[1], std::move(results));
}

}  // namespace

std::optional<std::vector<Tensor>> AsMembers(const Site& site, const Operand& operand) {
  const bool is_tuple = operand.value.Is<Tuple>();
  const std::vector<Operand> items = is_tuple ? Items(operand) : std::vector{operand};
  if (items.empty()) return Mismatch(site, operand, "'x'", "a tensor or a tuple of tensors");
  std::vector<Tensor> members;
  ir::Shape shape;
  int widest = 0;
  for (const Operand& item : items) {
    std::optional<Tensor> member = AsTensor(site, item);
    if (!member) return std::nullopt;
    if (Broadcast(shape, member->type.shape)) {
      site.Error(item, fmt::format("cannot broadcast {} with {}", Describe(members.back().type),
                                   Describe(member->type)));
      return std::nullopt;
    }
    widest = std::max(widest, SizeOf(member->type.dtype));
    members.push_back(*std::move(member));
  }
  if (members.size() * widest > kMaxTotalBytes) {
    site.Error(operand, fmt::format("'{}' combines at most {} values of {} bytes, but is given {}",
                                    site.name, kMaxTotalBytes / widest, widest, members.size()));
    return std::nullopt;
  }
  for (Tensor& member : members) {
    if (member.type.shape == shape) continue;
    const Value filled = Fill(site, {member, operand.location}, shape);
    if (!filled.Is<Tensor>()) return std::nullopt;
    member = *filled.As<Tensor>();
  }
  return members;
}

Value LikeMembers(const Operand& like, std::vector<Value> members) {
  const auto* tuple = like.value.As<Tuple>();
  return tuple != nullptr ? MakeTuple(tuple->kind, std::move(members)) : members[0];
}

std::optional<ir::Body> LowerCombiner(const Site& site, const Operand& function,
                                      const Operand& like, std::span<const Tensor> members) {
  Emitter& emitter = site.emitter;
  if (emitter.elements) {
    site.Error(fmt::format("'{}' cannot be used inside index notation or a combiner", site.name));
    return std::nullopt;
  }
  ir::ComputeBuilder& elements = emitter.elements.emplace(emitter.function);
  const absl::Cleanup leave = [&] { emitter.elements.reset(); };

  // Negative numbers tell its arguments from any tensors that it reads.
  int operand = 0;
  std::vector<Operand> sides;
  for (int side = 0; side < 2; ++side) {
    std::vector<Value> values;
    for (const Tensor& member : members) {
      const DType dtype = member.type.dtype;
      values.emplace_back(Element{dtype, elements.Add({dtype, ir::Read{~operand++}})});
    }
    sides.push_back({LikeMembers(like, std::move(values)), function.location});
  }
  const Operand result = {CallValue(site, function, std::move(sides)), function.location};
  const auto items = MatchMembers(site, result, members, "the combiner's result");
  if (!items) return std::nullopt;
  Nodes yields;
  for (const Operand& item : *items) {
    const std::optional<NodeId> node = AsNode(site, item, members[yields.size()].type.dtype);
    if (!node) return std::nullopt;
    yields.push_back(*node);
  }

  ir::Body body = elements.Finish(yields);
  for (ir::Node& node : body.nodes) {
    auto* read = std::get_if<ir::Read>(&node.what);
    if (read != nullptr ? read->operand >= 0 : node.As<ir::Index>() != nullptr) {
      site.Error(function,
                 "a combiner can use only its arguments and constants; to give it a run-time "
                 "value, add that to the tuple");
      return std::nullopt;
    }
    if (read != nullptr) read->operand = ~read->operand;
  }
  return body;
}

void AddCombiners(BuiltinTable& table) {
  table["reduce"] = {{"f", "x", "init", "axis", "keepdims"}, 3, ReduceWith};
}

}  // namespace tdsl::frontend
