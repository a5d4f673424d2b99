// Built-ins that make a tensor from numbers.

#include <cmath>
#include <utility>

#include "frontend/limits.h"
#include "frontend/lower/builtins.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/subscripts.h"

namespace tdsl::frontend {
namespace {

using ir::DType;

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

Value IntegerRange(const Site& site, Arguments bounds, DType dtype) {
  const std::optional<int64_t> start = AsInteger(site, bounds[0], "the start");
  const std::optional<int64_t> stop = AsInteger(site, bounds[1], "the stop");
  const std::optional<int64_t> step = AsInteger(site, bounds[2], "the step");
  if (!start || !stop || !step) return Poison{};
  ir::Dim dim{StepsBetween(*start, *stop, *step)};
  const auto* size = bounds[1].value.As<Integer>();
  if (size != nullptr && dim.extent == *stop) dim.name = size->name;
  ir::ComputeBuilder compute = site.NewCompute({dim});
  const ir::Index value = *start + compute.space().var(0) * *step;
  return site.Map(compute, compute.Cast(compute.Position(PositionType(value), value), dtype));
}

Value FloatRange(const Site& site, double start, double stop, double step, DType dtype) {
  const double count = std::ceil((stop - start) / step);
  if (!(count < std::exp2(kElementBits))) return site.Error("this range has too many elements");
  ir::ComputeBuilder compute = site.NewCompute({{static_cast<int64_t>(std::max(count, 0.0))}});
  const DType wide = dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  const ir::Index i = compute.space().var(0);
  const ir::NodeId position = compute.Cast(compute.Position(PositionType(i), i), wide);
  const ir::NodeId value = compute.Call(
      ir::ScalarOp::kFma, {position, compute.Number(wide, step), compute.Number(wide, start)});
  return site.Map(compute, compute.Cast(value, dtype));
}

Value Arange(const Site& site, Arguments args) {
  std::vector<Operand> bounds(args.begin(), args.begin() + 3);
  if (bounds[1].value.Is<None>()) bounds[1] = std::exchange(bounds[0], {Integer{0}, site.location});
  if (bounds[2].value.Is<None>()) bounds[2].value = Integer{1};
  const bool integers = std::ranges::all_of(
      bounds, [](const Operand& o) { return KnownInteger(o.value).has_value(); });
  const auto typed = std::ranges::find_if_not(bounds, IsWeak, &Operand::value);
  const DType weak = integers ? DType::kI32 : DType::kF32;

  const std::optional<double> start = AsReal(site, bounds[0], "the start");
  const std::optional<double> stop = AsReal(site, bounds[1], "the stop");
  const std::optional<double> step = AsReal(site, bounds[2], "the step");
  if (!start || !stop || !step) return Poison{};
  if (*step == 0) return site.Error(bounds[2], "the step cannot be 0");
  const std::optional<DType> dtype =
      AsDType(site, args[3], typed == bounds.end() ? weak : DTypeOf(typed->value));
  if (!dtype) return Poison{};
  return integers ? IntegerRange(site, bounds, *dtype)
                  : FloatRange(site, *start, *stop, *step, *dtype);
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
}

}  // namespace tdsl::frontend
