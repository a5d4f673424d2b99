// Tells whether two `inout` arguments share an element.

#include <algorithm>
#include <utility>

#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/checks.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/indexing/places.h"
#include "frontend/lower/types/trees.h"

namespace tdsl::frontend {
namespace {

using Kind = syntax::Subscript::Item::Kind;
using Steps = std::span<const Place::Step>;

// Conditions are bools, known at compile time where they can be.
class Comparison {
 public:
  explicit Comparison(const Site& site) : site_(site) {}

  Value Disjoint(const Operand& base, Steps a, Steps b) const {
    if (a.empty() || b.empty()) return Bool(false);
    if (base.value.Is<Tensor>()) {
      const std::optional<Value> apart = a.size() == 1 && b.size() == 1
                                             ? BoxesApart(ShapeOf(base.value), a[0], b[0])
                                             : std::nullopt;
      return apart ? *apart : MarksApart(base, a, b);
    }
    Value apart = Bool(a[0].field != nullptr && a[0].field->text != b[0].field->text);
    if (a[0].field == nullptr) {
      const ir::Dim count = base.value.Is<Spread>()
                                ? base.value.As<Spread>()->count
                                : ir::Dim{std::ssize(Parts(base.value)->items())};
      apart = BoxesApart({count}, a[0], b[0]).value_or(Bool(false));
      if (a[0].selectors[0].kind != Kind::kIndex || b[0].selectors[0].kind != Kind::kIndex) {
        return apart;
      }
    }
    if (KnownBool(apart) == true || a.size() == 1 || b.size() == 1) return apart;
    return Either(apart, Disjoint(Follow(site_, base, a[0]), a.subspan(1), b.subspan(1)));
  }

 private:
  struct Interval {
    Value begin;
    Value end;
    int64_t step = 1;
  };

  Value Apply(std::string_view name, const Value& a, const Value& b) const {
    return CallBuiltin(name, site_, {{a, site_.location}, {b, site_.location}});
  }

  Value Either(const Value& a, const Value& b) const {
    if (KnownBool(a) == true || KnownBool(b) == false) return a;
    return KnownBool(b) == true || KnownBool(a) == false ? b : Apply("logical_or", a, b);
  }

  // Bounds of different integer types are compared as i64.
  Value Bound(const Operand& bound, const ir::Dim& dim, Value otherwise) const {
    if (bound.value.Is<None>()) return otherwise;
    if (KnownInteger(bound.value).value_or(0) < 0) {
      return Apply("add", Integer{*KnownInteger(bound.value)}, SizeValue(dim));
    }
    return IsWeak(bound.value) ? bound.value : Cast(site_, bound, ir::DType::kI64);
  }

  std::optional<Interval> AsInterval(const Selector& selector, const ir::Dim& dim) const {
    const Value& first = selector.begin.value;
    if (selector.kind == Kind::kEllipsis || !ShapeOf(first).empty()) return std::nullopt;
    const Value begin = Bound(selector.begin, dim, Integer{0});
    if (selector.kind == Kind::kIndex) {
      if (first.Is<None>()) return std::nullopt;
      return Interval{begin, Apply("add", begin, Integer{1})};
    }
    const __int128 step = KnownInteger(selector.step.value).value_or(1);
    if (step < 0) return std::nullopt;
    return Interval{begin, Bound(selector.end, dim, SizeValue(dim)), static_cast<int64_t>(step)};
  }

  // Nothing where it takes more than comparing their ends.
  std::optional<Value> IntervalsApart(const Interval& a, const Interval& b,
                                      const ir::Dim& dim) const {
    const Value begin = Apply("maximum", Apply("maximum", a.begin, b.begin), Integer{0});
    const Value end = Apply("minimum", Apply("minimum", a.end, b.end), SizeValue(dim));
    Value apart = Apply("less_equal", end, begin);
    if ((a.step == 1 && b.step == 1) || KnownBool(apart) == true) return apart;
    const std::optional<__int128> first = KnownInteger(a.begin);
    const std::optional<__int128> second = KnownInteger(b.begin);
    if (!first || !second || !KnownInteger(end) || *first < 0 || *second < 0) return std::nullopt;
    // If they meet at all, they do within b.step of a's elements.
    constexpr int64_t kMostTried = 1 << 16;
    if (b.step > kMostTried) return std::nullopt;
    __int128 at = *first + (*KnownInteger(begin) - *first + a.step - 1) / a.step * a.step;
    for (int64_t i = 0; i < b.step && at < *KnownInteger(end); ++i, at += a.step) {
      if ((at - *second) % b.step == 0) return Bool(false);
    }
    return Bool(true);
  }

  std::optional<Value> BoxesApart(const ir::Shape& shape, const Place::Step& a,
                                  const Place::Step& b) const {
    if (a.field != nullptr || b.field != nullptr) return std::nullopt;
    Value apart = Bool(false);
    for (size_t d = 0; d < std::min(a.selectors.size(), b.selectors.size()); ++d) {
      if (d == shape.size()) return std::nullopt;
      const std::optional<Interval> first = AsInterval(a.selectors[d], shape[d]);
      const std::optional<Interval> second = AsInterval(b.selectors[d], shape[d]);
      const std::optional<Value> here =
          first && second ? IntervalsApart(*first, *second, shape[d]) : std::nullopt;
      if (!here) return std::nullopt;
      apart = Either(apart, *here);
      if (KnownBool(apart) == true) break;
    }
    return apart;
  }

  // For any subscripts: marks the elements of one place, and looks for marks in the other.
  Value MarksApart(const Operand& base, Steps a, Steps b) const {
    const ir::Location& at = site_.location;
    Operand marks{Materialize(site_, Absent{}, {ir::DType::kBool, ShapeOf(base.value)}), at};
    marks.value = Updated(site_, marks, a, "=", {Bool(true), at});
    for (const Place::Step& step : b) marks = Follow(site_, marks, step);
    return CallBuiltin("logical_not", site_, {{CallBuiltin("any", site_, {marks}), at}});
  }

  const Site& site_;
};

}  // namespace

bool RequireDisjoint(const Site& call, const Place& a, const Place& b) {
  if (a.variable != b.variable) return true;
  const Site site{call.emitter, b.whole->location, call.name};
  const Value apart = Comparison(site).Disjoint(a.base(), a.steps, b.steps);
  if (apart.Is<Poison>()) return false;
  constexpr char kMessage[] = "this 'inout' argument overlaps another";
  if (KnownBool(apart) == false || apart.Is<Element>()) {
    site.Error(kMessage, {{a.whole->location, "the other is here"}});
    return false;
  }
  if (KnownBool(apart)) return true;
  ir::ComputeBuilder compute = site.NewCompute();
  const ir::NodeId holds = compute.Load(Materialize(site, apart, {ir::DType::kBool}).id, {});
  const ir::NodeId unused = compute.Number(ir::DType::kI64, 0);
  CheckAtRunTime(site, compute, holds, unused, unused, kMessage);
  return true;
}

}  // namespace tdsl::frontend
