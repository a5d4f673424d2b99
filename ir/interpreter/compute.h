#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/op.h"
#include "ir/tensor.h"

namespace tdsl::ir::interpreter {

// The results of `compute` on one device, with the element types in `results`.
absl::StatusOr<std::vector<Tensor>> RunCompute(const Compute& compute,
                                               std::span<const Tensor* const> operands,
                                               std::span<const DType> results,
                                               const Device& device);

}  // namespace tdsl::ir::interpreter
