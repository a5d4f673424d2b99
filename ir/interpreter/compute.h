#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/interpreter/place.h"
#include "ir/op.h"
#include "ir/tensor.h"

namespace tdsl::ir::interpreter {

using Operands = std::span<const Tensor* const>;

// The results of a compute that defines them, with the element types in `results`.
absl::StatusOr<std::vector<Tensor>> RunCompute(const Compute& compute, Operands operands,
                                               std::span<const DType> results, const Place& place);

// What an update writes. It is found before any is written, since reads see the base as it was.
struct Writes {
  std::vector<int64_t> offsets;
  std::vector<Scalar> values;

  void ApplyTo(Tensor& base) const;
};
absl::StatusOr<Writes> RunUpdate(const Compute& update, Operands operands, const Place& place);

// Where it first fails, in row-major order: Aborted, with the message and its numbers.
absl::StatusOr<Tensor> RunCheck(const Compute& check, Operands operands, const Place& place);

}  // namespace tdsl::ir::interpreter
