// The identities that BodyBuilder applies. Each holds bit for bit, for NaN, infinities and signed
// zeros too: so there is no x + 0.0, x * 0.0 or x - x for floats.

#include <cmath>
#include <optional>

#include "ir/body.h"
#include "ir/scalar_eval.h"

namespace tdsl::ir {
namespace {

using Simpler = std::optional<NodeId>;

bool Is(const BodyBuilder& body, NodeId id, double value) {
  const Node& node = body.node(id);
  const auto* constant = node.As<Scalar>();
  return constant != nullptr && *constant == Convert(Scalar::Float(value), DType::kF64, node.dtype);
}

// The argument of `id`, if that is the unary `op`.
Simpler Inside(const BodyBuilder& body, NodeId id, ScalarOp op) {
  const Apply* apply = body.node(id).AsApply(op);
  return apply != nullptr ? Simpler(apply->args[0]) : std::nullopt;
}

Simpler SimplifyArithmetic(BodyBuilder& body, ScalarOp op, NodeId a, NodeId b, DType dtype) {
  const bool is_exact = IsInteger(dtype);
  switch (op) {
    case ScalarOp::kNegative:
      return Inside(body, a, op);
    case ScalarOp::kAdd:
      if (Is(body, a, -0.0)) return b;
      return Is(body, b, -0.0) ? Simpler(a) : std::nullopt;
    case ScalarOp::kSubtract:
      if (is_exact && a == b) return body.Number(dtype, 0);
      return Is(body, b, 0.0) ? Simpler(a) : std::nullopt;
    case ScalarOp::kMultiply:
      if (Is(body, a, 1) || (is_exact && Is(body, b, 0))) return b;
      return Is(body, b, 1) || (is_exact && Is(body, a, 0)) ? Simpler(a) : std::nullopt;
    case ScalarOp::kDivide:
      return Is(body, b, 1) ? Simpler(a) : std::nullopt;
    case ScalarOp::kFloorDivide:
      return is_exact && Is(body, b, 1) ? Simpler(a) : std::nullopt;
    case ScalarOp::kPow:
      if (Is(body, b, 0)) return body.Number(dtype, 1);
      if (Is(body, b, 2)) return body.Call(ScalarOp::kMultiply, {a, a});
      return Is(body, b, 1) ? Simpler(a) : std::nullopt;
    case ScalarOp::kMaximum:
    case ScalarOp::kMinimum:
      return a == b ? Simpler(a) : std::nullopt;
    default:
      return std::nullopt;
  }
}

Simpler SimplifyLogic(const BodyBuilder& body, const Apply& apply) {
  const NodeId a = apply.args.front();
  const NodeId b = apply.args.back();
  switch (apply.op) {
    case ScalarOp::kLogicalNot:
    case ScalarOp::kBitwiseInvert:
      return Inside(body, a, apply.op);
    case ScalarOp::kLogicalAnd:
    case ScalarOp::kLogicalOr: {
      const double neutral = apply.op == ScalarOp::kLogicalAnd ? 1 : 0;
      if (a == b || Is(body, a, neutral) || Is(body, b, 1 - neutral)) return b;
      return Is(body, b, neutral) || Is(body, a, 1 - neutral) ? Simpler(a) : std::nullopt;
    }
    case ScalarOp::kWhere:
      if (Is(body, a, 1) || apply.args[1] == b) return apply.args[1];
      return Is(body, a, 0) ? Simpler(b) : std::nullopt;
    default:
      return std::nullopt;
  }
}

Simpler SimplifyConversion(BodyBuilder& body, ScalarOp op, NodeId a, DType dtype) {
  const DType from = body.node(a).dtype;
  switch (op) {
    case ScalarOp::kReal:
    case ScalarOp::kImag:
      if (const Apply* pair = body.node(a).AsApply(ScalarOp::kComplex)) {
        return body.Cast(pair->args[op == ScalarOp::kReal ? 0 : 1], dtype);
      }
      [[fallthrough]];
    case ScalarOp::kConj:
      if (IsComplex(from)) return std::nullopt;
      return op == ScalarOp::kImag ? body.Number(dtype, 0) : a;
    case ScalarOp::kBitcast:
      if (const Simpler source = Inside(body, a, op))
        return body.Add({dtype, Apply{op, {*source}}});
      return from == dtype ? Simpler(a) : std::nullopt;
    case ScalarOp::kCast:
      if (const Simpler source = Inside(body, a, op);
          source && body.node(*source).dtype == dtype && Holds(from, dtype)) {
        return source;
      }
      return from == dtype ? Simpler(a) : std::nullopt;
    default:
      return std::nullopt;
  }
}

}  // namespace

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
  Simpler simpler = SimplifyArithmetic(*this, apply.op, a, b, dtype);
  if (!simpler) simpler = SimplifyLogic(*this, apply);
  return simpler ? simpler : SimplifyConversion(*this, apply.op, a, dtype);
}

}  // namespace tdsl::ir
