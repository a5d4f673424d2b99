#pragma once

#include <string>
#include <string_view>

#include "ir/module.h"
#include "ir/tensor.h"

namespace tdsl::driver {

// The relative error that reordered sums and fused roundings may cause in the results of `module`.
// The least precise float type that it uses decides.
double ToleranceFor(const ir::Module& module);

struct Comparison {
  bool matches;
  std::string verdict;  // A line for people, with the worst element.
};

// A float matches within `tolerance` times the sum of its expected size and the expected tensor's
// root mean square, which leaves room for cancellation. All else must be equal, NaN to NaN.
Comparison Compare(std::string_view name, const ir::Tensor& actual, const ir::Tensor& expected,
                   double tolerance);

}  // namespace tdsl::driver
