#include "frontend/lower/index_ranges.h"

#include "absl/algorithm/container.h"
#include "fmt/format.h"
#include "frontend/lower/expressions.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

std::optional<ir::Index> AsBound(const Site& site, const Operand& bound) {
  const auto* element = bound.value.As<Element>();
  if (element != nullptr && element->index) return element->index;
  if (element != nullptr || bound.value.Is<Tensor>()) {
    site.session().Unsupported(bound.location, "a range with a run-time bound");
    return std::nullopt;
  }
  return AsInteger(site, bound, "an end of a range");
}

std::optional<IndexRange> WrittenRange(Frame& frame, const syntax::Expr& expr) {
  const Site site = frame.At(expr.location);
  const Operand range = EvaluateOperand(frame, expr);
  if (!range.value.Is<Tuple>() || IsSequence(range.value)) {
    return Mismatch(site, range, "what follows 'in'", "a range such as 0..N");
  }
  const std::vector<Value>& ends = range.value.As<Tuple>()->items();
  const std::optional<ir::Index> begin = AsBound(site, {ends[0], expr.location});
  const std::optional<ir::Index> end = AsBound(site, {ends[1], expr.location});
  if (!begin || !end) return std::nullopt;
  const ir::Index length = *end - *begin;
  if (!length.IsConstant()) {
    frame.session().Unsupported(expr.location, "a range whose length depends on another index");
    return std::nullopt;
  }
  const auto* size = ends[1].As<Integer>();
  return IndexRange{
      *begin,
      {std::max<int64_t>(length.constant(), 0), size != nullptr && *begin == 0 ? size->name : ""}};
}

// Finds the dimensions where one index stands alone as a subscript.
class UseFinder {
 public:
  struct Use {
    ir::Dim dim;
    ir::Location location;
  };

  UseFinder(Frame& frame, std::span<const syntax::Binder> binders) : frame_(frame) {
    for (const syntax::Binder& binder : binders) unbound_.push_back(binder.name.text);
  }

  void Search(const syntax::Expr& expr) {
    const size_t outer = unbound_.size();
    bool shadowed = false;
    if (const auto* call = expr.As<syntax::Call>()) {
      for (const syntax::Binder& binder : call->binders) {
        shadowed |= unbound_.emplace_back(binder.name.text) == unbound_.front();
      }
    }
    if (const auto* subscript = expr.As<syntax::Subscript>()) Record(*subscript);
    if (!shadowed) ForEachChild(expr, [this](const syntax::Expr& child) { Search(child); });
    unbound_.resize(outer);
  }

  std::vector<Use> uses;
  bool met_error = false;  // A subscript that is wrong, whatever the range.

 private:
  bool MentionsUnbound(const syntax::Expr& expr) const {
    const auto* name = expr.As<syntax::Name>();
    bool found = name != nullptr && absl::c_linear_search(unbound_, name->text);
    ForEachChild(expr, [&](const syntax::Expr& child) { found = found || MentionsUnbound(child); });
    return found;
  }

  // The body evaluates `expr` again, so the ops that this makes are dropped.
  Value Peek(const syntax::Expr& expr) {
    std::vector<ir::Op>& ops = frame_.emitter.function.body.ops;
    const size_t size = ops.size();
    Value value = EvaluateOperand(frame_, expr).value;
    ops.resize(size);
    return value;
  }

  void Record(const syntax::Subscript& subscript) {
    for (int d = 0; d < subscript.items.size(); ++d) {
      const syntax::Subscript::Item& item = subscript.items[d];
      if (item.kind != syntax::Subscript::Item::Kind::kIndex) continue;
      const auto* name = item.begin->As<syntax::Name>();
      if (name == nullptr || name->text != unbound_.front()) continue;
      if (MentionsUnbound(*subscript.base)) return;
      const Value base = Peek(*subscript.base);
      if (ShapeOf(base).size() == subscript.items.size()) {
        uses.push_back({ShapeOf(base)[d], item.location});
      } else {
        met_error = true;
      }
    }
  }

  Frame& frame_;
  std::vector<std::string_view> unbound_;  // The index, then the others that have no value yet.
};

}  // namespace

std::optional<IndexRange> FindRange(Frame& frame, std::span<const syntax::Binder> binders,
                                    const syntax::Expr& body) {
  if (binders[0].range) return WrittenRange(frame, *binders[0].range);
  const auto& [name, location] = binders[0].name;
  UseFinder finder(frame, binders);
  finder.Search(body);
  if (finder.uses.empty()) {
    // Any range lets the body be checked, and an empty one adds no errors of its own.
    if (finder.met_error) return IndexRange{};
    frame.session().Error(location,
                          fmt::format("cannot tell the range of '{0}', since it never stands "
                                      "alone as a subscript; write '{0} in 0..N'",
                                      name));
    return std::nullopt;
  }
  const UseFinder::Use& first = finder.uses.front();
  ir::Dim dim = first.dim;
  for (const UseFinder::Use& use : finder.uses) {
    if (use.dim != dim) {
      frame.session().Error(use.location,
                            fmt::format("'{}' runs over {} here, but over {} before", name,
                                        use.dim.extent.bound(), dim.extent.bound()),
                            {{first.location, "the earlier use is here"}});
      return std::nullopt;
    }
    if (dim.name.empty()) dim = use.dim;
  }
  return IndexRange{0, std::move(dim)};
}

}  // namespace tdsl::frontend
