#include "ir/body.h"

#include <algorithm>
#include <cmath>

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

// Bit for bit, so 0.0 is not -0.0.
bool BodyBuilder::IsNumber(NodeId id, double value) const {
  const Scalar* constant = nodes_[id].As<Scalar>();
  // An infinite part of a complex number spoils the other even in a product with 1.
  return constant != nullptr && !IsComplex(nodes_[id].dtype) &&
         *constant == Convert(Scalar::Float(value), DType::kF64, nodes_[id].dtype);
}

std::optional<NodeId> BodyBuilder::Simplify(const Apply& apply, DType dtype) {
  absl::InlinedVector<Scalar, 3> constants;
  for (NodeId arg : apply.args) {
    if (const Scalar* constant = nodes_[arg].As<Scalar>()) constants.push_back(*constant);
  }
  const NodeId a = apply.args.front();
  const NodeId b = apply.args.back();
  if (constants.size() == apply.args.size()) {
    const Scalar value = Evaluate(apply.op, dtype, nodes_[b].dtype, constants);
    // Neither IR text nor CUDA can spell the bits of a NaN.
    const bool is_odd_nan =
        apply.op == ScalarOp::kBitcast && IsFloat(dtype) && std::isnan(value.as_float());
    return is_odd_nan ? std::nullopt : std::optional(Constant(dtype, value));
  }
  switch (apply.op) {
    case ScalarOp::kReal:
    case ScalarOp::kImag:
      if (const Apply* pair = nodes_[a].AsApply(ScalarOp::kComplex)) {
        return Cast(pair->args[apply.op == ScalarOp::kReal ? 0 : 1], dtype);
      }
      [[fallthrough]];
    case ScalarOp::kConj:
      if (!IsComplex(nodes_[a].dtype)) return apply.op == ScalarOp::kImag ? Number(dtype, 0) : a;
      break;
    case ScalarOp::kBitcast:
      if (nodes_[a].dtype == dtype) return a;
      if (const Apply* inner = nodes_[a].AsApply(ScalarOp::kBitcast)) {
        return Add({dtype, Apply{ScalarOp::kBitcast, inner->args}});
      }
      break;
    case ScalarOp::kAdd:  // Adding 0.0 would turn -0.0 into 0.0.
      if (IsNumber(a, -0.0)) return b;
      if (IsNumber(b, -0.0)) return a;
      break;
    case ScalarOp::kSubtract:
      if (IsNumber(b, 0.0)) return a;
      break;
    case ScalarOp::kMultiply:
      if (IsNumber(a, 1)) return b;
      if (IsNumber(b, 1)) return a;
      break;
    case ScalarOp::kDivide:
      if (IsNumber(b, 1)) return a;
      break;
    case ScalarOp::kPow:
      if (IsNumber(b, 1)) return a;
      if (IsNumber(b, 2)) return Call(ScalarOp::kMultiply, {a, a});
      break;
    case ScalarOp::kLogicalAnd:
      if (IsNumber(a, 1) || IsNumber(b, 0)) return b;
      if (IsNumber(b, 1) || IsNumber(a, 0)) return a;
      break;
    case ScalarOp::kWhere:
      if (IsNumber(a, 1) || apply.args[1] == b) return apply.args[1];
      if (IsNumber(a, 0)) return b;
      break;
    case ScalarOp::kCast:
      if (nodes_[a].dtype == dtype) return a;
      if (const Apply* inner = nodes_[a].AsApply(ScalarOp::kCast)) {
        const NodeId source = inner->args[0];
        if (nodes_[source].dtype == dtype && Holds(nodes_[a].dtype, dtype)) return source;
      }
      break;
    default:
      break;
  }
  return std::nullopt;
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
