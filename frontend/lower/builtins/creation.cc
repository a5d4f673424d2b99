// Built-ins that make a tensor from numbers.

#include <cmath>
#include <utility>

#include "frontend/limits.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/scalar_forms.h"
#include "frontend/lower/sizes.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::ScalarOp;

// `like` is a shape, or with `is_tensor` a tensor whose shape and element type are taken.
Value Full(const Site& site, const Operand& like, bool is_tensor, Operand fill,
           const Operand& dtype_argument) {
  if (fill.value.Is<Element>() || !DTypeOf(fill.value)) {
    Mismatch(site, fill, "the value to fill with", "a number or a tensor");
    return Poison{};
  }
  if (is_tensor && !DTypeOf(like.value)) {
    Mismatch(site, like, "the first argument", "a tensor");
    return Poison{};
  }
  const std::optional<ir::Shape> shape = is_tensor ? ShapeOf(like.value) : AsShape(site, like);
  const std::optional<DType> dtype =
      AsDType(site, dtype_argument, DTypeOf(is_tensor ? like.value : fill.value));
  if (!shape || !dtype) return Poison{};
  fill.value = CanAdapt(fill.value, *dtype) ? Adapt(site, fill, *dtype) : Cast(site, fill, *dtype);
  return fill.value.Is<Poison>() ? Poison{} : Fill(site, fill, *shape);
}

// The start may be data, if the distance to the stop is not.
Value IntegerRange(const Site& site, Arguments bounds, DType dtype) {
  const std::optional<ir::Index> start = AsForm(site, bounds[0], "the start");
  const std::optional<ir::Index> stop = AsForm(site, bounds[1], "the stop");
  const std::optional<int64_t> step = AsInteger(site, bounds[2], "the step");
  if (!start || !stop || !step) return Poison{};
  if (*step == 0) return site.Error(bounds[2], "the step cannot be 0");
  const ir::Index distance = *step > 0 ? *stop - *start : *start - *stop;
  if (UsesData(distance)) {
    return site.Error(
        "the length of this range depends on data, so it needs a bound; slice a "
        "longer one, as in arange(N)[:n]");
  }
  ir::Dim dim = NamedDim(site.session(), CeilDiv(AtLeastZero(distance), std::abs(*step)));
  const auto* size = bounds[1].value.As<Integer>();
  if (size != nullptr && dim.extent == *stop) dim.name = size->name;
  ir::ComputeBuilder compute = site.NewCompute({dim});
  const ir::Index value = *start + compute.space().var(0) * *step;
  const ir::NodeId node =
      UsesData(value) ? NodeOf(compute, value) : compute.Position(PositionType(value), value);
  return site.Map(compute, compute.Cast(node, dtype));
}

Value FloatRange(const Site& site, double start, double stop, double step, DType dtype) {
  const double count = std::ceil((stop - start) / step);
  if (!(count < std::exp2(kElementBits))) return site.Error("this range has too many elements");
  ir::ComputeBuilder compute = site.NewCompute({{static_cast<int64_t>(std::max(count, 0.0))}});
  const DType wide = dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  const ir::Index i = compute.space().var(0);
  const ir::NodeId position = compute.Cast(compute.Position(PositionType(i), i), wide);
  const ir::NodeId value = compute.Call(
      ScalarOp::kFma, {position, compute.Number(wide, step), compute.Number(wide, start)});
  return site.Map(compute, compute.Cast(value, dtype));
}

Value Arange(const Site& site, Arguments args) {
  std::vector<Operand> bounds(args.begin(), args.begin() + 3);
  if (bounds[1].value.Is<None>()) bounds[1] = std::exchange(bounds[0], {Integer{0}, site.location});
  if (bounds[2].value.Is<None>()) bounds[2].value = Integer{1};
  const bool integers = std::ranges::all_of(
      bounds, [](const Operand& o) { return IsInteger(DTypeOf(o.value).value_or(DType::kBool)); });
  const auto typed = std::ranges::find_if(
      bounds, [](const Operand& o) { return DTypeOf(o.value) && !IsWeak(o.value); });
  const DType weak = integers ? DType::kI32 : DType::kF32;
  const std::optional<DType> dtype =
      AsDType(site, args[3], typed == bounds.end() ? weak : DTypeOf(typed->value));
  if (!dtype) return Poison{};
  if (integers) return IntegerRange(site, bounds, *dtype);

  const std::optional<double> start = AsReal(site, bounds[0], "the start");
  const std::optional<double> stop = AsReal(site, bounds[1], "the stop");
  const std::optional<double> step = AsReal(site, bounds[2], "the step");
  if (!start || !stop || !step) return Poison{};
  if (*step == 0) return site.Error(bounds[2], "the step cannot be 0");
  return FloatRange(site, *start, *stop, *step, *dtype);
}

// The arguments are start, stop, num, dtype and endpoint.
Value Linspace(const Site& site, Arguments args) {
  const auto ends = args.first(2);
  const auto typed = std::ranges::find_if(ends, [](const Operand& end) {
    return !IsWeak(end.value) && IsInexact(DTypeOf(end.value).value_or(DType::kBool));
  });
  const std::optional<ir::Dim> count = AsSize(site, args[2]);
  const std::optional<DType> dtype =
      AsDType(site, args[3], typed == ends.end() ? DType::kF32 : DTypeOf(typed->value));
  const std::optional<bool> endpoint = AsFlag(site, args[4], "'endpoint'", true);
  if (!count || !dtype || !endpoint) return Poison{};
  const DType wide = IsInexact(*dtype) ? AccumulatorFor(*dtype) : DType::kF64;
  const Value from =
      AsBroadcast(site, {Cast(site, ends[0], wide), ends[0].location}, {wide}, "'start'");
  const Value to =
      AsBroadcast(site, {Cast(site, ends[1], wide), ends[1].location}, {wide}, "'stop'");
  if (from.Is<Poison>() || to.Is<Poison>()) return Poison{};

  ir::ComputeBuilder compute = site.NewCompute({*count});
  auto number = [&](const ir::Index& n) { return NumberNode(compute, SizeValue({n}), wide); };
  const ir::Index i = compute.space().var(0);
  const ir::Index steps = Max(count->extent - (*endpoint ? 1 : 0), 1);
  const ir::NodeId start = LoadBroadcast(compute, from);
  const ir::NodeId stop = LoadBroadcast(compute, to);
  const ir::NodeId step = compute.Call(
      ScalarOp::kDivide, {compute.Call(ScalarOp::kSubtract, {stop, start}), number(steps)});
  ir::NodeId value =
      compute.Call(ScalarOp::kAdd, {compute.Call(ScalarOp::kMultiply, {number(i), step}), start});
  value = compute.Call(ScalarOp::kWhere, {compute.Satisfied({{i - steps}}), stop, value});
  if (IsInteger(*dtype)) value = compute.Call(ScalarOp::kFloor, {value});
  return site.Map(compute, compute.Cast(value, *dtype));
}

// The arguments are n_rows, n_cols, k and dtype.
Value Eye(const Site& site, Arguments args) {
  const std::optional<ir::Dim> rows = AsSize(site, args[0]);
  const std::optional<ir::Dim> columns = args[1].value.Is<None>() ? rows : AsSize(site, args[1]);
  const std::optional<ir::Index> k = args[2].value.Is<None>() ? 0 : AsIndex(site, args[2], "'k'");
  const std::optional<DType> dtype = AsDType(site, args[3], DType::kF32);
  if (!rows || !columns || !k || !dtype) return Poison{};
  ir::ComputeBuilder compute = site.NewCompute({*rows, *columns});
  const ir::Index away = compute.space().var(1) - compute.space().var(0) - *k;
  return site.Map(compute, compute.Cast(compute.Satisfied({{away, -away}}), *dtype));
}

// The arguments are indexing, and then the vectors.
Value Meshgrid(const Site& site, Arguments args) {
  const auto indexing = AsWord(site, args[0], "'indexing'", {"xy", "ij"});
  if (!indexing) return Poison{};
  const Arguments vectors = args.subspan(1);
  auto axis_of = [&](int i) { return indexing == "xy" && vectors.size() > 1 && i < 2 ? 1 - i : i; };
  ir::Shape shape(vectors.size());
  for (int i = 0; i < vectors.size(); ++i) {
    if (ShapeOf(vectors[i].value).size() != 1) {
      Mismatch(site, vectors[i], "an argument of 'meshgrid'", "a vector");
      return Poison{};
    }
    shape[axis_of(i)] = ShapeOf(vectors[i].value)[0];
  }
  if (!site.Check(shape)) return Poison{};
  std::vector<Value> grids;
  for (int i = 0; i < vectors.size(); ++i) {
    ir::ComputeBuilder compute = site.NewCompute(shape);
    const ir::ValueId vector = vectors[i].value.As<Tensor>()->id;
    grids.push_back(site.Map(compute, compute.Load(vector, {compute.space().var(axis_of(i))})));
  }
  return Pack(site, Tuple::Kind::kList, std::move(grids));
}

}  // namespace

void AddCreation(BuiltinTable& table) {
  auto constant = [](double value, bool like) {
    return [=](const Site& site, Arguments args) {
      return Full(site, args[0], like, {Real{value}, site.location}, args[1]);
    };
  };
  auto given = [](bool like) {
    return [=](const Site& site, Arguments args) {
      return Full(site, args[0], like, args[1], args[2]);
    };
  };
  table["zeros"] = {{"shape", "dtype"}, 1, constant(0, false)};
  table["ones"] = {{"shape", "dtype"}, 1, constant(1, false)};
  table["full"] = {{"shape", "fill_value", "dtype"}, 2, given(false)};
  table["zeros_like"] = {{"x", "dtype"}, 1, constant(0, true)};
  table["ones_like"] = {{"x", "dtype"}, 1, constant(1, true)};
  table["full_like"] = {{"x", "fill_value", "dtype"}, 2, given(true)};
  table["arange"] = {{"start", "stop", "step", "dtype"}, 1, Arange};
  table["linspace"] = {{"start", "stop", "num", "dtype", "endpoint"}, 3, Linspace};
  table["eye"] = {{"n_rows", "n_cols", "k", "dtype"}, 1, Eye};
  table["meshgrid"] = {{"indexing"}, 0, Meshgrid, /*variadic=*/true};
}

}  // namespace tdsl::frontend
