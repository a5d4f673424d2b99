// The part of selection.h that reads one index or one slice.

#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "fmt/format.h"
#include "frontend/lower/checks.h"
#include "frontend/lower/indexing/selection.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/scalar_forms.h"
#include "frontend/lower/sizes.h"
#include "ir/bounds.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::Index;
using ir::NodeId;
using ir::ScalarOp;

bool IsLiteral(const Value& value) {
  return KnownInteger(value) && !(value.Is<Integer>() && value.As<Integer>()->is_position);
}

// Numbers that must be in [low, high] to name a place in a dimension of `size`.
struct Demand {
  std::vector<Index> forms;
  Index low;
  Index high;
  Index size;
  std::string_view noun;
};

enum class Verdict : uint8_t { kProved, kChecked, kWrong };

Verdict Enforce(const Site& site, const Demand& demand) {
  const Session& session = site.session();
  ir::ComputeBuilder compute = site.NewCompute();
  const NodeId yes = compute.Number(DType::kBool, 1);
  NodeId all = yes;
  std::optional<NodeId> blamed;
  for (const Index& form : demand.forms) {
    const std::vector<Index> guards = Unproved(session, {{form - demand.low, demand.high - form}});
    if (guards.empty()) continue;
    if (absl::c_any_of(guards, [](const Index& guard) { return guard.bound() < 0; })) {
      site.Error(fmt::format("{} {} is out of range for size {}", demand.noun,
                             SizeText(session, form), SizeText(session, demand.size)));
      return Verdict::kWrong;
    }
    const Index index =
        IndexIn(compute, form, {demand.low.range().low - 1, demand.high.bound() + 1});
    const NodeId holds = compute.Satisfied(
        UsesData(form) ? std::vector{index - demand.low, demand.high - index} : guards);
    const NodeId value = NodeOf(compute, form);
    blamed = blamed ? compute.Call(ScalarOp::kWhere, {all, value, *blamed}) : value;
    all = compute.Call(ScalarOp::kLogicalAnd, {all, holds});
  }
  if (!blamed) return Verdict::kProved;
  CheckAtRunTime(site, compute, all, *blamed, compute.Position(DType::kI64, demand.size),
                 std::string(demand.noun) + " {0} is out of range for size {1}");
  return Verdict::kChecked;
}

// A slice that runs forward, from the largest of `begins` up to the smallest of `ends`.
struct Span {
  std::vector<Index> begins;
  std::vector<Index> ends;
  std::vector<Index> run_time_bounds;  // As they were written.
};

// As in Python, a constant bound counts from the end and is clamped. A slice that runs backward is
// seen in a mirror.
bool AddBound(const Site& site, const Operand& operand, const Index& size, bool is_mirrored,
              bool is_end, Span& span) {
  std::vector<Index>& side = is_end ? span.ends : span.begins;
  const Index edge = is_end ? size : 0;
  if (operand.value.Is<None>()) {
    side = {edge};
    return true;
  }
  const std::optional<Index> form = AsForm(site, operand, "a bound of a slice");
  if (!form) return false;
  if (!IsLiteral(operand.value)) {
    span.run_time_bounds.push_back(*form);
    side = {is_mirrored ? size - 1 - *form : *form};
    return true;
  }
  const int64_t bound = is_mirrored ? -1 - form->constant() : form->constant();
  side = {bound < 0 ? size + bound : bound};
  // Past the other edge the slice is empty anyway.
  if ((bound < 0) != is_end) side.push_back(edge);
  return true;
}

Index Largest(const std::vector<Index>& values) { return Max(values.front(), values.back()); }
Index Smallest(const std::vector<Index>& values) { return Min(values.front(), values.back()); }

// It is negative for some empty slices.
Index Distance(const Span& span) {
  if (UsesData(span.begins[0]) || UsesData(span.ends[0])) {
    return Smallest(span.ends) - Largest(span.begins);
  }
  // Pair by pair, so that the size cancels: x[-2:] has minimum(2, size) elements.
  Index distance = span.ends[0] - span.begins[0];
  for (const Index& end : span.ends) {
    for (const Index& begin : span.begins) {
      const Index other = end - begin;
      if (ir::IsNeverNegative(other - distance, {})) continue;
      distance = ir::IsNeverNegative(distance - other, {}) ? other : Min(distance, other);
    }
  }
  return distance;
}

}  // namespace

Index FromEitherEnd(const Value& value, const Index& form, const Index& size) {
  return IsLiteral(value) && form.constant() < 0 ? size + form : form;
}

std::optional<Choice> ChooseOne(const Site& site, const Operand& index, const Index& size,
                                bool is_covered) {
  const std::optional<Index> form = AsForm(site, index, "an index");
  if (!form) return std::nullopt;
  Choice choice{.begin = FromEitherEnd(index.value, *form, size)};
  if (is_covered) return choice;
  const Index low = form->IsConstant() && IsLiteral(index.value) ? -size : 0;
  const Verdict verdict =
      Enforce({site.emitter, index.location}, {{*form}, low, size - 1, size, "index"});
  if (verdict == Verdict::kWrong) return std::nullopt;
  choice.is_inside = verdict == Verdict::kProved;
  return choice;
}

std::optional<std::pair<Choice, ir::Dim>> ChooseSlice(const Site& site, const Selector& selector,
                                                      const ir::Dim& dim, bool is_covered) {
  const std::optional<int64_t> step =
      selector.step.value.Is<None>() ? 1 : AsInteger(site, selector.step, "the step of a slice");
  if (step == 0) site.Error(selector.step, "the step cannot be 0");
  if (!step || *step == 0) return std::nullopt;
  const Index& size = dim.extent;
  const bool backward = *step < 0;
  Span span;
  if (!AddBound(site, selector.begin, size, backward, /*is_end=*/false, span) ||
      !AddBound(site, selector.end, size, backward, /*is_end=*/true, span)) {
    return std::nullopt;
  }
  const Site here{site.emitter, selector.location};
  const Index distance = Distance(span);
  const Index begin = Largest(span.begins);
  Choice choice{.begin = backward ? size - 1 - begin : begin,
                .step = *step,
                .is_inside = span.run_time_bounds.empty()};
  if (!is_covered) {
    const Index low = backward ? -1 : 0;
    const Verdict verdict =
        Enforce(here, {span.run_time_bounds, low, size + low, size, "slice bound"});
    if (verdict == Verdict::kWrong) return std::nullopt;
    choice.is_inside = verdict == Verdict::kProved;
  } else if (UsesData(distance)) {
    CheckAtMost(here, distance, size.bound(),
                "this slice spans {0} elements, but may span at most {1}");
  }
  const Index count = CeilDiv(DefineSize(here, distance, size.bound()), std::abs(*step));
  if (count.bound() <= 1) choice.step = 1;
  if (count == 0) choice = {.is_inside = true};
  return std::pair(choice, count == size ? dim : NamedDim(site.session(), count));
}

}  // namespace tdsl::frontend
