#include "frontend/lower/control/walks.h"

#include <cstdlib>
#include <limits>
#include <utility>
#include <vector>

#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/scalar_forms.h"
#include "frontend/lower/sizes.h"
#include "frontend/lower/types/arrays.h"

namespace tdsl::frontend {
namespace {

struct Steps {
  Operand begin;
  Operand end;
  int64_t step;
};

std::optional<Steps> AsSteps(const Operand& source) {
  const auto* walk = source.value.As<Walk>();
  const bool is_range = walk != nullptr ? walk->kind == Walk::Kind::kRange
                                        : source.value.Is<Tuple>() && !IsSequence(source.value);
  if (!is_range) return std::nullopt;
  const std::vector<Value>& parts = Parts(source.value)->items();
  return Steps{{parts[0], source.location},
               {parts[1], source.location},
               walk != nullptr ? static_cast<int64_t>(*KnownInteger(parts[2])) : 1};
}

std::optional<ir::Index> CountSteps(const Site& site, Steps steps) {
  if (steps.step < 0) std::swap(steps.begin, steps.end);
  const std::optional<ir::Index> low = AsForm(site, steps.begin, "an end of a range");
  const std::optional<ir::Index> high = AsForm(site, steps.end, "an end of a range");
  if (!low || !high) return std::nullopt;
  std::optional<ir::Index> distance = *high - *low;
  if (UsesData(*distance)) {
    auto wide = [&](const Operand& end) {
      return Operand{Cast(site, end, ir::DType::kI64), site.location};
    };
    const Value difference = CallBuiltin("subtract", site, {wide(steps.end), wide(steps.begin)});
    distance =
        AsRunTimeSize(site, {difference, site.location}, std::numeric_limits<int32_t>::max() - 1);
  }
  if (!distance) return std::nullopt;
  return AtLeastZero(CeilDiv(*distance, std::abs(steps.step)));
}

// Like a run-time one, a known counter never counts from the end.
Value CounterValue(const ir::Index& index) {
  if (!index.IsConstant()) return Size{index};
  return Integer{.value = index.constant(), .is_position = true};
}

Value Range(const Site& site, Arguments args) {
  std::vector<Value> parts = {args[0].value, args[1].value, args[2].value};
  if (parts[1].Is<None>()) parts[1] = std::exchange(parts[0], Integer{0});
  if (parts[2].Is<None>()) parts[2] = Integer{1};
  const std::optional<int64_t> step = AsInteger(site, {parts[2], args[2].location}, "the step");
  if (!step) return Poison{};
  if (*step == 0) return site.Error(args[2], "the step cannot be 0");
  return Walk{Walk::Kind::kRange, MakeTuple(Tuple::Kind::kTuple, std::move(parts))};
}

}  // namespace

std::optional<ir::Index> TripsOver(const Site& site, const Operand& source) {
  const Value& value = source.value;
  if (const std::optional<Steps> steps = AsSteps(source)) return CountSteps(site, *steps);
  if (IsSequence(value)) return std::ssize(Parts(value)->items());
  if (value.Is<Spread>()) return value.As<Spread>()->count.extent;
  if (!ShapeOf(value).empty()) return ShapeOf(value)[0].extent;
  if (!value.Is<Walk>()) {
    return Mismatch(site, source, "what follows 'in'", "a range, a list, an array or a tensor");
  }
  std::optional<ir::Index> trips;
  for (const Value& part : Parts(value)->items()) {
    const std::optional<ir::Index> length = TripsOver(site, {part, source.location});
    if (!length) return std::nullopt;
    if (trips && !MayBeEqual(*trips, *length)) {
      site.Error("'zip' needs equal lengths: " + Differ(site.session(), {*trips, *length}));
      return std::nullopt;
    }
    if (trips) RequireEqual(site, *trips, *length, "'zip' needs equal lengths");
    if (!trips || length->IsConstant()) trips = length;
  }
  return trips;
}

Value ItemOf(const Site& site, const Operand& source, const ir::Index& trip) {
  if (const std::optional<Steps> steps = AsSteps(source)) {
    const Operand offset{CounterValue(trip * steps->step), site.location};
    return CallBuiltin("add", site, {steps->begin, offset});
  }
  const auto* walk = source.value.As<Walk>();
  if (walk == nullptr) return SelectAt(site, source, CounterValue(trip));
  std::vector<Value> items;
  if (walk->kind == Walk::Kind::kEnumerate) items.push_back(CounterValue(trip));
  for (const Value& part : walk->arguments.items()) {
    items.push_back(ItemOf(site, {part, source.location}, trip));
  }
  return Pack(site, Tuple::Kind::kTuple, std::move(items));
}

void AddWalks(BuiltinTable& table) {
  auto walk = [](Walk::Kind kind) {
    return [kind](const Site&, Arguments args) -> Value {
      std::vector<Value> parts;
      for (const Operand& argument : args) parts.push_back(argument.value);
      return Walk{kind, MakeTuple(Tuple::Kind::kTuple, std::move(parts))};
    };
  };
  table["range"] = {{"start", "stop", "step"}, 1, Range};
  table["zip"] = {{"first", "second"}, 2, walk(Walk::Kind::kZip), /*variadic=*/true};
  table["enumerate"] = {{"items"}, 1, walk(Walk::Kind::kEnumerate)};
}

}  // namespace tdsl::frontend
