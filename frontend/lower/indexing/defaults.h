#pragma once

#include <span>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// Evaluates `first` and the `??` links at the front of `links`, which it removes. They group from
// the right: `a[i] ?? b[j] ?? 0.0`.
Operand EvaluateWithDefaults(Frame& frame, const syntax::Expr& first,
                             std::span<const syntax::Chain::Link>& links);

}  // namespace tdsl::frontend
