#include "frontend/lower/indexing/subscripts.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "fmt/format.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/indexing/element_reads.h"
#include "frontend/lower/indexing/selection.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

using Kind = syntax::Subscript::Item::Kind;

Value SubscriptTuple(const Site& site, const Tuple& tuple, std::span<const Selector> selectors) {
  const Selector& selector = selectors[0];
  if (selectors.size() > 1 || selector.kind == Kind::kEllipsis) {
    return site.Error("a tuple or list takes one index or slice");
  }
  const bool is_slice = selector.kind == Kind::kSlice;
  for (const Operand* part : {&selector.begin, &selector.end}) {
    if (part->value.Is<None>()) continue;
    if (!AsInteger(site, *part, is_slice ? "a bound of a slice" : "an index")) return Poison{};
  }
  const int64_t size = std::ssize(tuple.items());
  if (!is_slice) {
    const std::optional<Choice> one = ChooseOne(site, selector.begin, size, /*is_covered=*/false);
    return one ? tuple.items()[one->begin.constant()] : Poison{};
  }
  const auto slice = ChooseSlice(site, selector, {size}, /*is_covered=*/false);
  if (!slice) return Poison{};
  const auto& [choice, count] = *slice;
  std::vector<Value> items;
  items.reserve(count.extent.constant());
  for (int64_t i = 0; i < count.extent.constant(); ++i) {
    items.push_back(tuple.items()[choice.begin.constant() + i * choice.step]);
  }
  return MakeTuple(tuple.kind, std::move(items));
}

bool NamesOneElement(const Operand& base, std::span<const Selector> selectors) {
  return selectors.size() == ShapeOf(base.value).size() &&
         std::ranges::all_of(selectors, [](const Selector& selector) {
           const Value& index = selector.begin.value;
           return IsIndex(selector) && DTypeOf(index) && ShapeOf(index).empty();
         });
}

}  // namespace

Value Subscript(const Site& site, const Operand& base, std::span<const Selector> selectors) {
  if (base.value.Is<Poison>() || AnyPartIs<Poison>(selectors)) return Poison{};
  if (IsSequence(base.value)) return SubscriptTuple(site, *base.value.As<Tuple>(), selectors);
  if (!base.value.Is<Tensor>()) {
    return site.Error(base, fmt::format("{} takes no subscript", Describe(base.value)));
  }
  if (AnyPartIs<Element>(selectors)) return ReadElement(site, base, selectors);
  const std::optional<Selection> selection = Select(site, base, selectors, /*is_covered=*/false);
  return selection ? Gather(site, *base.value.As<Tensor>(), *selection) : Poison{};
}

Value SubscriptOr(const Site& site, const Operand& base, std::span<const Selector> selectors,
                  absl::FunctionRef<Operand()> otherwise) {
  const auto* x = base.value.As<Tensor>();
  if (x == nullptr) Mismatch(site, base, "what '?\?' reads from", "a tensor");
  if (x == nullptr || AnyPartIs<Poison>(selectors)) return Poison{};
  if (AnyPartIs<Element>(selectors)) return ReadElementOr(site, base, selectors, otherwise);
  Operand fallback = otherwise();
  if (fallback.value.Is<Element>() && NamesOneElement(base, selectors)) {
    return ReadElementOr(site, base, selectors, [&] { return fallback; });
  }
  const std::optional<Selection> selection = Select(site, base, selectors, /*is_covered=*/true);
  if (!selection) return Poison{};
  const Value value =
      AsBroadcast(site, fallback, {x->type.dtype, selection->shape}, "the value after '?\?'");
  return value.Is<Poison>() ? value : Gather(site, *x, *selection, value);
}

std::vector<Selector> Along(const Site& site, int axis, Selector selector) {
  std::vector<Selector> selectors(axis, Between(site, None{}, None{}));
  selectors.push_back(std::move(selector));
  return selectors;
}

Selector At(const Operand& index) {
  const Operand none{None{}, index.location};
  return {Kind::kIndex, index.location, index, none, none};
}

Selector Between(const Site& site, Value begin, Value end) {
  const ir::Location& at = site.location;
  return {Kind::kSlice, at, {std::move(begin), at}, {std::move(end), at}, {None{}, at}};
}

}  // namespace tdsl::frontend
