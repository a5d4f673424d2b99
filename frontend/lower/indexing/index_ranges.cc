#include "frontend/lower/indexing/index_ranges.h"

#include <algorithm>
#include <string>
#include <vector>

#include "fmt/format.h"
#include "frontend/limits.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/indexing/index_uses.h"
#include "frontend/lower/indexing/nest.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/scalar_forms.h"
#include "frontend/lower/sizes.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::Index;
using ir::NodeId;
using ir::ScalarOp;

// An integer node as an index, seen through its last few operations. That shows the length of
// `start[i]..start[i] + 3`, and the bound of `minimum(n[i], 8)`.
Index IndexOfNode(const ir::ComputeBuilder& elements, NodeId id, int depth = 6) {
  constexpr int64_t kLimit = int64_t{1} << kElementBits;
  const ir::Node& node = elements.node(id);
  const auto* apply = node.As<ir::Apply>();
  const bool is_wide = IsSignedInteger(node.dtype) && SizeOf(node.dtype) >= 4;
  if (const auto* index = node.As<Index>()) return *index;
  if (const auto* scalar = node.As<ir::Scalar>(); scalar != nullptr && is_wide) {
    return std::clamp(scalar->as_signed(), -kLimit, kLimit);
  }
  if (apply != nullptr && is_wide && depth > 0 && IsInteger(elements.node(apply->args[0]).dtype)) {
    Index a = IndexOfNode(elements, apply->args.front(), depth - 1);
    const Index b =
        apply->args.size() > 1 ? IndexOfNode(elements, apply->args.back(), depth - 1) : a;
    auto is_small = [](const Index& c) { return c.IsConstant() && std::abs(c.constant()) <= 1024; };
    if (apply->op == ScalarOp::kAdd) return a + b;
    if (apply->op == ScalarOp::kSubtract) return a - b;
    if (apply->op == ScalarOp::kMinimum) return Min(a, b);
    if (apply->op == ScalarOp::kMaximum) return Max(a, b);
    if (apply->op == ScalarOp::kMultiply && (is_small(a) || is_small(b))) return a * b;
    if (apply->op == ScalarOp::kCast && node.dtype == DType::kI64) return a;
  }
  const int64_t most = SizeOf(node.dtype) < 8 ? int64_t{1} << 32 : kLimit;
  return elements.Clamped(id, {-most, most});
}

// An end of a range, as an index of Emitter::elements.
std::optional<Index> AsEnd(const Site& site, const Operand& end) {
  ir::ComputeBuilder& elements = *site.emitter.elements;
  if (const auto* element = end.value.As<Element>(); element && IsInteger(element->dtype)) {
    if (element->index) return element->index;
    return IndexOfNode(elements, element->wide.value_or(element->node));
  }
  const std::optional<Index> form = AsForm(site, end, "an end of a range");
  return form && UsesData(*form) ? IndexOfNode(elements, NodeOf(elements, *form)) : form;
}

// Interval arithmetic does not see that (i + 1) * N // M - i * N // M is small.
Index Tightened(const Emitter& emitter, const Index& extent) {
  if (!extent.Uses(ir::Var::Kind::kAxis) ||
      std::ranges::all_of(extent.terms(), [](const ir::Term& t) { return t.atom->args.empty(); })) {
    return AtLeastZero(extent);
  }
  const std::optional<ir::Range> range = ExactRange(emitter, extent, {});
  if (!range || range->low > range->high) return AtLeastZero(extent);
  if (range->low == range->high) return AtLeastZero(range->high);
  return Min(AtLeastZero(extent), std::max<int64_t>(range->high, 0));
}

std::optional<IndexRange> ReportUnbounded(const Site& site, const std::string& name,
                                          const IndexUses& uses) {
  if (uses.met_error) return IndexRange{};
  site.Error(
      fmt::format("this range depends on data, so it needs a bound; let '{}' stand alone "
                  "as a subscript, or limit the end with minimum(..., N)",
                  name));
  return std::nullopt;
}

// The axis has a static bound, and a mask picks the values that count.
std::optional<IndexRange> DataRange(const Site& site, const std::string& name, const Index& begin,
                                    const Index& end, const IndexUses& uses) {
  constexpr int64_t kLongestWindow = 1 << 24;
  ir::ComputeBuilder& elements = *site.emitter.elements;
  const Index length = end - begin;
  const std::vector<IndexUses::Use>& found = uses.deciding();
  if (length.bound() <= (found.empty() ? kLongestWindow : found[0].dim.extent.bound() / 2)) {
    return IndexRange{begin, {AtLeastZero(length.bound())}, std::pair(begin, end)};
  }
  if (found.empty()) return ReportUnbounded(site, name, uses);
  const ir::Dim& dim = found[0].dim;
  const NodeId size = elements.Position(DType::kI64, dim.extent);
  if (uses.plain.empty()) {
    CheckElements(site, elements.Satisfied({{dim.extent - length}}),
                  elements.Position(DType::kI64, length), size,
                  "this range has {0} values, but may have at most {1}");
    return IndexRange{begin, dim, std::pair(begin, end)};
  }
  const NodeId blamed = elements.Call(
      ScalarOp::kWhere, {elements.Satisfied({{begin}}), elements.Position(DType::kI64, end - 1),
                         elements.Position(DType::kI64, begin)});
  CheckElements({site.emitter, found[0].location},
                elements.Satisfied({{Max(-length, Min(begin, dim.extent - end))}}), blamed, size,
                "index {0} is out of range for size {1}");
  return IndexRange{0, dim, std::pair(begin, end)};
}

// `let y[i in 0..n]`, where the scalar n is data: it becomes a run-time size.
std::optional<IndexRange> DataSize(const Site& site, const std::string& name, const Index& form,
                                   const IndexUses& uses) {
  const std::vector<IndexUses::Use>& found = uses.deciding();
  const int64_t most =
      std::min(form.bound(), found.empty() ? form.bound() : found[0].dim.extent.bound());
  if (most >= int64_t{1} << kElementBits) return ReportUnbounded(site, name, uses);
  CheckAtMost(site, form, most, "this range has {0} values, but may have at most {1}");
  return IndexRange{0, {DefineSize(site, form, most)}};
}

std::optional<IndexRange> WrittenRange(Frame& frame, std::span<const syntax::Binder> binders,
                                       const syntax::Expr& body, bool is_on_left) {
  const ir::Location& location = binders[0].range->location;
  const std::string& name = binders[0].name.text;
  const Site site = frame.At(location);
  const Operand range = EvaluateOperand(frame, *binders[0].range);
  if (!range.value.Is<Tuple>() || IsSequence(range.value)) {
    return Mismatch(site, range, "what follows 'in'", "a range such as 0..N");
  }
  const std::vector<Value>& ends = range.value.As<Tuple>()->items();
  const std::optional<Index> begin = AsEnd(site, {ends[0], location});
  const std::optional<Index> end = AsEnd(site, {ends[1], location});
  if (!begin || !end) return std::nullopt;
  if (is_on_left && (*begin != 0 || end->Uses(ir::Var::Kind::kAxis) ||
                     (UsesData(*end) && ends[1].Is<Element>()))) {
    site.Error(*begin != 0 ? "a range on the left must start at 0"
                           : "a range on the left cannot depend on another index");
    return std::nullopt;
  }
  const Index length = *end - *begin;
  if (UsesData(length)) {
    const IndexUses uses = FindUses(frame, binders, body);
    if (!is_on_left) return DataRange(site, name, *begin, *end, uses);
    const std::optional<Index> form = AsForm(site, {ends[1], location}, "an end of a range");
    return form ? DataSize(site, name, *form, uses) : std::nullopt;
  }
  ir::Dim dim = NamedDim(frame.session(), Tightened(frame.emitter, length));
  if (const auto* size = ends[1].As<Integer>(); size != nullptr && *begin == 0)
    dim.name = size->name;
  return IndexRange{*begin, std::move(dim)};
}

}  // namespace

std::optional<IndexRange> FindRange(Frame& frame, std::span<const syntax::Binder> binders,
                                    const syntax::Expr& body, bool is_on_left) {
  if (binders[0].range) return WrittenRange(frame, binders, body, is_on_left);
  Session& session = frame.session();
  const auto& [name, location] = binders[0].name;
  const IndexUses uses = FindUses(frame, binders, body);
  const std::vector<IndexUses::Use>& found = uses.deciding();
  if (found.empty()) {
    // Any range lets the body be checked, and an empty one adds no errors of its own.
    if (uses.met_error) return IndexRange{};
    session.Error(location, fmt::format("cannot tell the range of '{0}', since it never stands "
                                        "alone as a subscript; write '{0} in 0..N'",
                                        name));
    return std::nullopt;
  }
  ir::Dim dim = found[0].dim;
  for (const IndexUses::Use& use : found) {
    if (!MayBeEqual(use.dim.extent, dim.extent)) {
      session.Error(use.location,
                    fmt::format("'{}' runs over {} here, but over {} before", name,
                                SizeText(session, use.dim.extent), SizeText(session, dim.extent)),
                    {{found[0].location, "the earlier use is here"}});
      return std::nullopt;
    }
    RequireEqual(frame.At(use.location), dim.extent, use.dim.extent,
                 fmt::format("'{}' runs over two dimensions", name));
    dim = JointDim(dim, use.dim);
  }
  return IndexRange{0, std::move(dim)};
}

}  // namespace tdsl::frontend
