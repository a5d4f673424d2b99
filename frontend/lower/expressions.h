#pragma once

#include <vector>

#include "frontend/lower/frame.h"
#include "frontend/lower/indexing/subscripts.h"

namespace tdsl::frontend {

Operand EvaluateOperand(Frame& frame, const syntax::Expr& expr);
std::vector<Selector> EvaluateSelectors(Frame& frame, const syntax::Subscript& subscript);

// Here `and` and `or` skip their right side once the left decides. Elsewhere they
// cannot, since the right side may be a tensor that gives the result its shape.
Operand EvaluateCondition(Frame& frame, const syntax::Expr& expr);

// Outside any function, where nothing may be left to run time.
Value EvaluateAtTopLevel(Session& session, Unit& unit, const syntax::Expr& expr);

}  // namespace tdsl::frontend
