#pragma once

#include <span>

#include "ir/scalar.h"

namespace tdsl::ir {

// EvaluateEach for complex arguments, but not for `where` or a cast: in double precision and not
// yet rounded.
void EvaluateComplex(ScalarOp op, std::span<const Scalar* const> args, std::span<Scalar> out);

}  // namespace tdsl::ir
