#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "ir/module.h"
#include "ir/tensor.h"

namespace tdsl::ir {

// Runs `entry`, an exported function of the verified `module`, at any stage. Inputs and outputs are
// whole tensors, in the order of the ports. A partitioned module runs as all its devices.
absl::StatusOr<std::vector<Tensor>> Interpret(const Module& module, const Function& entry,
                                              std::vector<Tensor> inputs);

}  // namespace tdsl::ir
