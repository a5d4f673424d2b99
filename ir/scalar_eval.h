#pragma once

#include <span>

#include "ir/dtype.h"
#include "ir/reducer.h"
#include "ir/scalar.h"

namespace tdsl::ir {

// The meaning of `op`. `argument` is the type of its last argument.
Scalar Evaluate(ScalarOp op, DType result, DType argument, std::span<const Scalar> args);

// The same for many elements. Each argument points at `out.size()` of them, and may be `out`
// itself.
void EvaluateEach(ScalarOp op, DType result, DType argument, std::span<const Scalar* const> args,
                  std::span<Scalar> out);

// Rounds any double to a float type, to nearest even, or wraps any 64 bits to an integer type.
void Narrow(DType type, std::span<Scalar> values);

Scalar Convert(Scalar value, DType from, DType to);

// Element `position` of the identity of a reducer that is not custom.
Scalar Identity(Reducer reducer, int position, DType type);

}  // namespace tdsl::ir
