#pragma once

#include <span>
#include <vector>

#include "frontend/lower/session.h"

// Ways of moving a tensor's elements that several operations need. None reports an error.
namespace tdsl::frontend {

Tensor Flat(const Site& site, const Tensor& x);
Tensor Flipped(const Site& site, const Tensor& x, std::span<const int> axes);

// Dimension `d` of the result is dimension `order[d]` of `x`.
Tensor Reorder(const Site& site, const Tensor& x, std::span<const int> order);
std::vector<int> InverseOrder(std::span<const int> order);

// Cut off or padded with zeros at the end of each dimension, and cast.
Tensor Resize(const Site& site, const Tensor& x, const ir::TensorType& type);

}  // namespace tdsl::frontend
