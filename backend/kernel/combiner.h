#pragma once

#include <string>

#include "backend/cuda/syntax.h"
#include "ir/op.h"

namespace tdsl::backend {

// A scalar type, or a tdsl::Tuple of several.
cuda::Expr TotalOf(const ir::Combiner& combiner);

// The user's combiner as a struct called `name`, in the form of runtime/device/reducers.cuh.
cuda::Statement DefineCombiner(const ir::Combiner& combiner, const std::string& name);

}  // namespace tdsl::backend
