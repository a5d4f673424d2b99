#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/op.h"
#include "ir/tensor.h"

// Each takes the operand of every device of one group, in order, and gives their results.
namespace tdsl::ir::interpreter {

absl::StatusOr<std::vector<Tensor>> RunCollective(const Collective& collective,
                                                  std::span<const Tensor* const> operands);

absl::StatusOr<std::vector<Tensor>> RunExchange(const Exchange& exchange,
                                                std::span<const Tensor* const> operands,
                                                std::span<const Device> devices);

}  // namespace tdsl::ir::interpreter
