#include "transforms/sharding/rule.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "ir/builder.h"
#include "transforms/reshape.h"

namespace tdsl::transforms {

namespace {

using ir::Index;
using ir::ValueId;
using Kind = ir::Var::Kind;

// Any position along `dim`, whichever part of the op a device runs.
Index Anywhere(const ir::Dim& dim) { return Index(ir::Var{Kind::kNode, 0, dim.extent.bound()}); }

Rule RuleOver(ir::Space space, std::vector<ValueId> results) {
  Rule rule{.space = std::move(space), .results = std::move(results)};
  rule.fixed.resize(rule.space.size());
  for (const ir::Axis& axis : rule.space.axes) {
    const Index& extent = axis.dim.extent;
    rule.may_split.push_back(!extent.Uses(Kind::kAxis) && !extent.Uses(Kind::kDevice));
  }
  return rule;
}

// Lines up the last dimensions of `value` with the last axes. It is needed whole along the others,
// and where an axis may not be split.
void AddAligned(const ir::Function& function, ValueId value, Rule& rule) {
  const ir::Shape& shape = function.type(value).shape;
  Access& access = rule.accesses.emplace_back(value);
  for (int d = 0; d < shape.size(); ++d) {
    const int axis = d + rule.space.size() - static_cast<int>(shape.size());
    const bool follows = axis >= 0 && rule.may_split[axis];
    access.indices.push_back(follows ? rule.space.var(axis) : Anywhere(shape[d]));
  }
}

// A device does the writes that land in its shard of the base.
void AddUpdate(const ir::Op& op, Rule& rule) {
  const ir::Compute& update = *op.As<ir::Compute>();
  std::vector<Index> position;
  position.reserve(update.space.size());
  for (const ir::Axis& axis : update.space.axes) position.push_back(Anywhere(axis.dim));
  for (int d = 0; d < rule.space.size(); ++d) {
    if (const std::optional<Stride> stride = AsStride(update.target().indices[d], update.space)) {
      const Index distance = (rule.space.var(d) - stride->offset) * (stride->step < 0 ? -1 : 1);
      position[stride->axis] = FloorDiv(distance, std::abs(stride->step));
    }
  }
  rule.accesses = {{*BaseOf(op), rule.space.vars()}};
  for (const auto& [value, indices] : AccessesOf(op)) {
    if (value == BaseOf(op) && indices == update.target().indices) continue;
    rule.accesses.push_back({value, SubstituteAxes(indices, position)});
  }
}

void AddReshape(const ir::Function& function, const ir::Op& op, Rule& rule) {
  ir::Shape from = function.type(op.operands[0]).shape;
  ir::Shape to = function.type(op.results[0]).shape;
  // Only then is a shard a consecutive run of its group's elements.
  std::vector<bool> is_major(to.size());
  for (const ReshapeGroup& group : GroupDimensions(from, to)) {
    if (!group.to.empty() && !group.from.empty()) is_major[group.to[0]] = true;
  }
  for (int d = 0; d < to.size(); ++d) rule.may_split[d] = rule.may_split[d] && is_major[d];
  for (ir::Shape* shape : {&from, &to}) {
    for (ir::Dim& dim : *shape) dim.extent = dim.extent.bound();
  }
  rule.accesses = {{op.operands[0], *IndicesBeforeReshape(from, to, rule.space.vars())}};
}

// The dimensions of the result along which the op needs all of its operands.
std::vector<int> WholeDimensions(const ir::Op& op, int rank) {
  std::vector<int> dims;
  if (const auto* scan = op.As<ir::Scan>()) return {scan->axis};
  if (const auto* sort = op.As<ir::Sort>()) return {sort->axis};
  if (const auto* collective = op.As<ir::Collective>()) {
    using enum ir::Collective::Kind;
    if (collective->kind == kAllGather || collective->kind == kAllToAll) return {0};
  }
  for (int d = 0; d < rank; ++d) {
    const auto* fft = op.As<ir::Fft>();
    const auto* exchange = op.As<ir::Exchange>();
    const auto* manual = op.As<ir::Manual>();
    if ((fft && d >= rank - fft->rank) || (exchange && exchange->have[d] != exchange->need[d]) ||
        (manual && !manual->sharding.dims[d].empty())) {
      dims.push_back(d);
    }
  }
  return dims;
}

ir::Space SpaceOf(const ir::Function& function, const ir::Op& op) {
  if (op.As<ir::Extern>()) return {};
  if (op.As<ir::Compute>() && !BaseOf(op)) return op.As<ir::Compute>()->space;
  const bool enters = op.As<ir::Manual>() && op.As<ir::Manual>()->enters;
  const ValueId whole = enters ? op.operands[0] : op.results[0];
  return ir::ComputeBuilder(function, function.type(whole).shape).space();
}

}  // namespace

Rule RuleFor(const ir::Function& function, const ir::Op& op, const ir::Mesh& mesh) {
  Rule rule = RuleOver(SpaceOf(function, op), op.results);
  rule.op = &op;
  const int rank = rule.space.parallel;
  if (const auto* compute = op.As<ir::Compute>()) {
    if (BaseOf(op)) {
      AddUpdate(op, rule);
    } else {
      rule.accesses = AccessesOf(op);
    }
    // A sharding cannot say that a value is partial in the user's own reducer.
    if (compute->reducer == ir::Reducer::kCustom) {
      std::fill(rule.may_split.begin() + rank, rule.may_split.end(), false);
    }
  } else if (op.As<ir::Reshape>()) {
    AddReshape(function, op, rule);
  } else if (const auto* pin = op.As<ir::Reshard>()) {
    rule.accesses = {{op.operands[0], rule.space.vars()}};
    rule.may_split.assign(rank, false);
    rule.fixed = WithoutUnitAxes(pin->sharding, mesh).dims;
  } else if (const auto* scatter = op.As<ir::Scatter>()) {
    const Index any = Anywhere(function.type(op.operands[1]).shape[0]);
    rule.accesses = {{op.operands[0], rule.space.vars()},
                     {op.operands[1], {any}},
                     {op.operands[2], rule.space.vars()}};
    rule.accesses[2].indices[scatter->axis] = any;
  } else {
    for (int d : WholeDimensions(op, rank)) rule.may_split[d] = false;
    for (ValueId operand : op.operands) AddAligned(function, operand, rule);
  }
  if (const auto* manual = op.As<ir::Manual>()) {
    rule.fixed = WithoutUnitAxes(manual->sharding, mesh).dims;
    if (manual->enters) rule.accesses[0].indices = rule.space.vars();
  }
  return rule;
}

Rule RuleForChoice(const ir::Function& function, std::span<const ValueId> choices,
                   std::vector<ValueId> results) {
  const ir::Space space = ir::ComputeBuilder(function, function.type(choices[0]).shape).space();
  Rule rule = RuleOver(space, std::move(results));
  for (ValueId choice : choices) AddAligned(function, choice, rule);
  return rule;
}

std::vector<Access> AccessesOf(const ir::Op& op) {
  std::vector<Access> accesses;
  for (const ir::Node& node : op.As<ir::Compute>()->body.nodes) {
    if (const auto* read = node.As<ir::Read>()) {
      accesses.push_back({op.operands[read->operand], read->indices});
    }
  }
  return accesses;
}

ir::Interval ReachWithin(const Index& index, const ir::Space& space, const ir::Box& points,
                         const Index& size) {
  ir::Interval reach = Reach(index, points, size);
  const std::optional<int> axis = index.AsAxis();
  if (axis && (size - space.extent(*axis)).range().low < 0) {
    reach.count = Max(Min(reach.count, size - reach.begin), 0);
  }
  return reach;
}

std::optional<Stride> AsStride(const Index& subscript, const ir::Space& space) {
  if (subscript.Uses(Kind::kNode)) return std::nullopt;
  for (int axis = 0; axis < space.size(); ++axis) {
    if (!subscript.UsesAxis(axis)) continue;
    const int64_t step = StrideAlong(subscript, axis)->constant();
    return Stride{axis, step, subscript.SubstituteAxes(std::vector<Index>(space.size()))};
  }
  return std::nullopt;
}

std::optional<int> LeadingAxis(const ir::Index& index) {
  const ir::Atom* widest = nullptr;
  int64_t widest_span = -1;
  for (const ir::Term& term : index.terms()) {
    const ir::Index part(term);
    // What is the same all over the space only shifts the reads.
    if (!part.Uses(Kind::kAxis) && !part.Uses(Kind::kNode)) continue;
    const auto [low, high] = part.range();
    if (high - low > widest_span) {
      widest = term.atom.get();
      widest_span = high - low;
    }
  }
  if (widest == nullptr) return std::nullopt;
  if (widest->kind == ir::Atom::Kind::kFloorDiv) return LeadingAxis(widest->args[0]);
  const bool is_axis = widest->kind == ir::Atom::Kind::kVar && widest->var.kind == Kind::kAxis;
  return is_axis ? std::optional(widest->var.id) : std::nullopt;
}

Split SplitOfIndices(const std::vector<ir::Index>& indices, const Split& split) {
  Split dims;
  for (const ir::Index& index : indices) {
    const std::optional<int> axis = LeadingAxis(index);
    dims.push_back(axis ? split[*axis] : ir::MeshAxes());
  }
  return dims;
}

ir::Sharding WithoutUnitAxes(ir::Sharding sharding, const ir::Mesh& mesh) {
  for (ir::MeshAxes& axes : sharding.dims) {
    axes.erase(std::remove_if(axes.begin(), axes.end(),
                              [&](int axis) { return mesh.axes[axis].size == 1; }),
               axes.end());
  }
  return sharding;
}

}  // namespace tdsl::transforms
