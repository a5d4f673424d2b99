#include "frontend/lower/indexing/index_uses.h"

#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "frontend/lower/expressions.h"

namespace tdsl::frontend {
namespace {

class UseFinder {
 public:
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
    if (const auto* chain = expr.As<syntax::Chain>()) {
      const syntax::Expr* left = chain->first.get();
      for (const syntax::Chain::Link& link : chain->links) {
        if (link.op == "??") covered_.push_back(left);
        left = link.operand.get();
      }
    }
    if (const auto* subscript = expr.As<syntax::Subscript>()) {
      Record(*subscript, absl::c_linear_search(covered_, &expr) ? uses.covered : uses.plain);
    }
    if (!shadowed) ForEachChild(expr, [this](const syntax::Expr& child) { Search(child); });
    unbound_.resize(outer);
  }

  IndexUses uses;

 private:
  bool MentionsUnbound(const syntax::Expr& expr) const {
    const auto* name = expr.As<syntax::Name>();
    bool found = name != nullptr && absl::c_linear_search(unbound_, name->text);
    ForEachChild(expr, [&](const syntax::Expr& child) { found = found || MentionsUnbound(child); });
    return found;
  }

  // The body evaluates `expr` again, so the ops that this makes are dropped, unless they may define
  // a size of the result.
  Value Peek(const syntax::Expr& expr) {
    std::vector<ir::Op>& ops = frame_.emitter.function.body.ops;
    const size_t size = ops.size();
    const size_t symbols = frame_.session().module.symbols.size();
    Value value = EvaluateOperand(frame_, expr).value;
    if (frame_.session().module.symbols.size() == symbols) ops.resize(size);
    return value;
  }

  void Record(const syntax::Subscript& subscript, std::vector<IndexUses::Use>& found) {
    for (int d = 0; d < subscript.items.size(); ++d) {
      const syntax::Subscript::Item& item = subscript.items[d];
      if (item.kind != syntax::Subscript::Item::Kind::kIndex) continue;
      const auto* name = item.begin->As<syntax::Name>();
      if (name == nullptr || name->text != unbound_.front()) continue;
      if (MentionsUnbound(*subscript.base)) return;
      const Value base = Peek(*subscript.base);
      if (ShapeOf(base).size() == subscript.items.size()) {
        found.push_back({ShapeOf(base)[d], item.location});
      } else {
        uses.met_error = true;
      }
    }
  }

  Frame& frame_;
  std::vector<std::string_view> unbound_;  // The index, then the others that have no value yet.
  std::vector<const syntax::Expr*> covered_;
};

}  // namespace

IndexUses FindUses(Frame& frame, std::span<const syntax::Binder> binders,
                   const syntax::Expr& body) {
  UseFinder finder(frame, binders);
  finder.Search(body);
  return std::move(finder.uses);
}

}  // namespace tdsl::frontend
