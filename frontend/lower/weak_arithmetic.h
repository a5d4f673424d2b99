#pragma once

#include <span>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// `op` on literals, constants, sizes and indices, as floats or as integers. The result is weak too,
// unless it is a bool. The condition of `where` may be any scalar if another operand is an Element,
// and is otherwise an Element or a Constant.
Value ApplyToWeak(const Site& site, ir::ScalarOp op, std::span<const Operand> operands,
                  bool as_float);

}  // namespace tdsl::frontend
