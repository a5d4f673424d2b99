#pragma once

#include <cstdint>
#include <vector>

#include "ir/op.h"
#include "ir/tensor.h"

namespace tdsl::ir::interpreter {

// In double precision, and in O(n log n) time for every n. `type` and `shape` are the result's.
Tensor RunFft(const Fft& fft, const Tensor& operand, DType type, const std::vector<int64_t>& shape);

}  // namespace tdsl::ir::interpreter
