#include "frontend/lower/builtins/reductions.h"

#include <algorithm>
#include <array>
#include <limits>

#include "absl/algorithm/container.h"
#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/checks.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/elementwise.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::NodeId;
using ir::Reducer;
using ir::ScalarOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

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

// `element` where the mask is true, and elsewhere `identity` or the nearest that its type has.
NodeId Masked(ir::ComputeBuilder& compute, std::optional<NodeId> mask, NodeId element,
              double identity) {
  if (!mask) return element;
  const DType dtype = compute.node(element).dtype;
  const NodeId rest =
      compute.Number(dtype, dtype == DType::kBool ? std::max(identity, 0.0) : identity);
  return compute.Call(ScalarOp::kWhere, {*mask, element, rest});
}

NodeId Masked(ir::ComputeBuilder& compute, std::optional<NodeId> mask, NodeId element,
              Reducer reducer) {
  if (reducer == Reducer::kSum || reducer == Reducer::kProd) {
    return Masked(compute, mask, element, reducer == Reducer::kSum ? 0.0 : 1.0);
  }
  const bool is_max = reducer == Reducer::kMax || reducer == Reducer::kArgMax;
  return Masked(compute, mask, element, is_max ? -kInfinity : kInfinity);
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

Tensor SquaredDeviations(const Site& site, ir::ComputeBuilder& compute, NodeId x,
                         std::optional<NodeId> mask) {
  const DType dtype = compute.node(x).dtype;
  if (IsComplex(dtype)) {
    const Tensor real = SquaredDeviations(site, compute, compute.Call(ScalarOp::kReal, {x}), mask);
    const Tensor imag = SquaredDeviations(site, compute, compute.Call(ScalarOp::kImag, {x}), mask);
    ir::ComputeBuilder both = site.NewCompute(real.type.shape);
    const NodeId sum =
        both.Call(ScalarOp::kAdd, {LoadBroadcast(both, real), LoadBroadcast(both, imag)});
    return site.Wrap(site.builder().Map(both, sum));
  }
  x = Masked(compute, mask, x, 0.0);
  // x - x is NaN for an infinite x, as the variance then is.
  const std::array moments = {Masked(compute, mask, compute.Number(dtype, 1), 0.0), x,
                              compute.Call(ScalarOp::kSubtract, {x, x})};
  return site.Wrap(site.builder().Reduce(compute, Reducer::kMoments, moments)[2]);
}

// What an average divides by, as a node of `finish`, which has the parallel axes of `compute`.
NodeId Divisor(const Site& site, ir::ComputeBuilder& compute, const ReductionOptions& options,
               ir::ComputeBuilder& finish, DType dtype) {
  const ir::Index size = ReducedPart(compute.space()).Elements();
  if (!options.mask && size.IsConstant()) {
    return finish.Number(dtype,
                         std::max(static_cast<double>(size.constant()) - options.correction, 0.0));
  }
  const DType integers = PositionType(size);
  const NodeId count =
      options.mask
          ? LoadBroadcast(finish, ReduceOne(site, compute, Reducer::kSum,
                                            compute.Cast(*options.mask, integers), integers))
          : finish.Position(integers, size);
  const DType real = PartOf(dtype);
  if (options.correction == 0) return finish.Cast(finish.Cast(count, real), dtype);
  const NodeId less = finish.Call(
      ScalarOp::kSubtract, {finish.Cast(count, real), finish.Number(real, options.correction)});
  return finish.Cast(finish.Call(ScalarOp::kMaximum, {less, finish.Number(real, 0)}), dtype);
}

Value Average(const Site& site, Reduction reduction, ir::ComputeBuilder& compute, NodeId element,
              const ReductionOptions& options) {
  const DType given = compute.node(element).dtype;
  const DType dtype = reduction == Reduction::kMean ? given : PartOf(given);
  const DType accumulator = AccumulatorFor(dtype);
  const NodeId x = Summand(compute, element, options.exact_products);
  Tensor total;
  if (reduction == Reduction::kMean) {
    total =
        ReduceOne(site, compute, Reducer::kSum, Masked(compute, options.mask, x, 0.0), accumulator);
  } else {
    total = SquaredDeviations(site, compute, x, options.mask);
  }
  ir::ComputeBuilder finish(site.emitter.function, total.type.shape);
  NodeId result = finish.Call(
      ScalarOp::kDivide,
      {LoadBroadcast(finish, total), Divisor(site, compute, options, finish, accumulator)});
  if (reduction == Reduction::kStd) result = finish.Call(ScalarOp::kSqrt, {result});
  return site.Map(finish, finish.Cast(result, dtype));
}

Value PositionOfExtreme(const Site& site, Reducer reducer, ir::ComputeBuilder& compute,
                        NodeId element, const ReductionOptions& options) {
  const ir::TensorType reduced = ReducedPart(compute.space());
  const ir::Index count = reduced.Elements();
  if (!options.mask && !count.Uses(ir::Var::Kind::kAxis) && !count.Uses(ir::Var::Kind::kDevice) &&
      !Require(site, count - 1, 0, 0,
               fmt::format("'{}' of no elements has no answer", site.name))) {
    return Poison{};
  }
  const std::vector<ir::Index> axes = compute.space().vars();
  const ir::Index position =
      options.first_position + reduced.Offset(std::span(axes).subspan(compute.space().parallel));
  const std::array yields = {
      Masked(compute, options.mask, element, reducer),
      Masked(compute, options.mask, compute.Position(PositionType(position), position), kInfinity)};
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
  const std::optional<std::vector<int>> axes = AxesOrAll(site, args[1], x->type.rank());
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
  auto reduce = [&](Reducer reducer, NodeId yield, DType result) {
    return ReduceOne(site, compute, reducer, Masked(compute, options.mask, yield, reducer), result);
  };
  switch (reduction) {
    case Reduction::kSum:
    case Reduction::kProd:
      return reduce(reduction == Reduction::kSum ? Reducer::kSum : Reducer::kProd,
                    Summand(compute, element, options.exact_products),
                    dtype == DType::kBool ? DType::kI32 : dtype);
    case Reduction::kMax:
    case Reduction::kMin:
      return reduce(reduction == Reduction::kMax ? Reducer::kMax : Reducer::kMin, element, dtype);
    case Reduction::kAny:
    case Reduction::kAll:
      return reduce(reduction == Reduction::kAny ? Reducer::kMax : Reducer::kMin,
                    compute.Cast(element, DType::kBool), DType::kBool);
    case Reduction::kArgMax:
    case Reduction::kArgMin:
      return PositionOfExtreme(
          site, reduction == Reduction::kArgMax ? Reducer::kArgMax : Reducer::kArgMin, compute,
          element, options);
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
