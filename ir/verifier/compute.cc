// The rules of computes, and of the fusions that hold them.

#include <cmath>

#include "absl/algorithm/container.h"
#include "ir/matmul.h"
#include "ir/scalar_eval.h"
#include "ir/verifier/checker.h"

namespace tdsl::ir::verifier {
namespace {

bool IsKeyOf(DType key, DType number) {
  return (key == DType::kI32 && number == DType::kF32) ||
         (key == DType::kI64 && number == DType::kF64);
}

absl::Status CheckConstant(Scalar value, DType type) {
  Scalar narrowed = value;
  Narrow(type, {&narrowed, 1});
  TDSL_REQUIRE(narrowed == value || (IsFloat(type) && std::isnan(value.as_float())),
               "a constant is not a value of {}", Name(type));
  return absl::OkStatus();
}

absl::Status CheckApply(const Apply& apply, DType result, std::span<const Node> earlier) {
  const ScalarOpInfo& info = Info(apply.op);
  const std::string_view name = info.name;
  TDSL_REQUIRE(std::ssize(apply.args) == info.arity, "the arity of {} is {}, not {}", name,
               info.arity, apply.args.size());
  for (NodeId arg : apply.args) {
    TDSL_REQUIRE(arg >= 0 && arg < std::ssize(earlier), "{} uses a node that is not before it",
                 name);
  }
  const DType type = earlier[apply.args.back()].dtype;
  for (int i = 0; i < info.arity; ++i) {
    const DType wanted = apply.op == ScalarOp::kWhere && i == 0 ? DType::kBool : type;
    const DType given = earlier[apply.args[i]].dtype;
    TDSL_REQUIRE(given == wanted, "argument {} of {} is {}, not {}", i, name, Name(given),
                 Name(wanted));
  }
  TDSL_REQUIRE(Contains(info.domain, type), "{} is not defined on {}", name, Name(type));
  const bool fits = info.gives != Gives::kOther ? result == ResultType(apply.op, type)
                    : apply.op == ScalarOp::kBitcast
                        ? Contains(Domain::kReal, result) && SizeOf(result) == SizeOf(type)
                    : apply.op == ScalarOp::kCast    ? true
                    : apply.op == ScalarOp::kFromKey ? IsKeyOf(type, result)
                                                     : IsKeyOf(result, type);
  TDSL_REQUIRE(fits, "{} of {} does not give {}", name, Name(type), Name(result));
  return absl::OkStatus();
}

absl::Status CheckRead(const Checker& checker, const Read& read, DType result,
                       const TensorType& operand, const Space& space) {
  TDSL_REQUIRE(result == operand.dtype, "a read of {} gives {}", Describe(operand), Name(result));
  TDSL_REQUIRE(std::ssize(read.indices) == operand.rank(), "a read of {} has rank {}",
               Describe(operand), read.indices.size());
  for (int d = 0; d < operand.rank(); ++d) {
    ABSL_RETURN_IF_ERROR(checker.CheckIndex(read.indices[d], space, space.size()));
    const std::optional<int64_t> outside =
        checker.FindOutside(read.indices[d], space, operand.shape[d].extent);
    TDSL_REQUIRE(!outside, "index {} is outside dimension {} of {}", *outside, d,
                 Describe(operand));
  }
  return absl::OkStatus();
}

absl::Status CheckNode(const Checker& checker, const Function& function, const Op& op, size_t id) {
  const Compute& compute = *op.As<Compute>();
  const Node& node = compute.body.nodes[id];
  if (const Scalar* value = node.As<Scalar>()) return CheckConstant(*value, node.dtype);
  if (const Index* index = node.As<Index>()) {
    TDSL_REQUIRE(node.dtype == DType::kI32 || node.dtype == DType::kI64,
                 "an index is i32 or i64, not {}", Name(node.dtype));
    return checker.CheckIndex(*index, compute.space, compute.space.size());
  }
  if (const Read* read = node.As<Read>()) {
    TDSL_REQUIRE(read->operand >= 0 && read->operand < std::ssize(op.operands),
                 "there is no operand {} to read", read->operand);
    return CheckRead(checker, *read, node.dtype, function.type(op.operands[read->operand]),
                     compute.space);
  }
  return CheckApply(*node.As<Apply>(), node.dtype, std::span(compute.body.nodes).first(id));
}

absl::Status CheckYields(Reducer reducer, const Body& body) {
  const auto type = [&](int position) { return body.nodes[body.yields[position]].dtype; };
  switch (reducer) {
    case Reducer::kSum:
    case Reducer::kProd:
      TDSL_REQUIRE(type(0) != DType::kBool, "{} is not defined on bool", Name(reducer));
      break;
    case Reducer::kArgMax:
    case Reducer::kArgMin:
      TDSL_REQUIRE(IsInteger(type(1)), "{} needs an integer position", Name(reducer));
      break;
    case Reducer::kMoments:
      TDSL_REQUIRE(IsFloat(type(0)) && type(0) == type(1) && type(0) == type(2),
                   "moments needs yields of one float type");
      break;
    case Reducer::kMax:
    case Reducer::kMin:
      break;
  }
  return absl::OkStatus();
}

// The axes of `compute` stand at `position` in the fusion's `space`.
absl::Status CheckPosition(const Checker& checker, const Compute& compute,
                           std::span<const Index> position, const Space& space) {
  const Space& own = compute.space;
  TDSL_REQUIRE(std::ssize(position) == own.size(), "a compute of rank {} has a position of rank {}",
               own.size(), position.size());
  for (int axis = 0; axis < own.size(); ++axis) {
    ABSL_RETURN_IF_ERROR(checker.CheckIndex(position[axis], space, space.size()));
    bool crosses = false;
    position[axis].ForEachVar([&](const Var& var) {
      crosses |= var.kind == Var::Kind::kAxis && (var.id < space.parallel) != (axis < own.parallel);
    });
    TDSL_REQUIRE(!compute.reducer || !crosses, "a reduction is not over the fusion's reduced axes");
    if (own.extent(axis).Uses(Var::Kind::kAxis)) continue;
    const std::optional<int64_t> outside =
        checker.FindOutside(position[axis], space, own.extent(axis));
    TDSL_REQUIRE(!outside, "position {} is outside axis {} of a compute", *outside, axis);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckCompute(const Checker& checker, const Function& function, const Op& op) {
  const Compute& compute = *op.As<Compute>();
  const Space& space = compute.space;
  const Body& body = compute.body;
  const std::optional<Reducer> reducer = compute.reducer;
  ABSL_RETURN_IF_ERROR(checker.CheckSpace(space));
  TDSL_REQUIRE(reducer || space.parallel == space.size(), "reduced axes need a reducer");
  for (size_t id = 0; id < body.nodes.size(); ++id) {
    ABSL_RETURN_IF_ERROR(CheckNode(checker, function, op, id));
  }
  const size_t arity = reducer ? Arity(*reducer) : 1;
  TDSL_REQUIRE(body.yields.size() == arity, "the number of yields is {}, not {}",
               body.yields.size(), arity);
  TDSL_REQUIRE(op.results.size() == arity, "the number of results is {}, not {}", op.results.size(),
               arity);
  TensorType expected{.shape = space.ParallelShape()};
  for (size_t i = 0; i < arity; ++i) {
    const NodeId yield = body.yields[i];
    TDSL_REQUIRE(yield >= 0 && yield < std::ssize(body.nodes), "yield {} is not a node", i);
    const TensorType& result = function.type(op.results[i]);
    expected.dtype = reducer ? result.dtype : body.nodes[yield].dtype;
    ABSL_RETURN_IF_ERROR(checker.CheckType(expected));
    ABSL_RETURN_IF_ERROR(checker.Expect("the result", result, expected));
  }
  return reducer ? CheckYields(*reducer, body) : absl::OkStatus();
}

absl::Status CheckFusion(const Checker& checker, const Function& function, const Op& op) {
  const auto& [skeleton, space, positions] = *op.As<Fusion>();
  const std::vector<Op>& ops = op.regions[0].ops;
  TDSL_REQUIRE(checker.partitioned(), "a fusion comes before partitioning");
  if (skeleton == Fusion::Skeleton::kMatmul) {
    TDSL_REQUIRE(space.size() == 0 && positions.empty(),
                 "a matmul fusion has no space and no positions");
    TDSL_REQUIRE(ops.size() == 1 && AsMatmul(function, ops[0]),
                 "a matmul fusion holds one matrix product, in a layout that BLAS takes");
    return absl::OkStatus();
  }
  ABSL_RETURN_IF_ERROR(checker.CheckSpace(space));
  TDSL_REQUIRE(positions.size() == ops.size(), "each compute of a fusion needs a position");
  const bool reduces =
      space.parallel < space.size() ||
      absl::c_any_of(ops, [](const Op& inner) { return inner.As<Compute>()->reducer.has_value(); });
  TDSL_REQUIRE(skeleton != Fusion::Skeleton::kPointwise || !reduces,
               "a pointwise fusion has no reduction");
  for (size_t i = 0; i < ops.size(); ++i) {
    ABSL_RETURN_IF_ERROR(CheckPosition(checker, *ops[i].As<Compute>(), positions[i], space));
  }
  return absl::OkStatus();
}

}  // namespace tdsl::ir::verifier
