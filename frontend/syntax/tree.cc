#include "frontend/syntax/tree.h"

namespace tdsl::frontend::syntax {

void ForEachChild(const Expr& expr, absl::FunctionRef<void(const Expr&)> visit) {
  auto child = [&](const ExprPtr& pointer) {
    if (pointer) visit(*pointer);
  };
  if (const auto* unary = expr.As<Unary>()) {
    child(unary->operand);
  } else if (const auto* chain = expr.As<Chain>()) {
    child(chain->first);
    for (const Chain::Link& link : chain->links) child(link.operand);
  } else if (const auto* sequence = expr.As<Sequence>()) {
    for (const Expr& item : sequence->items) visit(item);
  } else if (const auto* call = expr.As<Call>()) {
    child(call->callee);
    for (const Call::Argument& argument : call->arguments) child(argument.value);
    for (const Binder& binder : call->binders) child(binder.range);
  } else if (const auto* subscript = expr.As<Subscript>()) {
    child(subscript->base);
    for (const Subscript::Item& item : subscript->items) {
      child(item.begin);
      child(item.end);
      child(item.step);
    }
  } else if (const auto* member = expr.As<Member>()) {
    child(member->base);
  }
}

}  // namespace tdsl::frontend::syntax
