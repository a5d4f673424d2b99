#pragma once

#include <span>

#include "absl/functional/function_ref.h"
#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// Lowers `yes` or `no` if the condition, one bool, is known. Else it lowers both, and each variable
// becomes whichever value the condition picks at run time.
void Choose(Frame& frame, const Operand& condition, absl::FunctionRef<void()> yes,
            absl::FunctionRef<void()> no);

// `left and right` or `left or right`, as `site` names, in a condition. Where `left` decides, no
// check in `right` can fail.
Value ShortCircuit(Frame& frame, const Site& site, const Operand& left,
                   absl::FunctionRef<Operand()> right);

// Reports a condition that is not one bool, and gives Poison for it.
Operand EvaluateTest(Frame& frame, const syntax::Expr& expr);

// Returns whether it has also run `rest`, the statements after the `if`.
bool RunIf(Frame& frame, std::span<const syntax::If::Branch> branches,
           std::span<const syntax::Statement> rest);

}  // namespace tdsl::frontend
