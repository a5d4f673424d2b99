#include "frontend/lower/reductions.h"

#include <array>
#include <numeric>

#include "absl/algorithm/container.h"
#include "fmt/format.h"
#include "frontend/lower/builtins.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/elementwise.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::NodeId;
using ir::Reducer;
using ir::ScalarOp;

// The reduced axes, as if they were the dimensions of a tensor.
ir::TensorType ReducedPart(const ir::Space& space) {
  ir::TensorType part{};
  for (int axis = space.parallel; axis < space.size(); ++axis) {
    part.shape.push_back(space.axes[axis].dim);
  }
  return part;
}

Tensor ReduceOne(const Site& site, const ir::ComputeBuilder& compute, Reducer reducer, NodeId yield,
                 DType dtype) {
  return site.Wrap(site.builder().Reduce(compute, reducer, {&yield, 1}, {&dtype, 1})[0]);
}

// `element` in the type that it is summed in.
NodeId Summand(ir::ComputeBuilder& compute, NodeId element, bool exact_products) {
  const DType dtype = compute.node(element).dtype;
  const DType accumulator = dtype == DType::kBool ? DType::kI32 : AccumulatorFor(dtype);
  const ir::Apply* product = compute.node(element).AsApply(ScalarOp::kMultiply);
  auto is_read = [&](NodeId id) { return compute.node(id).As<ir::Read>() != nullptr; };
  if (!exact_products || product == nullptr || !absl::c_all_of(product->args, is_read)) {
    return compute.Cast(element, accumulator);
  }
  const auto factors = product->args;  // Adding a node moves the others.
  return compute.Call(ScalarOp::kMultiply, {compute.Cast(factors[0], accumulator),
                                            compute.Cast(factors[1], accumulator)});
}

Tensor SquaredDeviations(const Site& site, ir::ComputeBuilder& compute, NodeId x) {
  const DType dtype = compute.node(x).dtype;
  if (IsComplex(dtype)) {
    const Tensor real = SquaredDeviations(site, compute, compute.Call(ScalarOp::kReal, {x}));
    const Tensor imag = SquaredDeviations(site, compute, compute.Call(ScalarOp::kImag, {x}));
    ir::ComputeBuilder both = site.NewCompute(real.type.shape);
    const NodeId sum =
        both.Call(ScalarOp::kAdd, {LoadBroadcast(both, real), LoadBroadcast(both, imag)});
    return site.Wrap(site.builder().Map(both, sum));
  }
  // x - x is NaN for an infinite x, as the variance then is.
  const std::array moments = {compute.Number(dtype, 1), x,
                              compute.Call(ScalarOp::kSubtract, {x, x})};
  return site.Wrap(site.builder().Reduce(compute, Reducer::kMoments, moments)[2]);
}

Value Average(const Site& site, Reduction reduction, ir::ComputeBuilder& compute, NodeId element,
              const ReductionOptions& options) {
  const DType given = compute.node(element).dtype;
  const DType dtype = reduction == Reduction::kMean ? given : PartOf(given);
  const DType accumulator = AccumulatorFor(dtype);
  const NodeId x = Summand(compute, element, options.exact_products);
  Tensor total;
  if (reduction == Reduction::kMean) {
    total = ReduceOne(site, compute, Reducer::kSum, x, accumulator);
  } else {
    total = SquaredDeviations(site, compute, x);
  }
  const auto count = static_cast<double>(ReducedPart(compute.space()).MaxElements());
  ir::ComputeBuilder finish(site.emitter.function, total.type.shape);
  NodeId result = finish.Call(
      ScalarOp::kDivide, {LoadBroadcast(finish, total),
                          finish.Number(accumulator, std::max(count - options.correction, 0.0))});
  if (reduction == Reduction::kStd) result = finish.Call(ScalarOp::kSqrt, {result});
  return site.Map(finish, finish.Cast(result, dtype));
}

Value PositionOfExtreme(const Site& site, Reducer reducer, ir::ComputeBuilder& compute,
                        NodeId element, const ir::Index& first_position) {
  const ir::TensorType reduced = ReducedPart(compute.space());
  if (reduced.MaxElements() == 0) {
    return site.Error(fmt::format("'{}' of no elements has no answer", site.name));
  }
  const std::vector<ir::Index> axes = compute.space().vars();
  const ir::Index position =
      first_position + reduced.Offset(std::span(axes).subspan(compute.space().parallel));
  const std::array yields = {element, compute.Position(PositionType(position), position)};
  const std::array dtypes = {compute.node(element).dtype, DType::kI64};
  return site.Wrap(site.builder().Reduce(compute, reducer, yields, dtypes)[1]);
}

// The arguments are x, axis, keepdims, and then dtype or correction where there is one.
Value ReduceTensor(Reduction reduction, const Site& site, Arguments args) {
  const bool is_extreme = reduction == Reduction::kMax || reduction == Reduction::kMin;
  if (is_extreme && DTypeOf(args[1].value) &&
      (!KnownInteger(args[1].value) || ShapeOf(args[0].value).empty())) {
    return site.Error(fmt::format(
        "'{0}' reduces one tensor; to compare two values write {0}imum({1}, {2})",
        reduction == Reduction::kMax ? "max" : "min", args[0].Spelling(), args[1].Spelling()));
  }
  const std::optional<Tensor> x = AsTensor(site, args[0]);
  if (!x) return Poison{};
  std::optional<std::vector<int>> axes(std::in_place, x->type.rank());
  std::iota(axes->begin(), axes->end(), 0);
  if (!args[1].value.Is<None>()) axes = AsAxes(site, args[1], x->type.rank());
  const std::optional<bool> keepdims = AsFlag(site, args[2], "'keepdims'", false);
  std::optional<DType> dtype = x->type.dtype;
  std::optional<double> correction = 0;
  if (args.size() > 3 && !args[3].value.Is<None>()) {
    if (reduction == Reduction::kVariance || reduction == Reduction::kStd) {
      correction = AsReal(site, args[3], "'correction'");
    } else {
      dtype = AsDType(site, args[3], std::nullopt);
    }
  }
  if (!axes || !keepdims || !dtype || !correction) return Poison{};

  ir::ComputeBuilder compute = site.NewCompute();
  std::vector<ir::Index> indices = AddReductionAxes(compute, x->type.shape, *axes, *keepdims);
  const NodeId element = compute.Cast(compute.Load(x->id, std::move(indices)), *dtype);
  return Reduce(site, reduction, args[0], compute, element, {.correction = *correction});
}

}  // namespace

Value Reduce(const Site& site, Reduction reduction, const Operand& source,
             ir::ComputeBuilder& compute, NodeId element, const ReductionOptions& options) {
  if (!site.Check(compute.space())) return Poison{};
  const DType dtype = compute.node(element).dtype;
  const bool compares = reduction == Reduction::kMax || reduction == Reduction::kMin ||
                        reduction == Reduction::kArgMax || reduction == Reduction::kArgMin;
  if (compares && !CheckDomain(site, ir::Domain::kOrdered, source, dtype)) return Poison{};
  // An empty share of the elements gives an infinity, which f8e4m3 lacks.
  if (compares && dtype == DType::kF8E4M3) element = compute.Cast(element, DType::kF32);
  switch (reduction) {
    case Reduction::kSum:
    case Reduction::kProd:
      return ReduceOne(site, compute, reduction == Reduction::kSum ? Reducer::kSum : Reducer::kProd,
                       Summand(compute, element, options.exact_products),
                       dtype == DType::kBool ? DType::kI32 : dtype);
    case Reduction::kMax:
    case Reduction::kMin:
      return ReduceOne(site, compute, reduction == Reduction::kMax ? Reducer::kMax : Reducer::kMin,
                       element, dtype);
    case Reduction::kAny:
    case Reduction::kAll:
      return ReduceOne(site, compute, reduction == Reduction::kAny ? Reducer::kMax : Reducer::kMin,
                       compute.Cast(element, DType::kBool), DType::kBool);
    case Reduction::kArgMax:
    case Reduction::kArgMin:
      return PositionOfExtreme(
          site, reduction == Reduction::kArgMax ? Reducer::kArgMax : Reducer::kArgMin, compute,
          element, options.first_position);
    default:
      if (!CheckDomain(site, ir::Domain::kInexact, source, dtype)) return Poison{};
      return Average(site, reduction, compute, element, options);
  }
}

std::vector<ir::Index> AddReductionAxes(ir::ComputeBuilder& compute, const ir::Shape& shape,
                                        std::vector<int> axes, bool keepdims) {
  std::vector<ir::Index> indices(shape.size());
  for (int d = 0; d < shape.size(); ++d) {
    if (!absl::c_linear_search(axes, d)) {
      indices[d] = compute.AddParallelAxis(shape[d]);
    } else if (keepdims) {
      compute.AddParallelAxis({1});
    }
  }
  absl::c_sort(axes);
  for (int d : axes) indices[d] = compute.AddReducedAxis(shape[d]);
  if (axes.empty()) compute.AddReducedAxis({1});
  return indices;
}

void AddReductions(BuiltinTable& table) {
  auto add = [&](std::string_view name, Reduction reduction, std::string_view extra = "") {
    Builtin& builtin = table[name] = {.parameters = {"x", "axis", "keepdims"},
                                      .required = 1,
                                      .lower = std::bind_front(ReduceTensor, reduction),
                                      .reduction = reduction};
    if (!extra.empty()) builtin.parameters.push_back(extra);
  };
  add("sum", Reduction::kSum, "dtype");
  add("prod", Reduction::kProd, "dtype");
  add("mean", Reduction::kMean, "dtype");
  add("max", Reduction::kMax);
  add("min", Reduction::kMin);
  add("argmax", Reduction::kArgMax);
  add("argmin", Reduction::kArgMin);
  add("any", Reduction::kAny);
  add("all", Reduction::kAll);
  add("variance", Reduction::kVariance, "correction");
  add("std", Reduction::kStd, "correction");
}

}  // namespace tdsl::frontend
