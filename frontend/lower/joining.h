#pragma once

#include <optional>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// A tensor from nested lists of numbers or tensors. With `dtype`, each item is cast to it.
Value TensorFromList(const Site& site, const Operand& list, std::optional<ir::DType> dtype);

}  // namespace tdsl::frontend
