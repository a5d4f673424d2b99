#pragma once

#include <optional>
#include <vector>

#include "frontend/lower/session.h"

namespace tdsl::frontend {

// clang-format off
enum class Reduction : uint8_t {
  kSum, kProd, kMean, kMax, kMin, kArgMax, kArgMin, kAny, kAll, kVariance, kStd,
};
// clang-format on

struct ReductionOptions {
  ir::Index first_position;        // What argmax gives for the first element.
  double correction = 0;           // A variance divides by the count less this.
  bool exact_products = false;     // In a sum, a product of two reads is not rounded to their type.
  std::optional<ir::NodeId> mask;  // Only the elements where it is true count.
};

// Reduces `element`, the node for `source`, over the reduced axes of `compute`.
Value Reduce(const Site& site, Reduction reduction, const Operand& source,
             ir::ComputeBuilder& compute, ir::NodeId element, const ReductionOptions& options);

// Gives `compute` the axes that reduce a tensor of `shape` along `axes`, and returns its
// subscripts.
std::vector<ir::Index> AddReductionAxes(ir::ComputeBuilder& compute, const ir::Shape& shape,
                                        std::vector<int> axes, bool keepdims);

}  // namespace tdsl::frontend
