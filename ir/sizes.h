#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/module.h"
#include "ir/symbols.h"

namespace tdsl::ir {

// The value of each of `entry.sizes` for which the input ports have `shapes`, in their order. Sizes
// in `known` keep their values. An error names the tensor, and the size and its bound.
absl::StatusOr<SymbolValues> InferSizes(const Module& module, const Function& entry,
                                        std::span<const std::vector<int64_t>> shapes,
                                        SymbolValues known = {});

}  // namespace tdsl::ir
