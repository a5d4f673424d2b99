#include "frontend/lower/indexing/defaults.h"

#include <vector>

#include "frontend/lower/expressions.h"
#include "frontend/lower/indexing/subscripts.h"

namespace tdsl::frontend {

Operand EvaluateWithDefaults(Frame& frame, const syntax::Expr& first,
                             std::span<const syntax::Chain::Link>& links) {
  auto has_default = [&] { return !links.empty() && links.front().op == "??"; };
  if (!has_default()) return EvaluateOperand(frame, first);
  const syntax::Chain::Link& link = links.front();
  links = links.subspan(1);
  Operand result{Poison{}, link.location};
  const auto* subscript = first.As<syntax::Subscript>();
  if (subscript == nullptr) {
    frame.session().Error(first.location, "'?\?' must follow a subscript, as in x[i] ?? 0");
  } else if (frame.session().Enter(link.location)) {
    const Operand base = EvaluateOperand(frame, *subscript->base);
    const std::vector<Selector> selectors = EvaluateSelectors(frame, *subscript);
    result.value = SubscriptOr(frame.At(first.location), base, selectors,
                               [&] { return EvaluateWithDefaults(frame, *link.operand, links); });
    frame.session().Leave();
  }
  while (has_default()) links = links.subspan(1);  // Those that an error left unread.
  return result;
}

}  // namespace tdsl::frontend
