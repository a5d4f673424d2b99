#include "frontend/lower/subscripts.h"

#include <algorithm>
#include <array>

#include "fmt/format.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

using Kind = syntax::Subscript::Item::Kind;

struct Slice {
  int64_t begin;
  int64_t count;
  int64_t step;
};

bool IsNewAxis(const Selector& selector) {
  return selector.kind == Kind::kIndex && selector.begin.value.Is<None>();
}

// A constant index, which may count from the end.
std::optional<int64_t> AsPosition(const Site& site, const Operand& index, int64_t size) {
  if (index.value.Is<Tensor>() && DTypeOf(index.value) != ir::DType::kBool &&
      !IsInexact(index.value.As<Tensor>()->type.dtype)) {
    site.session().Unsupported(index.location, "an index that is computed from data");
    return std::nullopt;
  }
  const std::optional<int64_t> position = AsInteger(site, index, "an index");
  if (!position) return std::nullopt;
  if (*position >= -size && *position < size) return *position < 0 ? *position + size : *position;
  site.Error(index, fmt::format("index {} is out of range for size {}", *position, size));
  return std::nullopt;
}

// As in Python, constant bounds count from the end and are clamped.
std::optional<Slice> AsSlice(const Site& site, const Selector& selector, int64_t size) {
  auto part = [&](const Operand& operand, int64_t otherwise) -> std::optional<int64_t> {
    if (operand.value.Is<None>()) return otherwise;
    if (!operand.value.Is<Tensor>()) return AsInteger(site, operand, "a part of a slice");
    site.session().Unsupported(operand.location, "a slice with a run-time bound");
    return std::nullopt;
  };
  const std::optional<int64_t> step = part(selector.step, 1);
  if (!step) return std::nullopt;
  if (*step == 0) {
    site.Error(selector.step, "the step cannot be 0");
    return std::nullopt;
  }
  const bool forward = *step > 0;
  const std::optional<int64_t> begin = part(selector.begin, forward ? 0 : size);
  const std::optional<int64_t> end = begin ? part(selector.end, forward ? size : -size - 1) : begin;
  if (!begin || !end) return std::nullopt;
  auto place = [&](int64_t bound) {
    const int64_t lowest = forward ? 0 : -1;
    return std::clamp(bound < 0 ? bound + size : bound, lowest, lowest + size);
  };
  const int64_t count = StepsBetween(place(*begin), place(*end), *step);
  return Slice{count > 0 ? place(*begin) : 0, count, count > 1 ? *step : 1};
}

Value SubscriptTuple(const Site& site, const Tuple& tuple, std::span<const Selector> selectors) {
  if (selectors.size() > 1 || selectors[0].kind == Kind::kEllipsis) {
    return site.Error("a tuple or list takes one index or slice");
  }
  const int64_t size = std::ssize(tuple.items());
  if (selectors[0].kind == Kind::kIndex) {
    const std::optional<int64_t> position = AsPosition(site, selectors[0].begin, size);
    return position ? tuple.items()[*position] : Poison{};
  }
  const std::optional<Slice> slice = AsSlice(site, selectors[0], size);
  if (!slice) return Poison{};
  std::vector<Value> items;
  items.reserve(slice->count);
  for (int64_t i = 0; i < slice->count; ++i) {
    items.push_back(tuple.items()[slice->begin + i * slice->step]);
  }
  return MakeTuple(tuple.kind, std::move(items));
}

Poison WrongCount(const Site& site, const Operand& base, int64_t count) {
  return site.Error(
      fmt::format("{} has {}, but is given {}", Describe(base.value),
                  Count(std::ssize(ShapeOf(base.value)), "dimension"), Count(count, "subscript")),
      DeclarationNotes({&base}));
}

Value SliceTensor(const Site& site, const Operand& base, std::span<const Selector> selectors) {
  const Tensor& x = *base.value.As<Tensor>();
  const int64_t ellipses = std::ranges::count(selectors, Kind::kEllipsis, &Selector::kind);
  const int64_t used =
      std::ssize(selectors) - ellipses - std::ranges::count_if(selectors, IsNewAxis);
  if (ellipses > 1) return site.Error("a subscript may have only one '...'");
  if (used > x.type.rank()) return WrongCount(site, base, used);

  ir::ComputeBuilder compute = site.NewCompute();
  std::vector<ir::Index> indices;
  auto keep_the_rest = [&] {
    for (int64_t i = used; i < x.type.rank(); ++i) {
      indices.push_back(compute.AddParallelAxis(x.type.shape[indices.size()]));
    }
  };
  for (const Selector& selector : selectors) {
    if (selector.kind == Kind::kEllipsis) {
      keep_the_rest();
    } else if (IsNewAxis(selector)) {
      compute.AddParallelAxis({1});
    } else if (const ir::Dim& dim = x.type.shape[indices.size()]; selector.kind == Kind::kIndex) {
      const std::optional<int64_t> position = AsPosition(site, selector.begin, dim.extent.bound());
      if (!position) return Poison{};
      indices.emplace_back(*position);
    } else {
      const std::optional<Slice> slice = AsSlice(site, selector, dim.extent.bound());
      if (!slice) return Poison{};
      const ir::Index axis =
          compute.AddParallelAxis(dim.extent == slice->count ? dim : ir::Dim{slice->count});
      indices.push_back(slice->begin + axis * slice->step);
    }
  }
  if (ellipses == 0) keep_the_rest();
  return site.Map(compute, compute.Load(x.id, std::move(indices)));
}

// A subscript of index notation that stays within `size`.
std::optional<ir::Index> AsSubscript(const Site& site, const Operand& operand, int64_t size) {
  const auto* element = operand.value.As<Element>();
  if (element == nullptr) return AsPosition(site, operand, size);
  if (!IsInteger(element->dtype)) return Mismatch(site, operand, "an index", "an integer");
  if (!element->index) {
    site.session().Unsupported(operand.location, element->wide
                                                     ? "this kind of arithmetic in a subscript"
                                                     : "an index that is computed from data");
    return std::nullopt;
  }
  const ir::Index& index = *element->index;
  const auto [low, high] = index.range();
  bool never_read = false;
  index.ForEachVar([&](const ir::Var& var) { never_read |= var.bound == 0; });
  if (never_read || (low >= 0 && high < size)) return index;
  // The range of a sum of variables is exact; with anything else it may be too wide.
  const bool exact = std::ranges::all_of(
      index.terms(), [](const ir::Term& term) { return term.atom->kind == ir::Atom::Kind::kVar; });
  site.session().Error(operand.location,
                       fmt::format("this index {} {}, which is out of range for size {}",
                                   exact ? "reaches" : "may reach", low < 0 ? low : high, size));
  return std::nullopt;
}

Value ReadElement(const Site& site, const Operand& base, std::span<const Selector> selectors) {
  const Tensor& x = *base.value.As<Tensor>();
  for (const Selector& selector : selectors) {
    if (selector.kind == Kind::kIndex && !IsNewAxis(selector)) continue;
    return site.session().Error(selector.location,
                                "in index notation a subscript has one index for each dimension");
  }
  if (selectors.size() != x.type.rank()) return WrongCount(site, base, std::ssize(selectors));
  std::vector<ir::Index> indices;
  for (int d = 0; d < x.type.rank(); ++d) {
    if (auto index = AsSubscript(site, selectors[d].begin, x.type.shape[d].extent.bound())) {
      indices.push_back(std::move(*index));
    }
  }
  if (indices.size() < selectors.size()) return Poison{};
  return Element{x.type.dtype, site.emitter.elements->Load(x.id, std::move(indices))};
}

}  // namespace

Value Subscript(const Site& site, const Operand& base, std::span<const Selector> selectors) {
  auto any_part = [&](auto test) {
    return std::ranges::any_of(selectors, [&](const Selector& s) {
      return std::ranges::any_of(std::array{&s.begin.value, &s.end.value, &s.step.value}, test);
    });
  };
  if (base.value.Is<Poison>() || any_part(&Value::Is<Poison>)) return Poison{};
  if (IsSequence(base.value)) return SubscriptTuple(site, *base.value.As<Tuple>(), selectors);
  if (!base.value.Is<Tensor>()) {
    return site.Error(base, fmt::format("{} takes no subscript", Describe(base.value)));
  }
  return (any_part(&Value::Is<Element>) ? ReadElement : SliceTensor)(site, base, selectors);
}

int64_t StepsBetween(int64_t begin, int64_t end, int64_t step) {
  const int64_t distance = step > 0 ? end - begin : begin - end;
  return distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0;
}

}  // namespace tdsl::frontend
