#include "transforms/sharding/rule.h"

#include <algorithm>

#include "ir/builder.h"
#include "transforms/reshape.h"

namespace tdsl::transforms {

Rule RuleFor(const ir::Function& function, const ir::Op& op) {
  Rule rule;
  if (const auto* compute = op.As<ir::Compute>()) {
    rule.space = compute->space;
    for (const ir::Node& node : compute->body.nodes) {
      if (const auto* read = node.As<ir::Read>()) {
        rule.accesses.push_back({op.operands[read->operand], read->indices});
      }
    }
    for (const ir::Axis& axis : rule.space.axes) {
      rule.may_split.push_back(axis.dim.extent.IsConstant());
    }
    return rule;
  }

  const ir::Shape& from = function.type(op.operands[0]).shape;
  const ir::Shape& to = function.type(op.results[0]).shape;
  rule.space = ir::ComputeBuilder(function, to).space();
  rule.accesses = {{op.operands[0], rule.space.vars()}};
  rule.may_split.resize(to.size());
  if (op.As<ir::Reshape>()) {
    rule.accesses[0].indices = *IndicesBeforeReshape(from, to, rule.space.vars());
    // Only then is a shard a consecutive run of its group's elements.
    for (const ReshapeGroup& group : GroupDimensions(from, to)) rule.may_split[group.to[0]] = true;
  }
  return rule;
}

std::optional<int> LeadingAxis(const ir::Index& index) {
  const ir::Atom* widest = nullptr;
  int64_t widest_span = -1;
  for (const ir::Term& term : index.terms()) {
    const auto [low, high] = ir::Index(term).range();
    if (high - low > widest_span) {
      widest = term.atom.get();
      widest_span = high - low;
    }
  }
  if (widest == nullptr) return std::nullopt;
  if (widest->kind == ir::Atom::Kind::kFloorDiv) return LeadingAxis(widest->args[0]);
  return widest->kind == ir::Atom::Kind::kVar ? std::optional(widest->var.id) : std::nullopt;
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
