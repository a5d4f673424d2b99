#include "ir/body.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "ir/scalar_eval.h"

namespace tdsl::ir {

const Apply* Node::AsApply(ScalarOp op) const {
  const Apply* apply = As<Apply>();
  return apply != nullptr && apply->op == op ? apply : nullptr;
}

bool Read::IsPlain() const {
  return guards.empty() &&
         absl::c_none_of(indices, [](const Index& index) { return index.Uses(Var::Kind::kNode); });
}

void Node::ForEachIndex(absl::FunctionRef<void(const Index&)> visit) const {
  if (const auto* index = As<Index>()) visit(*index);
  if (const auto* read = As<Read>()) {
    absl::c_for_each(read->indices, visit);
    absl::c_for_each(read->guards, visit);
  }
}

void Node::ChangeIndices(absl::FunctionRef<void(Index&)> change) {
  if (auto* index = std::get_if<Index>(&what)) change(*index);
  if (auto* read = std::get_if<Read>(&what)) {
    absl::c_for_each(read->indices, change);
    absl::c_for_each(read->guards, change);
  }
}

void Node::ForEachInput(absl::FunctionRef<void(NodeId)> visit) const {
  if (const auto* apply = As<Apply>()) absl::c_for_each(apply->args, visit);
  ForEachIndex([&](const Index& index) {
    index.ForEachVar([&](const Var& var) {
      if (var.kind == Var::Kind::kNode) visit(var.id);
    });
  });
}

void Node::Renumber(std::span<const NodeId> ids, std::optional<std::span<const Index>> position) {
  if (auto* apply = std::get_if<Apply>(&what)) {
    for (NodeId& arg : apply->args) arg = ids[arg];
  }
  ChangeIndices([&](Index& index) {
    if (!index.Uses(Var::Kind::kNode)) {
      if (position) index = index.SubstituteAxes(*position);
      return;
    }
    // In one step, since `position` may name nodes of the new body.
    index = index.Substitute([&](Var var) {
      if (var.kind == Var::Kind::kNode) var.id = ids[var.id];
      return position && var.kind == Var::Kind::kAxis ? (*position)[var.id] : Index(var);
    });
  });
}

NodeId BodyBuilder::Add(Node node) {
  if (const Index* index = node.As<Index>()) {
    const auto [low, high] = index->range();
    if (node.dtype == DType::kBool && (low >= 0 || high < 0))
      return Number(node.dtype, low >= 0 ? 1 : 0);
    if (index->IsConstant()) {
      return Constant(node.dtype, Convert(Scalar::Integer(low), DType::kI64, node.dtype));
    }
  }
  if (auto* read = std::get_if<Read>(&node.what)) {
    std::vector<Index>& guards = read->guards;
    std::erase_if(guards, [](const Index& guard) { return guard.range().low >= 0; });
    absl::c_sort(guards);
    guards.erase(std::unique(guards.begin(), guards.end()), guards.end());
  }
  if (const Apply* apply = node.As<Apply>()) {
    if (const std::optional<NodeId> simpler = Simplify(*apply, node.dtype)) return *simpler;
  }
  const auto [entry, is_new] = known_.try_emplace(node, static_cast<NodeId>(nodes_.size()));
  if (is_new) nodes_.push_back(std::move(node));
  return entry->second;
}

NodeId BodyBuilder::Number(DType dtype, double value) {
  return Constant(dtype, Convert(Scalar::Float(value), DType::kF64, dtype));
}

NodeId BodyBuilder::Satisfied(std::span<const Index> guards) {
  NodeId all = Number(DType::kBool, 1);
  for (const Index& guard : guards) {
    all = Call(ScalarOp::kLogicalAnd, {all, Position(DType::kBool, guard)});
  }
  return all;
}

Index BodyBuilder::Clamped(NodeId value, Range range) const {
  return Index(Var{Var::Kind::kNode, value, range.high + 1, range.low});
}

NodeId BodyBuilder::Call(ScalarOp op, absl::InlinedVector<NodeId, 3> args) {
  const DType dtype = ResultType(op, nodes_[args.back()].dtype);
  return Add({dtype, Apply{op, std::move(args)}});
}

Body BodyBuilder::Finish(std::span<const NodeId> yields) const {
  std::vector<bool> live(nodes_.size());
  for (NodeId yield : yields) live[yield] = true;
  for (NodeId id = static_cast<NodeId>(nodes_.size()) - 1; id >= 0; --id) {
    if (live[id]) nodes_[id].ForEachInput([&](NodeId input) { live[input] = true; });
  }

  Body body;
  std::vector<NodeId> renumbered(nodes_.size());
  for (NodeId id = 0; id < nodes_.size(); ++id) {
    if (!live[id]) continue;
    renumbered[id] = static_cast<NodeId>(body.nodes.size());
    body.nodes.emplace_back(nodes_[id]).Renumber(renumbered);
  }
  for (NodeId yield : yields) body.yields.push_back(renumbered[yield]);
  return body;
}

}  // namespace tdsl::ir
