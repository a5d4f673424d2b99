#pragma once

#include <optional>
#include <span>
#include <vector>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// A tensor from nested lists of numbers or tensors. With `dtype`, each item is cast to it.
Value TensorFromList(const Site& site, const Operand& list, std::optional<ir::DType> dtype);

// A list of numbers or tensors stands for a tensor, whose numbers adapt to `wanted` if all can.
// Any other operand is unchanged.
Operand ListAsTensor(const Site& site, Operand operand, std::optional<ir::DType> wanted = {});

// The operands of one operation, with the lists among them adapted to the first tensor.
std::vector<Operand> ListsAsTensors(const Site& site, std::span<const Operand> operands);

// If `axis = None` was written, rather than left out, `x` in one dimension.
Tensor FlatIfAsked(const Site& site, const Tensor& x, const Operand& axis);

}  // namespace tdsl::frontend
