#pragma once

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// A cast, a reducer of index notation, or a call of a built-in or of a function.
Value EvaluateCall(Frame& frame, const syntax::Call& call, const ir::Location& location);

}  // namespace tdsl::frontend
