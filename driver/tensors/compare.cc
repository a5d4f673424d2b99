#include "driver/tensors/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "driver/tensors/stored_tensor.h"
#include "fmt/format.h"
#include "fmt/ranges.h"

namespace tdsl::driver {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Narrow floats err by a few roundings. Wide ones also by the order of long sums in their own type.
double ToleranceFor(ir::DType dtype) {
  switch (PartOf(dtype)) {
    case ir::DType::kF8E5M2:
      return 0.25;
    case ir::DType::kF8E4M3:
      return 0.125;
    case ir::DType::kBF16:
      return 3e-2;
    case ir::DType::kF16:
      return 4e-3;
    case ir::DType::kF32:
      return 1e-4;
    case ir::DType::kF64:
      return 1e-11;
    default:
      return 0;
  }
}

double ToleranceFor(const ir::Function& function, const ir::Block& block) {
  double tolerance = 0;
  const auto allow = [&](ir::DType dtype) { tolerance = std::max(tolerance, ToleranceFor(dtype)); };
  for (const ir::Op& op : block.ops) {
    for (const ir::ValueId result : op.results) allow(function.type(result).dtype);
    if (const auto* compute = op.As<ir::Compute>()) {
      for (const ir::Node& node : compute->body.nodes) allow(node.dtype);
      if (compute->allow_tf32) allow(ir::DType::kF16);  // They have the same precision.
    }
    for (const ir::Block& region : op.regions) {
      tolerance = std::max(tolerance, ToleranceFor(function, region));
    }
  }
  return tolerance;
}

// Of the finite elements.
double RootMeanSquare(const ir::Tensor& tensor) {
  long double total = 0;  // Its range holds the square of any f64.
  for (int64_t offset = 0; offset < tensor.size(); ++offset) {
    const ir::Scalar value = tensor.Get(offset);
    for (const long double part : {value.as_float(), value.imag()}) {
      if (std::isfinite(part)) total += part * part;
    }
  }
  return static_cast<double>(std::sqrt(total / static_cast<long double>(tensor.size())));
}

double RelativeError(double actual, double expected, double typical) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  if (!std::isfinite(actual) || !std::isfinite(expected)) return kInfinity;
  return std::abs(actual - expected) / (std::abs(expected) + typical);
}

// Each part of a complex number may err in proportion to the other too.
double RelativeError(ir::Scalar actual, ir::Scalar expected, double typical) {
  const auto slack = [&](double other) {
    return typical + (std::isfinite(other) ? std::abs(other) : 0);
  };
  return std::max(RelativeError(actual.as_float(), expected.as_float(), slack(expected.imag())),
                  RelativeError(actual.imag(), expected.imag(), slack(expected.as_float())));
}

std::string Subscript(const std::vector<int64_t>& shape, int64_t offset) {
  if (shape.empty()) return "";
  std::vector<int64_t> indices(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; offset /= shape[dim]) {
    indices[dim] = offset % shape[dim];
  }
  return fmt::format("[{}]", fmt::join(indices, ", "));
}

}  // namespace

double ToleranceFor(const ir::Module& module) {
  double tolerance = 0;
  for (const ir::Function& function : module.functions) {
    tolerance = std::max(tolerance, ToleranceFor(function, function.body));
  }
  return tolerance;
}

Comparison Compare(std::string_view name, const ir::Tensor& actual, const ir::Tensor& expected,
                   double tolerance) {
  const bool is_float = IsInexact(expected.dtype());
  const double typical = is_float ? RootMeanSquare(expected) : 0;
  int64_t mismatches = 0;
  int64_t worst = 0;
  double worst_error = 0;
  for (int64_t offset = 0; offset < expected.size(); ++offset) {
    const ir::Scalar a = actual.Get(offset);
    const ir::Scalar b = expected.Get(offset);
    if (a == b) continue;
    const double error = is_float ? RelativeError(a, b, typical) : kInfinity;
    if (error > tolerance) ++mismatches;
    if (error > worst_error) {
      worst_error = error;
      worst = offset;
    }
  }
  if (worst_error == 0) return {true, fmt::format("'{}' equals the interpreter's", name)};

  std::string detail = fmt::format("the worst element is {}{} = {}, against {}", name,
                                   Subscript(expected.shape(), worst), FormatElement(actual, worst),
                                   FormatElement(expected, worst));
  if (std::isfinite(worst_error)) {
    detail += fmt::format(" (error {:.2g}, tolerance {:.2g})", worst_error, tolerance);
  }
  if (mismatches == 0)
    return {true, fmt::format("'{}' matches the interpreter's: {}", name, detail)};
  return {false, fmt::format("'{}' differs from the interpreter's in {} of {} elements: {}", name,
                             mismatches, expected.size(), detail)};
}

}  // namespace tdsl::driver
